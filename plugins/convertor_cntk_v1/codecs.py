"""Fields whose value in the IR differs from the stored one: row-major shapes, NumPy axes, named choices."""

from __future__ import annotations

import math
import re
import struct
import sys
from typing import Any

from convertor.ir import DEFAULT_SEQUENCE_AXIS, DType
from convertor_cntk_v1.primitives import (
    BOOL,
    F32,
    F64,
    I32,
    I64,
    TEXT,
    U32,
    U64,
    Codec,
    Cursor,
    choice,
    counted,
    mapped,
    row,
)

MAX_RANK = 32
Sizes = tuple[int, ...]


def _reversed(values: tuple[Any, ...]) -> tuple[Any, ...]:
    return values[::-1]


SHAPE = mapped(counted(U32, U32, MAX_RANK), _reversed, _reversed)
SIGNED_SHAPE = mapped(counted(U32, I32, MAX_RANK), _reversed, _reversed)
FLAGS = mapped(counted(U64, BOOL, MAX_RANK), _reversed, _reversed)
LAYOUT = choice(I32, "image layout", {0: "HWC", 1: "CHW"})
POOLING_KIND = choice(I32, "kind of pooling", {0: "none", 1: "max", 2: "average"})
HEIGHT_AND_WIDTH = mapped(row(U64, U64), _reversed, _reversed)
OUTPUT_SHAPE = mapped(SHAPE, lambda shape: shape if any(shape) else None, lambda shape: shape or (0,), lossy=True)

ELEMENTS = {
    DType.FLOAT32: F32,
    DType.FLOAT64: F64,
    DType.FLOAT16: mapped(
        I32,
        lambda bits: struct.unpack("<e", struct.pack("<H", bits & 0xFFFF))[0],
        lambda value: struct.unpack("<h", struct.pack("<e", value))[0],
        lossy=True,
    ),
}


def _flip_axis(axis: int) -> int:
    if axis < 1:
        raise ValueError(f"{axis} is no axis of a sample")
    return -axis


AXIS = mapped(I32, _flip_axis, lambda axis: -_flip_axis(-axis))

_IMAGE = mapped(row(U64, U64, U64), lambda whc: (whc[1], whc[0], whc[2]), lambda hwc: (hwc[1], hwc[0], hwc[2]))


def image_or_shape(version: int) -> Codec:
    """A shape. Until 2015, files stored width, height and channels instead."""

    def read(cursor: Cursor) -> Any:
        head = cursor.data[cursor.offset : cursor.offset + 8]
        is_scalar = version >= 3 and head[:4] == bytes(4)
        return (_IMAGE if head[4:] == bytes(4) and not is_scalar else SHAPE).read(cursor)

    def pack(shape: Sizes) -> bytes:
        would_be_misread = shape[-1] == 0 if shape else version < 3
        return (_IMAGE if would_be_misread else SHAPE).pack(shape)

    return Codec(read, pack, lossy=True)


def input_shape(version: int, *unused: Codec) -> Codec:
    def decode(fields: tuple[Any, ...]) -> tuple[int | None, ...]:
        rows, *_, shape = fields
        shape = (rows,) if rows and rows != math.prod(shape) else shape
        return tuple(size if 0 < size < 2**31 else None for size in shape)

    return mapped(
        row(U64, U64, *unused, image_or_shape(version)), decode, lambda shape: (0, 0, *[0] * len(unused), shape)
    )


def _read_old_parameter_shape(cursor: Cursor) -> Any:
    rows, columns = U64.read(cursor), U64.read(cursor)
    return (columns, rows) if rows else (columns,) * (columns > 1) + image_or_shape(2).read(cursor)


def _pack_old_parameter_shape(shape: Sizes) -> bytes:
    if len(shape) == 2 and shape[1]:
        return HEIGHT_AND_WIDTH.pack(shape)
    return HEIGHT_AND_WIDTH.pack((1, 0)) + image_or_shape(2).pack(shape)


OLD_PARAMETER_SHAPE = Codec(_read_old_parameter_shape, _pack_old_parameter_shape, lossy=True)
DELAY_SHAPE = mapped(SHAPE, lambda shape: shape or None, lambda shape: shape or ())
DELAY_ROWS = mapped(
    row(U64, U64),
    lambda sizes: sizes[:1] if sizes[0] else None,
    lambda shape: (math.prod(shape) if shape else 0, 0),
    lossy=True,
)

NO_SEQUENCE_AXIS = "__noSequenceAxis"
# "time" is our name for the default axis, so a stored axis of that name gets an underscore appended.
_LIKE_DEFAULT = re.compile(f"{DEFAULT_SEQUENCE_AXIS}_*")


def sequence_axis(stored: str) -> str | None:
    if stored in ("", "*"):
        return DEFAULT_SEQUENCE_AXIS
    return None if stored.startswith(NO_SEQUENCE_AXIS) else stored + "_" * bool(_LIKE_DEFAULT.fullmatch(stored))


def stored_axis(axis: str | None) -> str:
    if axis is None:
        return NO_SEQUENCE_AXIS
    return "" if axis == DEFAULT_SEQUENCE_AXIS else axis[:-1] if _LIKE_DEFAULT.fullmatch(axis) else axis


