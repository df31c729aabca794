"""Encodes the attributes of `cntk` operators as those of v2 primitives. `primitives.py` decodes them."""

from __future__ import annotations

import math
import sys
import zlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from convertor import ConvertorError
from convertor.cntk import operator_of, training_setting
from convertor.ir import DEFAULT_SEQUENCE_AXIS, DType, Node
from convertor_cntk_v2.packing import Float32, Size
from convertor_cntk_v2.primitives import PADDING_MODES, POOLING_KINDS, PRIMITIVES, Attributes
from convertor_cntk_v2.records import ALL_AXES, ALL_STATIC_AXES, BATCH_AXIS, DEFAULT_AXIS_NAME, DYNAMIC_AXIS
from convertor_cntk_v2.tensors import TYPE_CODES
from convertor_cntk_v2.wire import Axis

_Item = TypeVar("_Item")
_Encoder = Callable[[Any], Attributes]

# The reader drops the settings of LatticeSequenceWithSoftmax. CNTK's Squeeze fails on free sizes.
CODES = {each.op: code for code, each in PRIMITIVES.items() if each.op not in ("LatticeSequenceWithSoftmax", "Squeeze")}
_ENCODERS: dict[str, _Encoder] = {}
_RANDOM = ("Dropout", "RandomDistribution", "RandomSample", "RandomSampleInclusionFrequency")


def encode_attributes(node: Node, uid: str, axis_names: Mapping[str, str]) -> Attributes:
    """The attributes for a typed node whose operator is in `CODES`. Refuses settings that the primitive lacks."""
    op = operator_of(node)
    attributes = _ENCODERS[node.op](op) if node.op in _ENCODERS else {}
    if node.op in ("Where", "ToSequence"):
        attributes["newDynamicAxes"] = dynamic_axes(True, op.output_type.sequence, axis_names)
    if node.op in _RANDOM:
        attributes |= {"rngSeed": Size(zlib.crc32(uid.encode())), "rngOffset": Size(0)}
    return attributes


def dynamic_axes(batch: bool, sequence: str | None, axis_names: Mapping[str, str]) -> list[Axis]:
    if sequence is None:
        return [BATCH_AXIS] * batch
    name = DEFAULT_AXIS_NAME if sequence == DEFAULT_SEQUENCE_AXIS else axis_names.get(sequence, sequence)
    return [Axis(DYNAMIC_AXIS, name, True), BATCH_AXIS]


def in_file_order(code: int | None, inputs: list[_Item]) -> list[_Item]:
    """A node's inputs in the order of its primitive."""
    order = PRIMITIVES[code].order if code in PRIMITIVES else ()
    if len(inputs) < len(order):
        return inputs
    return [*(inputs[order.index(position)] for position in range(len(order))), *inputs[len(order) :]]


def _encodes(*ops: str) -> Callable[[_Encoder], _Encoder]:
    def enter(encoder: _Encoder) -> _Encoder:
        _ENCODERS.update(dict.fromkeys(ops, encoder))
        return encoder

    return enter


def _require(condition: object, reason: str) -> None:
    if not condition:
        raise ConvertorError(f"{reason}, which no v2 primitive can express")


def _static(index: int) -> Axis:
    return Axis(index, f"staticAxisIdx={index}", True)


def _axis(axis: int, rank: int) -> Axis:
    """CNTK counts axes from the fastest one."""
    return _static(-1 - axis if axis < 0 else rank - 1 - axis)


def _rank(op: Any, position: int = 0) -> int:
    return len(op.input_types[position].dims)


def _code_of(choice: str, choices: Mapping[int, str]) -> Size:
    return Size(next(code for code, name in choices.items() if name == choice))


def _sizes(row_major: Iterable[int]) -> list[Size]:
    return [Size(size) for size in row_major][::-1]


@_encodes("TransposeDimensions")
def _transpose(op: Any) -> Attributes:
    rank = len(op.output_type.dims)
    if op.axes is not None:
        return {"axis1": _axis(op.axes[0], rank), "axis2": _axis(op.axes[1], rank)}
    _require(rank == _rank(op), "it permutes more axes than its input has")
    return {"axisVec": [_axis(axis, rank) for axis in reversed(op.permutation)]}


