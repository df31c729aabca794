"""The kinds of attribute that v2 primitives have. Each is declared once, for reading and for writing."""

from __future__ import annotations

import math
import sys
import zlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from convertor import ConvertorError
from convertor.cntk import training_setting
from convertor.ir import DType
from convertor_cntk_v2.encoder import Float32, Size
from convertor_cntk_v2.records import (
    ALL_AXES,
    ALL_STATIC_AXES,
    BATCH_AXIS,
    DYNAMIC_AXIS,
    END_OF_AXES,
    FREE_SIZE,
    INFERRED_SIZE,
    UNKNOWN_SHAPE,
    Record,
    dynamic_axes,
    is_sequence_axis,
)
from convertor_cntk_v2.tensors import ELEMENT_TYPES, TYPE_CODES
from convertor_cntk_v2.wire import Axis

Entries = dict[str, Any]


class Context(NamedTuple):
    """The uid of the function that is written, and CNTK's name for each sequence axis of the graph."""

    uid: str
    axis_names: Mapping[str, str]


class Attribute:
    """Some attributes of a node, and the entries that store them. `op` is the operator of a typed node."""

    def read(self, stored: Record) -> Entries:
        return {}

    def metadata(self, stored: Record) -> dict[str, str]:
        return {}

    def write(self, op: Any, context: Context) -> Entries:
        """Refuses the settings that the primitive lacks."""
        return {}


class Codec(NamedTuple):
    """How one value is stored. `read` takes the record, the key and the default."""

    read: Callable[[Record, str, Any], Any]
    write: Callable[[Any], Any]


def _scalar(kind: type, written: Callable[[Any], Any]) -> Codec:
    return Codec(lambda stored, key, default: stored.get(key, kind, default), written)


def vector(kind: type, written: Callable[[Any], Any], step: int = 1) -> Codec:
    """CNTK lists axes from the fastest one, so a vector with an item for each axis has the step -1."""
    return Codec(
        lambda stored, key, default: tuple(stored.each(key, kind, default)[::step]),
        lambda items: list(map(written, items))[::step],
    )


def choice(names: Mapping[int, str], written: Callable[[int], int] = Size) -> Codec:
    def read(stored: Record, key: str, default: int | None) -> str:
        code = stored.get(key, int, default)
        if code not in names:
            raise stored.error(f"{key!r} is {code}")
        return str(names[code])

    codes = {name: code for code, name in names.items()}
    return Codec(read, lambda name: written(codes[name]))


BOOL, INT, SIZE, TEXT = _scalar(bool, bool), _scalar(int, int), _scalar(int, Size), _scalar(str, str)
DOUBLE, FLOAT, SHAPE = _scalar(float, float), _scalar(float, Float32), _scalar(tuple, tuple)
FLAG_PER_AXIS, SIZE_PER_AXIS = vector(bool, bool, -1), vector(int, Size, -1)
ELEMENT_TYPE = choice(ELEMENT_TYPES, int)


class Plain(Attribute):
    """The attribute `name` is the entry `key`. Older files may lack one that has a default."""

    def __init__(self, name: str, key: str, codec: Codec, default: Any = None) -> None:
        self.name, self.key, self.codec, self.default = name, key, codec, default

    def read(self, stored: Record) -> Entries:
        return {self.name: self.codec.read(stored, self.key, self.default)}

    def write(self, op: Any, context: Context) -> Entries:
        return {self.key: self.codec.write(getattr(op, self.name))}


class Optional(Plain):
    """The entry is there only if the attribute is."""

    def read(self, stored: Record) -> Entries:
        return super().read(stored) if self.key in stored else {}

    def write(self, op: Any, context: Context) -> Entries:
        return super().write(op, context) if getattr(op, self.name) else {}


class Derived(Attribute):
    """Entries that CNTK needs and a node does not. Each is a value, or a function of the operator."""

    def __init__(self, **entries: Any) -> None:
        self.entries = entries

    def write(self, op: Any, context: Context) -> Entries:
        return {key: entry(op) if callable(entry) else entry for key, entry in self.entries.items()}


