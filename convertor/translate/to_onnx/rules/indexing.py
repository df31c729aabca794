"""Operators on indices."""

from __future__ import annotations

import numpy as np

from convertor.dialects.cntk.operator import Operator
from convertor.dialects.cntk.operators import indexing as cntk
from convertor.dialects.cntk.shapes import axis_index
from convertor.ir import DType, Value
from convertor.translate.to_onnx.lowering import Lowering, lowers
from convertor.translate.to_onnx.operand import Operand


@lowers(cntk.Gather)
def gather(b: Lowering, op: Operator, indices: Operand, table: Operand) -> Value:
    return b.Gather(table, b.cast(b.time.masked(indices, 0), DType.INT64))


@lowers(cntk.OneHot)
def one_hot(b: Lowering, op: cntk.OneHot, indices: Operand) -> Value:
    # ONNX's OneHot would count a negative index from the end.
    axis = axis_index(op.axis, len(indices.shape) + 1)
    spread = b.shaped(indices, (*indices.shape[:axis], 1, *indices.shape[axis:]))
    classes = b.Range(np.array(0), np.array(op.classes), np.array(1))
    if axis < len(indices.shape):
        classes = b.Reshape(classes, [-1] + [1] * (len(indices.shape) - axis))
    return b.cast(b.Equal(b.cast(b.Floor(spread), DType.INT64), classes), indices.dtype)


@lowers(cntk.EyeLikeOp)
def eye(b: Lowering, op: Operator, like: Operand) -> Value:
    return b.EyeLike(like)


@lowers(cntk.Diagonal)
def diagonal(b: Lowering, op: Operator, x: Operand) -> Value:
    return b.GatherElements(x, b.Unsqueeze(b.Range(0, b.Gather(b.Shape(x), 0), 1), [1]), axis=1)
