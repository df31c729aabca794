"""Reads arrays a slice at a time, so that memory does not grow with the file. Nothing is ever unpickled."""

from __future__ import annotations

import lzma
import math
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from convertor import ConvertorError, DataSource
from convertor.ir import Array

_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError, NotImplementedError),
    *(ValueError, TypeError, OverflowError, SyntaxError, TokenError, MemoryError),
)


def read_npz(source: DataSource) -> Iterator[dict[str, StoredArray]]:
    with ExitStack() as files:
        with _damage_refused("it"):
            archive = files.enter_context(zipfile.ZipFile(source.path))
            arrays = {
                each.filename.removesuffix(".npy"): StoredArray(files.enter_context(archive.open(each)), each.file_size)
                for each in archive.infolist()
            }
        yield arrays | _labels(source, files, arrays)


def read_npy(source: DataSource) -> Iterator[dict[str, StoredArray]]:
    with ExitStack() as files:
        arrays = {"arr_0": _open(source.path, files, "it")}  # What numpy.savez calls the first unnamed array.
        yield arrays | _labels(source, files, arrays)


def _labels(source: DataSource, files: ExitStack, arrays: dict[str, StoredArray]) -> dict[str, StoredArray]:
    """--labels may name an .npy file."""
    if source.labels is None or source.labels in arrays or not Path(source.labels).is_file():
        return {}
    return {source.labels: _open(Path(source.labels), files, source.labels)}


def _open(path: Path, files: ExitStack, subject: str) -> StoredArray:
    with _damage_refused(subject):
        return StoredArray(files.enter_context(path.open("rb")), path.stat().st_size)


@contextmanager
def _damage_refused(subject: str) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        hint = "save plain arrays under the inputs' names: numpy.savez(path, NAME=array)"
        raise ConvertorError(
            f"{subject} is damaged, or holds something other than plain arrays: {error}", hint
        ) from error


class StoredArray:
    """An array in a file, which can be sliced along its first axis."""

    def __init__(self, file: IO[bytes], size: int) -> None:
        read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
        self.shape, self._is_transposed, self.dtype = read_header(file)
        self._file, self._start = file, file.tell()
        self._whole: Array | None = None
        if self.dtype.hasobject:
            raise ValueError("an array holds Python objects")
        needed = math.prod(self.shape) * self.dtype.itemsize
        if min(self.shape, default=0) < 0 or needed > size - self._start:
            raise ValueError(f"an array of shape {self.shape} needs {needed} bytes, and {size - self._start} remain")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if self._whole is None:
            self._whole = self._read(0, self.shape[::-1]).T if self._is_transposed else self._read(0, self.shape)
        return self._whole

    def __getitem__(self, rows: slice) -> Array:
        if self._is_transposed:  # In Fortran order a row is spread over the whole file.
            return np.asarray(self)[rows]
        start, stop, _ = rows.indices(self.shape[0])
        return self._read(start * math.prod(self.shape[1:]), (max(stop - start, 0), *self.shape[1:]))

    def _read(self, first: int, shape: tuple[int, ...]) -> Array:
        with _damage_refused("it"):
            self._file.seek(self._start + first * self.dtype.itemsize)
            array = np.frombuffer(self._file.read(math.prod(shape) * self.dtype.itemsize), self.dtype).reshape(shape)
            return array.astype(self.dtype.newbyteorder("="))