@_encodes("Slice")
def _slice(op: Any) -> Attributes:
    _require(op.axes, "it cuts no axis")
    axes = [_axis(axis, _rank(op)) for axis in op.axes]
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


@_encodes("Reshape")
def _reshape(op: Any) -> Attributes:
    if all(isinstance(size, int) for size in op.output_type.dims):
        return {"newShape": op.output_type.dims}
    gaps = _rank(op) + 1
    _require(min(op.start, op.stop) >= -gaps, "it reshapes axes that its input does not have")
    return {"newShape": op.shape, "beginAxis": _axis(op.stop, gaps), "endAxis": _axis(op.start, gaps)}


@_encodes("RowStack")
def _splice(op: Any) -> Attributes:
    _require(len(op.input_types) > 1, "it has a single input")
    return {"axis": _axis(op.axis, len(op.output_type.dims))}


@_encodes("ReduceElements")
def _reduce(op: Any) -> Attributes:
    _require(op.over != "time", "it reduces over time")
    rank = _rank(op)
    if op.over != "sample":
        axes = [BATCH_AXIS if op.over == "batch" else Axis(ALL_AXES, "AllAxes", False)]
    elif op.axes is None and not op.keep_dims:
        axes = [Axis(ALL_STATIC_AXES, "AllStaticAxes", False)]
    else:
        axes = [_axis(axis, rank) for axis in (range(rank) if op.axes is None else op.axes) if axis >= -rank]
    _require(axes, "it reduces no axis")
    _require(len(axes) == 1 or not op.finds_index, "it finds an index along several axes")
    _require(op.over != "all" or not op.keep_dims, "it reduces everything but keeps the axes")
    where: Attributes = {"axis": axes[0]} if len(axes) == 1 else {"axisVec": axes}
    return where | {"reductionOpName": op.reduction, "reductionKeepDimensions": op.keep_dims or op.over == "batch"}


@_encodes("Times", "TransposeTimes")
def _times(op: Any) -> Attributes:
    weights, x = op.input_types
    mapped, reduced, out = op.contraction(weights.dims, x.dims)
    _require(reduced and out and len(reduced + out) == len(weights.dims), "its weights are no matrix")
    _require(len(mapped + reduced) == len(x.dims), "it flattens its input")
    _require(not weights.batch or set(mapped + out) != {1}, "it is a dot product of two samples")
    if op.op == "TransposeTimes":
        return {"outputRank": Size(op.output_rank)}
    return {"outputRank": Size(op.output_rank), "inferInputRankToMap": min(op.input_rank_to_map, -1)}


def _window(op: Any, rank: int = 0) -> Attributes:
    return {
        "strides": _extended(op.strides, rank),
        "autoPadding": [*reversed(_extended(op.auto_pad, rank))],
        "lowerPad": _extended(op.lower_pad, rank),
        "upperPad": _extended(op.upper_pad, rank),
    }


def _extended(entries: tuple[_Item, ...], rank: int) -> tuple[_Item, ...]:
    return entries[:1] * (rank - len(entries)) + entries


@_encodes("Convolution", "ConvolutionSequenceShape")
def _convolution(op: Any) -> Attributes:
    sequential = op.op == "ConvolutionSequenceShape"
    kernel, rank = op.input_types[0].dims, max(_rank(op, 1), 1) + 1 if sequential else _rank(op, 1)
    _require(op.window in (None, kernel[-rank:]), "its kernel does not have the shape of its window")
    _require(op.maps is None or op.maps[0] == math.prod(kernel[:-rank]), "it has maps on several axes")
    return _window(op, rank) | {
        "dilation": _extended(op.dilation, rank),
        "sharing": [True] * rank,
        "sequential": sequential,
        "transpose": op.transpose,
        "outputShape": op.output_shape or (0,),
        "kernelShape": kernel[-rank:],
        "groups": Size(op.groups),
        "maxTempMemSizeInSamples": Size(0),
    }


