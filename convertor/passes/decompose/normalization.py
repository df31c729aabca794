"""Normalization by stored statistics."""

from __future__ import annotations

from typing import Any

from convertor.dialects.cntk.builder import Sizes, shape_of, size_of
from convertor.ir import Value
from convertor.passes.decompose.composer import Composer, rules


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
