"""Reductions. Each node reduces one axis and keeps it with size 1, the only form that CNTK loads from a v1 file."""

from __future__ import annotations

import math
from typing import Any

from convertor.dialects.cntk.builder import require_at_most, shape_of, size_of
from convertor.ir import Value
from convertor.passes.decompose.composer import Composer, rules
from convertor.passes.decompose.moves import drop_axes, positions
from convertor.passes.decompose.sequences import reduce_over_time

_MOST_RANKS = 1024


@rules.on("ReduceElements")
def _reduce(b: Composer, op: Any, x: Value) -> Value:
    if op.over == "time":
        return reduce_over_time(b, op.reduction, x)
    if op.over == "batch":
        return b.add("ReduceElements", x, reduction=op.reduction, over="batch")
    if op.over == "all":
        return _reduce_everything(b, op.reduction, x)
    axes = op.sample_axes(len(x.tensor_type.dims))
    drops_axes = x.fixed_shape is None and not op.keep_dims
    if drops_axes and (reduced := b.add_if_native("ReduceElements", x, reduction=op.reduction, axes=op.axes)):
        return drop_axes(b, reduced, axes)
    shape = shape_of(x)
    if repeated := op.extra_divisors(len(shape)):
        x = b.times(x, 1 / math.prod(shape[axis] for axis in repeated))
    if len(axes) == 1:
        return b.reduce(op.reduction, x, axes[0])
    kept = [axis for axis in range(len(shape)) if axis not in axes]
    if op.finds_index or list(axes) == list(range(len(kept), len(shape))):
        x = b.add_decomposed("TransposeDimensions", x, permutation=(*kept, *axes))
        rows = (*(shape[axis] for axis in kept), math.prod(shape[axis] for axis in axes))
        return b.reduce(op.reduction, b.reshape(x, rows))
    for axis in axes:
        x = b.reduce(op.reduction, x, axis)
    return x


def _reduce_everything(b: Composer, reduction: str, x: Value) -> Value:
    type = x.tensor_type
    if reduction == "Sum" and type.batch:
        return b.add("SumElements", x)
    x = b.reduce(reduction, b.flat(x))
    if reduction == "Mean" and type.sequence:  # Sequences differ in length, so a mean of means would be wrong.
        return b.divide(b.add("SumElements", x), b.add("SumElements", b.add("ReconcileDynamicAxis", 1, x)))
    x = reduce_over_time(b, reduction, x) if type.sequence else x
    return b.add("ReduceElements", x, reduction=reduction, over="batch") if type.batch else x


@rules.on("SumColumnElements")
def _sum_of_sample(b: Composer, op: Any, x: Value) -> Value:
    return b.reduce("Sum", b.flat(x))


@rules.on("TopK")
def _top_k(b: Composer, op: Any, x: Value) -> tuple[Value, Value]:
    """Takes the maximum `count` times, each time masking the elements that were already taken."""
    require_at_most(op.count, _MOST_RANKS)
    places = positions(b, shape_of(x)[-1])
    values, indices = [b.reduce("Max", x)], [b.reduce("Argmax", x)]
    is_left = b.number(1)
    for _ in range(op.count - 1):
        is_left = b.times(is_left, b.add("NotEqual", places, indices[-1]))
        values.append(b.reduce("Max", b.add("If", is_left, x, -math.inf)))
        indices.append(b.reduce("Argmax", b.times(is_left, b.add("Equal", x, values[-1]))))
    return b.stack(values, -1), b.stack(indices, -1)


@rules.on("MatrixL1Reg")
def _l1_norm(b: Composer, op: Any, x: Value) -> Value:
    return b.add("SumElements", b.add("Abs", x))


@rules.on("MatrixL2Reg")
def _l2_norm(b: Composer, op: Any, x: Value) -> Value:
    return b.add("Sqrt", b.add("SumElements", b.times(x, x)))


@rules.on("CrossEntropy")
def _cross_entropy(b: Composer, op: Any, labels: Value, prediction: Value) -> Value:
    logarithms = b.add("Log", b.reshape(prediction, (size_of(labels),)))
    return b.add("Negate", b.add("SumElements", b.times(b.flat(labels), logarithms)))