class Training(Attribute):
    """A setting that does not change a prediction, and so is the node's metadata `name`."""

    def __init__(self, name: str, key: str, default: float) -> None:
        self.name, self.key, self.default = name, key, default

    def metadata(self, stored: Record) -> dict[str, str]:
        setting = stored.entries.get(self.key)
        return {self.name: repr(setting)} if isinstance(setting, float) else {}

    def write(self, op: Any, context: Context) -> Entries:
        return {self.key: training_setting(op.node, self.name, self.default)}


class RandomState(Attribute):
    def write(self, op: Any, context: Context) -> Entries:
        return {"rngSeed": Size(zlib.crc32(context.uid.encode())), "rngOffset": Size(0)}


def _require(condition: object, reason: str) -> None:
    if not condition:
        raise ConvertorError(f"{reason}, which no v2 primitive can express")


def _rank(op: Any, position: int = 0) -> int:
    return len(op.input_types[position].dims)


def _read_axis(stored: Record, axis: Axis) -> int:
    """CNTK counts axes from the fastest one."""
    if axis.index >= ALL_AXES:
        raise stored.error("its axis is not a single static one")
    return -1 - axis.index


def _read_axes(stored: Record, axes: list[Axis]) -> tuple[int, ...]:
    return tuple(_read_axis(stored, axis) for axis in axes)


def _written_axis(axis: int, rank: int) -> Axis:
    index = -1 - axis if axis < 0 else rank - 1 - axis
    return Axis(index, f"staticAxisIdx={index}", True)


class OutputAxis(Attribute):
    """The attribute "axis", which counts in the output."""

    def __init__(self, key: str) -> None:
        self.key = key

    def read(self, stored: Record) -> Entries:
        return {"axis": _read_axis(stored, stored.get(self.key, Axis))}

    def write(self, op: Any, context: Context) -> Entries:
        _require(op.op != "RowStack" or len(op.input_types) > 1, "it has a single input")
        return {self.key: _written_axis(op.axis, len(op.output_type.dims))}


class LastAxis(Attribute):
    def read(self, stored: Record) -> Entries:
        if "axis" in stored and _read_axis(stored, stored.get("axis", Axis)) != -1:
            raise stored.error("its axis is not the last one")
        return {}

    def write(self, op: Any, context: Context) -> Entries:
        return {"axis": _written_axis(-1, 1)}


class SqueezedAxes(Attribute):
    """Only read: CNTK's Squeeze fails on free sizes, so a Reshape is written."""

    def read(self, stored: Record) -> Entries:
        if "axisVec" in stored:
            return {"axes": _read_axes(stored, stored.each("axisVec", Axis))}
        return {"axes": _read_axes(stored, [stored.get("axis", Axis)])} if "axis" in stored else {}


class Transposition(Attribute):
    def read(self, stored: Record) -> Entries:
        if "axisVec" not in stored:
            return {"axes": _read_axes(stored, [stored.get("axis1", Axis), stored.get("axis2", Axis)])}
        axes = _read_axes(stored, stored.each("axisVec", Axis))
        return {"permutation": tuple(axis + len(axes) * (axis < 0) for axis in reversed(axes))}

    def write(self, op: Any, context: Context) -> Entries:
        rank = len(op.output_type.dims)
        if op.axes is not None:
            return {"axis1": _written_axis(op.axes[0], rank), "axis2": _written_axis(op.axes[1], rank)}
        _require(rank == _rank(op), "it permutes more axes than its input has")
        return {"axisVec": [_written_axis(axis, rank) for axis in reversed(op.permutation)]}


