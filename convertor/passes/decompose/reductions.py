"""Reductions, one axis at a time and with that axis kept: CNTK's loader knows no other kind."""

from __future__ import annotations

import math
from typing import Any

from convertor.ir import Value
from convertor.dialects.cntk.builder import Builder, require_modest, rewrites, shape_of, size_of
from convertor.passes.decompose.rearranging import positions
from convertor.passes.decompose.sequences import reduce_over_time

_MOST_RANKS = 1024


@rewrites("ReduceElements")
def _reduce(b: Builder, op: Any, x: Value) -> Value:
    if op.over == "time":
        return reduce_over_time(b, op.reduction, x)
    if op.over == "batch":
        return b.emit("ReduceElements", x, reduction=op.reduction, over="batch")
    if op.over == "all":
        return _reduce_everything(b, op.reduction, x)
    shape = shape_of(x)
    axes = op.sample_axes(len(shape))
    if len(axes) == 1:
        return b.reduce(op.reduction, x, axes[0])
    kept = [axis for axis in range(len(shape)) if axis not in axes]
    if op.finds_index or list(axes) == list(range(len(kept), len(shape))):
        x = b.rewritten("TransposeDimensions", x, permutation=(*kept, *axes))
        rows = (*(shape[axis] for axis in kept), math.prod(shape[axis] for axis in axes))
        return b.reduce(op.reduction, b.reshape(x, rows))
    for axis in axes:
        x = b.reduce(op.reduction, x, axis)
    return x


def _reduce_everything(b: Builder, reduction: str, x: Value) -> Value:
    type = x.tensor_type
    if reduction == "Sum" and type.batch:
        return b.emit("SumElements", x)
    x = b.reduce(reduction, b.flat(x))
    if reduction == "Mean" and type.sequence:  # Sequences differ in length, so a mean of means will not do.
        return b.divide(b.emit("SumElements", x), b.emit("SumElements", b.emit("ReconcileDynamicAxis", 1, x)))
    x = reduce_over_time(b, reduction, x) if type.sequence else x
    return b.emit("ReduceElements", x, reduction=reduction, over="batch") if type.batch else x


@rewrites("SumColumnElements")
def _sum_of_sample(b: Builder, op: Any, x: Value) -> Value:
    return b.reduce("Sum", b.flat(x))


@rewrites("TopK")
def _top_k(b: Builder, op: Any, x: Value) -> tuple[Value, Value]:
    """Takes the maximum of what is left, again and again."""
    require_modest(op.count, _MOST_RANKS)
    places = positions(b, shape_of(x)[-1])
    values, indices = [b.reduce("Max", x)], [b.reduce("Argmax", x)]
    is_left = b.number(1)
    for _ in range(op.count - 1):
        is_left = b.times(is_left, b.emit("NotEqual", places, indices[-1]))
        values.append(b.reduce("Max", b.emit("If", is_left, x, -math.inf)))
        indices.append(b.reduce("Argmax", b.times(is_left, b.emit("Equal", x, values[-1]))))
    return b.stack(values, -1), b.stack(indices, -1)


@rewrites("MatrixL1Reg")
def _l1_norm(b: Builder, op: Any, x: Value) -> Value:
    return b.emit("SumElements", b.emit("Abs", x))


@rewrites("MatrixL2Reg")
def _l2_norm(b: Builder, op: Any, x: Value) -> Value:
    return b.emit("Sqrt", b.emit("SumElements", b.times(x, x)))


@rewrites("CrossEntropy")
def _cross_entropy(b: Builder, op: Any, labels: Value, prediction: Value) -> Value:
    logarithms = b.emit("Log", b.reshape(prediction, (size_of(labels),)))
    return b.emit("Negate", b.emit("SumElements", b.times(b.flat(labels), logarithms)))
