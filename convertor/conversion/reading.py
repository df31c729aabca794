"""Reads a model file with the reader of its format."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from convertor.core.errors import ConvertorError, about, require
from convertor.core.files import StrPath, map_file
from convertor.core.formats import Format, Source
from convertor.core.registry import imported, installed
from convertor.core.report import Report

if TYPE_CHECKING:
    from convertor.ir import Model

_LARGEST_PLACEHOLDER = 1 << 13
_IN_MEMORY = Path("(bytes)")


def load(path: StrPath | bytes, *, format: str | None = None, report: Report | None = None) -> Model:
    """Read a model from a file, or from a file's bytes. Its format comes from the content, unless `format` names one.

    Large weights are not copied out of the file, so do not change the file while the model is in use.
    """
    if not isinstance(path, bytes):
        return read_model(Path(path), format, report or Report(), map_file)

    def content(file: Path) -> memoryview:
        require(file == _IN_MEMORY, f"it needs the file {file.name}", "load the model by its path")
        return memoryview(path)

    return read_model(_IN_MEMORY, format, report or Report(), content)


def format_of_file(path: StrPath | None) -> Format | None:
    """The format of an existing file's content. A pipe is left alone, since it can be read only once."""
    return installed().format_of_content(map_file(Path(path))) if path and os.path.isfile(path) else None


def describe_other_file(path: StrPath, report: Report) -> dict[str, Any] | None:
    """What a format's `describer` says of a file that is no model, with that format's name."""
    if not os.path.isfile(path):
        return None
    source = Source(path=Path(path), data=map_file(Path(path)), report=report, map=map_file)
    for format in installed().formats.values():
        with about(path):
            if format.describer and (description := imported(format.describer)(source)):
                return {"format": format.name, **description}
    return None


def read_model(
    path: Path,
    format_name: str | None,
    report: Report,
    mapper: Callable[[Path], memoryview],
    weights: Path | None = None,
) -> Model:
    def map_content(file: Path) -> memoryview:
        if len(content := mapper(file)) <= _LARGEST_PLACEHOLDER:
            from convertor.core.diagnosis import placeholder

            if error := placeholder(content):
                with about(file):
                    raise error
        return content

    registry = installed()
    data = map_content(path)
    format = registry.format_named(format_name) if format_name else registry.format_of_content(data)
    for warning in registry.warnings:
        report.warn(warning)
    with about(path):
        if format is None or not data:
            from convertor.core.diagnosis import unknown_format

            raise unknown_format(data)
        if format.reader is None:
            raise ConvertorError(f"the format {format.name} can only be written")
        try:
            source = Source(path=path, data=data, report=report, map=map_content, weights=weights)
            model: Model = imported(format.reader)(source)
        except ConvertorError as error:
            from convertor.core.diagnosis import line_end_damage

            raise line_end_damage(data) or error from error.__cause__
    model.format = report.source_format = format.name
    report.source_version = model.format_version
    return model
