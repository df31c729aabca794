"""The v2 primitives by their codes: the operator of the `cntk` dialect that each is, and its attributes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple, TypeVar

from convertor import ConvertorError
from convertor.cntk import operator_of
from convertor.ir import Node
from convertor_cntk_v2 import attributes as kinds
from convertor_cntk_v2.attributes import (
    BOOL,
    DOUBLE,
    ELEMENT_TYPE,
    FLAG_PER_AXIS,
    FLOAT,
    INT,
    MAPPED_RANK,
    SHAPE,
    SIZE,
    SIZE_PER_AXIS,
    TEXT,
    Attribute,
    Context,
    Derived,
    Entries,
    Plain,
    Training,
)
from convertor_cntk_v2.encoder import Size
from convertor_cntk_v2.records import Record

SUM_ALL, REDUCE, COMBINE, BLOCK, NO_OP, UNPACK_SEQUENCE, TOP_K, CUSTOM_PROXY = 18, 39, 44, 57, 62, 72, 87, 93
_Item = TypeVar("_Item")


class Primitive:
    def __init__(self, op: str, *attributes: Attribute, order: tuple[int, ...] = (), is_written: bool = True) -> None:
        """`order` says which of the file's inputs come first in the node. Any further ones keep their place."""
        self.op, self.attributes, self.order, self.is_written = op, attributes, order, is_written


class Decoded(NamedTuple):
    op: str
    attributes: Entries
    metadata: dict[str, str]
    inputs: list[str]


def decode_primitive(code: int, stored: Record, inputs: list[str]) -> Decoded:
    """One that cannot be mapped gets an operator name with the reason. It is an error only if an output needs it."""
    if code == CUSTOM_PROXY:
        return Decoded(f"CustomProxyOp[{stored.get('customOp', str, '')}]", {}, {}, inputs)
    if code not in PRIMITIVES:
        return Decoded(f"Primitive{code}", {}, {}, inputs)
    primitive = PRIMITIVES[code]
    op, order = primitive.op, primitive.order
    if order and len(inputs) >= len(order):
        inputs = [*(inputs[position] for position in order), *inputs[len(order) :]]
    node, stored = Decoded(op, {}, {}, inputs), Record(stored.entries, op)
    try:
        for attribute in primitive.attributes:
            node.attributes.update(attribute.read(stored))
            node.metadata.update(attribute.metadata(stored))
    except ConvertorError as error:
        return Decoded(f"{op}[{error.message.removeprefix(f'{op}: ')}]", {}, {}, inputs)
    return node


def encode_attributes(node: Node, uid: str, axis_names: Mapping[str, str]) -> Entries:
    """The attributes for a typed node whose operator is in `CODES`. Refuses settings that the primitive lacks."""
    op, context, entries = operator_of(node), Context(uid, axis_names), {}
    for attribute in PRIMITIVES[CODES[node.op]].attributes:
        entries.update(attribute.write(op, context))
    return entries


def in_file_order(code: int | None, inputs: list[_Item]) -> list[_Item]:
    """A node's inputs in the order of its primitive."""
    order = PRIMITIVES[code].order if code in PRIMITIVES else ()
    if len(inputs) < len(order):
        return inputs
    return [*(inputs[order.index(position)] for position in range(len(order))), *inputs[len(order) :]]


def _window(kind: type[Plain]) -> tuple[Attribute, ...]:
    return (
        kind("strides", "strides", SHAPE),
        kind("auto_pad", "autoPadding", FLAG_PER_AXIS),
        kind("lower_pad", "lowerPad", SHAPE),
        kind("upper_pad", "upperPad", SHAPE),
    )


