"""The inputs of a network, from its Input and data layers."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from convertor import require
from convertor.ir import DType, TensorType, Value
from convertor_caffe.builder import Blob, NetBuilder
from convertor_caffe.caffemodel import MOST_AXES
from convertor_caffe.net import Layer
from convertor_caffe.sizes import InputSizes, Size

MOST_ELEMENTS = 2**31 - 1
"""Caffe's own limit for a blob."""
_LARGEST_CONSTANT = 1 << 24
_MOST_INPUTS = 256
Declared = tuple[int | None, ...]


class Input(NamedTuple):
    """A size in `shape` is None where only the data set has it."""

    layer: Layer
    shape: Declared


def is_source(layer: Layer) -> bool:
    return layer.is_data or (layer.type == "Input" and not layer.bottoms)


def inputs_of(layers: Sequence[Layer]) -> dict[str, Input]:
    """DummyData stands in for the input where there is no other, and is a constant otherwise."""
    sources = [layer for layer in layers if is_source(layer) and any(layer.tops)]
    sources = [layer for layer in sources if layer.type != "DummyData"] or sources[:1]
    require(sum(len(layer.tops) for layer in sources) <= _MOST_INPUTS, f"it has more than {_MOST_INPUTS} inputs")
    inputs: dict[str, Input] = {}
    for layer in sources:
        for index, top in enumerate(layer.tops):
            shape = declared_shape(layer, index)
            if shape[1:] == (None, None, None) and layer.type == "HDF5Data" and _is_read_as_vector(top, layers):
                shape = (shape[0], None)
            inputs |= {top: Input(layer, shape)} if top else {}
    return inputs


def _is_read_as_vector(top: str, layers: Sequence[Layer]) -> bool:
    return all(layer.type == "InnerProduct" for layer in layers if top in layer.bottoms)


def declared_shape(layer: Layer, index: int) -> Declared:
    message = layer.message
    if layer.type in ("Input", "DummyData"):
        dummy = message.dummy_data_param
        shapes = [tuple(shape.dim) for shape in (*message.input_param.shape, *dummy.shape)]
        if legacy := [sizes for sizes in (dummy.num, dummy.channels, dummy.height, dummy.width) if sizes]:
            shapes = [tuple(sizes[min(index, len(sizes) - 1)] for sizes in legacy)]
        require(len(shapes) in (0, 1, len(layer.tops)), f"it has {len(shapes)} shapes for {len(layer.tops)} inputs")
        shape = shapes[min(index, len(shapes) - 1)] if shapes else (1, 0, 0, 0)
        require(len(shape) <= MOST_AXES and max(shape, default=0) <= MOST_ELEMENTS, f"{layer.name!r} is too large")
        return tuple(size if size > 0 else None for size in shape)
    settings = (message.data_param, message.hdf5_data_param, message.memory_data_param, message.window_data_param)
    batch = max(each.batch_size for each in (*settings, message.image_data_param))
    if index > 0:
        return (batch, None, None, None)
    memory, images, transform = message.memory_data_param, message.image_data_param, message.transform_param
    crop = max(each.crop_size for each in (transform, message.data_param, images, message.window_data_param))
    height, width = (crop, crop) if crop else scaled_size(message)
    height, width = height or memory.height, width or memory.width
    return (batch, memory.channels or None, height or None, width or None)


def scaled_size(layer: Any) -> tuple[int, int]:
    """The height and width to which a data layer scales each image; 0 if it does not, or has several."""
    resize = layer.transform_param.resize_param
    if len(resize) == 1:
        return resize[0].height, resize[0].width
    return layer.image_data_param.new_height, layer.image_data_param.new_width


def input_blobs(inputs: dict[str, Input], layers: Sequence[Layer], sizes: InputSizes) -> dict[str, Blob]:
    markers = [name for layer in layers if layer.type in ("LSTM", "RNN") for name in layer.bottoms[1:2]]
    sequence = next((inputs[name].shape[:2] for name in markers if name in inputs), ())
    first = next((each.shape for each in inputs.values()), ())
    shared: dict[tuple[str, str, int | None], Size] = {}
    blobs: dict[str, Blob] = {}
    for name, (_, declared) in inputs.items():
        shape: list[Size] = []
        for size, axis in zip(declared, _free_axes(name, declared, first, sequence), strict=True):
            label = f"{name}_{axis}" if blobs and axis in ("height", "width") else axis
            key = (axis, label, (size or 1) if axis in ("batch", "time") else size)
            shape.append(shared.setdefault(key, sizes.size(*key)) if axis else size or 1)
        dims = tuple(size if isinstance(size, int) else size.name for size in shape)
        blobs[name] = Blob(Value(name, TensorType(DType.FLOAT32, dims)), tuple(shape))
    return blobs


def _free_axes(name: str, shape: Declared, first: Declared, sequence: Declared) -> list[str]:
    """The name of each axis that may be free. `sequence` is the `[time, batch]` of a recurrent network."""
    axes = ["" if size else f"{name}_channels" if axis == 1 else f"{name}_{axis}" for axis, size in enumerate(shape)]
    if len(shape) == 4:
        axes[2:] = "height", "width"
    if len(sequence) != 2:
        axes[:1] = ["batch"] if shape and shape[:1] == first[:1] else axes[:1]
    elif shape[:2] == sequence:
        axes[:2] = "time", "batch"
    elif len(shape) == 3 and shape[:2] == (1, sequence[1]):
        axes[1] = "batch"
    elif shape[:1] == sequence[1:]:
        axes[0] = "batch"
    return axes


def describe_example(blob: Blob, sizes: InputSizes) -> None:
    """Say which size the network was made for, so that --verify can try it."""
    example = [sizes.example(size) for size in blob.shape]
    if None not in example and not all(isinstance(size, int) for size in blob.shape[1:]):
        blob.value.metadata["convertor.example_shape"] = json.dumps({"version": 1, "shape": example})


def dummy_data(b: NetBuilder) -> list[Blob]:
    fillers, blobs = b.layer.message.dummy_data_param.data_filler, []
    for index in range(len(b.layer.tops)):
        filler = fillers[min(index, len(fillers) - 1)] if fillers else None
        require(filler is None or filler.type == b"constant", "its numbers are random")
        shape = tuple(size or 0 for size in declared_shape(b.layer, index))
        require(0 < np.prod(shape, dtype=float) <= _LARGEST_CONSTANT, f"its shape cannot be {list(shape)}")
        blobs.append(Blob(b.constant(np.broadcast_to(np.float32(filler.value if filler else 0), shape)), shape))
    return blobs
