"""Finds a data file's format by its content, and puts the file's name into errors."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from convertor.core.data_formats import DataFormat, DataSource, packed
from convertor.core.errors import ConvertorError, about
from convertor.core.files import LFS_HINT, StrPath, is_lfs_pointer
from convertor.core.registry import imported, installed
from convertor.core.settings import data_format_settings

_HEAD = 1 << 16


@contextmanager
def reading(path: StrPath) -> Iterator[None]:
    try:
        with about(os.fspath(path)):
            yield
    except OSError as error:
        raise ConvertorError(f"cannot read {error.filename or os.fspath(path)}: {error.strerror or error}") from error


def head_of(path: Path) -> bytes:
    if path.exists() and not path.is_file():
        raise ConvertorError("it is not an ordinary file", "save the data to a file first")
    with path.open("rb") as file:
        head = file.read(_HEAD)
    if is_lfs_pointer(head):
        raise ConvertorError("it is a Git LFS pointer, not the data itself", LFS_HINT)
    return head


def format_of(path: Path) -> DataFormat:
    registry = installed()
    if path.is_dir():
        if format := next((each for each in registry.data_formats.values() if each.folders), None):
            return format
    elif not (head := head_of(path)).strip():
        raise ConvertorError("it holds no samples")
    elif format := registry.data_format_of_content(head):
        return format
    elif error := packed(head):
        raise error
    else:
        with about("it is in no known data format"):
            next(DataSource(path=path).blocks(), None)  # Text in another encoding gets its own error.
    hint = f"the data formats are {', '.join(registry.data_formats)}; `convertor formats` describes them"
    raise ConvertorError("it is in no known data format, judging by its start (line 1)", hint)


def read_chunks(source: DataSource) -> Iterator[Mapping[str, Any]]:
    format = format_of(source.path)
    yield from imported(format.reader)(replace(source, options=data_format_settings(format)))
