"""Operators that move elements."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise

import numpy as np

from convertor.dialects.cntk.operator import require
from convertor.ir import Array, Tensor
from convertor.translate.to_cntk.operand import Frame, Operand, integers, moved, require_apart, require_modest, sizes_in
from convertor.translate.to_cntk.rules.reshaping import expanded
from convertor.translate.to_cntk.table import translates
from convertor.translate.to_cntk.translator import Translator

Integers = Operand | Sequence[int]
_ANY_SIZE = 2**31 - 1
_MOST_PIECES = 4096


@translates("Transpose")
def transpose(b: Translator, x: Operand, *, perm: Sequence[int] | None = None) -> Operand:
    order = tuple(reversed(range(x.rank)) if perm is None else perm)
    require(sorted(order) == list(range(x.rank)), f"{list(order)} does not permute {x.rank} axes")
    shape = tuple(x.shape[axis] for axis in order)
    result = x.viewed(shape, None if x.batch_axis is None else order.index(x.batch_axis))
    moving = [axis for axis in order if x.shape[axis] != 1]
    if moving == sorted(moving):
        return result
    if x.batch_powers is not None:
        return moved(lambda array: array.transpose(order), x)
    if isinstance(x.source, Tensor):
        lazy = Tensor.lazy(x.source.dtype, shape, lambda: x.factors.transpose(order))
        return replace(result, source=b.transposed.setdefault((x.source, x.shape, order), lazy))
    frame = Frame.of(x)
    axes = frame.sample(range(x.rank))
    permutation = tuple(axes.index(axis) for axis in order if axis != frame.hidden)
    value = b.add("TransposeDimensions", b.value(x, frame.sample(x.shape)), permutation=permutation)
    return replace(result, source=value)


def sliced(b: Translator, x: Operand, ranges: Mapping[int, range]) -> Operand:
    cuts = {axis: taken for axis, taken in ranges.items() if taken != range(x.shape[axis])}
    if not cuts:
        return x
    if x.is_known:
        index = [slice(None)] * x.rank
        for axis, taken in cuts.items():
            index[axis] = slice(taken.start, None if taken.stop < 0 else taken.stop, taken.step)
        return moved(lambda array: array[tuple(index)], x)
    shape = tuple(len(cuts[axis]) if axis in cuts else size for axis, size in enumerate(x.shape))
    if 0 in shape:  # Only a Concat can do anything with it.
        return replace(x, shape=shape)
    frame = Frame.of(x)
    value = b.value(x, frame.sample(x.shape))
    for axis, taken in cuts.items():  # A v1 node cuts one axis.
        low, high = sorted((taken[0], taken[-1]))
        strides = (taken.step,) if taken.step != 1 and len(taken) > 1 else None
        axes = (frame.axis(axis, x.rank),)
        value = b.add("Slice", value, axes=axes, begins=(low,), ends=(high + 1,), strides=strides)
    return Operand(value, shape, x.dtype, x.batch_axis)


@translates("Slice", limits="constant bounds")
def slice_(
    b: Translator,
    x: Operand,
    starts: Integers,
    ends: Integers,
    axes: Integers | None = None,
    steps: Integers | None = None,
) -> Operand:
    firsts = integers(starts)
    stops, batch_stop = sizes_in(ends) if isinstance(ends, Operand) else (list(ends), None)
    chosen, strides = integers(axes or range(len(firsts))), integers(steps or [1] * len(firsts))
    require(len(firsts) == len(stops) == len(chosen) == len(strides) and all(strides), "its bounds make no ranges")
    ranges = {}
    for position, (axis, start, stop, step) in enumerate(zip(map(x.axis, chosen), firsts, stops, strides, strict=True)):
        size = b.whole_shape(x)[axis]
        if axis == x.batch_axis:
            end = size if b.batch_size or position == batch_stop else _ANY_SIZE
            require_apart(start == 0 and step == 1 and stop >= end)
            continue
        require_apart(position != batch_stop)
        start, stop = (bound + size * (bound < 0) for bound in (start, stop))
        backward = step < 0
        ranges[axis] = range(min(max(start, 0), size - backward), min(max(stop, -backward), size - backward), step)
    return sliced(b, x, ranges)


@translates("Split", limits="constant sizes")
def split(
    b: Translator, x: Operand, split: Integers | None = None, *, axis: int = 0, num_outputs: int = 0
) -> list[Operand]:
    axis, count = x.sample_axis(axis), len(b.node.outputs)
    size = x.shape[axis]
    even = [min(size, part * -(-size // count)) for part in range(count + 1)]
    bounds = [0, *accumulate(integers(split))] if split else even
    require(bounds[-1] == size and bounds == sorted(bounds), f"its parts do not make up an axis of size {size}")
    return [sliced(b, x, {axis: range(*pair)}) for pair in pairwise(bounds)]


@translates("Concat")
def concat(b: Translator, *operands: Operand, axis: int) -> Operand:
    axis = operands[0].axis(axis)
    pieces = [x for x in operands if x.shape[axis : axis + 1] != (0,)] or [operands[0]]
    if len(pieces) == 1:
        return pieces[0]
    for x in pieces:
        x.sample_axis(axis)
    pieces, batch_axis = b.aligned(pieces)
    require(len({x.shape[:axis] + x.shape[axis + 1 :] for x in pieces}) == 1, "the shapes of its inputs do not fit")
    if all(x.is_known for x in pieces):
        return moved(lambda *arrays: np.concatenate(arrays, axis), *pieces)
    frame, held, first = Frame.of(*pieces, busy=[axis]), b.held_in(*pieces), pieces[0]
    values = [b.value(x, frame.sample(x.shape), held) for x in pieces]
    shape = (*first.shape[:axis], sum(x.shape[axis] for x in pieces), *first.shape[axis + 1 :])
    return Operand(b.add("RowStack", *values, axis=frame.axis(axis, first.rank)), shape, first.dtype, batch_axis)


def _picked(b: Translator, x: Operand, axis: int, indices: Array) -> Operand:
    """The entries at constant indices, as slices joined."""
    breaks = np.flatnonzero(indices[1:] != indices[:-1] + 1) + 1
    count = len(breaks) + bool(len(indices))
    require(0 < count <= _MOST_PIECES, f"it would take {count} slices")
    runs = [range(int(indices[at]), int(indices[end - 1]) + 1) for at, end in pairwise([0, *breaks, len(indices)])]
    pieces = {run: sliced(b, x, {axis: run}) for run in dict.fromkeys(runs)}
    return concat(b, *(pieces[run] for run in runs), axis=axis)


@translates("Gather", limits="constant indices, or a table that is the same for all samples")
def gather(b: Translator, table: Operand, indices: Operand, *, axis: int = 0) -> Operand:
    axis = table.sample_axis(axis)
    size = table.shape[axis]
    if indices.is_known:
        positions = indices.array
        require(np.all((-size <= positions) & (positions < size)), f"an index lies outside an axis of size {size}")
        if table.is_known:
            require_modest(table.size // (size or 1) * indices.size, table.size)
            return moved(lambda array: np.take(array, positions, axis), table)
        picked = _picked(b, table, axis, positions.ravel() % size)
        return picked.regrouped(axis, axis + 1, indices.shape)
    require(not table.per_sample, "CNTK looks computed indices up only in a table that is the same for all samples")
    require(size <= 2**24, f"CNTK's indices are floats, which cannot count to {size}")
    rows = transpose(b, table, perm=[axis, *range(axis), *range(axis + 1, table.rank)])
    # A negative index counts from the end in ONNX, and reads garbage in CNTK.
    indices = b.apply("Plus", indices, b.apply("ElementTimes", b.apply("Less", indices, 0.0), float(size)))
    matrix = b.value(rows, rows.shape if rows.rank > 1 else (size, 1))
    value = b.add("Gather", b.value(indices, Frame.of(indices).sample(indices.shape)), matrix)
    result, count = Operand(value, indices.shape + rows.shape[1:], table.dtype, indices.batch_axis), indices.rank
    return transpose(b, result, perm=[*range(count, count + axis), *range(count), *range(count + axis, result.rank)])


@translates("Pad", limits="constant amounts and value")
def pad(
    b: Translator,
    x: Operand,
    pads: Integers,
    value: Operand | float | None = None,
    axes: Operand | None = None,
    *,
    mode: str = "constant",
) -> Operand:
    amounts, chosen = integers(pads), integers(axes or range(x.rank))
    require(len(amounts) == 2 * len(chosen), "its amounts do not fit its axes")
    pairs = zip(chosen, amounts, amounts[len(chosen) :], strict=False)
    widths = {x.sample_axis(axis): (head, foot) for axis, head, foot in pairs if head or foot}
    fill = float(value.number) if isinstance(value, Operand) else value or 0.0
    return padded(b, x, widths, fill, mode)


def padded(
    b: Translator, x: Operand, widths: Mapping[int, tuple[int, int]], fill: float = 0.0, mode: str = "constant"
) -> Operand:
    """Negative widths cut."""
    kept = {axis: range(max(0, -head), x.shape[axis] - max(0, -foot)) for axis, (head, foot) in widths.items()}
    require(all(kept.values()), "it cuts off a whole axis")
    x = sliced(b, x, kept)
    heads, feet = ([max(0, widths.get(axis, (0, 0))[side]) for axis in range(x.rank)] for side in (0, 1))
    result = x.viewed(list(map(sum, zip(x.shape, heads, feet, strict=True))), x.batch_axis)
    busy = [axis for axis in range(x.rank) if heads[axis] or feet[axis]]
    if not busy:
        return x
    if mode == "constant" or (mode == "reflect" and all(max(heads[n], feet[n]) < x.shape[n] for n in busy)):
        frame = Frame.of(x, busy=busy)
        value = b.value(x, frame.sample(x.shape))
        value = b.add("Padding", value, head=frame.sample(heads), foot=frame.sample(feet), mode=mode, value=fill)
        return replace(result, source=value)
    require(mode in ("edge", "reflect", "wrap"), f"its mode {mode!r} is not translated")
    for axis in busy:
        require(heads[axis] + feet[axis] <= _MOST_PIECES, "it pads too widely")
        require_modest(x.shape[axis])
        places = np.arange(x.shape[axis], dtype=np.int32)
        x = _picked(b, x, axis, np.pad(places, (heads[axis], feet[axis]), mode))  # type: ignore[call-overload]
    return x


@translates("Tile", limits="constant repeats")
def tile(b: Translator, x: Operand, repeats: Operand) -> Operand:
    counts, batch_axis = sizes_in(repeats)
    require(len(counts) == x.rank, "its repeats do not fit its input")
    for axis, count in enumerate(counts):
        if axis == batch_axis or count != 1:
            size, sizes = x.shape[axis], [count if each == axis else 1 for each in range(x.rank + 1)]
            spread = expanded(b, x.regrouped(axis, axis + 1, [1, size]), sizes, None)
            x = spread.regrouped(axis, axis + 2, [count * size])
    if batch_axis is None:
        return x
    require_apart(x.batch_axis is None)
    return b.on_batch(x, batch_axis)


@translates("DepthToSpace")
def depth_to_space(b: Translator, x: Operand, *, blocksize: int, mode: str = "DCR") -> Operand:
    require(x.rank == 4 and blocksize > 0 and x.shape[1] % blocksize**2 == 0, "its blocks do not fit its input")
    channels, height, width = x.shape[1] // blocksize**2, *x.shape[2:]
    if mode == "DCR":
        blocks, order = (blocksize, blocksize, channels), (0, 3, 4, 1, 5, 2)
    else:
        blocks, order = (channels, blocksize, blocksize), (0, 1, 4, 2, 5, 3)
    result = transpose(b, x.regrouped(1, 4, (*blocks, height, width)), perm=order)
    return result.regrouped(1, 6, (channels, height * blocksize, width * blocksize))


@translates("SpaceToDepth")
def space_to_depth(b: Translator, x: Operand, *, blocksize: int, mode: str = "DCR") -> Operand:
    require(
        x.rank == 4 and blocksize > 0 and math.gcd(*x.shape[2:]) % blocksize == 0, "its blocks do not fit its input"
    )
    channels, height, width = x.shape[1], x.shape[2] // blocksize, x.shape[3] // blocksize
    blocks = x.regrouped(1, 4, (channels, height, blocksize, width, blocksize))
    result = transpose(b, blocks, perm=(0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4))
    return result.regrouped(1, 6, (channels * blocksize**2, height, width))
