"""Maps v2 primitives to the operators and attributes of the `cntk` dialect."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from convertor import ConvertorError
from convertor_cntk_v2.records import (
    ALL_AXES,
    ALL_STATIC_AXES,
    DYNAMIC_AXIS,
    END_OF_AXES,
    FREE_SIZE,
    INFERRED_SIZE,
    UNKNOWN_SHAPE,
    Record,
    is_sequence_axis,
)
from convertor_cntk_v2.tensors import ELEMENT_TYPES
from convertor_cntk_v2.wire import Axis

Attributes = dict[str, Any]

SUM_ALL, REDUCE, COMBINE, BLOCK, NO_OP, UNPACK_SEQUENCE, TOP_K, CUSTOM_PROXY = 18, 39, 44, 57, 62, 72, 87, 93
POOLING_KINDS = {0: "max", 1: "average"}
PADDING_MODES = {0: "constant", 1: "reflect", 2: "symmetric"}
TRAINING_SETTINGS = {
    "Dropout": {"cntk.dropout_rate": "dropoutRate"},
    "BatchNormalization": {
        "cntk.time_constant": "normalizationTimeConstant",
        "cntk.blend_constant": "blendTimeConstant",
    },
}
"""For each operator, the keys in a node's metadata and the stored attributes that they come from."""


class Primitive(NamedTuple):
    op: str
    attributes: Callable[[Record], Attributes] | None = None
    order: tuple[int, ...] = ()
    """Which of the file's inputs come first; any further ones keep their place."""


def translate(code: int, stored: Record, inputs: list[str]) -> tuple[str, Attributes, list[str]]:
    """The operator, attributes and inputs of a node.

    A primitive that cannot be mapped gets an operator name with the reason. It is an error only if an output needs it.
    """
    if code == CUSTOM_PROXY:
        return f"CustomProxyOp[{stored.get('customOp', str, '')}]", {}, inputs
    if code not in PRIMITIVES:
        return f"Primitive{code}", {}, inputs
    op, convert, order = PRIMITIVES[code]
    if order and len(inputs) >= len(order):
        inputs = [*(inputs[position] for position in order), *inputs[len(order) :]]
    try:
        return op, convert(Record(stored.entries, op)) if convert else {}, inputs
    except ConvertorError as error:
        return f"{op}[{error.message.removeprefix(f'{op}: ')}]", {}, inputs


def _index(stored: Record, axis: Axis) -> int:
    if axis.index >= ALL_AXES:
        raise stored.error("its axis is not a single static one")
    return axis.index


def _axis(stored: Record, key: str) -> int:
    return -1 - _index(stored, stored.get(key, Axis))


def _axes(stored: Record, axes: list[Axis]) -> tuple[int, ...]:
    return tuple(-1 - _index(stored, axis) for axis in axes)


def _row_major(stored: Record, key: str, kind: type) -> tuple[Any, ...]:
    return tuple(reversed(stored.each(key, kind)))


def _choice(stored: Record, key: str, choices: Mapping[int, str], default: int | None = None) -> str:
    code = stored.get(key, int, default)
    if code not in choices:
        raise stored.error(f"{key!r} is {code}")
    return str(choices[code])


def _renamed(**sources: tuple[str, type] | tuple[str, type, Any]) -> Callable[[Record], Attributes]:
    """For attributes that need only a new name. Each is given as its key, its type and perhaps a default."""
    return lambda stored: {name: stored.get(*source) for name, source in sources.items()}


def _transpose(stored: Record) -> Attributes:
    if "axisVec" not in stored:
        return {"axes": (_axis(stored, "axis1"), _axis(stored, "axis2"))}
    axes = _axes(stored, stored.each("axisVec", Axis))
    return {"permutation": tuple(axis + len(axes) * (axis < 0) for axis in reversed(axes))}


