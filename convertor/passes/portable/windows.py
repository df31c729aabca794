"""Convolution and pooling in the forms that OpenCV 4 gets right."""

from __future__ import annotations

from typing import Any

from convertor.ir import Node, Value
from convertor.passes.opset.editor import Editor
from convertor.passes.opset.table import Result
from convertor.passes.portable.table import avoids

_END = 2**31 - 1


def _pads(node: Node) -> tuple[list[int], list[int]]:
    pads = list(node.attributes.get("pads", ()))
    return pads[: len(pads) // 2], pads[len(pads) // 2 :]


def _is_uneven(node: Node) -> bool:
    fronts, backs = _pads(node)
    return fronts != backs


def _needs_two_axes(node: Node) -> bool:
    is_plain = len(node.results) == 1 and "output_shape" not in node.attributes
    return is_plain and len(_pads(node)[0]) == 1 and (_is_uneven(node) or node.op == "ConvTranspose")


@avoids("AveragePool Conv ConvTranspose MaxPool", "OpenCV 4 misreads 1-D padding", _needs_two_axes, is_free=True)
def as_two_dimensional(b: Editor, node: Node) -> Result:
    (front,), (back,) = _pads(node)
    settings: dict[str, Any] = node.attributes | {"pads": (0, front, 0, back)}
    for name, first in (("kernel_shape", 1), ("strides", 1), ("dilations", 1), ("output_padding", 0)):
        if name in settings:
            settings[name] = (first, *settings[name])
    (result,) = b.native(node.op, *(_with_height(b, x) for x in node.operands[:2]), *node.inputs[2:], **settings)
    return b.Reshape(result, [0, 0, -1])


def _with_height(b: Editor, x: Value) -> Value:
    return b.reshaped(x, (*b.shape(x)[:2], 1, b.shape(x)[2])) or b.Reshape(x, [0, 0, 1, -1])


@avoids("ConvTranspose", "OpenCV 4 lacks uneven padding in ConvTranspose", _is_uneven, is_free=True)
def crop_afterwards(b: Editor, node: Node) -> Result:
    fronts, backs = _pads(node)
    shared = [min(pair) for pair in zip(fronts, backs, strict=True)]
    node.attributes["pads"] = tuple(shared * 2)
    (result,) = b.native(node.op, *node.inputs, **node.attributes)
    axes = [axis for axis in range(len(shared)) if fronts[axis] != backs[axis]]
    starts, ends = [fronts[axis] - shared[axis] for axis in axes], [shared[axis] - backs[axis] or _END for axis in axes]
    return b.Slice(result, starts, ends, [2 + axis for axis in axes])


def _counts_padding(node: Node) -> object:
    settings = node.attributes
    return settings.get("count_include_pad") and any(settings.get("pads", ())) and not settings.get("ceil_mode")


@avoids("AveragePool", "OpenCV 4 ignores count_include_pad", _counts_padding, is_free=True)
def pad_first(b: Editor, node: Node) -> Result:
    fronts, backs = _pads(node)
    del node.attributes["pads"], node.attributes["count_include_pad"]
    node.inputs = [b.Pad(node.inputs[0], [0, 0, *fronts, 0, 0, *backs])]  # ONNX Runtime joins the two again.
    return None
