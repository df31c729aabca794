"""Normalization by stored statistics."""

from __future__ import annotations

from convertor.dialects.cntk.operator import Operator
from convertor.dialects.cntk.operators import normalization as cntk
from convertor.dialects.cntk.shapes import size_of
from convertor.ir import DType
from convertor.translate.to_onnx.lowering import Lowering, lowers
from convertor.translate.to_onnx.operand import Operand


@lowers(cntk.BatchNormalization)
def batch_normalization(b: Lowering, op: cntk.BatchNormalization, x: Operand, *parameters: Operand) -> Operand:
    statistics, channels = parameters[:4], size_of(parameters[0].shape)
    shape = x.stored if x.stored[:1] == (channels,) else op.channels_first(x.shape, statistics[0].shape)
    # A variance may lie beyond the range of float16.
    keeps_float32 = x.dtype is DType.FLOAT16 and any(each.dtype is not x.dtype for each in statistics)
    vectors = [b.cast(b.shaped(each, (channels,)), DType.FLOAT32 if keeps_float32 else x.dtype) for each in statistics]
    result = b.BatchNormalization(b.rows(x, shape), *vectors, epsilon=float(op.epsilon))
    return b.viewed(b.from_rows(result, shape, x), x.shape)


@lowers(cntk.PerDimMeanVarNormalization)
def normalize(b: Lowering, op: Operator, x: Operand, mean: Operand, inverse_deviation: Operand) -> Operand:
    return b.elementwise(b.Mul, b.elementwise(b.Sub, x, _against(b, mean, x)), _against(b, inverse_deviation, x))


@lowers(cntk.PerDimMeanVarDeNormalization)
def denormalize(b: Lowering, op: Operator, x: Operand, mean: Operand, inverse_deviation: Operand) -> Operand:
    return b.elementwise(b.Add, b.elementwise(b.Div, x, _against(b, inverse_deviation, x)), _against(b, mean, x))


def _against(b: Lowering, statistic: Operand, x: Operand) -> Operand:
    return b.viewed(statistic, cntk.statistic_shape(statistic.shape, x.shape))