def _slice(stored: Record) -> Attributes:
    if "axisVec" in stored:
        axes = _axes(stored, stored.each("axisVec", Axis))
        begins, ends = stored.each("beginIndexVec", int), stored.each("endIndexVec", int)
        strides = stored.each("sliceStridesVec", int, [1] * len(axes))
    else:
        axes = (_axis(stored, "axis"),)
        begins, ends = [stored.get("beginIndex", int)], [stored.get("endIndex", int)]
        strides = [stored.get("sliceStrides", int, 1)]
    return {"axes": axes, "begins": tuple(begins), "ends": tuple(ends), "strides": tuple(strides)}


def _gap(stored: Record, key: str, default: int) -> int:
    if key not in stored:
        return default
    axis = stored.get(key, Axis)
    if axis.index == END_OF_AXES:
        return 0
    index = _index(stored, axis)
    # A negative index counts from the rank, and there is one gap more than there are axes.
    return -index if index < 0 else -1 - index


def _reshape(stored: Record) -> Attributes:
    shape = tuple(INFERRED_SIZE if size == FREE_SIZE else size for size in stored.get("newShape", tuple))
    return {"shape": shape, "start": _gap(stored, "endAxis", 0), "stop": _gap(stored, "beginAxis", -1)}


def _squeeze(stored: Record) -> Attributes:
    if "axisVec" in stored:
        return {"axes": _axes(stored, stored.each("axisVec", Axis))}
    return {"axes": (_axis(stored, "axis"),)} if "axis" in stored else {}


def _reduce(stored: Record) -> Attributes:
    name = stored.get("reductionOpName", str)
    axes = [stored.get("axis", Axis)] if "axis" in stored else stored.each("axisVec", Axis)
    indices = {axis.index for axis in axes}
    attributes: Attributes = {
        "reduction": "Sum" if name == "Plus" else name,
        "keep_dims": stored.get("reductionKeepDimensions", bool, True),
    }
    if ALL_AXES in indices:
        attributes["over"] = "all"
    elif len(axes) == 1 and DYNAMIC_AXIS in indices:
        attributes["over"] = "time" if is_sequence_axis(axes[0]) else "batch"
    elif ALL_STATIC_AXES not in indices or DYNAMIC_AXIS in indices:
        attributes["axes"] = _axes(stored, axes)
    return attributes


def _geometry(stored: Record) -> Attributes:
    return {
        "strides": stored.get("strides", tuple),
        "auto_pad": _row_major(stored, "autoPadding", bool),
        "lower_pad": stored.get("lowerPad", tuple),
        "upper_pad": stored.get("upperPad", tuple),
    }


def _convolution(stored: Record) -> Attributes:
    attributes = _geometry(stored) | {
        "sharing": _row_major(stored, "sharing", bool),
        "dilation": stored.get("dilation", tuple, (1,)),
        "groups": stored.get("groups", int, 1),
        "transpose": stored.get("transpose", bool, False),
    }
    output_shape = stored.get("outputShape", tuple, UNKNOWN_SHAPE)
    if attributes["transpose"] and output_shape not in (UNKNOWN_SHAPE, (0,)):
        attributes["output_shape"] = output_shape
    return attributes


def _pooling(stored: Record) -> Attributes:
    return _geometry(stored) | {
        "kind": _choice(stored, "poolingType", POOLING_KINDS),
        "window": stored.get("poolingWindowShape", tuple),
        "ceil": stored.get("ceilOutDim", bool, False),
        "include_pad": stored.get("includePad", bool, False),
    }


def _unpooling(stored: Record) -> Attributes:
    _choice(stored, "poolingType", {0: "max"}, 0)
    return _geometry(stored) | {"window": stored.get("unpoolingWindowShape", tuple)}


def _roi_pooling(stored: Record) -> Attributes:
    return {
        "output_shape": stored.get("roiOutputShape", tuple),
        "kind": _choice(stored, "poolingType", POOLING_KINDS, 0),
        "scale": stored.get("spatialScale", float, 1.0),
        "relative": "spatialScale" not in stored,
    }


