"""Pooling that rounds its size up. Opset 10 brought that, and opset 22 left out windows that start in the padding."""

from __future__ import annotations

from convertor.dialects.onnx.opsets.editor import Editor
from convertor.dialects.onnx.opsets.table import Result, down
from convertor.dialects.onnx.window import Window, WindowAxis
from convertor.ir import Node


@down(22, "AveragePool MaxPool")
def last_window(b: Editor, node: Node) -> Result:
    """ONNX Runtime leaves that window out at every opset, but ONNX's shape inference does not."""
    return round_down(b, node) if _rounds_up(node) and any(map(_may_leave_out, Window.of(node).axes)) else None


def _rounds_up(node: Node) -> bool:
    return bool(node.attributes.get("ceil_mode")) and not node.attributes.get("auto_pad", "").startswith("SAME")


def _may_leave_out(axis: WindowAxis) -> bool:
    front, back = axis.fixed_pads
    added = (axis.extent - axis.size - front - back) % axis.stride if isinstance(axis.size, int) else axis.stride - 1
    return back + added >= axis.extent


@down(19, "AveragePool")
def average_with_padding(b: Editor, node: Node) -> Result:
    """Before opset 19, ONNX Runtime counts the cells beyond the padding too."""
    return round_down(b, node) if node.attributes.get("count_include_pad") else None


@down(10, "AveragePool MaxPool")
def round_down(b: Editor, node: Node) -> Result:
    """Pad the end instead of rounding up."""
    settings = node.attributes
    if not _rounds_up(node):
        settings.pop("ceil_mode", None)
        return None
    window = Window.of(node)
    given, wider = window.pads, Window(tuple(axis.rounded_down() for axis in window.axes)).pads
    settings.pop("auto_pad", None)
    del settings["ceil_mode"]
    settings["pads"] = wider
    if wider != given and settings.pop("count_include_pad", 0):  # Only the node's own padding counts.
        rank = len(window.axes)
        if any(given):  # ONNX Runtime would fuse a Pad with +0.
            node.inputs = [b.Pad(node.inputs[0], [0, 0, *given[:rank], 0, 0, *given[rank:]], -0.0)]
        settings["pads"] = tuple(max(new - old, 0) for new, old in zip(wider, given, strict=True))
    return None
