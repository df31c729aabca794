"""A network as its file describes it, with V1 layers brought up to date."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from convertor import require
from convertor_caffe.schema import enum_name, message_class

TRAIN, TEST = 0, 1
_V1_TYPES = {
    "SOFTMAX_LOSS": "SoftmaxWithLoss",
    **{name.upper(): name for name in ("AbsVal", "ArgMax", "BNLL", "Im2col", "LRN", "MVN", "ReLU", "TanH")},
    "HDF5_DATA": "HDF5Data",
    "HDF5_OUTPUT": "HDF5Output",
}


@dataclass(eq=False)
class Layer:
    """`message` has the settings. `unknown` has the paths of the fields that the schema lacks."""

    name: str
    type: str
    bottoms: list[str]
    tops: list[str]
    message: Any
    unknown: list[str] = field(default_factory=list)

    @property
    def is_data(self) -> bool:
        """Whether it feeds a data set to the network."""
        return not self.bottoms and "Data" in self.type

    @property
    def is_criterion(self) -> bool:
        """Whether it only scores or stores a prediction."""
        is_named = any(word in self.type for word in ("Loss", "Accuracy", "Evaluate", "HDF5Output"))
        return is_named or (any(self.message.loss_weight) and self.type in ("Python", "Reduction"))


@dataclass(eq=False)
class Net:
    """`is_binary` says that it came out of a caffemodel."""

    name: str
    layers: list[Layer]
    state: Any
    is_binary: bool

    def in_phase(self, phase: int) -> list[Layer]:
        return [layer for layer in self.layers if self._is_included(layer.message, phase)]

    def _is_included(self, layer: Any, phase: int) -> bool:
        if layer.include:
            return any(self._meets(rule, phase) for rule in layer.include)
        return not any(self._meets(rule, phase) for rule in layer.exclude)

    def _meets(self, rule: Any, phase: int) -> bool:
        level, stages = self.state.level, set(self.state.stage)
        return (
            (not rule.HasField("phase") or rule.phase == phase)
            and (not rule.HasField("min_level") or level >= rule.min_level)
            and (not rule.HasField("max_level") or level <= rule.max_level)
            and stages.issuperset(rule.stage)
            and stages.isdisjoint(rule.not_stage)
        )


def text(name: bytes) -> str:
    return name.decode(errors="backslashreplace")


def net_of(message: Any, unknown: Mapping[int, Sequence[str]], *, is_binary: bool) -> Net:
    """`unknown` has the unknown fields of the layer at each position."""
    require(not (message.layer and message.layers), "it has both `layer` and `layers`, which Caffe refuses")
    messages = list(message.layer) or [_upgraded(old) for old in message.layers]
    layers = [
        Layer(text(each.name), text(each.type), [*map(text, each.bottom)], [*map(text, each.top)], each)
        for each in ([_input_layer(message)] if message.input else []) + messages
    ]
    for position, layer in enumerate(layers[bool(message.input) :]):
        layer.unknown = list(unknown.get(position, ()))
    return Net(text(message.name), layers, message.state, is_binary)


def _input_layer(net: Any) -> Any:
    layer = message_class("Layer")(name=b"input", type=b"Input", top=net.input)
    shapes = [shape.dim for shape in net.input_shape]
    shapes = shapes or [net.input_dim[start : start + 4] for start in range(0, len(net.input_dim), 4)]
    for shape in shapes:
        layer.input_param.shape.add(dim=shape)
    return layer


def _upgraded(old: Any) -> Any:
    require(
        not old.HasField("layer"),
        "its layers are in Caffe's first format, V0",
        "upgrade the prototxt with Caffe's upgrade_net_proto_text; the caffemodel can stay as it is",
    )
    layer, kind = message_class("Layer")(), enum_name(old, "type")
    for described, content in old.ListFields():
        if described.name == "name":
            layer.name = content
        elif described.name not in ("type", "param", "blobs_lr"):
            getattr(layer, described.name).MergeFrom(content)
    layer.type = _V1_TYPES.get(kind, kind.title().replace("_", "")).encode()
    for index in range(max(len(old.param), len(old.blobs_lr))):
        param = layer.param.add(name=old.param[index] if index < len(old.param) else b"")
        if index < len(old.blobs_lr):
            param.lr_mult = old.blobs_lr[index]
    return layer
