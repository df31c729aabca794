"""The layers that move, pick or sum up elements."""

from __future__ import annotations

from itertools import pairwise
from typing import Any

import numpy as np

from convertor import require
from convertor.ir import DType, Value
from convertor_caffe.builder import MANY, Blob, NetBuilder, layer_rule
from convertor_caffe.schema import enum_name
from convertor_caffe.sizes import Free, Size, axes_of, examples_of, product, shape_text

_END = 2**31 - 1


@layer_rule("Split")
def split(b: NetBuilder, p: Any, x: Blob) -> list[Blob]:
    return [x] * len(b.layer.tops)


@layer_rule("Silence", bottoms=(0, MANY))
def silence(b: NetBuilder, p: Any, *bottoms: Blob) -> list[Blob]:
    return []


@layer_rule("Flatten", "flatten")
def flatten(b: NetBuilder, p: Any, x: Blob) -> Blob:
    first, stop = x.axis(p.axis), x.axis(p.end_axis) + 1
    require(first < stop, "its end_axis lies before its axis")
    shape = (*x.shape[:first], product(x.shape[first:stop]), *x.shape[stop:])
    return Blob(b.Flatten(x), shape) if first == 1 and stop == x.rank > 2 else b.reshape(x, shape)


@layer_rule("Reshape", "reshape")
def reshape(b: NetBuilder, p: Any, x: Blob) -> Blob:
    first, dims = p.axis if p.axis >= 0 else x.rank + p.axis + 1, list(p.shape.dim)
    stop = x.rank if p.num_axes == -1 else first + p.num_axes
    require(0 <= first <= stop <= x.rank, f"its axis and num_axes do not fit its input {shape_text(x.shape)}")
    copied = {first + index for index, size in enumerate(dims) if size == 0}
    is_valid = len(dims) <= 32 and dims.count(-1) <= 1 and all(-1 <= size <= _END for size in dims)
    require(is_valid and max(copied, default=-1) < x.rank, f"its shape cannot be {dims[:33]}")
    # The sizes that are neither kept nor copied must make up the new ones.
    old = [size for axis, size in enumerate(x.shape[first:stop], first) if axis not in copied]
    new = product([*(size for size in dims if size > 0), *(x.shape[axis] for axis in copied if axis >= stop)])
    free, does_not_fit = axes_of(old), f"its shape {dims} does not fit its input {shape_text(x.shape)}"
    if -1 not in dims:
        b.input_sizes.fix(free)
        require(b.input_sizes.match(product(old), new), does_not_fit)
    elif "batch" in free and first == 0 and dims[0] > 0 and x.shape[0] in old and axes_of(x.shape[:1]) == {"batch"}:
        b.input_sizes.fix(frozenset(["batch"]))  # It would mix the samples of a larger batch.
    elif "batch" in free:
        b.input_sizes.fix(free - {"batch"})
    rest = product(old) // b.fixed(new) if -1 in dims else 1
    require(-1 not in dims or b.input_sizes.allow(examples_of(rest * new) == examples_of(product(old))), does_not_fit)
    middle = [size if size > 0 else rest if size else x.shape[first + index] for index, size in enumerate(dims)]
    return b.reshape(x, (*x.shape[:first], *middle, *x.shape[stop:]))


@layer_rule("Permute", "permute")
def permute(b: NetBuilder, p: Any, x: Blob) -> Blob:
    order = [*p.order, *(axis for axis in range(x.rank) if axis not in p.order)]
    require(sorted(order) == list(range(x.rank)), f"its order does not fit its input {shape_text(x.shape)}")
    return x if order == sorted(order) else Blob(b.Transpose(x, perm=order), tuple(x.shape[axis] for axis in order))


