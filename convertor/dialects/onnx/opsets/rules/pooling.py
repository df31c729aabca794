"""Pooling that rounds its size up. Opset 10 brought that, and opset 22 left out windows that start in the padding."""

from __future__ import annotations

from convertor.core.errors import require
from convertor.dialects.onnx.opsets.editor import Editor
from convertor.dialects.onnx.opsets.table import Result, down
from convertor.ir import Node


@down(22, "AveragePool MaxPool")
def last_window(b: Editor, node: Node) -> Result:
    """ONNX Runtime leaves that window out at every opset, but ONNX's shape inference does not."""
    if node.attributes.get("ceil_mode") and any(reach >= extent for reach, extent in _overhangs(b, node)):
        return round_down(b, node)
    return None


@down(19, "AveragePool")
def average_with_padding(b: Editor, node: Node) -> Result:
    """Before opset 19, ONNX Runtime counts the cells beyond the padding too."""
    return round_down(b, node) if node.attributes.get("count_include_pad") else None


@down(10, "AveragePool MaxPool")
def round_down(b: Editor, node: Node) -> Result:
    """Pad the end instead of rounding up."""
    settings, x = node.attributes, node.operands[0]
    if not settings.get("ceil_mode"):
        return None
    require(settings.get("auto_pad", "NOTSET") == "NOTSET", "it has both auto_pad and ceil_mode")
    rank, ends = len(settings["kernel_shape"]), []
    pads = list(settings.get("pads", [0] * 2 * rank))
    for axis, (reach, extent) in enumerate(_overhangs(b, node)):
        require(reach < extent or isinstance(b.shape(x)[2 + axis], int), "it rounds up a size that is not fixed")
        ends.append(reach if reach < extent else reach - settings.get("strides", [1] * rank)[axis])
    require(min(ends) >= 0, "it leaves out a window")
    del settings["ceil_mode"]
    if any(end > pad for end, pad in zip(ends, pads[rank:], strict=True)) and settings.pop("count_include_pad", 0):
        if any(pads):
            node.inputs = [b.Pad(x, [0, 0, *pads[:rank], 0, 0, *pads[rank:]], -0.0)]  # ONNX Runtime would fuse +0.
        settings["pads"] = (0,) * rank + tuple(max(end - pad, 0) for end, pad in zip(ends, pads[rank:], strict=True))
    else:
        settings["pads"] = (*pads[:rank], *ends)
    return None


def _overhangs(b: Editor, node: Node) -> list[tuple[int, int]]:
    """For each axis, how far past the input the last window may reach when rounding up, and the window's extent."""
    settings, found = node.attributes, []
    rank = len(settings["kernel_shape"])
    pads = settings.get("pads", [0] * 2 * rank)
    for axis, size in enumerate(b.shape(node.operands[0])[2:]):
        stride, dilation = (settings.get(name, [1] * rank)[axis] for name in ("strides", "dilations"))
        extent = (settings["kernel_shape"][axis] - 1) * dilation + 1
        extra = (extent - size - pads[axis] - pads[rank + axis]) % stride if isinstance(size, int) else stride - 1
        found.append((pads[rank + axis] + extra, extent))
    return found