_SWAPPED = (1, 0)
_POOLING_KIND = kinds.choice({0: "max", 1: "average"})
_CONVOLUTION = (
    *_window(kinds.PerKernelAxis),
    kinds.PerKernelAxis("sharing", "sharing", FLAG_PER_AXIS),
    kinds.PerKernelAxis("dilation", "dilation", SHAPE, (1,)),
    Plain("groups", "groups", SIZE, 1),
    kinds.Kernel(),
    Derived(sequential=lambda op: op.op == "ConvolutionSequenceShape", maxTempMemSizeInSamples=Size(0)),
)
_POOLING = (
    *_window(Plain),
    Plain("kind", "poolingType", _POOLING_KIND),
    Plain("window", "poolingWindowShape", SHAPE),
    Plain("ceil", "ceilOutDim", BOOL, False),
    Plain("include_pad", "includePad", BOOL, False),
)
_BATCH_NORMALIZATION = (
    Plain("spatial", "spatial", BOOL),
    Plain("epsilon", "epsilon", DOUBLE),
    Training("cntk.time_constant", "normalizationTimeConstant", 5000),
    Training("cntk.blend_constant", "blendTimeConstant", 0),
    Derived(useCuDNNEngine=False, disableRegularization=False),
)
_SAMPLING = (Plain("count", "numSamples", SIZE), Plain("duplicates", "allowDuplicates", BOOL), kinds.RandomState())
_RNN_STACK = (
    Plain("cell", "recurrentOp", TEXT),
    Plain("hidden_size", "hiddenSize", SIZE),
    Plain("layers", "numLayers", SIZE),
    Plain("bidirectional", "bidirectional", BOOL),
)
_EDIT_DISTANCE = (
    Plain("substitution_cost", "SubstitutionPenalty", FLOAT, 1.0),
    Plain("deletion_cost", "DeletionPenalty", FLOAT, 1.0),
    Plain("insertion_cost", "InsertionPenalty", FLOAT, 1.0),
    Plain("squash", "SquashInputs", BOOL, False),
    Plain("ignored_tokens", "TokensToIgnore", kinds.vector(int, Size), []),
)
_PADDING = (
    Plain("head", "paddingHead", SIZE_PER_AXIS),
    Plain("foot", "paddingFoot", SIZE_PER_AXIS),
    Plain("mode", "paddingMode", kinds.choice({0: "constant", 1: "reflect", 2: "symmetric"})),
    Plain("value", "paddingConstantValue", DOUBLE, 0.0),
)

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
    12: Primitive("TransposeDimensions", kinds.Transposition()),
    13: Primitive("Where", kinds.NewAxisOrNone()),
    14: Primitive("Slice", kinds.Ranges()),
    15: Primitive("Dropout", Training("cntk.dropout_rate", "dropoutRate", 0), kinds.RandomState()),
    16: Primitive("Reshape", kinds.NewShape()),
    17: Primitive("Pooling", *_POOLING),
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
    31: Primitive("Times", kinds.OutputRank(), Plain("input_rank_to_map", "inferInputRankToMap", MAPPED_RANK, -1)),
    32: Primitive("TransposeTimes", kinds.OutputRank()),
    33: Primitive("Convolution", *_CONVOLUTION),
    34: Primitive("SquareError"),
    35: Primitive("CrossEntropyWithSoftmax", order=_SWAPPED),
    36: Primitive("ClassificationError", order=_SWAPPED),
    37: Primitive("PastValue", kinds.Delay()),
    38: Primitive("FutureValue", kinds.Delay()),
    REDUCE: Primitive("ReduceElements", kinds.Reduction()),
    40: Primitive("BatchNormalization", *_BATCH_NORMALIZATION),
    41: Primitive("Clip", order=(1, 2, 0)),
    42: Primitive("If"),
    43: Primitive("RowStack", kinds.OutputAxis("axis")),
    45: Primitive("RandomSample", *_SAMPLING),
    46: Primitive("RandomSampleInclusionFrequency", *_SAMPLING),
    47: Primitive(
        "ROIPooling",
        Plain("output_shape", "roiOutputShape", SHAPE),
        Plain("kind", "poolingType", _POOLING_KIND, 0),
        kinds.BoxScale(),
    ),
    48: Primitive("Logistic", order=_SWAPPED),
    49: Primitive("OptimizedRNNStack", *_RNN_STACK, order=_SWAPPED),
    50: Primitive("ReconcileDynamicAxis"),
    51: Primitive("LogSoftmax"),
    52: Primitive("LogPlus"),
    53: Primitive("CosDistance"),
    54: Primitive("Sin"),
    55: Primitive("Cosine"),
    56: Primitive("Pass"),
    58: Primitive("MaxUnpooling", *_window(Plain), Plain("window", "unpoolingWindowShape", SHAPE), kinds.MaximumOnly()),
    59: Primitive("LambdaRank", order=_SWAPPED),
    60: Primitive("NDCG1Eval", order=_SWAPPED),
    61: Primitive("EditDistanceError", *_EDIT_DISTANCE),
    63: Primitive("LabelsToGraph"),
    64: Primitive("StopGradient"),
    65: Primitive("ExponentialLinearUnit"),
    66: Primitive(
        "ForwardBackward", Plain("blank_token", "BlankTokenId", SIZE), Plain("delay_limit", "DelayConstraint", INT)
    ),
    67: Primitive("CosDistanceWithNegativeSamples"),
    68: Primitive(
        "OneHot", Plain("classes", "numClass", SIZE), kinds.OutputAxis("onehotAxis"), Derived(oneHotOutputSparse=False)
    ),
    69: Primitive("Pow"),
    70: Primitive("ToSequence", kinds.NewAxis(), Derived(sequenceAxis=lambda op: op.axis)),
    71: Primitive("ToSequenceLike"),
    UNPACK_SEQUENCE: Primitive(
        "UnpackSequence",
        Plain("padding", "sequenceUnpackPaddingValue", DOUBLE),
        Derived(sequenceUnpackSuppressMaskOutput=lambda op: len(op.node.outputs) == 1),
    ),
    73: Primitive("Assign"),
    74: Primitive("Gather"),
    75: Primitive("StableSigmoid"),
    76: Primitive(
        "RandomDistribution",
        Plain("distribution", "randomDistributionType", TEXT),
        Plain("arguments", "randomDistributionArgs", kinds.vector(float, float)),
        kinds.OwnType(),
        kinds.RandomState(),
    ),
    77: Primitive("Sinh"),
    78: Primitive("Cosh"),
    79: Primitive("UnpackBatchAxis"),
    80: Primitive("ToBatchAxisNode"),
    81: Primitive("Asin"),
    82: Primitive("Acos"),
    83: Primitive("Padding", *_PADDING),
    84: Primitive("Crop", kinds.Optional("offsets", "offset", SIZE_PER_AXIS)),
    85: Primitive("Atanh"),
    86: Primitive("Asinh"),
    TOP_K: Primitive("TopK", kinds.LastAxis(), Plain("count", "numItems", SIZE)),
    88: Primitive("Squeeze", kinds.SqueezedAxes(), is_written=False),
    89: Primitive("ConstantOp", Plain("value", "fillValue", DOUBLE)),
    90: Primitive("LatticeSequenceWithSoftmax", is_written=False),  # Its settings are not read.
    91: Primitive("Cast", Plain("dtype", "newDataType", ELEMENT_TYPE)),
    92: Primitive("EyeLikeOp", Derived(OutputSparse=False)),
    94: Primitive("StraightThrough"),
    95: Primitive("Tan"),
    96: Primitive("Atan"),
    97: Primitive("ConvolutionSequenceShape", *_CONVOLUTION),
}
CODES = {each.op: code for code, each in PRIMITIVES.items() if each.is_written}
