"""Pooling. Pads are always explicit: neither `auto_pad` nor `ceil_mode` means what CNTK's settings do."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from convertor.core.errors import require
from convertor.dialects.cntk.operators import pooling as cntk
from convertor.dialects.cntk.operators.windows import Slide
from convertor.dialects.cntk.shapes import size_of
from convertor.dialects.onnx.builder import dtype_of
from convertor.ir import DType, Shape, Value
from convertor.translate.to_onnx.lowering import Lowering, lowers
from convertor.translate.to_onnx.operand import Operand
from convertor.translate.to_onnx.rules.convolution import known_pads, pad_amounts, skip_unread, window_attributes

# ONNX Runtime pools at most this many axes in one node.
_MOST_AXES = 3


@lowers(cntk.Pooling)
def pooling(b: Lowering, op: cntk.Pooling, x: Operand) -> Operand:
    slides = op.slides(x.shape)
    first, stop = _first_pooled(slides), len(slides)
    while stop > first:  # The mean or maximum of a window can be taken a few axes at a time.
        done = x.shape[stop:]
        rest = [Slide(size_of(done), 1)] if done else []
        start = max(first, stop - _MOST_AXES + len(rest))
        channels, part = size_of(x.shape[:start]), slides[start:stop] + rest
        image = b.rows(x, (channels, *(slide.size for slide in part)))
        result = b.from_rows(_pool(b, op, image, part), (channels, *_positions(part)), x)
        x, stop = b.viewed(result, x.shape[:start] + _positions(slides[start:stop]) + done), start
    return x


def _first_pooled(slides: Sequence[Slide]) -> int:
    """The axes before this one become ONNX's channels."""
    moving = next((axis for axis, slide in enumerate(slides) if not slide.is_identity), len(slides) - 1)
    return min(moving, max(1, len(slides) - _MOST_AXES))


def _positions(slides: Sequence[Slide]) -> Shape:
    return tuple(slide.positions for slide in slides)


def _pool(b: Lowering, op: cntk.Pooling, image: Value, slides: Sequence[Slide]) -> Value:
    if all(slide.is_whole for slide in slides):
        if op.kind == "average":
            return b.GlobalAveragePool(image)
        if dtype_of(image) is not DType.FLOAT64:  # Only MaxPool has a float64 kernel.
            return b.GlobalMaxPool(image)
    pads = known_pads(slides)
    if pads is None or any(map(cntk.may_miss_input, slides)):
        return _pad_and_pool(b, op, image, slides)
    image, pads = skip_unread(b, image, pads)
    if op.kind == "max":
        return b.MaxPool(image, **window_attributes(slides, pads))
    include_pad = 1 if op.include_pad and any(pads) else None
    return b.AveragePool(image, count_include_pad=include_pad, **window_attributes(slides, pads))


def _pad_and_pool(b: Lowering, op: cntk.Pooling, image: Value, slides: Sequence[Slide]) -> Value:
    """For padding that is known only at run time, or is as wide as the window."""
    amounts, window = pad_amounts(b, image, slides), window_attributes(slides, None)

    def mean(cells: Value) -> Value:
        # ONNX Runtime would move padding with +0 into the pooling, and then refuse it as too wide.
        return b.AveragePool(b.Pad(cells, amounts, -0.0), **window)

    def real_share() -> Value:
        return mean(b.filled(b.sizes([1, 1], b.Shape(image, start=2)), 1, dtype_of(image)))

    if op.kind == "average":
        if op.include_pad:
            return mean(image)
        return b.Div(mean(image), real_share())
    maxima = b.MaxPool(b.Pad(image, amounts, -math.inf), **window)
    if any(map(cntk.may_miss_input, slides)):  # Runtimes give the lowest finite number there.
        return b.Where(b.Greater(real_share(), 0), maxima, -math.inf)
    return maxima


@lowers(cntk.MaxUnpooling)
def unpooling(b: Lowering, op: cntk.MaxUnpooling, pooled: Operand, x: Operand) -> Operand:
    slides = op.slides(x.shape)
    first = _first_pooled(slides)
    slides, shape = slides[first:], (size_of(x.shape[:first]), *x.shape[first:])
    require(len(slides) <= _MOST_AXES, f"its window moves along more than {_MOST_AXES} axes")
    image, values = b.rows(x, shape), b.rows(pooled, (size_of(pooled.shape[:first]), *pooled.shape[first:]))
    pads, amounts = known_pads(slides), None
    if pads is None or min(pads) < 0:
        pads, amounts = None, pad_amounts(b, image, slides)
        image = b.Pad(image, amounts, -math.inf)
    window = window_attributes(slides, pads)
    _, places = b.node("MaxPool", image, outputs=2, **window)
    if any(slide.window > slide.stride for slide in slides) or x.dtype is DType.FLOAT64:
        result = _write_in_turn(b, values, places, image)
    else:
        result = b.MaxUnpool(values, places, b.Shape(image), **window)
    if amounts is not None:
        result = b.Pad(result, b.Neg(amounts))
    return b.viewed(b.from_rows(result, shape, x), x.shape)


def _write_in_turn(b: Lowering, values: Value, places: Value, image: Value) -> Value:
    """If several windows write to one cell, CNTK keeps the last. MaxUnpool promises no order, so it is not used."""
    numbers = b.Range(1, b.Add(b.Size(values), 1), 1)
    nobody = b.filled(b.Reshape(b.Size(image), [1]), 0, DType.INT64)
    writers = b.ScatterElements(nobody, b.Reshape(places, [-1]), numbers, reduction="max")
    return b.Gather(b.Pad(b.Reshape(values, [-1]), [1, 0]), b.Reshape(writers, b.Shape(image)))


@lowers(cntk.ROIPooling)
def roi_pooling(b: Lowering, op: cntk.ROIPooling, x: Operand, boxes: Operand) -> Value:
    # float16 is too coarse for coordinates, and MaxRoiPool takes one element type.
    dtype = DType.FLOAT32 if x.dtype is DType.FLOAT16 else x.dtype
    image = b.cast(b.rows(x, x.shape), dtype)
    corners = b.cast(b.rows(boxes, (size_of(boxes.shape[:-1]), 4)), dtype)
    if op.relative:
        corners = _corners_of_fractions(b, corners, x)
    row_numbers = b.cast(b.Range(0, b.Gather(b.Shape(image), 0), 1), dtype)
    first_column = b.Mul(b.Reshape(row_numbers, [-1, 1, 1]), np.array([1, 0, 0, 0, 0], dtype.numpy))
    regions = b.Reshape(b.Add(b.Pad(corners, [0, 0, 1, 0, 0, 0]), first_column), [-1, 5])
    scale = 1.0 if op.relative else float(op.scale)
    result = b.cast(b.MaxRoiPool(image, regions, pooled_shape=op.output_shape, spatial_scale=scale), x.dtype)
    count = op.output_type.dims[0]
    sample = [count if isinstance(count, int) else -1], b.sample_size(x, 0), op.output_shape
    return b.Reshape(result, b.sizes(b.dynamic_sizes(x), *sample))


def _corners_of_fractions(b: Lowering, fractions: Value, x: Operand) -> Value:
    width, height = b.sample_size(x, 2), b.sample_size(x, 1)
    cells = b.Mul(fractions, b.cast(b.sizes(width, height, width, height), dtype_of(fractions)))
    # ONNX's Round takes halves to the even number.
    start, size = b.node("Split", b.Floor(b.Add(cells, 0.5)), outputs=2, axis=2, num_outputs=2)
    return b.Concat(start, b.Add(start, b.Sub(b.Max(size, 1), 1)), axis=2)
