"""Operators that select elements by index."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from convertor.core.errors import require
from convertor.dialects.cntk.builder import with_size
from convertor.ir import Array, DType
from convertor.translate.to_cntk.broadcast import aligned, on_fixed_batch
from convertor.translate.to_cntk.limits import needs_fixed_length, require_separate_samples, require_small_constant
from convertor.translate.to_cntk.operand import Operand, integers, known, moved, sizes_in
from convertor.translate.to_cntk.rules.elementwise import converted
from convertor.translate.to_cntk.rules.rearranging import (
    joined,
    move_axis,
    picked,
    sliced,
    transpose,
    unstacked,
)
from convertor.translate.to_cntk.rules.reductions import reduced
from convertor.translate.to_cntk.rules.shapes import expand, reshaped
from convertor.translate.to_cntk.sizes import Size, order, product, sequence_length
from convertor.translate.to_cntk.steps import ANY_SIZE, positions, sequence_value, slice_steps, step_at
from convertor.translate.to_cntk.translator import RULES, Translator

_LARGEST_INDEX = 2**24


@RULES.on("Slice", doc="bounds that are constants or sequence lengths")
def slice_(
    b: Translator,
    x: Operand,
    starts: Operand,
    ends: Operand,
    axes: Operand | None = None,
    steps: Operand | None = None,
) -> Operand:
    firsts, stops = sizes_in(starts), sizes_in(ends)
    chosen, strides = integers(axes) if axes else range(len(firsts)), integers(steps) if steps else [1] * len(firsts)
    require(len(firsts) == len(stops) == len(chosen) == len(strides) and all(strides), "its bounds make no ranges")
    for axis, start, stop, stride in zip(map(x.axis, chosen), firsts, stops, strides, strict=True):
        size = b.full_shape(x)[axis]
        reaches_end = order(stop, size) in (0, 1) or (isinstance(stop, int) and stop >= ANY_SIZE)
        if (start, stride) == (0, 1) and reaches_end:
            continue
        if time := x.time_on(axis):
            x = slice_steps(b, x, time, start, stop, stride)
        elif isinstance(start, int) and isinstance(stop, int):
            x = sliced(b, x, {axis: _clamped(start, stop, stride, x.shape[axis])})
        else:
            x = _first_entries(b, x, axis, start, stop, stride)
    return x


def _clamped(start: int, stop: int, stride: int, size: int) -> range:
    start, stop = (bound + size * (bound < 0) for bound in (start, stop))
    backward = stride < 0
    return range(min(max(start, 0), size - backward), min(max(stop, -backward), size - backward), stride)


def _first_entries(b: Translator, table: Operand, axis: int, start: Size, stop: Size, stride: int) -> Operand:
    """`table[start:length]`, as for position embeddings and masks."""
    length, size = sequence_length(stop), table.shape[axis]
    require_separate_samples(length)
    if length is None or not isinstance(start, int) or start < 0 or stride != 1:
        raise needs_fixed_length()
    b.report.note(f"{table.name!r} has {size} entries, so a longer sequence gives NaN")
    steps = positions(b, length.plus(-start)) + start
    inside = b.apply("Less", steps, size)
    rows = _gather_computed(b, table, steps * inside, axis)
    return b.where(inside.unsqueezed(1, table.rank - axis - 1), rows, math.nan)


def counting(b: Translator, x: Operand, axis: int) -> Operand:
    """0, 1, 2 ... along an axis of `x`, in a shape that broadcasts against `x`."""
    if time := x.time_on(axis):
        return positions(b, time.length, x.axis(axis), x.rank)
    require_small_constant(x.shape[axis])
    return known(np.arange(x.shape[axis]).reshape([-1 if n == x.axis(axis) else 1 for n in range(x.rank)]))


def _from_the_start(b: Translator, indices: Operand, size: Size) -> Operand:
    """A negative index counts from the end in ONNX, but not in CNTK."""
    require(
        not isinstance(size, int) or size <= _LARGEST_INDEX, f"CNTK's indices are floats, which cannot count to {size}"
    )
    if b.bounds_of(indices).low >= 0:
        return b.computed(indices)
    wrapped = indices + known(np.array(size, object))
    return b.where(b.apply("Less", indices, 0.0), wrapped, indices)


def _checked(indices: Array, size: int | Array) -> Array:
    require(np.all((-size <= indices) & (indices < size)), f"an index lies outside an axis of size {size}")
    return np.asarray(indices % size)


@RULES.on("Gather")
def gather(b: Translator, table: Operand, indices: Operand, *, axis: int = 0) -> Operand:
    axis, time = table.axis(axis), table.time_on(axis)
    if table.trainable and indices.rank > 1:  # Such as the positions of each sample's tokens
        indices = on_fixed_batch(b, indices)
    if not indices.is_known or indices.sizes is not None:
        return _gather_computed(b, table, indices, axis)
    if time:
        result = joined(b, [step_at(b, table, time, index) for index in integers(indices)], axis)
    else:
        result = _take(b, table, axis, _checked(indices.array.ravel(), table.shape[axis]))
    return result.regrouped(axis, axis + 1, indices.shape)


def _take(b: Translator, table: Operand, axis: int, indices: Array) -> Operand:
    if not table.is_known:
        return picked(b, table, axis, indices)
    require_small_constant(table.size // (table.shape[axis] or 1) * indices.size, table.size)
    if table.trainable and len(set(indices)) < len(indices):  # Copies of a weight would drift apart in training.
        return _look_up(b, table, known(indices), axis)
    return moved(lambda array: np.take(array, indices, axis), table)


def _gather_computed(b: Translator, table: Operand, indices: Operand, axis: int) -> Operand:
    if not table.per_sample:
        return _look_up(b, table, _from_the_start(b, indices, table.shape[axis]), axis)
    spread = indices.unsqueezed(indices.rank, table.rank - axis - 1).with_rank(table.rank + indices.rank - 1)
    return _select(b, table.unsqueezed(axis + 1, indices.rank), spread.unsqueezed(axis), axis)


def _look_up(b: Translator, table: Operand, indices: Operand, axis: int) -> Operand:
    """CNTK's Gather, whose table is the same for all samples."""
    rows, count = move_axis(b, table, axis, 0), indices.rank
    matrix = b.value(rows, rows.shape if rows.rank > 1 else (*rows.shape, 1))
    value = b.add("Gather", b.value(indices, unpacked=True), matrix)
    result = indices.with_source(value, indices.shape + rows.shape[1:], table.dtype)
    return transpose(b, result, perm=[*range(count, count + axis), *range(count), *range(count + axis, result.rank)])


