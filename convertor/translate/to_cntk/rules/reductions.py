"""Reductions, and Softmax with its kin."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from convertor.dialects.cntk.inference import infer_node
from convertor.dialects.cntk.operator import require
from convertor.ir import DType, Node, Value
from convertor.translate.to_cntk.operand import Frame, Operand, integers, known, require_apart, require_modest
from convertor.translate.to_cntk.rules.elementwise import check_counting, converted, note_finite, require_float
from convertor.translate.to_cntk.rules.rearranging import sliced, transpose
from convertor.translate.to_cntk.table import translates
from convertor.translate.to_cntk.translator import Translator

# What comes before the reduction, the reduction, and what comes after it.
_STEPS = {
    "ReduceL1": ("Abs", "Sum", None),
    "ReduceL2": ("square", "Sum", "Sqrt"),
    "ReduceLogSum": (None, "Sum", "Log"),
    "ReduceLogSumExp": (None, "LogSum", None),
    "ReduceMax": (None, "Max", None),
    "ReduceMean": (None, "Mean", None),
    "ReduceMin": (None, "Min", None),
    "ReduceProd": (None, "Prod", None),
    "ReduceSum": (None, "Sum", None),
    "ReduceSumSquare": ("square", "Sum", None),
}


def reduced(b: Translator, reduction: str, x: Operand, axes: Sequence[int], *, keep: bool = True) -> Operand:
    axes = sorted({x.axis(axis) for axis in axes})
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
    frame, batch_axis = Frame.of(x), x.batch_axis
    long_axes = tuple(frame.axis(axis, x.rank) for axis in axes if x.shape[axis] > 1)
    value = b.value(x, frame.sample(x.shape), b.held_in(x))
    if batch_axis in axes and math.prod(shape) == 1:
        value, batch_axis = b.add("ReduceElements", value, reduction=reduction, over="all"), None
    else:
        if long_axes:
            whole = math.prod(shape) == 1
            value = b.add("ReduceElements", value, reduction=reduction, axes=None if whole else long_axes)
        if batch_axis in axes:
            value, batch_axis = b.add("ReduceElements", value, reduction=reduction, over="batch"), None
    result = Operand(value, shape, x.dtype, batch_axis)
    for axis in () if keep else reversed(axes):
        result = result.regrouped(axis, axis + 1, [])
    return result


@translates(*_STEPS)
def reduce(
    b: Translator,
    x: Operand,
    axes: Operand | Sequence[int] | None = None,
    *,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Operand:
    before, reduction, after = _STEPS[b.node.op]
    chosen = integers(axes or ()) or ([] if noop_with_empty_axes else list(range(x.rank)))
    if reduction == "Prod" and x.is_known and not x.dtype.is_float:
        along, keep = tuple({x.axis(axis) for axis in chosen}), bool(keepdims)
        return known(x.factors.prod(along, x.dtype.numpy, keepdims=keep), x.powers.sum(along, keepdims=keep))
    if after or reduction in ("Mean", "LogSum"):
        require_float(x)
    if reduction in ("Sum", "Prod"):
        check_counting(b, x)
    if before:
        x = b.apply("Abs", x) if before == "Abs" else b.apply("ElementTimes", x, x)
    result = reduced(b, reduction, x, chosen, keep=bool(keepdims))
    if after == "Log":
        note_finite(b)
    return b.apply(after, result) if after else result


def _counting_type(b: Translator, x: Operand, count: int) -> DType:
    """An element type for `x` that also holds indices up to `count`."""
    held = b.held_in(x)
    held = DType.FLOAT32 if held is DType.FLOAT16 and count > 2**11 else held
    require(held is DType.FLOAT64 or count <= 2**24, f"CNTK's indices are {held}, which cannot count to {count}")
    return held


@translates("ArgMax", "ArgMin")
def find_index(b: Translator, x: Operand, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Operand:
    axis = x.sample_axis(axis)
    last = x.shape[axis] - 1
    if select_last_index:
        x = sliced(b, x, {axis: range(last, -1, -1)})
    index = _first_index(b, b.node.op.capitalize(), x, axis)
    if select_last_index:
        index = b.apply("Minus", float(last), index)
    return index if keepdims else index.regrouped(axis, axis + 1, [])


def _first_index(b: Translator, reduction: str, x: Operand, axis: int) -> Operand:
    frame = Frame.of(x, busy=[axis])
    value = b.value(x, frame.sample(x.shape), _counting_type(b, x, x.shape[axis]))
    index = b.add("ReduceElements", value, reduction=reduction, axes=(frame.axis(axis, x.rank),))
    return Operand(index, (*x.shape[:axis], 1, *x.shape[axis + 1 :]), DType.INT64, x.batch_axis)


@translates("TopK", limits="a constant k; equal values may come in another order")
def top_k(
    b: Translator, x: Operand, k: Operand | int, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> list[Operand]:
    axis, count = x.sample_axis(axis), k if isinstance(k, int) else int(k.number)
    b.report.note("TopK may list equal values in another order in CNTK")
    swap = list(range(x.rank))
    swap[axis], swap[-1] = swap[-1], axis
    x = transpose(b, x if largest else b.apply("Negate", x), perm=swap)
    scores = b.value(x, Frame.of(x, busy=[x.rank - 1]).sample(x.shape), _counting_type(b, x, x.shape[-1]))
    results = [Value(b.new_name("TopK")), Value(b.new_name("indices"))]
    infer_node(b.graph.add(Node("TopK", [scores], results, {"count": count}, name=results[0].name)))
    values, indices = (
        transpose(b, Operand(value, (*x.shape[:-1], count), dtype, x.batch_axis), perm=swap)
        for value, dtype in zip(results, (x.dtype, DType.INT64), strict=True)
    )
    return [values if largest else b.apply("Negate", values), indices]


@translates("Softmax", "LogSoftmax", "Hardmax")
def softmax(b: Translator, x: Operand, *, axis: int | None = None) -> Operand:
    start = x.axis((-1 if b.opset >= 13 else 1) if axis is None else axis)
    stop = start + 1 if b.opset >= 13 else x.rank  # Older opsets take all the later axes as one.
    count = math.prod(x.shape[start:stop])
    require_apart(x.batch_axis not in range(start, stop))
    if count == x.size and x.per_sample:  # CNTK's node works on the whole sample.
        return Operand(b.add(b.node.op, b.value(x, (count,))), x.shape, x.dtype, x.batch_axis)
    scores = x.regrouped(start, stop, [count])
    if b.node.op == "Hardmax":
        require_modest(count)
        positions = known(np.arange(count).reshape(-1, *[1] * (x.rank - stop)))
        hits = b.apply("Equal", _first_index(b, "Argmax", scores, start), positions, dtype=DType.BOOL)
        result = converted(b, hits, x.dtype)
    else:
        shifted = b.apply("Minus", scores, reduced(b, "Max", scores, [start]))
        logs = b.apply("Minus", shifted, reduced(b, "LogSum", shifted, [start]))
        result = b.apply("Exp", logs) if b.node.op == "Softmax" else logs
    return replace(result, shape=x.shape, batch_axis=x.batch_axis)
