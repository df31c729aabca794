"""The payload of each operation, described once for reading and for writing."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

from convertor_cntk_v1 import codecs
from convertor_cntk_v1.codecs import FLAGS, HEIGHT_AND_WIDTH, LAYOUT, POOLING_KIND, SHAPE, SIGNED_SHAPE
from convertor_cntk_v1.fields import REQUIRED, Fields
from convertor_cntk_v1.primitives import BOOL, BYTES, F32, F64, I32, TEXT, U8, U32, U64, counted, mapped, row

Record = Callable[[Fields], None]
INPUTS = ("InputValue", "SparseInputValue")
PARAMETERS = ("LearnableParameter", "SparseLearnableParameter")
USER_DEFINED = ("UserDefinedV2Function", "CustomProxyOpNode")
UNVERSIONED = ("EditDistanceError", "LatticeSequenceWithSoftmax", "Trace")
"""Operations whose payload CNTK builds changed without a new model version, and which no prediction depends on.

A payload that does not have the known layout is kept as bytes. The 2.0 betas wrote none for EditDistanceError.
"""

_WITHOUT_PAYLOAD = """
    DynamicAxis Abs Acos Asin Asinh Atan Atanh Cosh Cosine Exp ExponentialLinearUnit Floor Log Negate Pass Reciprocal
    RectifiedLinear Sigmoid StableSigmoid Sin Sinh Sqrt StopGradient StraightThrough Tan Tanh
    Softmax LogSoftmax Hardmax SumElements SumColumnElements MatrixL1Reg MatrixL2Reg Diagonal EpochAccumulator
    LabelsToGraph ToBatchAxisNode UnpackBatchAxis UnpackBatchAixs OutputMultiplexer SelectUserDefinedV2FunctionOutput
    Plus Minus ElementTimes LogPlus Pow Equal NotEqual Less LessEqual Greater GreaterEqual CosDistance KhatriRaoProduct
    Scale ColumnElementTimes RowElementTimes DiagTimes LookupTable If Clip CosDistanceWithNegativeSamples
    PerDimMeanVarNormalization PerDimMeanVarDeNormalization
    PerDimMeanVarNormalizationNode PerDimMeanVarDeNormalizationNode
    ReconcileDynamicAxis ReconcileMBLayout ToSequenceLike PackedIndex GatherPacked Gather ScatterPacked Assign
    SquareError CrossEntropyWithSoftmax CrossEntropy Logistic ClassificationError ErrorPrediction SequenceWithSoftmax
    ClassBasedCrossEntropyWithSoftmax LambdaRank NDCG1Eval DummyCriterion
    CRF SequenceDecoderNode GMMLogLikelihood StrideTimes Parallel PairNetwork
    Padding OneHot TopK ConstantOp RandomDistribution
