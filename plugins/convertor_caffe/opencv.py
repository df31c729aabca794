"""Runs a Caffe model in OpenCV 4, so that --verify has a reading other than ours to compare with."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from google.protobuf import text_format

from convertor import ConvertorError, Source, require
from convertor.ir import Array
from convertor_caffe.builder import RULES
from convertor_caffe.graph import NetGraph
from convertor_caffe.inputs import is_source
from convertor_caffe.net import Layer
from convertor_caffe.pairing import paired
from convertor_caffe.schema import enum_name, message_class

_INSTALL = 'pip install "opencv-python-headless<5"'
_TYPES = {"PriorBoxClustered": "PriorBox", "DepthwiseConvolution": "Convolution", "ConvolutionDepthwise": "Convolution"}
_SAME = """AbsVal BNLL Crop DetectionOutput Dropout ELU Eltwise Exp Flatten Normalize Permute Power PReLU PriorBox ReLU
    Reshape Scale ShuffleChannel Sigmoid Softmax Split TanH"""


def _pools_differently(p: Any) -> bool:
    """Padding on either axis makes Caffe drop a window that lies outside the input on both."""
    has_gaps = max(p.stride, p.stride_h, p.stride_w) > (p.kernel_size or min(p.kernel_h, p.kernel_w))
    is_lopsided = bool(p.pad_h) != bool(p.pad_w)
    return enum_name(p, "pool") == "STOCHASTIC" or enum_name(p, "round_mode") == "FLOOR" or (has_gaps and is_lopsided)


# OpenCV has these types too, but with some settings it computes something else than Caffe.
_DIFFERS: dict[str, Callable[[Any], object]] = {
    "BatchNorm": lambda p: p.HasField("use_global_stats") and not p.use_global_stats,
    "Concat": lambda p: p.concat_dim != 1,
    "Convolution": lambda p: len(p.kernel_size) > 2,
    "Deconvolution": lambda p: len(p.kernel_size) > 2 or max(p.dilation, default=1) > 1,
    "InnerProduct": lambda p: p.transpose,
    "Interp": lambda p: not p.height or p.pad_beg or p.pad_end,
    "LRN": lambda p: p.k != 1 and enum_name(p, "norm_region") == "ACROSS_CHANNELS",
    "MVN": lambda p: p.normalize_variance and p.eps > 1e-8,
    "Pooling": _pools_differently,
    "ReLU6": lambda p: p.ListFields(),
    "Slice": lambda p: p.slice_dim != 1,
}
# OpenCV has other defaults for these fields, or none.
_SPELT_OUT = {
    "LRN": ("alpha", "beta"),
    "PriorBox": ("clip",),
    "DetectionOutput": ("share_location", "background_label_id", "keep_top_k"),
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
            if layer.type == "Slice":  # OpenCV makes as many parts as are read.
                probed |= {f"part {top}": top for top in layer.tops}
            copies = [Layer(name, "Power", [top], [name], message_class("Layer")()) for name, top in probed.items()]
            kept += map(_message, (*copies, _understood(layer)))
    require(needed <= built.inputs.keys(), "OpenCV has no DummyData layer")
    return message_class("Net")(input=[name.encode() for name in built.inputs if name in needed], layer=kept[::-1])


def _understood(layer: Layer) -> Layer:
    kind = _TYPES.get(layer.type, layer.type)
    require(kind in _DIFFERS or kind in _SAME.split(), f"OpenCV has no {kind} layer")
    differs = kind in _DIFFERS and _DIFFERS[kind](getattr(layer.message, RULES[kind].settings))
    require(not differs, f"OpenCV computes layer {layer.name!r} differently from Caffe")
    return replace(layer, type=kind)


def _message(layer: Layer) -> Any:
    message = message_class("Layer")(name=layer.name.encode(), type=layer.type.encode())
    message.bottom.extend(name.encode() for name in layer.bottoms)
    message.top.extend(name.encode() for name in layer.tops)
    for field, settings in layer.message.ListFields():
        if field.name.endswith("_param") and field.name != "transform_param":
            getattr(message, field.name).CopyFrom(settings)
    for name in _SPELT_OUT.get(layer.type, ()):
        settings = getattr(message, RULES[layer.type].settings)
        setattr(settings, name, getattr(settings, name))
    return message


def _detections(array: Array) -> Array:
    """OpenCV pads the rows with zeros, and has them by label."""
    rows = array.reshape(-1, 7)
    rows = rows[rows[:, 1:].any(axis=1)]
    return rows[np.lexsort((-rows[:, 2], rows[:, 0]))].reshape(1, 1, -1, 7)
