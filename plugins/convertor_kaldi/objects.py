"""Reads one matrix or alignment, binary or text, from where a file stands."""

from __future__ import annotations

import os
import re
import struct
from typing import IO, Any

import numpy as np

from convertor import ConvertorError
from convertor.ir import Array

_BINARY, _LONGEST_LINE = b"\0B", 1 << 26
# Each number of a binary object follows its size in bytes.
_SIZED = np.dtype([("size", "u1"), ("number", "<i4")])
_POSTERIOR = re.compile(rb"\[\s+(\d+)\s+1(?:\.0*)?\s+\]")
_ONE_CLASS = "each frame must have one class, with the weight 1"


def read_matrix(file: IO[bytes]) -> Array:
    """`[frames, size]`. A vector is one frame."""
    if not _is_binary(file):
        return _text_matrix(file)
    kind = _bytes(file, 3)
    if kind in (b"CM ", b"CM2", b"CM3"):
        return _compressed(file, kind + (b"" if kind == b"CM " else _bytes(file, 1)))
    if kind not in (b"FM ", b"DM ", b"FV ", b"DV "):
        raise ConvertorError("it is not a matrix of features")
    shape = _integers(file, 2).tolist() if b"M" in kind else [1, *_integers(file, 1).tolist()]
    return _array(file, "<f4" if b"F" in kind else "<f8", *shape)


def _compressed(file: IO[bytes], kind: bytes) -> Array:
    """The order and the precision of the arithmetic are Kaldi's."""
    (low, span), (rows, columns) = _array(file, "<f4", 1, 2)[0], struct.unpack("<ii", _bytes(file, 8))
    with np.errstate(all="ignore"):
        if kind != b"CM ":
            codes = _array(file, "<u2" if kind == b"CM2 " else "u1", rows, columns)
            return low + codes * np.float32(float(span) * (1 / np.iinfo(codes.dtype).max))
        # Each column has four percentiles, and a byte says where between them a value lies.
        marks = low + span * np.float32(1 / 65535) * _array(file, "<u2", columns, 4)
        codes = _array(file, "u1", columns, rows)
        part = (codes > 64).astype(np.intp) + (codes > 192)
        below, above = np.take_along_axis(marks, part, 1), np.take_along_axis(marks, part + 1, 1)
        steps = (above - below) * (codes - np.array([0, 64, 192], np.uint8)[part])
        return (below + steps * (1 / np.array([64, 128, 63]))[part]).astype(np.float32).T


def _text_matrix(file: IO[bytes]) -> Array:
    before, bracket, line = file.readline(_LONGEST_LINE).partition(b"[")
    if before.strip() or not bracket:
        raise ConvertorError("it is not a matrix of features")
    lines = [line]
    while b"]" not in lines[-1]:
        if not (line := file.readline(_LONGEST_LINE)) or b"[" in line:
            raise ConvertorError("its matrix has no closing bracket; is the file cut short?")
        lines.append(line)
    lines[-1], _, rest = lines[-1].partition(b"]")
    file.seek(-len(rest), os.SEEK_CUR)
    rows = [row for line in lines if (row := line.split())]
    if len({len(row) for row in rows}) > 1:
        raise ConvertorError("the rows of its matrix differ in length")
    try:
        return np.array([list(map(float, row)) for row in rows] or np.empty((0, 0)))
    except ValueError as error:
        raise ConvertorError(f"its matrix holds more than numbers: {error}") from error


def read_alignment(file: IO[bytes]) -> Array:
    """The class of each frame, from a vector of integers or from posteriors."""
    if not _is_binary(file):
        line = file.readline(_LONGEST_LINE)
        words = _POSTERIOR.sub(rb" \1 ", line).split()
        if not all(word.isdigit() and len(word) < 10 for word in words):
            raise ConvertorError(_ONE_CLASS if b"[" in line else "an alignment has a class number for each frame")
        return np.array(list(map(int, words)), np.int64)
    numbers = _integers(file, int(_integers(file, 1)[0]))
    following = file.read(1)
    file.seek(-len(following), os.SEEK_CUR)
    if following != b"\4":  # No key starts with that, so there are more numbers only in posteriors.
        return numbers
    counts, classes, weights = np.append(numbers, _integers(file, 2 * len(numbers))).reshape(-1, 3).T
    if (counts != 1).any() or (weights.view(np.float32) != 1).any():
        raise ConvertorError(_ONE_CLASS)
    return classes


def _is_binary(file: IO[bytes]) -> bool:
    if (start := file.read(2)) != _BINARY:
        file.seek(-len(start), os.SEEK_CUR)
    return start == _BINARY


def _integers(file: IO[bytes], count: int) -> Array:
    found = _array(file, _SIZED, 1, count)[0]
    if (found["size"] != 4).any():
        raise ConvertorError("it has something else where an integer should be")
    return found["number"]


def _array(file: IO[bytes], dtype: Any, rows: int, columns: int) -> Array:
    if min(rows, columns) < 0:
        raise ConvertorError(f"it has the size {min(rows, columns)}")
    return np.frombuffer(_bytes(file, rows * columns * np.dtype(dtype).itemsize), dtype).reshape(rows, columns)


def _bytes(file: IO[bytes], count: int) -> bytes:
    if count > (room := os.fstat(file.fileno()).st_size - file.tell()):
        raise ConvertorError(f"it needs {count} more bytes, and {max(room, 0)} remain; is the file cut short?")
    return file.read(count)
