"""Products, and normalization by stored statistics.

A product becomes a `Times` whose operands' shapes match exactly, or an elementwise product.
"""

from __future__ import annotations

import math
from typing import Any

from convertor.dialects.cntk.builder import Sizes, shape_of, size_of
from convertor.dialects.cntk.deviations import quantization_error
from convertor.ir import Value
from convertor.passes.decompose.composer import Composer, rules

_SUM_OVER_TIME = -2


@rules.on("Times", "TransposeTimes", "QuantizedTimes")
def _times(b: Composer, op: Any, weights: Value, x: Value) -> Value:
    mapped, reduced, out = op.contraction(shape_of(weights), shape_of(x))
    if op.op == "QuantizedTimes" and (error := quantization_error(op)):
        raise error
    if weights.tensor_type.batch and math.prod(mapped + out) == 1:
        # CNTK's shortcut for a dot product with per-sample weights gives wrong numbers.
        # With x first, the inputs keep their order among the arguments.
        product = b.reduce("Sum", b.times(b.flat(x), b.flat(weights)))
    elif op.op == "TransposeTimes":
        product = b.add("TransposeTimes", b.reshape(weights, out + reduced), b.reshape(x, mapped + reduced))
    else:
        reduced, out = reduced or (1,), out or (1,)
        weights, x = b.reshape(weights, reduced + out), b.reshape(x, mapped + reduced)
        product = b.add("Times", weights, x, output_rank=len(out))
    if op.input_rank_to_map == _SUM_OVER_TIME:
        return b.add_decomposed("ReduceElements", product, reduction="Sum", over="time")
    return product


@rules.on("LookupTable")
def _lookup_table(b: Composer, op: Any, table: Value, x: Value) -> Value:
    words = shape_of(table)[0]
    count = size_of(x) // words
    return b.add("Times", table, b.reshape(x, (count, words) if count > 1 else (words,)))


@rules.on("KhatriRaoProduct")
def _khatri_rao(b: Composer, op: Any, fast: Value, slow: Value) -> Value:
    return b.times(b.flat(fast), b.reshape(slow, (size_of(slow), 1)))


@rules.on("DiagTimes")
def _diagonal_times(b: Composer, op: Any, diagonal: Value, x: Value) -> Value:
    return b.times(b.reshape(diagonal, shape_of(x)), x)


@rules.on("CosDistance")
def _cosine_distance(b: Composer, op: Any, first: Value, second: Value) -> Value:
    shape = (math.prod(shape_of(first)),)
    return b.add("CosDistance", b.reshape(first, shape), b.reshape(second, shape))


def _shaped_for(b: Composer, statistic: Value, x: Value) -> Value:
    return b.reshape(statistic, shape_of(x)) if size_of(statistic) == size_of(x) else statistic


@rules.on("PerDimMeanVarNormalization")
def _normalize(b: Composer, op: Any, x: Value, mean: Value, inverse_deviation: Value) -> Value:
    return b.times(b.minus(x, _shaped_for(b, mean, x)), _shaped_for(b, inverse_deviation, x))


@rules.on("PerDimMeanVarDeNormalization")
def _denormalize(b: Composer, op: Any, x: Value, mean: Value, inverse_deviation: Value) -> Value:
    return b.plus(b.divide(x, _shaped_for(b, inverse_deviation, x)), _shaped_for(b, mean, x))


@rules.on("BatchNormalization")
def _batch_normalization(b: Composer, op: Any, x: Value, *others: Value) -> Value:
    statistics, channels = others[:4], size_of(others[0])
    if not (x.tensor_type.batch and op.epsilon > 0 and all(each.tensor is not None for each in others)):
        scale, bias, mean, variance = (b.reshape(each, (channels, 1)) for each in statistics)
        factor = b.divide(scale, b.add("Sqrt", b.plus(variance, op.epsilon)))
        return b.plus(b.times(b.minus(b.reshape(x, (channels, size_of(x) // channels)), mean), factor), bias)
    spatial = channels < size_of(x)
    x = b.reshape(x, op.channels_first(shape_of(x), (channels,))) if spatial else b.flat(x)
    count = others[4] if others[4:] and size_of(others[4]) == 1 else b.filled((1,), 1)
    vectors = (_stored_as(b, each, (channels,)) for each in statistics)
    return b.add("BatchNormalization", x, *vectors, count, spatial=spatial, epsilon=op.epsilon)


def _stored_as(b: Composer, parameter: Value, shape: Sizes) -> Value:
    """A copy of the parameter in that shape. CNTK does not accept a Reshape node as a statistic."""
    tensor = parameter.dense
    if tensor is None or tensor.shape == shape:
        return parameter
    twin = b.graph.add_parameter(parameter.name, tensor.reshape(shape))
    twin.uid, twin.metadata, twin.private = parameter.uid, dict(parameter.metadata), parameter.private
    return twin