def _select(b: Translator, table: Operand, indices: Operand, axis: int) -> Operand:
    """The entry of `axis` at `indices`, without that axis. `indices` has size 1 there, and otherwise broadcasts."""
    indices, time = _from_the_start(b, indices, b.full_shape(table)[axis]), table.time_on(axis)
    if time and indices.size == 1 and indices.per_sample and not any(table.shape[n.axis] > 1 for n in indices.times):
        require_separate_samples(indices.batch_axis in (None, table.batch_axis))
        value = b.time.take(sequence_value(b, table), b.value(indices, (1,)))
        steps = table.with_source(value).without_dynamic(time)
        return steps.viewed(steps.shape, (*steps.dynamic, *indices.times)).squeezed(axis)
    hits = b.apply("Equal", indices, counting(b, table, axis))
    return reduced(b, "Sum", b.where(hits, table, 0.0), [axis], keep=False)


@RULES.on("GatherElements")
def gather_elements(b: Translator, table: Operand, indices: Operand, *, axis: int = 0) -> Operand:
    axis = table.axis(axis)
    table = sliced(
        b, table, {n: range(indices.shape[n]) for n in range(table.rank) if n != axis and not _free(n, table, indices)}
    )
    if table.is_known and indices.is_known:
        return moved(lambda array: np.take_along_axis(array, _checked(indices.array, table.shape[axis]), axis), table)
    return _select(b, table.unsqueezed(axis + 1), indices.unsqueezed(axis), axis)


def _free(axis: int, *operands: Operand) -> bool:
    return any(x.dynamic_on(axis) for x in operands)


def _flat_indices(indices: Array, shape: Sequence[int]) -> Array:
    """Rows of coordinates as positions in the flattened axes."""
    rows = _checked(indices.reshape(-1, len(shape)), np.array(shape))
    return np.asarray(np.ravel_multi_index(tuple(rows.T), shape))


@RULES.on("GatherND")
def gather_nd(b: Translator, table: Operand, indices: Operand, *, batch_dims: int = 0) -> Operand:
    depth = indices.shape[indices.fixed_axis(-1)]
    if indices.is_known and not batch_dims:
        flat = table.regrouped(0, depth, [math.prod(table.shape[:depth])])
        return _take(b, flat, 0, _flat_indices(indices.array, table.shape[:depth])).regrouped(0, 1, indices.shape[:-1])
    sizes = b.full_shape(table)
    indexed = sizes[batch_dims : batch_dims + depth]
    coordinates = [each.squeezed(indices.rank - 1) for each in unstacked(b, indices, indices.rank - 1)]
    indices = coordinates[0] if depth == 1 else _from_the_start(b, coordinates[0], indexed[0])
    for each, size in zip(coordinates[1:], indexed[1:], strict=True):
        indices = indices * known(np.array(size, object)) + _from_the_start(b, each, size)
    table = reshaped(b, table, [*sizes[:batch_dims], product(*indexed), *sizes[batch_dims + depth :]])
    if not batch_dims:
        return gather(b, table, indices)
    spread = indices.unsqueezed(indices.rank, table.rank - batch_dims - 1).unsqueezed(batch_dims)
    return _select(b, table.unsqueezed(batch_dims + 1, indices.rank - batch_dims), spread, batch_dims)


