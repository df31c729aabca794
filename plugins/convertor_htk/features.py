"""Reads frames from an HTK feature file."""

from __future__ import annotations

import struct
from pathlib import Path

import numpy as np

from convertor import ConvertorError
from convertor.ir import Array

_HEADER = 12
_BASE_KIND, _COMPRESSED, _QUANTIZED = 0o77, 0o2000, 0o40000
_INTEGER_KINDS = (0, 5, 10)  # Waveforms, reflection coefficients and discrete symbols.


def read_frames(path: Path, span: tuple[int, int] | None = None) -> Array:
    """`[frames, size]`. `span` has the first and the last frame."""
    with path.open("rb") as file:
        header, room = file.read(_HEADER), path.stat().st_size - _HEADER
        if room < 0:
            raise ConvertorError(f"{path} is cut short: it has {len(header)} of the {_HEADER} bytes of an HTK header")
        # Like CNTK, take the byte order in which the sample period is smaller.
        order = min("<>", key=lambda each: struct.unpack_from(each + "I", header, 4))
        count, _, frame_bytes, kind = struct.unpack(order + "IIHH", header)
        dtype = np.dtype(order + ("i2" if kind & _COMPRESSED else "f4"))
        size, odd = divmod(frame_bytes, dtype.itemsize)
        if odd or not size or kind & _QUANTIZED or kind & _BASE_KIND in _INTEGER_KINDS or kind & _BASE_KIND > 11:
            raise ConvertorError(f"{path} is not an HTK file of real-valued features")
        if count * frame_bytes > room:
            raise ConvertorError(
                f"{path} is cut short: its {count} frames need {count * frame_bytes} bytes, and {room} remain"
            )
        if kind & _COMPRESSED:  # A scale and an offset for each feature take the place of four frames.
            count -= 4
        first, last = span or (0, count - 1)
        if not 0 <= first <= last < count:
            raise ConvertorError(f"{path} has {max(count, 0)} frames, so it lacks the frames {first} to {last}")
        if kind & _COMPRESSED:
            scale, offset = np.frombuffer(file.read(8 * size), order + "f4").reshape(2, size)
        file.seek(first * frame_bytes, 1)
        frames = np.frombuffer(file.read((last - first + 1) * frame_bytes), dtype).reshape(-1, size).astype(np.float32)
    return (frames + offset) / scale if kind & _COMPRESSED else frames
