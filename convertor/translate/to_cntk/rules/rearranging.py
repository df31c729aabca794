"""Operators that transpose, slice, concatenate and pad."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise

import numpy as np

from convertor.core.errors import require
from convertor.ir import Array, Tensor
from convertor.translate.to_cntk.broadcast import aligned
from convertor.translate.to_cntk.limits import (
    MOST_PIECES,
    needs_fixed_length,
    require_separate_samples,
    require_small_constant,
)
from convertor.translate.to_cntk.operand import Operand, SampleAxes, integers, moved
from convertor.translate.to_cntk.steps import concat_steps, pad_steps, pad_with_own_steps
from convertor.translate.to_cntk.translator import RULES, Translator


@RULES.on("Transpose")
def transpose(b: Translator, x: Operand, *, perm: Sequence[int] | None = None) -> Operand:
    order = tuple(reversed(range(x.rank)) if perm is None else perm)
    require(sorted(order) == list(range(x.rank)), f"{list(order)} does not permute {x.rank} axes")
    shape = tuple(x.shape[axis] for axis in order)
    result = x.viewed(shape, (each._replace(axis=order.index(each.axis)) for each in x.dynamic))
    moving = [axis for axis in order if x.shape[axis] != 1]
    if moving == sorted(moving):
        return result
    if x.sizes is not None:
        return moved(lambda array: array.transpose(order), x)
    if isinstance(x.source, Tensor):
        lazy = Tensor.lazy(x.source.dtype, shape, lambda: x.array.transpose(order))
        return replace(result, source=b.transposed.setdefault((x.source, x.shape, order), lazy))
    axes = SampleAxes.of(x).select(range(x.rank))
    permutation = [axes.index(axis) for axis in order if axis in axes]
    permutation = [0, *(axis + 1 for axis in permutation)] if x.unpacked else permutation
    return replace(result, source=b.add("TransposeDimensions", b.value(x, unpacked=True), permutation=(*permutation,)))


def move_axis(b: Translator, x: Operand, source: int, target: int) -> Operand:
    order = [axis for axis in range(x.rank) if axis != x.axis(source)]
    order.insert(x.axis(target), x.axis(source))
    return transpose(b, x, perm=order)


def sliced(b: Translator, x: Operand, ranges: Mapping[int, range]) -> Operand:
    """A range of the fixed part of some axes."""
    cuts = {axis: taken for axis, taken in ranges.items() if taken != range(x.shape[axis])}
    if not cuts:
        return x
    if x.is_known:
        index = [slice(None)] * x.rank
        for axis, taken in cuts.items():
            index[axis] = slice(taken.start, None if taken.stop < 0 else taken.stop, taken.step)
        return moved(lambda array: array[tuple(index)], x)
    shape = tuple(len(cuts[axis]) if axis in cuts else size for axis, size in enumerate(x.shape))
    if 0 in shape:  # Only a Concat can use it.
        return replace(x, shape=shape)
    sample, value = SampleAxes.of(x), b.value(x, unpacked=True)
    for axis, taken in cuts.items():  # A v1 node cuts one axis.
        low, high = sorted((taken[0], taken[-1]))
        strides = (taken.step,) if taken.step != 1 and len(taken) > 1 else None
        value = b.add(
            "Slice", value, axes=(sample.axis(axis, x.rank),), begins=(low,), ends=(high + 1,), strides=strides
        )
    return x.with_source(value, shape)


def unstacked(b: Translator, x: Operand, axis: int) -> list[Operand]:
    """Each entry of an axis, which stays with size 1."""
    require(x.shape[axis] <= MOST_PIECES, f"it would take {x.shape[axis]} slices")
    return [sliced(b, x, {axis: range(index, index + 1)}) for index in range(x.shape[axis])]


@RULES.on("Split", doc="constant sizes; not along time")
def split(
    b: Translator, x: Operand, split: Operand | None = None, *, axis: int = 0, num_outputs: int = 0
) -> list[Operand]:
    axis, count = x.fixed_axis(axis), len(b.node.outputs)
    size = x.shape[axis]
    even = [min(size, part * -(-size // count)) for part in range(count + 1)]
    bounds = [0, *accumulate(integers(split))] if split else even
    require(bounds[-1] == size and bounds == sorted(bounds), f"its parts do not make up an axis of size {size}")
    return [sliced(b, x, {axis: range(*pair)}) for pair in pairwise(bounds)]


@RULES.on("Concat", doc="along time, only one input may have a free length")
def concat(b: Translator, *operands: Operand, axis: int) -> Operand:
    axis = operands[0].axis(axis)
    pieces = [x for x in operands if x.shape[axis : axis + 1] != (0,)] or [operands[0]]
    if len(pieces) == 1:
        return pieces[0]
    sequences = [(index, time) for index, x in enumerate(pieces) if (time := x.time_on(axis))]
    if not sequences:
        return joined(b, pieces, axis)
    if len(sequences) > 1:
        raise needs_fixed_length()
    ((index, time),) = sequences
    before, after = (
        [step for x in part for step in unstacked(b, x, axis)] for part in (pieces[:index], pieces[index + 1 :])
    )
    return concat_steps(b, before, pieces[index], time, after)


def joined(b: Translator, pieces: Sequence[Operand], axis: int) -> Operand:
    """Concatenate the fixed part of an axis."""
    if len(pieces) == 1:
        return pieces[0]
    is_known = all(x.is_known for x in pieces)
    pieces, dynamic = (pieces, ()) if is_known else aligned(b, pieces)
    require(len({x.shape[:axis] + x.shape[axis + 1 :] for x in pieces}) == 1, "the shapes of its inputs do not fit")
    if is_known:
        return moved(lambda *arrays: np.concatenate(arrays, axis), *pieces)
    sample, dtype, first = SampleAxes.of(*pieces, needed=[axis]), b.common_dtype(*pieces), pieces[0]
    values = b.time.together(*(b.value(x, sample.select(x.shape), dtype) for x in pieces))
    shape = (*first.shape[:axis], sum(x.shape[axis] for x in pieces), *first.shape[axis + 1 :])
    value = b.add("RowStack", *values, axis=sample.axis(axis, first.rank))
    return Operand(value, shape, first.dtype, dynamic)


def picked(b: Translator, x: Operand, axis: int, indices: Array) -> Operand:
    """The entries at constant indices, as concatenated slices."""
    breaks = np.flatnonzero(indices[1:] != indices[:-1] + 1) + 1
    count = len(breaks) + bool(len(indices))
    require(0 < count <= MOST_PIECES, f"it would take {count} slices")
    runs = [range(int(indices[at]), int(indices[end - 1]) + 1) for at, end in pairwise([0, *breaks, len(indices)])]
    pieces = {run: sliced(b, x, {axis: run}) for run in dict.fromkeys(runs)}
    return joined(b, [pieces[run] for run in runs], axis)


@RULES.on("Pad", doc="constant amounts and value; along time, not the mode `wrap`")
def pad(
    b: Translator,
    x: Operand,
    pads: Operand,
    value: Operand | None = None,
    axes: Operand | None = None,
    *,
    mode: str = "constant",
) -> Operand:
    amounts, chosen = integers(pads), integers(axes) if axes else range(x.rank)
    require(len(amounts) == 2 * len(chosen), "its amounts do not fit its axes")
    pairs = zip(chosen, amounts, amounts[len(chosen) :], strict=False)
    widths = {x.axis(axis): (head, foot) for axis, head, foot in pairs if head or foot}
    require_separate_samples(x.batch_axis not in widths)
    fill = float(value.number) if value else 0.0
    times = [time for axis in widths if (time := x.time_on(axis))]
    x = padded(b, x, {axis: width for axis, width in widths.items() if not x.dynamic_on(axis)}, fill, mode)
    for time in times:
        if mode == "constant":
            x = pad_steps(b, x, time, *widths[time.axis], fill)
        else:
            x = pad_with_own_steps(b, x, time, *widths[time.axis], mode)
    return x


def padded(
    b: Translator, x: Operand, widths: Mapping[int, tuple[int, int]], fill: float = 0.0, mode: str = "constant"
) -> Operand:
    """Pad fixed axes. Negative widths remove elements."""
    kept = {axis: range(max(0, -head), x.shape[axis] - max(0, -foot)) for axis, (head, foot) in widths.items()}
    require(all(kept.values()), "it cuts off a whole axis")
    x = sliced(b, x, kept)
    heads, feet = ([max(0, widths.get(axis, (0, 0))[side]) for axis in range(x.rank)] for side in (0, 1))
    result = replace(x, shape=tuple(map(sum, zip(x.shape, heads, feet, strict=True))))
    axes = [axis for axis in range(x.rank) if heads[axis] or feet[axis]]
    if not axes:
        return x
    if mode == "constant" and x.is_known and not x.dtype.is_float:
        require_small_constant(result.size)
        return moved(lambda array: np.pad(array, [*zip(heads, feet, strict=True)], constant_values=int(fill)), x)
    if mode == "constant" or (mode == "reflect" and all(max(heads[n], feet[n]) < x.shape[n] for n in axes)):
        sample = SampleAxes.of(x, needed=axes)
        value = b.value(x, sample.select(x.shape))
        value = b.add("Padding", value, head=sample.select(heads), foot=sample.select(feet), mode=mode, value=fill)
        return x.with_source(value, result.shape)
    require(mode in ("edge", "reflect", "wrap"), f"its mode {mode!r} is not translated")
    for axis in axes:
        require(heads[axis] + feet[axis] <= MOST_PIECES, "it pads too widely")
        require_small_constant(x.shape[axis])
        places = np.arange(x.shape[axis], dtype=np.int32)
        x = picked(b, x, axis, np.pad(places, (heads[axis], feet[axis]), mode))  # type: ignore[call-overload]
    return x


@RULES.on("DepthToSpace")
def depth_to_space(b: Translator, x: Operand, *, blocksize: int, mode: str = "DCR") -> Operand:
    require(x.rank == 4 and blocksize > 0 and x.shape[1] % blocksize**2 == 0, "its blocks do not fit its input")
    channels, height, width = x.shape[1] // blocksize**2, *x.shape[2:]
    if mode == "DCR":
        blocks, order = (blocksize, blocksize, channels), (0, 3, 4, 1, 5, 2)
    else:
        blocks, order = (channels, blocksize, blocksize), (0, 1, 4, 2, 5, 3)
    result = transpose(b, x.regrouped(1, 4, (*blocks, height, width)), perm=order)
    return result.regrouped(1, 6, (channels, height * blocksize, width * blocksize))


@RULES.on("SpaceToDepth")
def space_to_depth(b: Translator, x: Operand, *, blocksize: int, mode: str = "DCR") -> Operand:
    fits = x.rank == 4 and blocksize > 0 and math.gcd(*x.shape[2:]) % blocksize == 0
    require(fits, "its blocks do not fit its input")
    channels, height, width = x.shape[1], x.shape[2] // blocksize, x.shape[3] // blocksize
    blocks = x.regrouped(1, 4, (channels, height, blocksize, width, blocksize))
    result = transpose(b, blocks, perm=(0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4))
    return result.regrouped(1, 6, (channels * blocksize**2, height, width))
