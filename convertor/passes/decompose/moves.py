"""Operators that move elements, composed from Reshape, swaps of two axes, Slice without strides, and RowStack."""

from __future__ import annotations

import math
from collections.abc import Iterable
from itertools import pairwise
from typing import Any

import numpy as np

from convertor.core.errors import ConvertorError
from convertor.dialects.cntk.builder import require_at_most, shape_of, size_of, with_size
from convertor.ir import Array, Value
from convertor.passes.decompose.composer import Composer, rules

MOST_PIECES = 2**14


@rules.on("Reshape")
def _reshape(b: Composer, op: Any, x: Value) -> Value:
    return x


@rules.on("Squeeze")
def _squeeze(b: Composer, op: Any, x: Value) -> Value:
    return x if x.fixed_shape is not None else drop_axes(b, x, op.dropped(x.tensor_type.dims))


def drop_axes(b: Composer, x: Value, axes: Iterable[int]) -> Value:
    """Remove axes of size 1, whatever the sizes of the others."""
    for axis in sorted(axes, reverse=True):
        x = b.add("Reshape", x, shape=(), start=axis, stop=axis + 1)
    return x


@rules.on("TransposeDimensions")
def _transpose(b: Composer, op: Any, x: Value) -> Value:
    shape = shape_of(x)
    order = op.order(len(shape))
    x = b.reshape(x, (1,) * (len(order) - len(shape)) + shape)
    sizes, current = shape_of(x), list(range(len(order)))
    for place, wanted in enumerate(order):
        if [axis for axis in current if sizes[axis] > 1] == [axis for axis in order if sizes[axis] > 1]:
            break
        if (found := current.index(wanted)) != place:
            x = b.add("TransposeDimensions", x, axes=(found - len(order), place - len(order)))
            current[place], current[found] = wanted, current[place]
    return x


def take(b: Composer, x: Value, axis: int, indices: Array) -> Value:
    """`numpy.take`, as one Slice for each run of consecutive indices."""
    breaks = np.flatnonzero(indices[1:] != indices[:-1] + 1) + 1
    require_at_most(len(breaks) + 1, MOST_PIECES)
    runs = [(int(indices[first]), int(indices[end - 1]) + 1) for first, end in pairwise([0, *breaks, len(indices)])]
    return b.stack([b.slice(x, axis, begin, end) for begin, end in runs], axis)


def _strided(b: Composer, x: Value, axis: int, stride: int) -> Value:
    shape = shape_of(x)
    stride = min(stride, shape[axis])
    count = -(-shape[axis] // stride)
    x = b.pad(x, axis, 0, count * stride - shape[axis])
    rows = b.reshape(x, (math.prod(shape[:axis]) * count, stride, math.prod(shape[axis + 1 :])))
    return b.reshape(b.slice(rows, 1, 0, 1), with_size(shape, axis, count))


@rules.on("Slice")
def _slice(b: Composer, op: Any, x: Value) -> Value:
    for axis, (begin, end, stride) in op.ranges(len(shape_of(x))).items():
        size = shape_of(x)[axis]
        begin, end = begin + size * (begin < 0), end + size * (end <= 0)
        if stride < 0:
            taken = range(begin, end)[::stride]
            require_at_most(len(taken), MOST_PIECES)
            x = take(b, x, axis, np.array(taken))
        else:
            x = b.slice(x, axis, begin, end)
            x = _strided(b, x, axis, stride) if stride > 1 else x
    return x


@rules.on("RowStack")
def _row_stack(b: Composer, op: Any, *inputs: Value) -> Value:
    axis, shapes = op.piece_shapes([shape_of(x) for x in inputs])
    return b.add("RowStack", *inputs, axis=axis - len(shapes[0])) if len(inputs) > 1 else inputs[0]


@rules.on("RowRepeat")
def _row_repeat(b: Composer, op: Any, x: Value) -> Value:
    return b.times(b.reshape(x, (1, size_of(x))), b.filled((op.count, 1), 1))


@rules.on("Padding")
def _padding(b: Composer, op: Any, x: Value) -> Value:
    for axis, (size, head, foot) in enumerate(zip(shape_of(x), op.head, op.foot, strict=True)):
        if op.mode == "constant":
            x = b.pad(x, axis, head, foot, op.value)
        elif head or foot:
            require_at_most(head + size + foot)
            x = take(b, x, axis, np.pad(np.arange(size, dtype=np.int32), (head, foot), op.mode))
    return x


@rules.on("Crop")
def _crop(b: Composer, op: Any, x: Value, reference: Value, *ancestors: Value) -> Value:
    """Slices. CNTK's v1 loader drops stated offsets, and derived offsets depend on nodes that may be rewritten."""
    corner = op.corner(shape_of(x), shape_of(reference))
    for axis, offset in zip((-2, -1), corner, strict=True):
        x = b.slice(x, axis, offset, offset + shape_of(reference)[axis])
    # Keep reading the reference, so that a model input that gives only its shape is not dropped.
    own, other = x.tensor_type, reference.tensor_type
    is_alike = own.batch and other.batch and own.sequence == other.sequence
    return b.add("ReconcileDynamicAxis", x, reference) if is_alike else x


def positions(b: Composer, count: int, trailing_axes: int = 0) -> Value:
    require_at_most(count)
    if count > 2 ** (np.finfo(b.dtype.numpy).nmant + 1):
        raise ConvertorError(f"{b.dtype} cannot count to {count}")
    return b.constant(np.arange(count).reshape(-1, *(1,) * trailing_axes))


@rules.on("OneHot")
def _one_hot(b: Composer, op: Any, indices: Value) -> Value:
    shape = shape_of(indices)
    axis = op.axis % (len(shape) + 1)
    column = b.reshape(b.add("Floor", indices), (*shape[:axis], 1, *shape[axis:]))
    return b.add("Equal", column, positions(b, op.classes, len(shape) - axis))


@rules.on("Gather")
def _gather(b: Composer, op: Any, indices: Value, table: Value) -> Value:
    rows = shape_of(table)[0]
    matrix = b.reshape(table, (rows, size_of(table) // rows))
    if gathered := b.add_if_native("Gather", indices, matrix):
        return gathered
    if indices.tensor is not None and size_of(indices) <= MOST_PIECES:
        known = indices.tensor.numpy().ravel()
        if not np.all((known > -1) & (known < rows)):
            raise ConvertorError(f"an index lies outside 0 to {rows - 1}")
        return take(b, table, 0, known.astype(int))
    if table.tensor is not None and not np.isfinite(table.tensor.numpy()).all():
        raise ConvertorError("it would become a product, which spreads the infinity or NaN in its table")
    hot = b.add_decomposed("OneHot", b.add("Abs", indices), classes=rows)
    return b.add("Times", matrix, hot)


@rules.on("EyeLikeOp")
def _eye_like(b: Composer, op: Any, like: Value) -> Value:
    if like.tensor_type.batch:
        raise ConvertorError("its diagonal runs along the batch, and no v1 node knows a sample's place in it")
    rows, columns = shape_of(like)
    return b.add("Equal", positions(b, rows, 1), positions(b, columns))


@rules.on("Diagonal")
def _diagonal(b: Composer, op: Any, x: Value) -> Value:
    return _strided(b, b.flat(x), 0, shape_of(x)[0] + 1)
