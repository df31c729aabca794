"""Pooling."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from convertor.core.errors import require
from convertor.dialects.cntk.operator import Operator, built_in
from convertor.dialects.cntk.operators.windows import (
    Slide,
    extended,
    padded_cells,
    require_fit,
    require_modest,
    require_range,
    widened,
)
from convertor.dialects.cntk.shapes import flat, may_equal, result_type, size_of, text, trimmed
from convertor.ir import Array, Shape, TensorType

_WIDEST_LOOP = 16


@built_in
class Pooling(Operator):
    """Lists are in NumPy's axis order, and a short list applies to the last axes."""

    kind: Literal["max", "average"]
    window: tuple[int, ...]
    strides: tuple[int, ...] = (1,)
    auto_pad: tuple[bool, ...] = (False,)
    lower_pad: tuple[int, ...] = (0,)
    upper_pad: tuple[int, ...] = (0,)
    ceil: bool = False
    include_pad: bool = False

    @property
    def is_exact(self) -> bool:
        return self.kind == "max"

    def slides(self, x: Shape) -> list[Slide]:
        return _slides(self, x, ceil=self.ceil)

    def infer(self, x: TensorType) -> TensorType:
        return result_type(tuple(slide.positions for slide in self.slides(x.dims)), x)

    def evaluate(self, x: Array) -> Array:
        slides = self._slides_by_shape(x.shape[1:])
        if self.kind == "max":  # CNTK skips NaN, and starts from minus infinity.
            return np.fmax(_reduced(np.fmax, x, slides, -np.inf), -np.inf)
        total = _reduced(np.add, widened(x), slides, 0)
        if self.include_pad:
            return (total / math.prod(slide.window for slide in slides)).astype(x.dtype, copy=False)
        counts = _reduced(np.add, np.ones((1, *x.shape[1:]), total.dtype), slides, 0)
        with np.errstate(invalid="ignore"):  # As in CNTK, a window of padding alone has the mean NaN.
            return np.asarray(total / counts, x.dtype)

    @cached_property
    def _slides_by_shape(self) -> Callable[[Shape], tuple[Slide, ...]]:
        return lru_cache(16)(lambda shape: tuple(self.slides(shape)))


@built_in
class MaxUnpooling(Operator):
    """Puts each pooled value at the first maximum of its window in x. If windows collide, the last one wins."""

    exact = True
    window: tuple[int, ...]
    strides: tuple[int, ...] = (1,)
    auto_pad: tuple[bool, ...] = (False,)
    lower_pad: tuple[int, ...] = (0,)
    upper_pad: tuple[int, ...] = (0,)

    def slides(self, x: Shape) -> list[Slide]:
        return _slides(self, x, ceil=False)

    def infer(self, pooled: TensorType, x: TensorType) -> TensorType:
        slides = self.slides(x.dims)
        shape = tuple(slide.positions for slide in slides)
        fits = len(shape) == len(pooled.dims) and all(map(may_equal, shape, pooled.dims))
        require(fits, f"pooling {text(x.dims)} gives {text(shape)}, not {text(pooled.dims)}")
        require(_same_dynamic_axes(pooled, x), "its inputs have different dynamic axes")
        require(not any(map(may_miss_input, slides)), "a window lies wholly in the padding")
        return result_type(x.dims, pooled, x)

    def evaluate(self, pooled: Array, x: Array) -> Array:
        slides = self.slides(x.shape[1:])
        best, numbers = padded_cells(np.fmax(x, -np.inf), slides, -np.inf), np.arange(x.size).reshape(x.shape)
        places = padded_cells(numbers, slides, -1)
        for axis in range(len(slides), 0, -1):  # The last axis first, so that ties go to the first cell in memory.
            values, indices = (_windows(each, axis, slides[axis - 1]) for each in (best, places))
            best = values.max(axis=-1)
            first = ((values == best[..., None]) & (indices >= 0)).argmax(axis=-1)
            places = np.take_along_axis(indices, first[..., None], axis=-1)[..., 0]
        if np.isnan(x).any():  # CNTK skips a NaN, unless it is the first cell of its window.
            firsts = _reduced(np.minimum, numbers, tuple(slides), x.size - 1)
            places = np.where(np.isnan(x.ravel()[firsts]), firsts, places)
        written, last = np.unique(places.ravel()[::-1], return_index=True)
        result = np.zeros(x.size, pooled.dtype)
        result[written[written >= 0]] = pooled.ravel()[::-1][last[written >= 0]]
        return result.reshape(x.shape)


