"""Reductions, and the operators that are built on them, such as Softmax."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from convertor.core.errors import require
from convertor.dialects.cntk.inference import infer_node
from convertor.ir import DType, Node, Value
from convertor.translate.to_cntk import guards, sizes
from convertor.translate.to_cntk.bounds import Bounds
from convertor.translate.to_cntk.broadcast import real_steps, repack
from convertor.translate.to_cntk.limits import MOST_PIECES, require_separate_samples, require_small_constant
from convertor.translate.to_cntk.operand import Dynamic, Operand, SampleAxes, integers, known, sizes_in
from convertor.translate.to_cntk.rules.elementwise import (
    check_counting,
    converted,
    exact_or_nan,
    require_float,
    widened,
)
from convertor.translate.to_cntk.rules.rearranging import joined, move_axis, sliced, unstacked
from convertor.translate.to_cntk.steps import positions
from convertor.translate.to_cntk.translator import RULES, Translator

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


_NEUTRAL = {"Sum": 0.0, "Prod": 1.0, "Max": -math.inf, "Min": math.inf}


def reduced(b: Translator, reduction: str, x: Operand, axes: Sequence[int], *, keep: bool = True) -> Operand:
    axes = sorted({x.axis(axis) for axis in axes})
    x = b.computed(x)
    x = b.stored_as(x, b.common_dtype(x))
    dynamic = x.dynamic_on(*axes)
    if reduction == "LogSum":
        result = _log_sum_exp(b, x, axes)
    elif x.batch_axis in axes and len(axes) == x.rank and not x.unpacked and b.time.loop is None:
        result = Operand(b.add("ReduceElements", b.value(x), reduction=reduction, over="all"), (1,) * x.rank, x.dtype)
    else:
        result = _within_sample(b, reduction, x, axes)
        for each in sorted(dynamic, key=lambda each: (each.length == sizes.BATCH, not each.unpacked)):
            result = _along_dynamic(b, reduction, result, each)
        result = repack(b, result)
    for axis in () if keep else reversed(axes):
        result = result.squeezed(axis)
    return result


def _within_sample(b: Translator, reduction: str, x: Operand, axes: Sequence[int]) -> Operand:
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
    value = b.value(x, unpacked=True)
    if long_axes := tuple(SampleAxes.of(x).axis(axis, x.rank) for axis in axes if x.shape[axis] > 1):
        is_whole = math.prod(shape) == 1 and not x.unpacked
        value = b.add("ReduceElements", value, reduction=reduction, axes=None if is_whole else long_axes)
    return x.with_source(value, shape)


def _along_dynamic(b: Translator, reduction: str, x: Operand, axis: Dynamic) -> Operand:
    is_batch = axis.length == sizes.BATCH
    if reduction == "Mean" and not is_batch:
        count = Operand(b.time.count(axis.length), (), x.dtype)
        return _along_dynamic(b, "Sum", x, axis) * b.apply("Reciprocal", count)
    if axis.unpacked:
        value = b.value(b.where(real_steps(b, x, axis), x, _NEUTRAL[reduction]), unpacked=True)
        value = b.add("ReduceElements", value, reduction=reduction, axes=(-len(value.tensor_type.dims),))
    elif x.unpacked and not is_batch:  # No loop can carry a free size, so this axis is unpacked too.
        value = b.add("UnpackSequence", b.value(x, unpacked=True), padding=_NEUTRAL[reduction])
        first = (-len(value.tensor_type.dims),)
        value = b.add("ReduceElements", value, reduction=reduction, axes=first, keep_dims=False)
    else:
        require_separate_samples(not (is_batch and (x.times or b.time.loop)))
        b.time.require_outside_loop()
        value = b.value(x, unpacked=True)
        value = b.add("ReduceElements", value, reduction=reduction, over="batch" if is_batch else "time")
    return x.with_source(value).without_dynamic(axis)


def _log_sum_exp(b: Translator, x: Operand, axes: Sequence[int]) -> Operand:
    """CNTK's own reduction gives NaN when it meets two equal infinities."""
    peak = reduced(b, "Max", x, axes)
    if not b.bounds_of(x).is_finite:
        peak = b.where(b.apply("Equal", b.apply("Abs", peak), math.inf), 0.0, peak)
    total = reduced(b, "Sum", b.apply("Exp", x - peak), axes)
    logarithm = b.apply("Log", total)  # The total is 0 or at least 1.
    return (logarithm if b.bounds_of(x).is_finite else b.where(total, logarithm, -math.inf)) + peak