SEQUENCE_AXIS = mapped(TEXT, sequence_axis, stored_axis, lossy=True)
INPUT_AXIS = mapped(counted(U32, TEXT, 1), "".join, lambda name: (name,), lossy=True)


def _gap(gap: int) -> int:
    if gap > 0:
        raise ValueError
    return -gap


RESHAPE_START = mapped(I32, lambda end: -max(end, 0), _gap, lossy=True)
RESHAPE_STOP = mapped(I32, lambda begin: -max(begin, 1), lambda stop: 0 if stop == -1 else _gap(stop or 1), lossy=True)


def _decode_new_shape(shape: Sizes) -> Sizes:
    if shape.count(0) > 1:
        raise ValueError("a shape leaves more than one size to be inferred")
    return tuple(size or -1 for size in shape)


NEW_SHAPE = mapped(SHAPE, _decode_new_shape, lambda shape: tuple(0 if size == -1 else size for size in shape))


def _mirrored(order: Sizes) -> Sizes:
    return tuple(len(order) - 1 - axis for axis in reversed(order))


_PERMUTATION = mapped(counted(U64, U64, MAX_RANK), _mirrored, _mirrored)
_AXIS_PAIR = row(AXIS, AXIS)


def transposition(version: int) -> Codec:
    """(axes, permutation), one of which is None."""

    def read(cursor: Cursor) -> Any:
        if version >= 25 and cursor.data[cursor.offset : cursor.offset + 8] == bytes(8):
            cursor.offset += 8
            return None, _PERMUTATION.read(cursor)
        return _AXIS_PAIR.read(cursor), None

    def pack(value: tuple[Sizes | None, Sizes | None]) -> bytes:
        axes, permutation = value
        if permutation is None:
            return _AXIS_PAIR.pack(axes)
        if version < 25 or axes is not None:
            raise ValueError
        return bytes(8) + _PERMUTATION.pack(permutation)

    return Codec(read, pack)


def _implied(value: int) -> Codec:
    return Codec(lambda cursor: value, {value: b""}.__getitem__)


def _one_or_counted(item: Codec, is_counted: bool) -> Codec:
    return counted(U32, item, MAX_RANK) if is_counted else row(item)


def slices(version: int) -> Codec:
    """(axes, begins, ends, strides)."""
    entry = row(I64, I64, AXIS if version >= 3 else _implied(-1), I32 if version >= 27 else _implied(1))

    def decode(entries: tuple[Sizes, ...]) -> tuple[Sizes | None, ...]:
        begins, lengths, axes, strides = (tuple(each[column] for each in entries) for column in range(4))
        ends = tuple(begin + length for begin, length in zip(begins, lengths, strict=True))
        return axes, begins, ends, None if set(strides) <= {1} else strides

    def encode(columns: tuple[Sizes, ...]) -> list[Sizes]:
        axes, begins, ends, strides = columns
        entries = zip(axes, begins, ends, strides or (1,) * len(axes), strict=True)
        return [(begin, end - begin, axis, stride) for axis, begin, end, stride in entries]

    return mapped(_one_or_counted(entry, version >= 22), decode, encode)


_DYNAMIC_AXES = {"all": -1, "time": -2, "batch": -3}


def reduced_axes(version: int) -> Codec:
    """(over, axes)."""

    def decode(stored: Sizes) -> tuple[str, Sizes | None]:
        over = [name for name, code in _DYNAMIC_AXES.items() if code in stored]
        if len(over) > 1 or min(stored, default=0) < -3 or (over and 0 in stored):
            raise ValueError(f"{list(stored)} are no axes to reduce")
        axes = tuple(-axis for axis in stored if axis > 0)
        return over[0] if over else "sample", None if 0 in stored or (over and not axes) else axes

    def encode(value: tuple[str, Sizes | None]) -> Sizes:
        over, axes = value
        static = tuple(-_flip_axis(-axis) for axis in axes or ())
        return (*static, _DYNAMIC_AXES[over]) if over != "sample" else (0,) if axes is None else static

    return mapped(_one_or_counted(I32, version >= 27), decode, encode, lossy=True)


REDUCTION = mapped(TEXT, lambda name: "Sum" if name == "Plus" else name, str, lossy=True)

_UNSET = sys.float_info.max
CROP_OFFSETS = mapped(
    row(F64, F64),
    lambda xy: (int(xy[1]), int(xy[0])) if all(abs(offset) < 2**31 for offset in xy) else None,
    lambda offsets: (_UNSET, _UNSET) if offsets is None else offsets[::-1],
    lossy=True,
)

_OLD_CELLS = {"LSTM": "lstm", "GRU": "gru", "RNN_RELU": "rnnReLU", "RNN_TANH": "rnnTanh"}
CELL = mapped(TEXT, lambda name: _OLD_CELLS.get(name, name), str, lossy=True)
WIDE_BOOL = mapped(U64, bool, int, lossy=True)
OVER_TIME = choice(I32, "axis for a recurrent stack", {-1: True, 2: False})
