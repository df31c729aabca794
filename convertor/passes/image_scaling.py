"""The cropping and scaling of `data/images.py` and `data/scaling.py`, in ONNX nodes for images of any size.

Resize would differ from OpenCV, which rounds in fixed point, by enough to move a model's scores by a percent. So the
image is scaled with Gather and arithmetic. Those operators are the same in every opset from 7 on.
"""

from __future__ import annotations

from functools import reduce
from typing import NamedTuple

import numpy as np

from convertor.core.errors import ConvertorError
from convertor.data.image_options import Crop
from convertor.data.images import GREY_UNIT, GREY_WEIGHTS, ImageLayout, ImagePreprocessing
from convertor.data.scaling import CUBIC_SHAPE, VECTOR_BYTES, WEIGHT_UNIT
from convertor.dialects.onnx.builder import Builder
from convertor.ir import DType, Value


class _Axis(NamedTuple):
    """The sizes that one axis goes through, in float32.

    `places` says where each of the model's pixels lies in the scaled image. `is_inside` is 0 for padding, and else 1.
    """

    whole: Value
    cropped: Value
    scaled: Value
    places: Value
    is_inside: Value | None = None


def scaled_images(b: Builder, pixels: Value, layout: ImageLayout, preprocessing: ImagePreprocessing) -> Value:
    """int32 `[batch, height, width, channels]`, in BGR order or grey."""
    options, crop = preprocessing.options, preprocessing.crop
    filter = options.interpolations
    if filter == "lanczos" or (crop and crop.key == "areaRatio"):
        raise ConvertorError(
            f"--image-input cannot build {'interpolations=lanczos' if filter == 'lanczos' else 'areaRatio'} exactly",
            "convert without --image-input, and prepare the images outside the model",
        )
    rows, columns = _axes(b, pixels, layout, preprocessing)
    (row_taps, row_weights), (column_taps, column_weights) = _taps(b, rows, filter), _taps(b, columns, filter)
    x = b.Cast(b.Gather(b.Gather(pixels, row_taps, axis=1), column_taps, axis=2), to=DType.INT32)
    x = _grey(b, x) if layout.channels == 1 else b.Gather(x, [2, 1, 0], axis=3)
    if row_weights and column_weights:
        taps = 2 if filter == "linear" else 4
        x = _sum_of_parts(b, b.Mul(x, b.Reshape(column_weights, [-1, 1])), 2, taps, layout.width)
        row_weights = b.Reshape(row_weights, [-1, 1, 1])
        if filter == "linear":
            x = b.Div(b.Mul(b.Div(x, 1 << 4), row_weights), 1 << 16)
            x = b.Div(b.Add(_sum_of_parts(b, x, 1, taps, layout.height), 2), 4)
        else:
            x = _cubic_rows(b, x, row_weights, columns, layout)
    if options.scale_mode == "pad" and options.pad_value >= 0:
        is_inside = b.Mul(b.Reshape(rows.is_inside, [-1, 1, 1]), b.Reshape(columns.is_inside, [-1, 1]))
        value = min(options.pad_value, 255)
        x = b.Add(b.Mul(b.Sub(x, value), b.Cast(is_inside, to=DType.INT32)), value)
    return x


def _axes(b: Builder, pixels: Value, layout: ImageLayout, preprocessing: ImagePreprocessing) -> list[_Axis]:
    shape, mode = b.Cast(b.Shape(pixels), to=DType.FLOAT32), preprocessing.options.scale_mode
    wholes = b.Gather(shape, [1]), b.Gather(shape, [2])
    height, width = parts = _cropped(b, *wholes, preprocessing.crop) if preprocessing.crop else wholes
    sizes = [_vector(b, count) for count in preprocessing.scaled_size(layout)]
    if mode != "fill":
        fits_width = b.Cast(b.Less(width, height) if mode == "crop" else b.Less(height, width), to=DType.FLOAT32)
        old, new = _chosen(b, fits_width, width, height), _chosen(b, fits_width, sizes[1], sizes[0])
        sizes = [_at_least_1(b, _rounded_quotient(b, part, new, old)) for part in parts]
    axes = []
    for whole, part, size, count in zip(wholes, parts, sizes, layout[:2], strict=True):
        axis = _Axis(whole, part, size, b.constant(np.arange(count), DType.FLOAT32))
        if mode == "crop" or (mode == "fill" and preprocessing.scaled_size(layout) != layout[:2]):
            axis = axis._replace(places=b.Add(_half_gap(b, size, count), axis.places))
        elif mode == "pad":
            places = b.Sub(axis.places, _half_gap(b, count, size))
            inside = _clipped(b, places, b.Sub(size, 1))
            axis = axis._replace(places=inside, is_inside=b.Relu(b.Sub(1, b.Abs(b.Sub(places, inside)))))
        axes.append(axis)
    return axes


def _cropped(b: Builder, height: Value, width: Value, crop: Crop) -> tuple[Value, Value]:
    if crop.key == "cropSize":
        return b.Min(height, _vector(b, crop.size[0])), b.Min(width, _vector(b, crop.size[1]))
    factor, addend, divisor = crop.side_formula
    shorter = b.Cast(b.Min(height, width), to=DType.INT32)
    side = _at_least_1(b, b.Cast(b.Div(b.Add(b.Mul(shorter, factor), addend), divisor), to=DType.FLOAT32))
    return side, side


