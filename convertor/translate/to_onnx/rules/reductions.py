"""Softmax, LogSoftmax, Hardmax and reductions."""

from __future__ import annotations

import math

import numpy as np

from convertor.dialects.cntk.operator import Operator
from convertor.dialects.cntk.operators import reductions as cntk
from convertor.dialects.cntk.shapes import padded, size_of
from convertor.dialects.onnx.builder import dtype_of
from convertor.ir import DType, Value
from convertor.translate.to_onnx.lowering import Lowering, lowers
from convertor.translate.to_onnx.operand import Operand, free_count
from convertor.translate.to_onnx.saturation import needs_formula

_REDUCERS = {
    "Sum": "ReduceSum",
    "Mean": "ReduceMean",
    "Max": "ReduceMax",
    "Min": "ReduceMin",
    "Prod": "ReduceProd",
    "LogSum": "ReduceLogSumExp",
    "Argmax": "ArgMax",
    "Argmin": "ArgMin",
}
_NEUTRAL = {"Sum": 0, "Mean": 0, "Max": -math.inf, "Min": math.inf, "Prod": 1, "LogSum": -math.inf}


def flattened(b: Lowering, x: Operand, lead: int = 0) -> Value:
    return b.shaped(x, (size_of(x.shape),), lead if x.lead else 0)


@lowers(cntk.Softmax, cntk.LogSoftmax, cntk.Hardmax)
def softmax(b: Lowering, op: Operator, x: Operand) -> Operand | Value:
    shape = (size_of(x.shape),) if x.type.batch else padded(x.shape, 1)
    scores = b.shaped(x, shape)
    if isinstance(op, cntk.Hardmax) and x.dtype is DType.FLOAT64:  # Rounding to float32 could move the maximum.
        positions = b.Range(0, b.Gather(b.Shape(scores), -1), 1)
        result = b.cast(b.Equal(b.ArgMax(scores, axis=-1), positions), x.dtype)
    elif needs_formula(op.node):
        result = b.Exp(b.LogSoftmax(scores, axis=-1))
    else:
        result = b.node(op.op, scores, axis=-1)[0]
    if free_count(x.shape) > free_count(shape):
        return b.Reshape(result, b.Shape(x))
    return b.operand(result, shape, x)


@lowers(cntk.ReduceElements)
def reduce(b: Lowering, op: cntk.ReduceElements, x: Operand) -> Operand:
    axes = op.sample_axes(len(x.shape))
    if op.finds_index:
        return _find_index(b, op, x, axes)
    dynamic = {"sample": [], "time": [1], "batch": [0], "all": [0, 1]}[op.over][: x.lead]
    if not axes and not dynamic:
        return x
    # A sample of one number keeps its axes, since OpenCV 4 takes a `[batch]` vector for a matrix.
    keep = (op.keep_dims or len(axes) == len(x.shape)) and not dynamic
    reduced = dynamic + [x.lead + axis for axis in axes]
    if dynamic and (lengths := b.time.lengths(x)):
        result = _reduce_real_steps(b, op, x, lengths, reduced)
    else:
        result = _reduced(b, op, x, reduced, keep=keep)
    for axis in op.extra_divisors(len(x.shape)):
        result = b.Div(result, b.cast(b.Squeeze(b.sizes(b.sample_size(x, axis))), x.dtype))
    stored = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape) if keep or axis not in axes)
    return Operand(result, op.output_type, x.lead - len(dynamic), stored)


def _reduced(b: Lowering, op: cntk.ReduceElements, x: Operand, axes: list[int], *, keep: bool = False) -> Value:
    if op.reduction == "LogSum":
        # If the first element is -inf, ONNX Runtime shifts by 0 instead of by the maximum, and the rest may underflow.
        x = b.elementwise(lambda value: b.Max(value, np.finfo(x.dtype.numpy).min), x)
    return b.node(_REDUCERS[op.reduction], x, axes, keepdims=int(keep))[0]


def _reduce_real_steps(b: Lowering, op: cntk.ReduceElements, x: Operand, lengths: Value, axes: list[int]) -> Value:
    neutral = b.time.masked(x, _NEUTRAL[op.reduction])
    if op.reduction != "Mean":
        return _reduced(b, op, neutral, axes)
    if op.over == "time":
        count = b.time.spread(lengths, 1, len(x.shape))
    else:
        count = b.Mul(b.ReduceSum(lengths, keepdims=0), b.ReduceProd(b.Shape(x.value, start=2), keepdims=0))
    # A count or a sum may be too large for float16 where the mean is not.
    wide = DType.FLOAT32 if x.dtype is DType.FLOAT16 else x.dtype
    return b.cast(b.Div(b.ReduceSum(b.cast(neutral, wide), axes, keepdims=0), b.cast(count, wide)), x.dtype)


def _find_index(b: Lowering, op: cntk.ReduceElements, x: Operand, axes: tuple[int, ...]) -> Operand:
    kept = tuple(size for axis, size in enumerate(x.shape) if axis not in axes)
    if len(axes) == 1:
        index = b.node(_REDUCERS[op.reduction], x, axis=x.lead + axes[0], keepdims=int(op.keep_dims))[0]
        return b.operand(b.cast(index, x.dtype), op.output_type.dims, x)
    if kept:
        order = [*(axis for axis in range(len(x.shape)) if axis not in axes), *axes]
        moved = b.transpose(x, [*range(x.lead), *(x.lead + axis for axis in order)])
        x = b.operand(moved, tuple(x.shape[axis] for axis in order), x)
    candidates = b.shaped(x, (*kept, size_of(x.shape[len(kept) :])))
    return b.operand(b.cast(b.node(_REDUCERS[op.reduction], candidates, axis=-1, keepdims=0)[0], x.dtype), kept, x)


@lowers(cntk.SumColumnElements)
def sum_of_sample(b: Lowering, op: Operator, x: Operand) -> Value:
    return b.ReduceSum(flattened(b, x), [-1])


@lowers(cntk.CosDistance)
def cosine(b: Lowering, op: Operator, left: Operand, right: Operand) -> Operand:
    lead = max(left.lead, right.lead)
    x, y = flattened(b, left, lead), flattened(b, right, lead)
    return b.operand(b.Div(b.Div(b.ReduceSum(b.Mul(x, y), [-1]), _norm(b, x)), _norm(b, y)), (1,), left, right)


def _norm(b: Lowering, x: Value) -> Value:
    """The vector is scaled first, because its squares may overflow or underflow where its norm does not."""
    smallest = max(cntk.SMALLEST_NORM, float(np.finfo(dtype_of(x).numpy).smallest_subnormal))
    peak = b.Max(b.ReduceMax(b.Abs(x), [-1]), smallest)
    return b.Max(b.Mul(b.ReduceL2(b.Div(x, peak), [-1]), peak), smallest)


@lowers(cntk.TopK)
def top_k(b: Lowering, op: cntk.TopK, x: Operand) -> tuple[Value, Value]:
    values, indices = b.node("TopK", x, [op.count], outputs=2)
    return values, b.cast(indices, x.dtype)