@layer_rule("ShuffleChannel", "shuffle_channel")
def shuffle_channels(b: NetBuilder, p: Any, x: Blob) -> Value:
    channels = b.fixed(x.shape[x.axis(1)])
    require(p.group > 0 and channels % p.group == 0, f"its group must divide its {channels} channels")
    if not axes_of(x.shape[2:]):
        groups = b.reshape(x, (x.shape[0], p.group, channels // p.group, *x.shape[2:]))
        swapped = b.Transpose(groups, perm=[0, 2, 1, *range(3, groups.rank)])
        return b.Reshape(swapped, [0, channels, *x.shape[2:]])
    require(channels <= 1 << 20, "it has too many channels")
    return b.Gather(x, np.arange(channels, dtype=np.int64).reshape(p.group, -1).T.flatten(), axis=1)


@layer_rule("Concat", "concat", (1, MANY))
def concatenate(b: NetBuilder, p: Any, *bottoms: Blob) -> Blob:
    first = bottoms[0]
    axis = first.axis(p.concat_dim if p.HasField("concat_dim") else p.axis)
    for other in bottoms[1:]:
        b.require_equal(first.with_size(axis, 1), other.with_size(axis, 1) if other.rank > axis else ())
    size: Size = sum(blob.shape[axis] for blob in bottoms)
    return Blob(b.Concat(*bottoms, axis=axis), first.with_size(axis, size)) if len(bottoms) > 1 else first


@layer_rule("Slice", "slice")
def slice_(b: NetBuilder, p: Any, x: Blob) -> list[Blob]:
    axis, count = x.axis(p.slice_dim if p.HasField("slice_dim") else p.axis), len(b.layer.tops)
    b.input_sizes.fix(axes_of([x.shape[axis]]))
    size, points = x.shape[axis], list(p.slice_point)
    if isinstance(size, Free) and len(points) == count - 1 > 0:  # The layers behind it may tell the size.
        bounds = list(pairwise([0, *points, _END]))
        sizes = [stop - start if stop < _END else size - start for start, stop in bounds]
        return [
            Blob(b.Slice(x, [a], [z], [axis]), x.with_size(axis, n)) for (a, z), n in zip(bounds, sizes, strict=True)
        ]
    size = b.fixed(size)
    require(
        len(points) == count - 1 if points else count and size % count == 0, f"it cannot make {count} parts of {size}"
    )
    widths = [stop - start for start, stop in pairwise([0, *points, size])] if points else [size // count] * count
    parts = b.node("Split", x, widths, axis=axis, outputs=count)
    return [Blob(part, x.with_size(axis, width)) for part, width in zip(parts, widths, strict=True)]


@layer_rule("Tile", "tile")
def tile(b: NetBuilder, p: Any, x: Blob) -> Blob:
    axis = x.axis(p.axis)
    repeats = [p.tiles if each == axis else 1 for each in range(x.rank)]
    return Blob(b.Tile(x, repeats), x.with_size(axis, x.shape[axis] * p.tiles))


@layer_rule("BatchReindex", bottoms=2)
def reindex(b: NetBuilder, p: Any, x: Blob, indices: Blob) -> Blob:
    require(x.rank > 0 and indices.rank == 1, "its second bottom must be a vector")
    return Blob(b.Gather(x, b.Cast(indices, to=DType.INT64)), x.with_size(0, indices.shape[0]))


@layer_rule("Filter", bottoms=(2, MANY))
def filter_(b: NetBuilder, p: Any, *bottoms: Blob) -> list[Blob]:
    """Keeps the samples for which the last bottom is not 0."""
    *blobs, selector = bottoms
    for blob in blobs:
        b.require_equal(selector.shape, (blob.shape[blob.axis(0)], *[1] * (selector.rank - 1)))
    kept = b.Reshape(b.NonZero(b.Reshape(selector, [-1])), [-1])
    count = Free(frozenset(), examples_of(selector.shape[0]))
    return [Blob(b.Gather(blob, kept), blob.with_size(0, count)) for blob in blobs]


@layer_rule("Reduction", "reduction")
def reduction(b: NetBuilder, p: Any, x: Blob) -> Blob:
    axis = x.axis(p.axis)
    operators = {"SUM": b.ReduceSum, "ASUM": b.ReduceL1, "SUMSQ": b.ReduceSumSquare, "MEAN": b.ReduceMean}
    total = operators[enum_name(p, "operation")](x, list(range(axis, x.rank)), keepdims=0)
    return Blob(b.affine(total, p.coeff), x.shape[:axis])


@layer_rule("ArgMax", "argmax")
def argmax(b: NetBuilder, p: Any, x: Blob) -> Blob:
    if p.HasField("axis"):
        axis = x.axis(p.axis)
        return Blob(_largest(b, x, axis, p.top_k, values=p.out_max_val), x.with_size(axis, p.top_k))
    rows = b.reshape(x, (x.shape[x.axis(0)], 1, product(x.shape[1:])))
    parts = [_largest(b, rows, 2, p.top_k, values=values) for values in (False, True)[: 1 + p.out_max_val]]
    result = Blob(b.Concat(*parts, axis=1) if p.out_max_val else parts[0], (x.shape[0], len(parts), p.top_k))
    return b.reshape(result, (*result.shape, *[1] * (x.rank - 3)))


def _largest(b: NetBuilder, x: Blob, axis: int, count: int, *, values: bool) -> Value:
    """Of equal elements, Caffe puts the last first."""
    require(count > 0 and b.input_sizes.allow(examples_of(x.shape[axis]) >= count), f"its top_k cannot be {count}")
    if values:
        return b.ReduceMax(x, [axis]) if count == 1 else b.node("TopK", x, [count], axis=axis, outputs=2)[0]
    if count == 1:
        return b.Cast(b.ArgMax(x, axis=axis, select_last_index=1), to=DType.FLOAT32)
    _, places = b.node("TopK", b.Slice(x, [-1], [-_END], [axis], [-1]), [count], axis=axis, outputs=2)
    return b.Cast(b.Sub([b.fixed(x.shape[axis]) - 1], places), to=DType.FLOAT32)