def _taps(b: Builder, axis: _Axis, filter: str) -> tuple[Value, Value | None]:
    """Indices and weights along one axis: the first neighbour of each new pixel, then the second of each, and so on."""
    weights = None
    if filter == "nearest":
        # OpenCV's rounding in float64 decides the pixel. ONNX Runtime would turn `a * (1 / b)` into `a / b`.
        scaled, cropped, places = (b.Cast(each, to=DType.FLOAT64) for each in (axis.scaled, axis.cropped, axis.places))
        exact = b.Mul(b.Mul(places, 2), b.Div(0.5, b.Div(scaled, cropped)))
        indices = b.Cast(b.Cast(exact, to=DType.INT32), to=DType.FLOAT32)
    else:
        odd = b.Add(b.Mul(axis.places, 2), 1)
        centres = b.Div(b.Sub(b.Mul(axis.cropped, odd), axis.scaled), b.Mul(axis.scaled, 2))
        before = b.Floor(centres)
        x = b.Sub(centres, before)
        parts = [b.Sub(1, x), x] if filter == "linear" else _cubic_weights(b, x)
        weights = b.Cast(_rounded(b, b.Mul(b.Concat(*parts, axis=0), WEIGHT_UNIT)), to=DType.INT32)
        offsets = np.arange(len(parts), dtype=np.float32)[:, None] + 1 - len(parts) // 2
        indices = b.Reshape(b.Add(before, offsets), [-1])
    indices = _clipped(b, indices, b.Sub(axis.cropped, 1))
    if axis.whole is not axis.cropped:
        indices = b.Add(indices, _half_gap(b, axis.whole, axis.cropped))
    return b.Cast(indices, to=DType.INT64), weights


def _cubic_weights(b: Builder, x: Value) -> list[Value]:
    a, far = CUBIC_SHAPE, b.Add(x, 1)
    first = b.Sub(b.Mul(b.Add(b.Mul(b.Sub(b.Mul(far, a), 5 * a), far), 8 * a), far), 4 * a)
    second, third = (b.Add(b.Mul(b.Mul(b.Sub(b.Mul(each, a + 2), a + 3), each), each), 1) for each in (x, b.Sub(1, x)))
    return [first, second, third, b.Sub(b.Sub(b.Sub(1, first), second), third)]


def _cubic_rows(b: Builder, x: Value, weights: Value, columns: _Axis, layout: ImageLayout) -> Value:
    unit = WEIGHT_UNIT**2
    in_integers = b.Div(b.Add(_sum_of_parts(b, b.Mul(x, weights), 1, 4, layout.height), unit // 2), unit)
    terms = b.Mul(b.Cast(x, to=DType.FLOAT32), b.Mul(b.Cast(weights, to=DType.FLOAT32), 1 / unit))
    in_floats = _rounded(b, _sum_of_parts(b, terms, 1, 4, layout.height))
    firsts = b.Mul(b.Reshape(columns.places, [-1, 1]), layout.channels)
    positions = b.Add(firsts, np.arange(layout.channels, dtype=np.float32))
    end = b.Mul(b.Floor(b.Mul(columns.scaled, layout.channels / VECTOR_BYTES)), VECTOR_BYTES)
    is_in_vector = b.Cast(b.Less(positions, end), to=DType.FLOAT32)
    result = _chosen(b, is_in_vector, in_floats, b.Cast(in_integers, to=DType.FLOAT32))
    return b.Cast(_clipped(b, result, 255), to=DType.INT32)


def _grey(b: Builder, rgb: Value) -> Value:
    blue, green, red = (b.Mul(b.Gather(rgb, [2 - n], axis=3), weight) for n, weight in enumerate(GREY_WEIGHTS))
    return b.Div(b.Add(b.Add(b.Add(blue, green), red), GREY_UNIT // 2), GREY_UNIT)


def _sum_of_parts(b: Builder, x: Value, axis: int, parts: int, count: int) -> Value:
    return reduce(b.Add, (b.Gather(x, list(range(n * count, (n + 1) * count)), axis=axis) for n in range(parts)))


def _rounded(b: Builder, x: Value) -> Value:
    """With ties to even. Round came only with opset 11."""
    half = b.Mul(x, 0.5)
    return b.Add(b.Ceil(b.Sub(half, 0.25)), b.Floor(b.Add(half, 0.25)))


def _rounded_quotient(b: Builder, x: Value, factor: Value, divisor: Value) -> Value:
    x, factor, divisor = (b.Cast(each, to=DType.INT32) for each in (x, factor, divisor))
    return b.Cast(b.Div(b.Add(b.Mul(b.Mul(x, factor), 2), divisor), b.Mul(divisor, 2)), to=DType.FLOAT32)


def _clipped(b: Builder, x: Value, last: Value | int) -> Value:
    return b.Sub(last, b.Relu(b.Sub(last, b.Relu(x))))


def _chosen(b: Builder, condition: Value, yes: Value, no: Value) -> Value:
    return b.Add(no, b.Mul(condition, b.Sub(yes, no)))


def _half_gap(b: Builder, larger: Value | int, smaller: Value | int) -> Value:
    return b.Floor(b.Mul(b.Sub(larger, smaller), 0.5))


def _at_least_1(b: Builder, x: Value) -> Value:
    return b.Max(x, _vector(b, 1))


def _vector(b: Builder, number: int) -> Value:
    return b.constant([number], DType.FLOAT32)
