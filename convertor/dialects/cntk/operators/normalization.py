"""Normalization by stored statistics."""

from __future__ import annotations

import numpy as np

from convertor.core.errors import ConvertorError, require
from convertor.dialects.cntk.operator import Operator, built_in
from convertor.dialects.cntk.operators.windows import widened
from convertor.dialects.cntk.shapes import may_equal, padded, result_type, size_of, text, trimmed
from convertor.ir import Array, Shape, TensorType


@built_in
class BatchNormalization(Operator):
    """Inputs (x, scale, bias, mean, variance, optionally count).

    With n means, the flattened sample is split into n equal channels. As in CNTK, `spatial` does not affect that.
    """

    sums = True
    own_dtype_inputs = (1, 2, 3, 4)
    layout_inputs = (5,)

    spatial: bool
    epsilon: float

    def __post_init__(self) -> None:
        require(0 <= self.epsilon < 2**31, f"its epsilon cannot be {self.epsilon}")

    def infer(
        self,
        x: TensorType,
        scale: TensorType,
        bias: TensorType,
        mean: TensorType,
        variance: TensorType,
        count: TensorType | None = None,
    ) -> TensorType:
        statistics = (scale, bias, mean, variance)
        require(not any(each.batch for each in statistics), "its statistics differ from sample to sample")
        require(len({size_of(each.dims) for each in statistics}) == 1, "its statistics differ in size")
        self.channels_first(x.dims, scale.dims)
        return result_type(x.dims, x)

    def channels_first(self, x: Shape, scale: Shape) -> Shape:
        """A shape for the sample whose first axis is the channel axis."""
        channels, total = size_of(scale), size_of(x)
        if isinstance(channels, int) and channels > 0:
            if x and (x[0] == channels or (self.spatial and may_equal(x[0], channels))):
                return x
            if total == channels or not (isinstance(total, int) or self.spatial):
                return (channels,)
            if isinstance(total, int) and total % channels == 0:
                return (channels, total // channels)
        raise ConvertorError(f"its statistics {text(scale)} do not fit {text(x)}")

    def evaluate(
        self, x: Array, scale: Array, bias: Array, mean: Array, variance: Array, count: Array | None = None
    ) -> Array:
        runs = widened(x if x.shape[1:2] == (scale.size,) else x.reshape(len(x), scale.size, -1))
        shape = (-1,) + (1,) * (runs.ndim - 2)
        scale, bias, mean, variance = (np.asarray(v, runs.dtype).reshape(shape) for v in (scale, bias, mean, variance))
        result = runs - mean
        result *= scale / np.sqrt(variance + self.epsilon)
        result += bias
        return np.asarray(result, x.dtype).reshape(x.shape)


class PerDimension(Operator):
    def infer(self, x: TensorType, mean: TensorType, inverse_deviation: TensorType) -> TensorType:
        for statistic in (mean, inverse_deviation):
            statistic_shape(statistic.dims, x.dims)
        return result_type(x.dims, x, mean, inverse_deviation)


@built_in
class PerDimMeanVarNormalization(PerDimension):
    """Inputs (x, mean, inverse deviation)."""

    def evaluate(self, x: Array, mean: Array, inverse_deviation: Array) -> Array:
        return np.asarray((x - _against(mean, x)) * _against(inverse_deviation, x))


@built_in
class PerDimMeanVarDeNormalization(PerDimension):
    """Inputs (x, mean, inverse deviation)."""

    def evaluate(self, x: Array, mean: Array, inverse_deviation: Array) -> Array:
        return np.asarray(x / _against(inverse_deviation, x) + _against(mean, x))


def statistic_shape(statistic: Shape, x: Shape) -> Shape:
    """The shape, with the rank of x, in which a mean or deviation is broadcast against x."""
    if isinstance(size_of(x), int) and size_of(statistic) == size_of(x):
        return x
    shape = padded(trimmed(statistic), len(x))
    fits = len(shape) == len(x) and all(own == 1 or may_equal(own, size) for own, size in zip(shape, x, strict=True))
    require(fits, f"its statistics {text(statistic)} do not fit {text(x)}")
    return shape


def _against(statistic: Array, x: Array) -> Array:
    shape = statistic_shape(statistic.shape[1:], x.shape[1:])
    return statistic.reshape(len(statistic), *(size for size in shape if isinstance(size, int)))
