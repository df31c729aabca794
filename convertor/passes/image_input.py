"""--image-input: puts the preprocessing of CNTK's image reader in front of an ONNX graph."""

from __future__ import annotations

from convertor.core.errors import ConvertorError, listing
from convertor.core.report import Report
from convertor.data.images import ImageLayout, ImagePreprocessing
from convertor.dialects.onnx.builder import Builder, dtype_of
from convertor.ir import DType, Graph, Model, TensorType, Value
from convertor.passes.image_scaling import scaled_images
from convertor.passes.interface import fix_sizes

_OLDEST_OPSET = 7


def note_image_inputs(graph: Graph, report: Report) -> None:
    if found := _image_inputs(graph, ImagePreprocessing(), ranks=(4,)):
        expects = "; ".join(f"input {value.label!r} looks like an image of {layout}" for value, layout in found.items())
        report.note(f"{expects}; --image-input prepares it as CNTK did (0 to 255, crop, scale, mean)")


def add_image_input(model: Model, preprocessing: ImagePreprocessing, report: Report) -> None:
    """The input keeps its name, and takes uint8 RGB `[batch, height, width, 3]`."""
    graph, (old, layout) = model.graph, _the_image_input(model, preprocessing)
    if (preprocessing := preprocessing.for_input(old)).transform:
        sizes = zip(old.tensor_type.dims[2:], layout[:2], strict=True)
        fix_sizes(graph, {name: size for name, size in sizes if isinstance(name, str)})
    batch, *sample = old.tensor_type.dims
    pixels = Value(old.name, TensorType(DType.UINT8, (batch, "height", "width", 3)))
    old.name = f"{old.name}/preprocessed"
    b = Builder(graph)
    b.scope = f"{pixels.name}/preprocess"
    x = b.Cast(scaled_images(b, pixels, layout, preprocessing), to=DType.FLOAT32)
    if (mean := preprocessing.mean_for(layout)) is not None:
        x = b.Sub(x, mean)
    if preprocessing.scale != 1:
        x = b.Mul(x, preprocessing.scale)
    if not layout.channels_last:
        x = b.Transpose(x, perm=[0, 3, 1, 2])
    x = b.Reshape(b.cast(x, dtype_of(old)), [0, *sample])
    assert x.producer is not None
    x.producer.outputs = [old]
    for members in (graph.inputs, *graph.groups.values()):
        members[:] = [pixels if value is old else value for value in members]
    crop, options = f"crops {preprocessing.crop}, " if preprocessing.crop else "", preprocessing.options
    is_plain = (options.interpolations, options.scale_mode) == ("linear", "fill")
    how = "" if is_plain else f" ({options.interpolations}, {options.scale_mode})"
    if (whole := preprocessing.scaled_size(layout)) != layout[:2]:
        how += f" to {whole[1]} x {whole[0]} and crops"
    factor = f", then multiplies by {preprocessing.scale:g}" * (preprocessing.scale != 1)
    report.note(
        f"input {pixels.name!r} takes uint8 RGB images; the graph {crop}scales{how} to {layout}, "
        f"and subtracts {'no' if mean is None else 'the'} mean{factor}"
    )


def _image_inputs(graph: Graph, preprocessing: ImagePreprocessing, ranks: tuple[int, ...]) -> dict[Value, ImageLayout]:
    found: dict[Value, ImageLayout] = {}
    for value in graph.inputs:
        if value.dtype and value.dtype.is_float and value.tensor is None and value.shape and value.rank in ranks:
            layout = preprocessing.for_input(value).layout_in(value.shape[1:])
            found |= {value: layout} if layout else {}
    return found


def _the_image_input(model: Model, preprocessing: ImagePreprocessing) -> tuple[Value, ImageLayout]:
    if model.opsets.get("", _OLDEST_OPSET) < _OLDEST_OPSET:
        raise ConvertorError(f"--image-input needs opset {_OLDEST_OPSET} or later")
    graph = model.graph
    found = _image_inputs(graph, preprocessing, ranks=(3, 4, 5)) or _image_inputs(graph, preprocessing, ranks=(2,))
    if len(found) != 1:
        inputs = listing(f"{value.label!r} ({value.type})" for value in graph.inputs)
        raise ConvertorError(
            f"--image-input needs exactly one input that is an image, and the model has {len(found)}: {inputs}",
            "an image has 1 or 3 channels, no time axis, and a fixed size, which --dim can give it",
        )
    [value] = found
    return value, preprocessing.for_input(value).layout_of(value.label, value.tensor_type.dims[1:])
