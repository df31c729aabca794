"""What Caffe's data layers did to an image, and the mean.binaryproto that they read."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from convertor import ConvertorError, ImageTransform, Source, about, require
from convertor.ir import Array, Graph, Model, Tensor
from convertor_caffe.caffemodel import parse, stored_blob
from convertor_caffe.graph import NetGraph
from convertor_caffe.inputs import scaled_size
from convertor_caffe.net import Layer, text
from convertor_caffe.schema import enum_name
from convertor_caffe.sniffing import looks_like_blob


def read_mean(source: Source) -> Model:
    graph = Graph()
    graph.add_parameter("mean", Tensor(_mean_image(source.data)))
    return Model(graph, "onnx", opsets={"": 18})


def _mean_image(data: memoryview) -> Array:
    """`[channels, height, width]`."""
    require(looks_like_blob(data), "this is not a binaryproto file")
    numbers, shape = stored_blob(parse("Blob", bytes(data)))
    if not shape or len(shape) < 3 or set(shape[:-3]) - {1}:
        raise ConvertorError(f"a mean image has channels, a height and a width, and this has {list(shape or ())}")
    return numbers.numpy().reshape(shape[-3:])


def describe_images(source: Source, built: NetGraph) -> None:
    """A deployment prototxt has no data layer, but the caffemodel often has the one that it was trained with."""
    stored = built.weights.file.training_net
    trained = [layer for layer in stored.layers if layer.is_data and layer.tops] if stored else []
    for value in built.graph.inputs:
        if value.rank != 4 or value.tensor_type.dims[1] not in (1, 3):
            continue
        own, declared = built.inputs[value.name]
        namesakes = [layer for layer in trained if layer.tops[0] == value.name]
        if own.is_data or own.message.HasField("transform_param"):
            layer = own
        else:
            layer = next(iter(namesakes or (trained if len(built.inputs) == 1 else [])), own)
        height, width = declared[2:]
        _transform(source, layer, (height, width) if height and width else None).attach(value)


def _transform(source: Source, layer: Layer, size: tuple[int, int] | None) -> ImageTransform:
    message = layer.message
    new, images = message.transform_param, message.image_data_param
    # Early versions had these settings in each data layer's own.
    settings: list[Any] = [new, message.data_param, images, message.window_data_param]
    scale = next((each.scale for each in settings if each.HasField("scale")), 1)
    mean_file = next((text(each.mean_file) for each in settings if each.mean_file), "")
    crop = max(each.crop_size for each in settings)
    resized = scaled_size(message)
    unknown = [path for path in layer.unknown if path.startswith("transform_param.")]

    def mean() -> Array | None:
        if mean_file:
            return _find_mean(source.path.parent, mean_file, source.map)
        return np.array(new.mean_value, np.float32) if new.mean_value else None

    refusal = f"the unknown field {unknown[0]} of layer {layer.name!r} may change the images" if unknown else ""
    if any(enum_name(each, "resize_mode") != "WARP" for each in new.resize_param):
        refusal = f"layer {layer.name!r} has a resize_mode other than WARP"
    before_crop = resized if all(resized) and size == (crop, crop) else None
    return ImageTransform(size=size, scaled_size=before_crop, mean=mean, scale=scale, refusal=refusal)


def _find_mean(folder: Path, named: str, map_file: Callable[[Path], memoryview]) -> Array:
    """The path is usually one on the machine that trained the model, so only its last part counts."""
    path = folder / PureWindowsPath(named).name
    found = [each for each in folder.iterdir() if each.is_file() and each.name == path.name]
    require(found, f"its mean file {path.name!r} is not beside it", "name the file with --mean, or give --mean 0")
    data = map_file(found[0])
    with about(path):
        return _mean_image(data)
