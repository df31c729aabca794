"""Runs a Caffe model in OpenCV 4, so that --verify has a reading other than ours to compare with."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from google.protobuf import text_format

from convertor import ConvertorError, Source, require
from convertor.ir import Array
from convertor_caffe.graph import NetGraph
from convertor_caffe.inputs import is_source
from convertor_caffe.net import Layer
from convertor_caffe.pairing import paired
from convertor_caffe.schema import enum_name, message_class

_INSTALL = 'pip install "opencv-python-headless<5"'
_TYPES = {"PriorBoxClustered": "PriorBox", "DepthwiseConvolution": "Convolution", "ConvolutionDepthwise": "Convolution"}
# The types that OpenCV has, each with a test for the settings with which it computes something else than Caffe.
_DIFFERS: dict[str, Callable[[Any], object]] = {
    **dict.fromkeys(
        """AbsVal BNLL Concat Convolution Crop Deconvolution DetectionOutput Dropout ELU Eltwise Exp Flatten Interp
        Normalize Permute Power PReLU PriorBox ReLU ReLU6 Reshape Scale ShuffleChannel Sigmoid Slice Softmax Split
        TanH""".split(),  # noqa: SIM905
        lambda layer: False,
    ),
    "BatchNorm": lambda layer: (
        layer.batch_norm_param.HasField("use_global_stats") and not layer.batch_norm_param.use_global_stats
    ),
    "InnerProduct": lambda layer: layer.inner_product_param.transpose,
    "LRN": lambda layer: layer.lrn_param.k != 1 and enum_name(layer.lrn_param, "norm_region") == "ACROSS_CHANNELS",
    "MVN": lambda layer: False,
    "Pooling": lambda layer: enum_name(layer.pooling_param, "pool") == "STOCHASTIC",
}


def load(source: Source, outputs: Sequence[str]) -> Callable[[dict[str, Array]], list[Array]]:
    try:
        import cv2
    except ImportError as error:
        raise ConvertorError("OpenCV 4 is not installed", _INSTALL) from error
    require(hasattr(cv2.dnn, "readNetFromCaffe"), f"OpenCV {cv2.__version__} cannot read Caffe's files", _INSTALL)
    built = paired(source)
    require(not built.weights.filled, "OpenCV has no fillers for the layers that the caffemodel lacks")
    probes = {f"output {index}": built.origins[name] for index, name in enumerate(outputs)}
    text = text_format.MessageToString(_network(built, probes)).encode()

    def run(inputs: dict[str, Array]) -> list[Array]:
        # A loaded network keeps some of the sizes of its first inputs.
        net = cv2.dnn.readNetFromCaffe(np.frombuffer(text, np.uint8), np.frombuffer(built.weights.file.data, np.uint8))
        net.enableFusion(False)
        net.enableWinograd(False)
        for name, array in inputs.items():
            net.setInput(array, name)
        pairs = zip(net.forward(list(probes)), probes.values(), strict=True)
        return [_detections(array) if layer.type == "DetectionOutput" else array for array, (layer, _) in pairs]

    return run


def _network(built: NetGraph, probes: dict[str, tuple[Layer, str]]) -> Any:
    """The layers that the outputs need, with their settings as the file has them. Each probe copies a layer's top."""
    needed: set[str] = set()
    kept: list[Any] = []
    for layer in reversed(built.layers):
        probed = {name: top for name, (owner, top) in probes.items() if owner is layer}
        if not is_source(layer) and (probed or needed.intersection(layer.tops)):
            needed = needed.difference(layer.tops).union(layer.bottoms)
            copies = [Layer(name, "Power", [top], [name], message_class("Layer")()) for name, top in probed.items()]
            kept += map(_message, (*copies, _understood(layer)))
    require(needed <= built.inputs.keys(), "OpenCV has no DummyData layer")
    return message_class("Net")(input=[name.encode() for name in built.inputs if name in needed], layer=kept[::-1])


def _understood(layer: Layer) -> Layer:
    kind = _TYPES.get(layer.type, layer.type)
    require(kind in _DIFFERS, f"OpenCV has no {kind} layer")
    require(not _DIFFERS[kind](layer.message), f"OpenCV computes layer {layer.name!r} differently from Caffe")
    return replace(layer, type=kind)


def _message(layer: Layer) -> Any:
    message = message_class("Layer")(name=layer.name.encode(), type=layer.type.encode())
    message.bottom.extend(name.encode() for name in layer.bottoms)
    message.top.extend(name.encode() for name in layer.tops)
    for field, settings in layer.message.ListFields():
        if field.name.endswith("_param") and field.name != "transform_param":
            getattr(message, field.name).CopyFrom(settings)
    return message


def _detections(array: Array) -> Array:
    """OpenCV pads the rows with zeros, and has them by label."""
    rows = array.reshape(-1, 7)
    rows = rows[rows[:, 1:].any(axis=1)]
    return rows[np.lexsort((-rows[:, 2], rows[:, 0]))].reshape(1, 1, -1, 7)
