"""Opsets 1 to 6, which are only read."""

from __future__ import annotations

from onnx import TensorProto

from convertor.core.errors import require
from convertor.dialects.onnx.opsets.editor import Editor
from convertor.dialects.onnx.opsets.table import Result, up
from convertor.ir import Node, Value


@up(7, "Add And Div Equal Greater Less Mul Or Pow Sub Xor")
def numpy_broadcasting(b: Editor, node: Node) -> Result:
    """The second input could be aligned with any axis of the first."""
    broadcasts, axis = node.attributes.pop("broadcast", 0), node.attributes.pop("axis", None)
    if broadcasts and axis is not None:
        x, y = node.operands
        node.set_input(1, _aligned(b, y, b.rank(x) - b.axis(axis, x)))
    return None


def _aligned(b: Editor, x: Value, rank: int) -> Value:
    return b.Unsqueeze(x, list(range(b.rank(x), rank))) if 0 < b.rank(x) < rank else x


@up(7, "PRelu")
def slope_for_each_channel(b: Editor, node: Node) -> Result:
    x, slope = node.operands
    if is_per_channel(b, slope, x):
        node.set_input(1, _aligned(b, slope, b.rank(x) - 1))
    return None


def is_per_channel(b: Editor, weights: Value, x: Value) -> bool:
    """Whether `weights` is a vector that fits the channels of `x`, as far as their number is known."""
    if b.rank(weights) != 1 or b.rank(x) < 2:
        return False
    channels = b.shape(x)[1]
    return not isinstance(channels, int) or b.shape(weights) == (channels,)


@up(7, "BatchNormalization Dropout GRU Gemm LSTM RNN")
def drop_hints(b: Editor, node: Node) -> Result:
    """These attributes told the runtime what it now sees from the inputs and outputs."""
    for name in ("broadcast", "is_test", "output_sequence"):
        node.attributes.pop(name, None)
    if not node.attributes.get("spatial", 1) and is_per_channel(b, node.operands[1], node.operands[0]):
        del node.attributes["spatial"]  # It concerned only training, and now changes the shape of the statistics.
    if node.op == "Gemm":  # Its inputs used to be flattened to matrices.
        node.inputs = [b.Flatten(x) if b.rank(x) > 2 else x for x in node.operands[:2]] + node.operands[2:]
    return None


@up(7, "Upsample")
def scale_for_each_axis(b: Editor, node: Node) -> Result:
    settings = node.attributes
    settings["scales"] = (1.0, 1.0, settings.pop("height_scale"), settings.pop("width_scale"))
    settings["mode"] = settings.get("mode", "nearest").removeprefix("bi")
    return None


@up(6, "Cast")
def type_by_number(b: Editor, node: Node) -> Result:
    name = str(node.attributes["to"]).upper()
    require(name in TensorProto.DataType.keys(), f"it casts to {name!r}")  # noqa: SIM118 - It is no mapping.
    node.attributes["to"] = TensorProto.DataType.Value(name)
    return None


@up(6, "Selu")
def rounded_defaults(b: Editor, node: Node) -> Result:
    node.attributes = {"alpha": 1.6732, "gamma": 1.0507} | node.attributes
    return None


@up(6, "Tile")
def repeats_for_each_axis(b: Editor, node: Node) -> Result:
    x, count, axis = (
        node.operands[0],
        int(b.facts.required(node.operands[1], "tiles").item()),
        b.facts.required(node.operands[2], "axis"),
    )
    return b.Tile(x, [count if each == b.axis(int(axis.item()), x) else 1 for each in range(b.rank(x))])


@up(4, "Concat")
def state_axis(b: Editor, node: Node) -> Result:
    node.attributes.setdefault("axis", 1)
    return None


@up(2, "Pad")
def rename_paddings(b: Editor, node: Node) -> Result:
    node.attributes["pads"] = node.attributes.pop("paddings")
    return None


@up(2, "Split")
def sizes_to_attribute(b: Editor, node: Node) -> Result:
    if sizes := b.facts.argument(node, "split"):
        node.attributes["split"] = tuple(map(int, sizes))
    node.inputs = node.inputs[:1]
    return None


@up(2, "GlobalLpPool LpPool")
def whole_exponent(b: Editor, node: Node) -> Result:
    exponent = node.attributes.get("p", 2)
    require(exponent == int(exponent), "its exponent is no whole number")
    node.attributes["p"] = int(exponent)
    return None
