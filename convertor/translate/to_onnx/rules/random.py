"""Random numbers."""

from __future__ import annotations

import numpy as np

from convertor.dialects.cntk.operators.random import RandomDistribution
from convertor.ir import DType, Value
from convertor.translate.to_onnx.lowering import Lowering, lowers
from convertor.translate.to_onnx.operand import Operand


@lowers(RandomDistribution)
def draw(b: Lowering, op: RandomDistribution, like: Operand | None = None) -> Value:
    b.report.warn(f"node {op.node.label!r} draws random numbers: their distribution is CNTK's, the draws are not")
    template = b.filled(b.full_shape(like) if like else op.shape, 0, DType.FLOAT32)
    first, second = map(float, (*op.arguments, 0)[:2])
    if op.distribution == "normal":
        draws = b.RandomNormalLike(template, mean=first, scale=second)
    elif op.distribution == "uniform":
        draws = b.RandomUniformLike(template, low=first, high=second)
    elif op.distribution == "bernoulli":
        draws = b.Less(b.RandomUniformLike(template), first)
    else:
        uniform = b.RandomUniformLike(template, low=float(np.finfo(np.float32).tiny))
        draws = b.Sub(first, b.Mul(b.Log(b.Neg(b.Log(uniform))), second))
    return b.cast(draws, op.output_type.dtype or DType.FLOAT32)