@built_in
class ROIPooling(Operator):
    """`output_shape` is (height, width). With `relative`, a box is x, y, w, h as fractions. Negative or inverted
    boxes give other results than in CNTK.
    """

    exact = True
    index_inputs = (1,)

    output_shape: tuple[int, int]
    kind: Literal["max", "average"] = "max"
    scale: float = 1.0
    relative: bool = False

    def __post_init__(self) -> None:
        require(self.kind == "max", "it averages, which CNTK never implemented")
        require_range("output shape", [*self.output_shape, math.prod(self.output_shape)], 1)
        require(self.relative or 0 < self.scale < 2**31, f"its scale cannot be {self.scale}")

    def infer(self, x: TensorType, boxes: TensorType) -> TensorType:
        require(len(x.dims) == 3, f"its input {text(x.dims)} is no image of channels, height and width")
        require(boxes.dims[-1:] == (4,) and len(trimmed(boxes.dims)) <= 2, f"{text(boxes.dims)} is no list of boxes")
        require(not boxes.batch or _same_dynamic_axes(x, boxes), "its inputs have different dynamic axes")
        return result_type((size_of(boxes.dims[:-1]), x.dims[0], *self.output_shape), x)

    def evaluate(self, x: Array, boxes: Array) -> Array:
        rows, channels, height, width = x.shape
        boxes = widened(np.broadcast_to(flat(boxes), (rows, boxes[0].size))).reshape(rows, -1, 4)
        shape = (rows, boxes.shape[1], channels, *self.output_shape)
        require_modest(math.prod(shape), boxes.size * channels)
        if self.relative:
            rounded = _rounded(boxes * np.array([width, height] * 2, boxes.dtype))
            starts, sizes = rounded[..., :2], rounded[..., 2:]
        else:
            rounded = _rounded(boxes.astype(np.float64) * self.scale)
            starts, sizes = rounded[..., :2], rounded[..., 2:] - rounded[..., :2] + 1
        result = np.zeros(shape, x.dtype)
        for row, box in np.ndindex(shape[:2]):
            (left, top), (across, down) = starts[row, box], np.maximum(sizes[row, box], 1)
            columns = _bins(left, across, shape[4], width, boxes.dtype)
            for i, lines in _bins(top, down, shape[3], height, boxes.dtype):
                band = x[row, :, lines].max(axis=1)
                for j, cells in columns:
                    result[row, box, :, i, j] = band[:, cells].max(axis=1)
        return result


def may_miss_input(slide: Slide) -> bool:
    """Whether a window may lie wholly in the padding."""
    return slide.ceil if slide.pads is None else max(slide.pads) >= slide.window


def _slides(op: Pooling | MaxUnpooling, x: Shape, *, ceil: bool) -> list[Slide]:
    require_range("window", op.window, 1)
    require_range("strides", op.strides, 1)
    require_range("padding", op.lower_pad + op.upper_pad, 0)
    rank, given = len(x), len(op.window)
    window, strides = (extended(entries, given, (1,) * rank) for entries in (op.window, op.strides))
    lower, upper = (extended(entries, given, (0,) * rank) for entries in (op.lower_pad, op.upper_pad))
    auto_pad = extended(op.auto_pad, given, (False,) * rank)
    slides = list(map(Slide, x, window, strides, auto_pad, lower, upper, (1,) * rank, (ceil,) * rank))
    require_fit(slides)
    return slides


def _same_dynamic_axes(a: TensorType, b: TensorType) -> bool:
    return a.batch == b.batch and (a.sequence is None) == (b.sequence is None)


def _windows(cells: Array, axis: int, slide: Slide) -> Array:
    """A view with the positions on `axis`, and each one's cells on a new last axis."""
    return sliding_window_view(cells, slide.window, axis)[(*(slice(None),) * axis, slice(None, None, slide.stride))]


def _reduced(combine: np.ufunc, x: Array, slides: tuple[Slide, ...], neutral: float) -> Array:
    """The sum or maximum of each window, taken one axis at a time."""
    for axis, slide in enumerate(slides, 1):
        taps, before = _taps(slide), (slice(None),) * axis
        if taps is None:
            whole = [Slide(size, 1) for size in x.shape[axis + 1 :]]
            x = combine.reduce(_windows(padded_cells(x, [slide, *whole], neutral), axis, slide), axis=-1)
        elif not slide.is_identity:
            shape = (*x.shape[:axis], slide.positions, *x.shape[axis + 1 :])
            result = np.full_like(x, neutral, shape=shape)  # type: ignore[arg-type]
            for positions, cells in taps:
                part = result[(*before, positions)]
                combine(part, x[(*before, cells)], out=part)
            x = result
    return x


@lru_cache(maxsize=512)
def _taps(slide: Slide) -> list[tuple[slice, slice]] | None:
    """For each index into the window, the positions at which it lies on the input, and the cells that it meets there.

    None if a window is too wide for a loop over it, or the padding is wider than the input.
    """
    size, count, (front, back), stride = slide.size, slide.positions, slide.fixed_pads, slide.stride
    assert isinstance(size, int)
    assert isinstance(count, int)
    if slide.window > _WIDEST_LOOP or front + back > size:
        return None
    taps = []
    for offset in range(-front, slide.window - front):
        first, last = max(0, -(offset // stride)), min(count - 1, (size - 1 - offset) // stride)
        if first <= last:
            taps.append((slice(first, last + 1), slice(first * stride + offset, last * stride + offset + 1, stride)))
    return taps


def _rounded(coordinates: Array) -> Array:
    """Rounds halves away from zero."""
    finite = np.nan_to_num(coordinates.astype(np.float64)).clip(-(2**31), 2**31)
    return np.asarray(np.trunc(finite + np.copysign(0.5, finite)), np.int64)


def _bins(start: int, size: int, count: int, limit: int, dtype: np.dtype[np.floating]) -> list[tuple[int, slice]]:
    """The bins that are not empty. Their edges are computed in the model's precision, as CNTK's are."""
    edges = np.arange(count + 1, dtype=dtype) * (dtype.type(size) / dtype.type(count))
    firsts, ends = (
        (each.astype(np.int64) + start).clip(0, limit) for each in (np.floor(edges[:-1]), np.ceil(edges[1:]))
    )
    return [(index, slice(*cells)) for index, cells in enumerate(zip(firsts, ends, strict=True)) if cells[0] < cells[1]]