@_encodes("Pooling")
def _pooling(op: Any) -> Attributes:
    settings = {"poolingWindowShape": op.window, "ceilOutDim": op.ceil, "includePad": op.include_pad}
    return _window(op) | settings | {"poolingType": _code_of(op.kind, POOLING_KINDS)}


@_encodes("MaxUnpooling")
def _unpooling(op: Any) -> Attributes:
    return _window(op) | {"unpoolingWindowShape": op.window, "poolingType": Size(0)}


@_encodes("ROIPooling")
def _roi_pooling(op: Any) -> Attributes:
    _require(not op.relative, "its boxes are fractions of the image")
    return {"roiOutputShape": op.output_shape, "poolingType": Size(0), "spatialScale": float(op.scale)}


@_encodes("BatchNormalization")
def _batch_normalization(op: Any) -> Attributes:
    return {
        "spatial": op.spatial,
        "epsilon": float(op.epsilon),
        "normalizationTimeConstant": training_setting(op.node, "cntk.time_constant", 5000),
        "blendTimeConstant": training_setting(op.node, "cntk.blend_constant", 0),
        "useCuDNNEngine": False,
        "disableRegularization": False,
    }


@_encodes("PastValue", "FutureValue")
def _delay(op: Any) -> Attributes:
    _require(op.output_type.sequence, "it delays a value that is no sequence")
    return {"offset": Size(op.steps)}


@_encodes("UnpackSequence")
def _unpack_sequence(op: Any) -> Attributes:
    has_mask = len(op.node.outputs) > 1
    return {"sequenceUnpackPaddingValue": float(op.padding), "sequenceUnpackSuppressMaskOutput": not has_mask}


@_encodes("Padding")
def _pad(op: Any) -> Attributes:
    amounts = {"paddingHead": _sizes(op.head), "paddingFoot": _sizes(op.foot)}
    return amounts | {"paddingMode": _code_of(op.mode, PADDING_MODES), "paddingConstantValue": float(op.value)}


@_encodes("OneHot")
def _one_hot(op: Any) -> Attributes:
    return {"numClass": Size(op.classes), "onehotAxis": _axis(op.axis, _rank(op) + 1), "oneHotOutputSparse": False}


@_encodes("RandomDistribution")
def _random(op: Any) -> Attributes:
    draw = {"randomDistributionType": op.distribution, "randomDistributionArgs": list(map(float, op.arguments))}
    return draw if op.input_types else draw | {"newShape": op.shape, "newDataType": TYPE_CODES[DType(op.dtype)]}


@_encodes("EditDistanceError")
def _edit_distance(op: Any) -> Attributes:
    return {
        "SubstitutionPenalty": Float32(op.substitution_cost),
        "DeletionPenalty": Float32(op.deletion_cost),
        "InsertionPenalty": Float32(op.insertion_cost),
        "SquashInputs": op.squash,
        "TokensToIgnore": list(map(Size, op.ignored_tokens)),
    }


_ENCODERS |= {
    "Cast": lambda op: {"newDataType": TYPE_CODES[DType(op.dtype)]},
    "ConstantOp": lambda op: {"fillValue": float(op.value)},
    "Crop": lambda op: {"offset": _sizes(op.offsets)} if op.offsets else {},
    "Dropout": lambda op: {"dropoutRate": training_setting(op.node, "cntk.dropout_rate", 0)},
    "EyeLikeOp": lambda op: {"OutputSparse": False},
    "ForwardBackward": lambda op: {"BlankTokenId": Size(op.blank_token), "DelayConstraint": op.delay_limit},
    "RandomSample": lambda op: {"numSamples": Size(op.count), "allowDuplicates": op.duplicates},
    "ToSequence": lambda op: {"sequenceAxis": op.axis},
    "TopK": lambda op: {"axis": _static(0), "numItems": Size(op.count)},
}
_ENCODERS["RandomSampleInclusionFrequency"] = _ENCODERS["RandomSample"]
