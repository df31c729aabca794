"""Operators that move elements without computing on them."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache, cached_property
from typing import Literal

import numpy as np

from convertor.core.errors import require
from convertor.dialects.cntk.operator import Operator, built_in
from convertor.dialects.cntk.shapes import (
    BATCH,
    axis_index,
    broadcast_shapes,
    padded,
    result_type,
    size_of,
    text,
    with_rank,
)
from convertor.ir import Array, Dim, Shape, TensorType


@built_in
class Reshape(Operator):
    """Replaces the axes from `start` to `stop` by `shape`, in which one size may be -1.

    `start` and `stop` count the gaps between axes: 0 is before the first axis and -1 after the last.
    """

    keeps_order = True
    shape: tuple[int, ...]
    start: int = 0
    stop: int = -1

    def __post_init__(self) -> None:
        valid = self.shape.count(-1) <= 1 and all(size > 0 or size == -1 for size in self.shape)
        require(valid, f"{text(self.shape)} is no shape to reshape to")

    def reshaped(self, shape: Shape) -> Shape:
        require(min(self.start, self.stop) >= -len(shape) - 64, f"its axes lie far beyond {text(shape)}")
        shape = padded(shape, -min(self.start, self.stop) - 1)
        start, stop = (axis_index(gap, len(shape) + 1) for gap in (self.start, self.stop))
        require(start <= stop, "its range of axes runs backward")
        old = shape[start:stop]
        free = [size for size in old if not isinstance(size, int)]
        have = math.prod(size for size in old if isinstance(size, int))
        given = math.prod(size for size in self.shape if size > 0)
        fits = free or (have % given == 0 if -1 in self.shape else have == given)
        require(fits, f"it cannot reshape {text(old)} to {text(self.shape)}")
        rest: Dim = have // given if not free else size_of(free) if have == given else None
        return (*shape[:start], *(rest if size == -1 else size for size in self.shape), *shape[stop:])

    def infer(self, x: TensorType) -> TensorType:
        return result_type(self.reshaped(x.dims), x)

    def evaluate(self, x: Array) -> Array:
        return x.reshape(len(x), *self.reshaped(x.shape[1:]))


@built_in
class Squeeze(Operator):
    """Drops `axes`; by default every axis of size 1."""

    keeps_order = True
    axes: tuple[int, ...] | None = None

    def dropped(self, shape: Shape) -> set[int]:
        if self.axes is None:
            return {axis for axis, size in enumerate(shape) if size == 1}
        return {axis_index(axis, len(shape)) for axis in self.axes}

    def infer(self, x: TensorType) -> TensorType:
        dropped = self.dropped(x.dims)
        require(all(x.dims[axis] == 1 for axis in dropped), f"it drops an axis of {text(x.dims)} whose size is not 1")
        return result_type(tuple(size for axis, size in enumerate(x.dims) if axis not in dropped), x)

    def evaluate(self, x: Array) -> Array:
        return x.squeeze(tuple(axis + 1 for axis in self.dropped(self.input_types[0].dims)))


def _rank_for(rank: int, *axes: int) -> int:
    """The rank that a sample needs in order to have these axes; leading axes of size 1 are added."""
    require(min(axes, default=0) >= -rank - 64, f"axis {min(axes, default=0)} lies far beyond a sample of rank {rank}")
    return max(rank, -min(axes, default=0))


@built_in
class TransposeDimensions(Operator):
    """Swaps two `axes`, or applies a `permutation` as `numpy.transpose` does."""

    moves_elements = True
    axes: tuple[int, int] | None = None
    permutation: tuple[int, ...] | None = None

    def __post_init__(self) -> None:
        require((self.axes is None) != (self.permutation is None), "it needs either two axes or a permutation")

    def order(self, rank: int) -> list[int]:
        """The permutation. Where it is longer than `rank`, the sample gains leading 1s first."""
        if self.axes is None:
            order = list(self.permutation or ())
            require(sorted(order) == list(range(max(rank, len(order)))), f"{order} does not permute {rank} axes")
            return order
        order = list(range(_rank_for(rank, *self.axes)))
        a, b = (axis_index(axis, len(order)) for axis in self.axes)
        order[a], order[b] = b, a
        return order

    def infer(self, x: TensorType) -> TensorType:
        order = self.order(len(x.dims))
        return result_type(tuple(padded(x.dims, len(order))[axis] for axis in order), x)

    def evaluate(self, x: Array) -> Array:
        order = self.order(x.ndim - 1)
        return with_rank(x, len(order)).transpose(0, *(axis + 1 for axis in order))


@built_in
class Slice(Operator):
    """`x[begin:end][::stride]` on each of `axes`, where an end of 0 is the axis's end."""

    moves_elements = True
    axes: tuple[int, ...]
    begins: tuple[int, ...]
    ends: tuple[int, ...]
    strides: tuple[int, ...] | None = None

    def __post_init__(self) -> None:
        lengths = {len(each) for each in (self.axes, self.begins, self.ends, self.strides or self.axes)}
        require(len(lengths) == 1, "its axes, begins, ends and strides differ in number")
        require(0 not in (self.strides or ()), "its stride is 0")

    def ranges(self, rank: int) -> dict[int, tuple[int, int, int]]:
        """The begin, end and stride for each axis of the sample that is cut."""
        strides = self.strides or (1,) * len(self.axes)
        entries = zip(self.axes, self.begins, self.ends, strides, strict=True)
        ranges = {axis_index(axis, rank): (begin, end, stride) for axis, begin, end, stride in entries}
        require(len(ranges) == len(self.axes), "it names an axis twice")
        return {axis: bounds for axis, bounds in ranges.items() if bounds != (0, 0, 1)}

    def infer(self, x: TensorType) -> TensorType:
        shape = list(x.dims)
        for axis, (begin, end, stride) in self.ranges(len(shape)).items():
            size = shape[axis]
            if isinstance(size, int):
                first, last = begin + size * (begin < 0), end + size * (end <= 0)
                require(0 <= first < last <= size, f"{begin}:{end} is no range within an axis of size {size}")
                shape[axis] = -((first - last) // abs(stride))
            else:
                shape[axis] = -((begin - end) // abs(stride)) if (begin < 0) == (end <= 0) else None
        return result_type(tuple(shape), x)

    def evaluate(self, x: Array) -> Array:
        for index in self._indices(x.ndim - 1):
            x = x[index]
        return x

    @cached_property
    def _indices(self) -> Callable[[int], list[tuple[slice, ...]]]:
        """What to index a sample of some rank with, in turn. A loop asks for it at every step."""

        @cache
        def indices(rank: int) -> list[tuple[slice, ...]]:
            return [
                (*(slice(None),) * (axis + 1), part)
                for axis, (begin, end, stride) in self.ranges(rank).items()
                for part in (slice(begin, end or None), slice(None, None, stride))[: 1 + (stride != 1)]
            ]

        return indices


@built_in
class RowStack(Operator):
    """Concatenates along `axis`, which may lie beyond the inputs' rank. The other axes broadcast."""

    moves_elements = True
    axis: int = -1

    def piece_shapes(self, shapes: list[Shape]) -> tuple[int, list[Shape]]:
        """The index of the axis, and the shape to which each input is broadcast."""
        rank = max(_rank_for(max(map(len, shapes)), self.axis), 1)
        axis = axis_index(self.axis, rank)
        shapes = [padded(shape, rank) for shape in shapes]
        rest = broadcast_shapes(*((*shape[:axis], 1, *shape[axis + 1 :]) for shape in shapes))
        return axis, [(*rest[:axis], shape[axis], *rest[axis + 1 :]) for shape in shapes]

    def infer(self, first: TensorType, *others: TensorType) -> TensorType:
        axis, pieces = self.piece_shapes([each.dims for each in (first, *others)])
        fixed = [size for piece in pieces if isinstance(size := piece[axis], int)]
        total = sum(fixed) if len(fixed) == len(pieces) else None if others else pieces[0][axis]
        return result_type((*pieces[0][:axis], total, *pieces[0][axis + 1 :]), first, *others)

    def evaluate(self, *inputs: Array) -> Array:
        axis, pieces = self.piece_shapes([each.shape[1:] for each in inputs])
        rows = max(map(len, inputs))
        whole = [
            np.broadcast_to(with_rank(each, len(piece)), (rows, *piece))  # type: ignore[arg-type]
            for each, piece in zip(inputs, pieces, strict=True)
        ]
        return np.concatenate(whole, axis + 1)


@built_in
class RowRepeat(Operator):
    """Repeats the sample along its first axis."""

    moves_elements = True
    count: int

    def infer(self, x: TensorType) -> TensorType:
        require(self.count > 0, f"it repeats {self.count} times")
        first, *rest = padded(x.dims, 1)
        return result_type((size_of((first, self.count)), *rest), x)

    def evaluate(self, x: Array) -> Array:
        x = with_rank(x, 1)
        return np.tile(x, (1, self.count) + (1,) * (x.ndim - 2))


@built_in
class Padding(Operator):
    """Adds `head` elements before and `foot` after each axis, as `numpy.pad` does."""

    moves_elements = True
    head: tuple[int, ...]
    foot: tuple[int, ...]
    mode: Literal["constant", "reflect", "symmetric"] = "constant"
    value: float = 0.0

    def infer(self, x: TensorType) -> TensorType:
        require(len(self.head) == len(self.foot) == len(x.dims), f"its padding does not fit {text(x.dims)}")
        shape: list[Dim] = []
        for size, head, foot in zip(x.dims, self.head, self.foot, strict=True):
            require(min(head, foot) >= 0, "its padding is negative")
            if isinstance(size, int):
                available = {"constant": math.inf, "reflect": size - 1, "symmetric": size}[self.mode]
                require(max(head, foot) <= available, f"an axis of size {size} is too short to mirror")
            shape.append(size + head + foot if isinstance(size, int) else None if head + foot else size)
        return result_type(tuple(shape), x)

    def evaluate(self, x: Array) -> Array:
        self.infer(TensorType(None, x.shape[1:]))  # A free size may turn out too short to mirror.
        widths = [(0, 0), *zip(self.head, self.foot, strict=True)]
        return (
            np.pad(x, widths, constant_values=self.value) if self.mode == "constant" else np.pad(x, widths, self.mode)
        )


@built_in
class UnpackBatchAxis(Operator):
    """The batch becomes the first axis of one sample."""

    moves_elements = True

    def infer(self, x: TensorType) -> TensorType:
        require(x.batch and not x.sequence, "its input must have a batch axis, and no sequence axis")
        return TensorType(x.dtype, (BATCH, *x.dims))

    def evaluate(self, x: Array) -> Array:
        return x[None]


@built_in
class ToBatchAxisNode(Operator):
    """The first axis of a value without dynamic axes becomes the batch."""

    moves_elements = True

    def infer(self, x: TensorType) -> TensorType:
        require(x.dims and not x.batch, "its input must have a static axis, and no dynamic ones")
        return TensorType(x.dtype, x.dims[1:], batch=True)

    def evaluate(self, x: Array) -> Array:
        return x.reshape(x.shape[1:])