def _pad(stored: Record) -> Attributes:
    return {
        "head": _row_major(stored, "paddingHead", int),
        "foot": _row_major(stored, "paddingFoot", int),
        "mode": _choice(stored, "paddingMode", PADDING_MODES),
        "value": stored.get("paddingConstantValue", float, 0.0),
    }


def _crop(stored: Record) -> Attributes:
    return {"offsets": _row_major(stored, "offset", int)} if "offset" in stored else {}


def _top_k(stored: Record) -> Attributes:
    if "axis" in stored and _axis(stored, "axis") != -1:
        raise stored.error("its axis is not the last one")
    return {"count": stored.get("numItems", int)}


def _one_hot(stored: Record) -> Attributes:
    return {"classes": stored.get("numClass", int), "axis": _axis(stored, "onehotAxis")}


def _cast(stored: Record) -> Attributes:
    return {"dtype": _choice(stored, "newDataType", ELEMENT_TYPES)}


def _random(stored: Record) -> Attributes:
    attributes: Attributes = {
        "distribution": stored.get("randomDistributionType", str),
        "arguments": tuple(stored.each("randomDistributionArgs", float)),
    }
    if "newShape" in stored:
        attributes |= {"shape": stored.get("newShape", tuple)} | _cast(stored)
    return attributes


def _to_sequence(stored: Record) -> Attributes:
    declared = [axis.name for axis in stored.each("newDynamicAxes", Axis, []) if is_sequence_axis(axis)]
    return {"axis": declared[0] if declared else "sequence"}


def _where(stored: Record) -> Attributes:
    axes = [axis for axis in stored.each("newDynamicAxes", Axis, []) if axis.index == DYNAMIC_AXIS]
    if axes:
        keeps_time = any(map(is_sequence_axis, axes))
    else:  # The new length is scale * old length + offset, and a fixed length of 1 means no time axis.
        scale = stored.get("newSequenceAxisLengthScalingFactor", int, 1)
        keeps_time = scale != 0 or stored.get("newSequenceAxisLengthAdditiveFactor", int, 0) > 1
    return _to_sequence(stored) if keeps_time else {"axis": None}


def _edit_distance(stored: Record) -> Attributes:
    return {
        "substitution_cost": stored.get("SubstitutionPenalty", float, 1.0),
        "deletion_cost": stored.get("DeletionPenalty", float, 1.0),
        "insertion_cost": stored.get("InsertionPenalty", float, 1.0),
        "squash": stored.get("SquashInputs", bool, False),
        "ignored_tokens": tuple(stored.each("TokensToIgnore", int, [])),
    }


_times = _renamed(output_rank=("outputRank", int), input_rank_to_map=("inferInputRankToMap", int, -1))
_delay = _renamed(steps=("offset", int))
_sample = _renamed(count=("numSamples", int), duplicates=("allowDuplicates", bool))
_rnn_stack = _renamed(
    cell=("recurrentOp", str),
    hidden_size=("hiddenSize", int),
    layers=("numLayers", int),
    bidirectional=("bidirectional", bool),
)
_forward_backward = _renamed(blank_token=("BlankTokenId", int), delay_limit=("DelayConstraint", int))
_SWAPPED = (1, 0)