@RULES.on(*_STEPS)
def reduce(
    b: Translator,
    x: Operand,
    axes: Operand | None = None,
    *,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Operand:
    before, reduction, after = _STEPS[b.node.op]
    chosen = (axes and integers(axes)) or ([] if noop_with_empty_axes else list(range(x.rank)))
    if reduction == "Prod" and x.is_known and x.rank == 1 and chosen and not x.dtype.is_float:
        return known(np.array(sizes.product(*sizes_in(x)), object).reshape([1] * bool(keepdims)), x.dtype)
    if after or reduction in ("Mean", "LogSum"):
        require_float(x)
    if reduction in ("Sum", "Prod"):
        check_counting(b, x)
    terms = widened(b, x) if after or reduction == "LogSum" else x
    if before:
        terms = b.apply("Abs", terms) if before == "Abs" else terms * terms
    result = reduced(b, reduction, terms, chosen, keep=bool(keepdims))
    if after:
        result = guards.logarithm(b, result) if after == "Log" else b.apply(after, result)
    result = converted(b, result, x.dtype)
    return exact_or_nan(b, result) if reduction in ("Sum", "Prod") else result


def lp_norm(b: Translator, x: Operand, axes: Sequence[int], p: int) -> Operand:
    require(p in (1, 2), f"its p is {p}; only 1 and 2 are translated")
    total = reduced(b, "Sum", b.apply("Abs", x) if p == 1 else x * x, axes)
    return total if p == 1 else b.apply("Sqrt", total)


def _counting_type(b: Translator, x: Operand, count: int) -> DType:
    """An element type for `x` that also holds indices up to `count`."""
    held = b.common_dtype(x)
    held = DType.FLOAT32 if held is DType.FLOAT16 and count > 2**11 else held
    require(held is DType.FLOAT64 or count <= 2**24, f"CNTK's indices are {held}, which cannot count to {count}")
    return held


@RULES.on("ArgMax", "ArgMin")
def find_index(b: Translator, x: Operand, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Operand:
    axis, time = x.axis(axis), x.time_on(axis)
    last = x.shape[axis] - 1
    if time:
        hits = b.apply("Equal", x, reduced(b, b.node.op.removeprefix("Arg"), x, [axis]))
        steps = b.where(hits, positions(b, time.length, axis, x.rank), 0.0 if select_last_index else 2.0**24)
        index = reduced(b, "Max" if select_last_index else "Min", steps, [axis])
    elif select_last_index:
        backward = sliced(b, x, {axis: range(last, -1, -1)})
        index = float(last) - _first_index(b, b.node.op.capitalize(), backward, axis)
    else:
        index = _first_index(b, b.node.op.capitalize(), x, axis)
    return index if keepdims else index.squeezed(axis)


def _first_index(b: Translator, reduction: str, x: Operand, axis: int) -> Operand:
    sample = SampleAxes.of(x, needed=[axis])
    value = b.value(x, sample.select(x.shape), _counting_type(b, x, x.shape[axis]))
    index = b.add("ReduceElements", value, reduction=reduction, axes=(sample.axis(axis, x.rank),))
    b.bounds[index] = Bounds(0, x.shape[axis])
    return x.with_source(index, (*x.shape[:axis], 1, *x.shape[axis + 1 :]), DType.INT64)


@RULES.on("TopK", doc=f"a constant k, of at most {MOST_PIECES:,} if the indices are used")
def top_k(b: Translator, x: Operand, k: Operand, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> list[Operand]:
    axis, count = x.fixed_axis(axis), int(k.number)
    x = move_axis(b, x if largest else -x, axis, -1)
    scores = b.value(x, SampleAxes.of(x, needed=[x.rank - 1]).select(x.shape))
    outputs = [Value(b.new_name("TopK")), Value(b.new_name("indices"))]
    infer_node(b.graph.add(Node("TopK", [scores], outputs, {"count": count}, name=outputs[0].name)))
    values = x.with_source(outputs[0], (*x.shape[:-1], count))
    results = [values if largest else -values]
    if any(value and (value.uses or value in b.facts.model.graph.roots()) for value in b.node.outputs[1:]):
        results.append(_places_of(b, values, x))
    return [move_axis(b, each, -1, axis) for each in results]


def _places_of(b: Translator, values: Operand, x: Operand) -> Operand:
    """Where the sorted `values` are on the last axis. ONNX lists equal ones by their index, and CNTK in any order."""
    last = x.rank - 1
    require_small_constant(x.shape[last])
    every, tops = known(np.arange(x.shape[last])), unstacked(b, values, last)
    places = [_first_index(b, "Argmax", x, last)]
    for previous, top in pairwise(tops):
        passed = b.where(b.apply("Equal", top, previous, dtype=DType.BOOL), places[-1], -1.0)
        places.append(_first_index(b, "Argmax", b.apply("Equal", x, top) * b.apply("Greater", every, passed), last))
    return joined(b, places, last)


@RULES.on("Softmax", "LogSoftmax", "Hardmax")
def softmax(b: Translator, x: Operand, *, axis: int = -1) -> Operand:
    op, axis = b.node.op, x.axis(axis)
    count = x.shape[axis]
    require_separate_samples(x.batch_axis != axis)
    if count == x.size and x.per_sample and not (x.dynamic_on(axis) or x.unpacked):
        return x.with_source(b.add(op, b.value(x, (count,))))  # CNTK's node works on the whole sample.
    if op == "Hardmax":
        require_small_constant(count)
        places = known(np.arange(count)).unsqueezed(1, x.rank - x.fixed_axis(axis) - 1)
        hits = b.apply("Equal", _first_index(b, "Argmax", x, axis), places, dtype=DType.BOOL)
        return converted(b, hits, x.dtype)
    shifted = x - reduced(b, "Max", x, [axis])
    weights = b.apply("Exp", shifted)
    total = reduced(b, "Sum", weights, [axis])
    if op == "LogSoftmax":
        return shifted - b.apply("Log", total)
    result = weights * b.apply("Reciprocal", total)
    b.narrow(result, 0, 1)
    return result