"""
RECORDS: dict[str, Record] = dict.fromkeys([*_WITHOUT_PAYLOAD.split(), *USER_DEFINED], lambda fields: None)

_input_shape = cache(codecs.input_shape)
_slices = cache(codecs.slices)
_reduced_axes = cache(codecs.reduced_axes)


def _record(*operations: str) -> Callable[[Record], Record]:
    def enter(record: Record) -> Record:
        RECORDS.update(dict.fromkeys(operations, record))
        return record

    return enter


@_record(*PARAMETERS)
def _parameter(fields: Fields) -> None:
    if fields.version >= 3:
        fields.extra("learning rate", F32, 1.0)
    else:
        fields.extra("trainable", BOOL, True)
    fields.matrix("tensor", fields.attribute("shape", SHAPE if fields.version >= 3 else codecs.OLD_PARAMETER_SHAPE))


def _input(fields: Fields, has_allocation: bool = False) -> None:
    fields.attribute("shape", _input_shape(fields.version, *[U64] * has_allocation))
    fields.since(8, "axis", codecs.INPUT_AXIS, "")
    if fields.version >= 10:
        fields.extra("learning rate", F32, 0.0)


RECORDS["InputValue"] = _input


@_record("SparseInputValue")
def _sparse_input(fields: Fields) -> None:
    _input(fields, fields.version == 1 and fields.variant("has allocation", False))


@_record("Cast")
def _typed(fields: Fields) -> None:
    fields.implied("dtype", fields.dtype.value, REQUIRED)


@_record("EnvironmentInput")
def _environment(fields: Fields) -> None:
    _typed(fields)
    fields.attribute("property", TEXT)


@_record("Mean", "InvStdDev", "TimeReverse")
def _precomputed(fields: Fields) -> None:
    fields.attribute("computed", BOOL)
    fields.matrix("value")


def _has_early_2016_field(fields: Fields) -> bool:
    """The first builds that wrote version 3 lacked some of its fields."""
    return fields.version > 3 or (fields.version == 3 and fields.variant("has payload", True))


@_record("Times", "TransposeTimes")
def _times(fields: Fields) -> None:
    if _has_early_2016_field(fields):
        fields.attribute("output_rank", U64, 1)
    else:
        fields.implied("output_rank", 1, 1)
    fields.since(12, "input_rank_to_map", I32, -1)


@_record("QuantizedTimes")
def _quantized_times(fields: Fields) -> None:
    fields.since(3, "output_rank", U64, 1)
    fields.since(12, "input_rank_to_map", I32, -1)
    fields.attribute("bit_shifts", row(U64, U64), (0, 0))


@_record("TransposeDimensions", "Transpose")
def _transpose(fields: Fields) -> None:
    if fields.version >= 3:
        fields.joint(codecs.transposition(fields.version), axes=None, permutation=None)
    else:
        fields.implied("axes", (-1, -2), None)


@_record("PastValue", "FutureValue", "Delay")
def _delay(fields: Fields) -> None:
    fields.attribute("steps", I32, 1)
    fields.attribute("shape", codecs.DELAY_SHAPE if fields.version >= 4 else codecs.DELAY_ROWS, None)
    if fields.version >= 2:
        fields.attribute("initial_value", fields.element, 0.0)
    else:
        fields.implied("initial_value", 0.1, 0.0)


@_record("Slice")
def _slice(fields: Fields) -> None:
    fields.joint(_slices(fields.version), axes=REQUIRED, begins=REQUIRED, ends=REQUIRED, strides=None)


@_record("RowSlice")
def _row_slice(fields: Fields) -> None:
    fields.attribute("begin", U64)
    fields.attribute("length", U64)


@_record("RowStack")
def _row_stack(fields: Fields) -> None:
    if _has_early_2016_field(fields):
        fields.attribute("axis", codecs.AXIS, -1)
    else:
        fields.implied("axis", -1, -1)


@_record("RowRepeat")
def _row_repeat(fields: Fields) -> None:
    fields.attribute("count", U64)


@_record("LegacyReshape", "DeprecatedReshape")
def _legacy_reshape(fields: Fields) -> None:
    fields.attribute("rows", U64)
    fields.attribute("image", codecs.image_or_shape(min(fields.version, 2)))


@_record("Reshape")
def _reshape(fields: Fields) -> None:
    if fields.version <= 2 and fields.variant("is legacy", False):
        _legacy_reshape(fields)
    else:
        fields.attribute("stop", codecs.RESHAPE_STOP, -1)
        fields.attribute("start", codecs.RESHAPE_START, 0)
        fields.attribute("shape", codecs.NEW_SHAPE)


@_record("ReduceElements")
def _reduce(fields: Fields) -> None:
    over, axes = fields.joint(_reduced_axes(fields.version), over="sample", axes=None)
    fields.attribute("reduction", codecs.REDUCTION)
    if fields.version >= 24:
        fields.attribute("keep_dims", BOOL, True)
    else:
        fields.implied("keep_dims", over != "all" and (over != "sample" or axes is not None), True)


def _geometry(fields: Fields, *attributes: str) -> None:
    """The fields that convolution and pooling share. Those that mean nothing to the node are extras."""
    for version, name, codec, default in (
        (0, "window", SIGNED_SHAPE, REQUIRED),
        (0, "maps", SIGNED_SHAPE, REQUIRED if "maps" in attributes else (1,)),
        (0, "strides", SIGNED_SHAPE, (1,)),
        (0, "sharing", FLAGS, (True,)),
        (0, "auto_pad", FLAGS, (False,)),
        (0, "lower_pad", SIGNED_SHAPE, (0,)),
        (0, "upper_pad", SIGNED_SHAPE, (0,)),
        (0, "kind", POOLING_KIND, REQUIRED if "kind" in attributes else "none" if "maps" in attributes else "max"),
        (0, "layout", LAYOUT, "CHW"),
        (0, "memory limit", U64, 0),
        (9, "transpose", BOOL, False),
        (20, "output_shape", codecs.OUTPUT_SHAPE, None),
        (21, "ceil", BOOL, False),
        (23, "include_pad", BOOL, False),
    ):
        if name in attributes:
            fields.since(version, name, codec, default)
        elif fields.version >= version:
            fields.extra(name, codec, default)


_WINDOW = ("window", "strides", "auto_pad", "lower_pad", "upper_pad", "layout")


@_record("Convolution", "ConvolutionSequenceShape")
def _convolution(fields: Fields) -> None:
    if fields.version >= 5:
        _geometry(fields, *_WINDOW, "maps", "sharing", "transpose", "output_shape")
        fields.attribute("two_dimensional", BOOL, False)
        fields.since(18, "dilation", SIGNED_SHAPE, (1,))
        fields.implied("groups", 1, 1)
    else:
        fields.attribute("window", HEIGHT_AND_WIDTH)
        fields.attribute("strides", HEIGHT_AND_WIDTH, (1, 1))
        fields.attribute("maps", row(U32))
        fields.attribute("layout", LAYOUT, "CHW")
        fields.attribute("auto_pad", row(BOOL), (False,))
        fields.extra("memory limit", U64, 0)
        fields.implied("two_dimensional", True, False)


@_record("Pooling")
def _pooling(fields: Fields) -> None:
    _geometry(fields, *_WINDOW, "kind", "ceil", "include_pad")


@_record("MaxUnpooling")
def _unpooling(fields: Fields) -> None:
    _geometry(fields, *_WINDOW)


_WINDOW_AROUND_LAYOUT = mapped(
    row(U32, LAYOUT, U64),
    lambda stored: ((stored[2], stored[0]), stored[1]),
    lambda value: (value[0][1], value[1], *value[0][::2]),
)


@_record("MaxPooling", "AveragePooling")
def _old_pooling(fields: Fields) -> None:
    fields.joint(_WINDOW_AROUND_LAYOUT, window=REQUIRED, layout="CHW")
    fields.attribute("strides", HEIGHT_AND_WIDTH, (1, 1))


@_record("ROIPooling")
def _roi_pooling(fields: Fields) -> None:
    fields.attribute("output_shape", SHAPE)
    fields.since(26, "kind", POOLING_KIND, "max")
    fields.since(26, "scale", F64, 1.0)
    fields.implied("relative", fields.version < 26, False)


@_record("Crop")
def _crop(fields: Fields) -> None:
    fields.attribute("offsets", codecs.CROP_OFFSETS, None)


@_record("BatchNormalization")
def _batch_normalization(fields: Fields) -> None:
    if fields.version >= 6:
        has_layout = has_epsilon = True
    else:
        own_version = fields.extra("own version", I32, 0x10004)
        has_layout, has_epsilon = own_version >= 0x10002, own_version >= 0x10003
        fields.extra("oldest readable", I32, 0x10004)
        fields.extra("evaluating", BOOL, True)
    fields.attribute("spatial", BOOL)
    fields.extra("time constant", F64, 0.0)
    if fields.version >= 6:
        fields.extra("blend constant", F64, 0.0)
    if has_layout:
        fields.attribute("layout", LAYOUT, "CHW")
        fields.extra("count", U8 if fields.version == 19 else U64, 1)
    if has_epsilon:
        fields.attribute("epsilon", F64)
        fields.extra("own engine", BOOL, True)
    else:
        fields.implied("epsilon", 0.0, REQUIRED)


@_record("Dropout")
def _generator(fields: Fields) -> None:
    if fields.version >= 16:
        is_wide = fields.version > 16 or fields.variant("has wide seed", True)
        fields.extra("seed", U64 if is_wide else U32, 0)
        fields.extra("offset", U64, 0)


@_record("RandomSample", "RandomSampleInclusionFrequency")
def _random_sample(fields: Fields) -> None:
    fields.attribute("duplicates", BOOL, True)
    fields.attribute("count", U64, 1)
    _generator(fields)


@_record("OptimizedRNNStack", "RNN")
def _rnn_stack(fields: Fields) -> None:
    fields.attribute("bidirectional", codecs.WIDE_BOOL, False)
    fields.attribute("layers", U64, 1)
    fields.attribute("hidden_size", U64)
    fields.attribute("cell", codecs.CELL)
    fields.since(14, "over_time", codecs.OVER_TIME, True)


@_record("Where")
def _where(fields: Fields) -> None:
    if fields.version >= 11:
        fields.attribute("axis", codecs.SEQUENCE_AXIS)
    else:
        fields.implied("axis", "WhereNodeAxis", REQUIRED)


@_record("ToSequence")
def _to_sequence(fields: Fields) -> None:
    fields.attribute("axis", codecs.SEQUENCE_AXIS)


@_record("UnpackSequence")
def _unpack_sequence(fields: Fields) -> None:
    fields.attribute("padding", fields.element, 0.0)
    fields.extra("without mask", BOOL, False)


@_record("EyeLikeOp")
def _eye_like(fields: Fields) -> None:
    fields.extra("sparse", BOOL, False)


@_record("EditDistanceError")
def _edit_distance(fields: Fields) -> None:
    for name in ("substitution_cost", "deletion_cost", "insertion_cost"):
        fields.attribute(name, F32, 1.0)
    fields.attribute("squash", BOOL, False)
    fields.attribute("ignored_tokens", counted(U64, U64), ())


@_record("ForwardBackward")
def _forward_backward(fields: Fields) -> None:
    if fields.variant("has payload", True):
        fields.attribute("delay_limit", I32, -1)
        fields.attribute("blank_token", U64, 0)
    else:  # The 2.0 betas stored nothing, and loaded the node with the default token, the largest size_t.
        fields.implied("blank_token", 2**64 - 1, 0)


@_record("NCEBasedCrossEntropyWithSoftmax")
def _noise_contrastive(fields: Fields) -> None:
    if fields.version > 2 or fields.variant("has mode", True):
        fields.extra("mode", I32, 2)


@_record("LatticeSequenceWithSoftmax")
def _lattice(fields: Fields) -> None:
    fields.extra("settings", row(*[TEXT] * 4, *[F64] * 6, U8, U8), None)


@_record("Trace")
def _trace(fields: Fields) -> None:
    fields.extra("settings", row(TEXT, U64, U64, U8, U8, TEXT, U8, U8, *[BYTES] * 8, U64, U64), None)


@_record("LSTM")
def _old_lstm(fields: Fields) -> None:
    fields.attribute("input_size", U64)
    fields.attribute("output_size", U64)
    fields.attribute("initial_value", fields.element)


@_record("Shift")
def _shift(fields: Fields) -> None:
    for name in ("offset", "boundary_mode", "axis"):
        fields.attribute(name, I32)
