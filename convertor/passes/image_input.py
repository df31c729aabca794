"""--image-input: puts the preprocessing of CNTK's image reader in front of an ONNX graph.

Resize would differ from OpenCV, which rounds in fixed point, by enough to move a model's scores by a percent. So the
image is scaled with Gather and integer arithmetic. Those operators are the same in every opset from 7 on.
"""

from __future__ import annotations

import numpy as np

from convertor.core.errors import ConvertorError, listing
from convertor.core.report import Report
from convertor.data.images import GREY_UNIT, GREY_WEIGHTS, WEIGHT_UNIT, ImageLayout, ImagePreprocessing
from convertor.dialects.onnx.builder import Builder, dtype_of
from convertor.ir import DType, Graph, Model, TensorType, Value

_OLDEST_OPSET = 7


def note_image_inputs(graph: Graph, report: Report) -> None:
    if found := _image_inputs(graph, ranks=(4,)):
        expects = "; ".join(f"input {value.label!r} looks like an image of {layout}" for value, layout in found.items())
        report.note(
            f"{expects}. CNTK's image reader gave values from 0 to 255, cropped, scaled and less any mean; "
            "--image-input puts that into the graph"
        )


def add_image_input(model: Model, preprocessing: ImagePreprocessing, report: Report) -> None:
    """The input keeps its name, and takes uint8 RGB `[batch, height, width, 3]`."""
    graph, (old, layout) = model.graph, _the_image_input(model)
    batch, *sample = old.tensor_type.dims
    pixels = Value(old.name, TensorType(DType.UINT8, (batch, "height", "width", 3)))
    old.name = f"{old.name}/preprocessed"
    b = Builder(graph)
    b.scope = f"{pixels.name}/preprocess"
    x = b.Cast(_scaled(b, pixels, layout, preprocessing), to=DType.FLOAT32)
    if (mean := preprocessing.mean_for(layout)) is not None:
        x = b.Sub(x, mean)
    if not layout.channels_last:
        x = b.Transpose(x, perm=[0, 3, 1, 2])
    x = b.Reshape(b.cast(x, dtype_of(old)), [0, *sample])
    assert x.producer is not None
    x.producer.outputs = [old]
    for members in (graph.inputs, *graph.groups.values()):
        members[:] = [pixels if value is old else value for value in members]
    crop = f"crops the centre square (--crop {preprocessing.crop:g}), " if preprocessing.crop else ""
    report.note(
        f"input {pixels.name!r} takes uint8 RGB images; the graph {crop}scales to {layout}, "
        f"and subtracts {'no' if mean is None else 'the'} mean"
    )


def _image_inputs(graph: Graph, ranks: tuple[int, ...]) -> dict[Value, ImageLayout]:
    found: dict[Value, ImageLayout] = {}
    for value in graph.inputs:
        if value.dtype and value.dtype.is_float and value.tensor is None and value.shape and value.rank in ranks:
            layout = ImageLayout.of(value.shape[1:])
            found |= {value: layout} if layout else {}
    return found


def _the_image_input(model: Model) -> tuple[Value, ImageLayout]:
    if model.opsets.get("", _OLDEST_OPSET) < _OLDEST_OPSET:
        raise ConvertorError(f"--image-input needs opset {_OLDEST_OPSET} or later")
    found = _image_inputs(model.graph, ranks=(3, 4, 5)) or _image_inputs(model.graph, ranks=(2,))
    if len(found) != 1:
        inputs = listing(f"{value.label!r} ({value.type})" for value in model.graph.inputs)
        raise ConvertorError(
            f"--image-input needs exactly one input that is an image, and the model has {len(found)}: {inputs}",
            "an image has 1 or 3 channels, no time axis, and a fixed size, which --dim can give it",
        )
    return next(iter(found.items()))


def _scaled(b: Builder, pixels: Value, layout: ImageLayout, preprocessing: ImagePreprocessing) -> Value:
    """int32 `[batch, height, width, channels]`, in BGR order or grey."""
    shape = b.Cast(b.Shape(pixels), to=DType.FLOAT32)
    height, width = b.Gather(shape, [1]), b.Gather(shape, [2])
    side = None
    if preprocessing.crop:
        factor, addend, divisor = preprocessing.side_formula
        shorter = b.Cast(b.Min(height, width), to=DType.INT32)
        side = b.Cast(b.Div(b.Add(b.Mul(shorter, factor), addend), divisor), to=DType.FLOAT32)
        side = b.Max(side, np.ones(1, np.float32))
    rows, row_weights = _taps(b, height, side or height, layout.height)
    columns, column_weights = _taps(b, width, side or width, layout.width)
    x = b.Cast(b.Gather(b.Gather(pixels, rows, axis=1), columns, axis=2), to=DType.INT32)
    if layout.channels == 1:
        blue, green, red = (b.Mul(b.Gather(x, [2 - n], axis=3), weight) for n, weight in enumerate(GREY_WEIGHTS))
        x = b.Div(b.Add(b.Add(b.Add(blue, green), red), GREY_UNIT // 2), GREY_UNIT)
    else:
        x = b.Gather(x, [2, 1, 0], axis=3)
    x = _sum_of_halves(b, b.Mul(x, b.Reshape(column_weights, [-1, 1])), 2, layout.width)
    x = b.Div(b.Mul(b.Div(x, 1 << 4), b.Reshape(row_weights, [-1, 1, 1])), 1 << 16)
    return b.Div(b.Add(_sum_of_halves(b, x, 1, layout.height), 2), 4)


def _taps(b: Builder, whole: Value, cropped: Value, count: int) -> tuple[Value, Value]:
    """Indices and weights along one axis: first the neighbour before each of `count` new pixels, then the one after."""
    odd_numbers, is_after = (
        np.tile(np.arange(1, 2 * count, 2, dtype=np.float32), 2),
        np.arange(2, dtype=np.float32).repeat(count),
    )
    centres = b.Div(b.Sub(b.Mul(cropped, odd_numbers), count), 2 * count)
    before = b.Floor(centres)
    weights = b.Mul(b.Abs(b.Sub(b.Sub(centres, before), 1 - is_after)), WEIGHT_UNIT // 2)
    # Rounds twice this number, with ties to even. Round came only with opset 11.
    weights = b.Add(b.Ceil(b.Sub(weights, 0.25)), b.Floor(b.Add(weights, 0.25)))
    last = b.Sub(cropped, 1)
    inside = b.Sub(last, b.Relu(b.Sub(last, b.Relu(b.Add(before, is_after)))))
    indices = inside if whole is cropped else b.Add(inside, b.Floor(b.Mul(b.Sub(whole, cropped), 0.5)))
    return b.Cast(indices, to=DType.INT64), b.Cast(weights, to=DType.INT32)


def _sum_of_halves(b: Builder, x: Value, axis: int, count: int) -> Value:
    return b.Add(*(b.Gather(x, list(range(start, start + count)), axis=axis) for start in (0, count)))