PRIMITIVES = {
    0: Primitive("Negate"),
    1: Primitive("Sigmoid"),
    2: Primitive("Tanh"),
    3: Primitive("RectifiedLinear"),
    4: Primitive("Exp"),
    5: Primitive("Log"),
    6: Primitive("Sqrt"),
    7: Primitive("Floor"),
    8: Primitive("Abs"),
    9: Primitive("Reciprocal"),
    10: Primitive("Softmax"),
    11: Primitive("Hardmax"),
    12: Primitive("TransposeDimensions", _transpose),
    13: Primitive("Where", _where),
    14: Primitive("Slice", _slice),
    15: Primitive("Dropout"),
    16: Primitive("Reshape", _reshape),
    17: Primitive("Pooling", _pooling),
    SUM_ALL: Primitive("SumElements"),
    19: Primitive("Plus"),
    20: Primitive("Minus"),
    21: Primitive("ElementTimes"),
    22: Primitive("Equal"),
    23: Primitive("NotEqual"),
    24: Primitive("Less"),
    25: Primitive("LessEqual"),
    26: Primitive("Greater"),
    27: Primitive("GreaterEqual"),
    28: Primitive("PackedIndex"),
    29: Primitive("GatherPacked", order=_SWAPPED),
    30: Primitive("ScatterPacked", order=(2, 1, 0)),
    31: Primitive("Times", _times),
    32: Primitive("TransposeTimes", _renamed(output_rank=("outputRank", int))),
    33: Primitive("Convolution", _convolution),
    34: Primitive("SquareError"),
    35: Primitive("CrossEntropyWithSoftmax", order=_SWAPPED),
    36: Primitive("ClassificationError", order=_SWAPPED),
    37: Primitive("PastValue", _delay),
    38: Primitive("FutureValue", _delay),
    REDUCE: Primitive("ReduceElements", _reduce),
    40: Primitive("BatchNormalization", _renamed(spatial=("spatial", bool), epsilon=("epsilon", float))),
    41: Primitive("Clip", order=(1, 2, 0)),
    42: Primitive("If"),
    43: Primitive("RowStack", lambda stored: {"axis": _axis(stored, "axis")}),
    45: Primitive("RandomSample", _sample),
    46: Primitive("RandomSampleInclusionFrequency", _sample),
    47: Primitive("ROIPooling", _roi_pooling),
    48: Primitive("Logistic", order=_SWAPPED),
    49: Primitive("OptimizedRNNStack", _rnn_stack, _SWAPPED),
    50: Primitive("ReconcileDynamicAxis"),
    51: Primitive("LogSoftmax"),
    52: Primitive("LogPlus"),
    53: Primitive("CosDistance"),
    54: Primitive("Sin"),
    55: Primitive("Cosine"),
    56: Primitive("Pass"),
    58: Primitive("MaxUnpooling", _unpooling),
    59: Primitive("LambdaRank", order=_SWAPPED),
    60: Primitive("NDCG1Eval", order=_SWAPPED),
    61: Primitive("EditDistanceError", _edit_distance),
    63: Primitive("LabelsToGraph"),
    64: Primitive("StopGradient"),
    65: Primitive("ExponentialLinearUnit"),
    66: Primitive("ForwardBackward", _forward_backward),
    67: Primitive("CosDistanceWithNegativeSamples"),
    68: Primitive("OneHot", _one_hot),
    69: Primitive("Pow"),
    70: Primitive("ToSequence", _to_sequence),
    71: Primitive("ToSequenceLike"),
    UNPACK_SEQUENCE: Primitive("UnpackSequence", _renamed(padding=("sequenceUnpackPaddingValue", float))),
    73: Primitive("Assign"),
    74: Primitive("Gather"),
    75: Primitive("StableSigmoid"),
    76: Primitive("RandomDistribution", _random),
    77: Primitive("Sinh"),
    78: Primitive("Cosh"),
    79: Primitive("UnpackBatchAxis"),
    80: Primitive("ToBatchAxisNode"),
    81: Primitive("Asin"),
    82: Primitive("Acos"),
    83: Primitive("Padding", _pad),
    84: Primitive("Crop", _crop),
    85: Primitive("Atanh"),
    86: Primitive("Asinh"),
    TOP_K: Primitive("TopK", _top_k),
    88: Primitive("Squeeze", _squeeze),
    89: Primitive("ConstantOp", _renamed(value=("fillValue", float))),
    90: Primitive("LatticeSequenceWithSoftmax"),
    91: Primitive("Cast", _cast),
    92: Primitive("EyeLikeOp"),
    94: Primitive("StraightThrough"),
    95: Primitive("Tan"),
    96: Primitive("Atan"),
    97: Primitive("ConvolutionSequenceShape", _convolution),
}