@RULES.on("ScatterND", doc="constant indices, and no reduction")
def scatter_nd(b: Translator, x: Operand, indices: Operand, updates: Operand, *, reduction: str = "none") -> Operand:
    require(reduction == "none", f"its reduction {reduction!r} is not translated")
    leading = x.shape[: indices.shape[-1]]
    count, places = math.prod(leading), _flat_indices(indices.array, leading)
    require_small_constant(count)
    both = [x.regrouped(0, len(leading), [count]), updates.regrouped(0, indices.rank - 1, [len(places)])]
    sources = np.arange(count)
    sources[places] = count + np.arange(len(places))
    return _take(b, joined(b, both, 0), 0, sources).regrouped(0, 1, leading)


@RULES.on("ScatterElements", doc='no reduction, or "add"')
def scatter_elements(
    b: Translator, x: Operand, indices: Operand, updates: Operand, *, axis: int = 0, reduction: str = "none"
) -> Operand:
    require(reduction in ("add", "none"), f"its reduction {reduction!r} is not translated")
    axis = x.axis(axis)
    if not any(each.times for each in (x, indices, updates)):  # A constant may have a row for each sample.
        x, indices, updates = aligned(b, [x, indices, updates])[0]
    others = [n for n in range(x.rank) if n != axis and not _free(n, x, indices)]
    require(all(x.shape[n] == indices.shape[n] for n in others), "its indices cover only a part of its input")
    indices = _from_the_start(b, indices, b.full_shape(x)[axis]).unsqueezed(axis)
    hits = b.apply("Equal", counting(b, x.unsqueezed(axis + 1), axis), indices)
    if reduction == "add":
        return x + reduced(b, "Sum", b.where(hits, updates.unsqueezed(axis), 0.0), [axis + 1], keep=False)
    # Of several updates for one place, the last one counts.
    turns = counting(b, indices, axis + 1)
    last = reduced(b, "Max", b.where(hits, turns, -1.0), [axis + 1], keep=True)
    chosen = b.where(b.apply("Equal", turns, last), updates.unsqueezed(axis), 0.0)
    is_kept = b.apply("Less", last, 0.0).squeezed(axis + 1)
    return b.where(is_kept, x, reduced(b, "Sum", chosen, [axis + 1], keep=False))


def scatter_steps(
    b: Translator, x: Operand, steps: Operand, shape: Operand, updates: Operand, **attributes: Any
) -> Operand:
    """ScatterElements with `steps` expanded to `shape`. CNTK has a node that adds one sequence to another."""
    axis = x.axis(attributes.get("axis", 0))
    is_temporal = x.time_on(axis) and steps.rank == x.rank and steps.time_on(axis) and updates.time_on(axis)
    if not (is_temporal and steps.size == 1 and updates.shape == x.shape and attributes.get("reduction") == "add"):
        return scatter_elements(b, x, expand(b, steps, shape), updates, **attributes)
    steps, updates = aligned(b, [_from_the_start(b, steps, b.full_shape(x)[axis]), updates])[0]
    target = sequence_value(b, x)
    index = b.add("PackedIndex", target, b.value(steps, (1,)))
    return x + x.with_source(b.add("ScatterPacked", target, index, sequence_value(b, updates)))


@RULES.on("OneHot", doc="constant depth and values")
def one_hot(b: Translator, indices: Operand, depth: Operand, values: Operand, *, axis: int = -1) -> Operand:
    count, axis = int(depth.number), indices.unsqueezed(0).axis(axis)
    require(count > 0 and values.size == 2, "its depth or values are not valid")
    column = _from_the_start(b, converted(b, indices, DType.INT64), count).unsqueezed(axis)
    hits = b.apply("Equal", column, counting(b, replace(column, shape=with_size(column.shape, axis, count)), axis))
    off, on = (known(each) for each in values.array.ravel())
    return b.where(hits, on, off)


@RULES.on("Trilu", doc="a constant `k`")
def triangle(b: Translator, x: Operand, k: Operand | None = None, *, upper: int = 1) -> Operand:
    offset = int(k.number) if k else 0
    if x.is_known and not x.trainable:
        return known(np.triu(x.array, offset) if upper else np.tril(x.array, offset))
    rows = counting(b, x, -2) + offset
    # With `x` first, the row and column numbers follow its choice of the unpacked axis.
    _, rows, columns = aligned(b, [x, rows, counting(b, x, -1)])[0]
    return b.where(b.apply("LessEqual" if upper else "GreaterEqual", rows, columns), x, 0.0)


@RULES.on("ReverseSequence")
def reverse_sequence(
    b: Translator, x: Operand, lengths: Operand, *, batch_axis: int = 1, time_axis: int = 0
) -> Operand:
    steps, ends = counting(b, x, time_axis), lengths.unsqueezed(1, x.rank - batch_axis - 1).with_rank(x.rank)
    mirrored = b.where(b.apply("Less", steps, ends), ends - 1.0 - steps, steps)
    return _select(b, x.unsqueezed(time_axis + 1), mirrored.unsqueezed(time_axis), time_axis)