class Ranges(Attribute):
    """A slice of one axis has single entries. One of several has vectors, whose keys end in "Vec"."""

    def read(self, stored: Record) -> Entries:
        if "axisVec" in stored:
            axes = _read_axes(stored, stored.each("axisVec", Axis))
            begins, ends = stored.each("beginIndexVec", int), stored.each("endIndexVec", int)
            strides = stored.each("sliceStridesVec", int, [1] * len(axes))
        else:
            axes = _read_axes(stored, [stored.get("axis", Axis)])
            begins, ends = [stored.get("beginIndex", int)], [stored.get("endIndex", int)]
            strides = [stored.get("sliceStrides", int, 1)]
        return {"axes": axes, "begins": tuple(begins), "ends": tuple(ends), "strides": tuple(strides)}

    def write(self, op: Any, context: Context) -> Entries:
        _require(op.axes, "it cuts no axis")
        axes = [_written_axis(axis, _rank(op)) for axis in op.axes]
        # CNTK refuses a stride that is longer than the range. The range's length takes the same one element.
        strides, shape = list(op.strides or [1] * len(axes)), op.input_types[0].dims
        for index, (axis, begin, end) in enumerate(zip(op.axes, op.begins, op.ends, strict=True)):
            size = shape[axis]
            if length := len(range(size if isinstance(size, int) else sys.maxsize)[begin : end or None]):
                strides[index] = max(-length, min(length, strides[index]))
        lists = {"axis": axes, "beginIndex": op.begins, "endIndex": op.ends, "sliceStrides": strides}
        if len(axes) == 1:
            return {key: items[0] for key, items in lists.items()}
        return {f"{key}Vec": list(items) for key, items in lists.items()}


class NewShape(Attribute):
    """The shape replaces the axes between two gaps. There is one gap more than there are axes."""

    def read(self, stored: Record) -> Entries:
        def gap(key: str, default: int) -> int:
            if key not in stored:
                return default
            axis = stored.get(key, Axis)
            return 0 if axis.index == END_OF_AXES else _read_axis(stored, axis) + (axis.index < 0)

        shape = tuple(INFERRED_SIZE if size == FREE_SIZE else size for size in stored.get("newShape", tuple))
        return {"shape": shape, "start": gap("endAxis", 0), "stop": gap("beginAxis", -1)}

    def write(self, op: Any, context: Context) -> Entries:
        if (shape := op.node.output.fixed_shape) is not None:
            return {"newShape": shape}
        gaps = _rank(op) + 1
        _require(min(op.start, op.stop) >= -gaps, "it reshapes axes that its input does not have")
        return {
            "newShape": op.shape,
            "beginAxis": _written_axis(op.stop, gaps),
            "endAxis": _written_axis(op.start, gaps),
        }


class Reduction(Attribute):
    def read(self, stored: Record) -> Entries:
        name = stored.get("reductionOpName", str)
        axes = [stored.get("axis", Axis)] if "axis" in stored else stored.each("axisVec", Axis)
        indices = {axis.index for axis in axes}
        attributes: Entries = {
            "reduction": "Sum" if name == "Plus" else name,
            "keep_dims": stored.get("reductionKeepDimensions", bool, True),
        }
        if ALL_AXES in indices:
            attributes["over"] = "all"
        elif len(axes) == 1 and DYNAMIC_AXIS in indices:
            attributes["over"] = "time" if is_sequence_axis(axes[0]) else "batch"
        elif ALL_STATIC_AXES not in indices or DYNAMIC_AXIS in indices:
            attributes["axes"] = _read_axes(stored, axes)
        return attributes

    def write(self, op: Any, context: Context) -> Entries:
        _require(op.over != "time", "it reduces over time")
        rank = _rank(op)
        if op.over != "sample":
            axes = [BATCH_AXIS if op.over == "batch" else Axis(ALL_AXES, "AllAxes", False)]
        elif op.axes is None and not op.keep_dims:
            axes = [Axis(ALL_STATIC_AXES, "AllStaticAxes", False)]
        else:
            axes = [
                _written_axis(axis, rank) for axis in (range(rank) if op.axes is None else op.axes) if axis >= -rank
            ]
        _require(axes, "it reduces no axis")
        _require(len(axes) == 1 or not op.finds_index, "it finds an index along several axes")
        _require(op.over != "all" or not op.keep_dims, "it reduces everything but keeps the axes")
        where: Entries = {"axis": axes[0]} if len(axes) == 1 else {"axisVec": axes}
        return where | {"reductionOpName": op.reduction, "reductionKeepDimensions": op.keep_dims or op.over == "batch"}


class OutputRank(Attribute):
    def read(self, stored: Record) -> Entries:
        return {"output_rank": stored.get("outputRank", int)}

    def write(self, op: Any, context: Context) -> Entries:
        weights, x = op.input_types
        mapped, reduced, out = op.contraction(weights.dims, x.dims)
        _require(reduced and out and len(reduced + out) == len(weights.dims), "its weights are no matrix")
        _require(len(mapped + reduced) == len(x.dims), "it flattens its input")
        _require(not weights.batch or set(mapped + out) != {1}, "it is a dot product of two samples")
        return {"outputRank": Size(op.output_rank)}


MAPPED_RANK = Codec(INT.read, lambda rank: min(rank, -1))
"""The shapes that are written match exactly, so CNTK has nothing to infer."""


def _kernel_rank(op: Any) -> int:
    """The window of a convolution over time has that axis too."""
    return max(_rank(op, 1), 1) + 1 if op.op == "ConvolutionSequenceShape" else _rank(op, 1)


class PerKernelAxis(Plain):
    """CNTK does not extend the short lists of a stored convolution."""

    def write(self, op: Any, context: Context) -> Entries:
        items: Sequence[Any] = getattr(op, self.name)
        return {self.key: self.codec.write([*items[:1]] * (_kernel_rank(op) - len(items)) + [*items])}


class Kernel(Attribute):
    def read(self, stored: Record) -> Entries:
        transpose, shape = stored.get("transpose", bool, False), stored.get("outputShape", tuple, UNKNOWN_SHAPE)
        is_stated = transpose and shape not in (UNKNOWN_SHAPE, (0,))
        return {"transpose": transpose} | ({"output_shape": shape} if is_stated else {})

    def write(self, op: Any, context: Context) -> Entries:
        kernel, rank = op.input_types[0].dims, _kernel_rank(op)
        _require(op.window in (None, kernel[-rank:]), "its kernel does not have the shape of its window")
        _require(op.maps is None or op.maps[0] == math.prod(kernel[:-rank]), "it has maps on several axes")
        return {"transpose": op.transpose, "outputShape": op.output_shape or (0,), "kernelShape": kernel[-rank:]}


class MaximumOnly(Attribute):
    def read(self, stored: Record) -> Entries:
        choice({0: "max"}).read(stored, "poolingType", 0)
        return {}

    def write(self, op: Any, context: Context) -> Entries:
        return {"poolingType": Size(0)}


class BoxScale(Attribute):
    """Before the scale was introduced, boxes were fractions of the image."""

    def read(self, stored: Record) -> Entries:
        return {"scale": stored.get("spatialScale", float, 1.0), "relative": "spatialScale" not in stored}

    def write(self, op: Any, context: Context) -> Entries:
        _require(not op.relative, "its boxes are fractions of the image")
        return {"spatialScale": float(op.scale)}


class Delay(Attribute):
    def read(self, stored: Record) -> Entries:
        return {"steps": stored.get("offset", int)}

    def write(self, op: Any, context: Context) -> Entries:
        _require(op.output_type.sequence, "it delays a value that is no sequence")
        return {"offset": Size(op.steps)}


class OwnType(Attribute):
    """The shape and element type of random numbers, unless an input gives them."""

    def read(self, stored: Record) -> Entries:
        if "newShape" not in stored:
            return {}
        return {"shape": stored.get("newShape", tuple), "dtype": ELEMENT_TYPE.read(stored, "newDataType", None)}

    def write(self, op: Any, context: Context) -> Entries:
        return {} if op.input_types else {"newShape": op.shape, "newDataType": TYPE_CODES[DType(op.dtype)]}


class NewAxis(Attribute):
    def read(self, stored: Record) -> Entries:
        declared = [axis.name for axis in stored.each("newDynamicAxes", Axis, []) if is_sequence_axis(axis)]
        return {"axis": declared[0] if declared else "sequence"}

    def write(self, op: Any, context: Context) -> Entries:
        return {"newDynamicAxes": dynamic_axes(True, op.output_type.sequence, context.axis_names)}


class NewAxisOrNone(NewAxis):
    def read(self, stored: Record) -> Entries:
        axes = [axis for axis in stored.each("newDynamicAxes", Axis, []) if axis.index == DYNAMIC_AXIS]
        if axes:
            keeps_time = any(map(is_sequence_axis, axes))
        else:  # The new length is scale * old length + offset, and a fixed length of 1 means no time axis.
            scale = stored.get("newSequenceAxisLengthScalingFactor", int, 1)
            keeps_time = scale != 0 or stored.get("newSequenceAxisLengthAdditiveFactor", int, 0) > 1
        return super().read(stored) if keeps_time else {"axis": None}
