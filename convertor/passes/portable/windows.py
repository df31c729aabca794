"""Convolution and pooling in the forms that OpenCV 4 gets right."""

from __future__ import annotations

from typing import Any

import numpy as np

from convertor.core.errors import require
from convertor.dialects.onnx.builder import SLICE_END
from convertor.dialects.onnx.opsets.editor import Editor
from convertor.dialects.onnx.opsets.table import Result
from convertor.dialects.onnx.window import Window
from convertor.ir import Node, Tensor, Value
from convertor.passes.portable.conditions import pads_of


def as_two_dimensional(b: Editor, node: Node) -> Result:
    (front,), (back,) = pads_of(node)
    settings: dict[str, Any] = node.attributes | {"pads": (0, front, 0, back)}
    for name, first in (("kernel_shape", 1), ("strides", 1), ("dilations", 1), ("output_padding", 0)):
        if name in settings:
            settings[name] = (first, *settings[name])
    (result,) = b.native(node.op, *(_with_height(b, x) for x in node.operands[:2]), *node.inputs[2:], **settings)
    return b.Reshape(result, [0, 0, -1])


def _with_height(b: Editor, x: Value) -> Value:
    return b.reshaped(x, (*b.shape(x)[:2], 1, b.shape(x)[2])) or b.Reshape(x, [0, 0, 1, -1])


def crop_afterwards(b: Editor, node: Node) -> Result:
    fronts, backs = pads_of(node)
    shared = [min(pair) for pair in zip(fronts, backs, strict=True)]
    node.attributes["pads"] = tuple(shared * 2)
    (result,) = b.native(node.op, *node.inputs, **node.attributes)
    axes = [axis for axis in range(len(shared)) if fronts[axis] != backs[axis]]
    starts, ends = (
        [fronts[axis] - shared[axis] for axis in axes],
        [shared[axis] - backs[axis] or SLICE_END for axis in axes],
    )
    return b.Slice(result, starts, ends, [2 + axis for axis in axes])


def pad_first(b: Editor, node: Node) -> Result:
    fronts, backs = pads_of(node)
    del node.attributes["pads"], node.attributes["count_include_pad"]
    node.inputs = [b.Pad(node.inputs[0], [0, 0, *fronts, 0, 0, *backs])]  # ONNX Runtime joins the two again.
    return None


def state_pads(b: Editor, node: Node) -> Result:
    node.attributes["pads"] = Window.of(node).pads
    del node.attributes["auto_pad"]
    node.attributes.pop("ceil_mode", None)  # It has no effect beside auto_pad.
    return None


def spread_kernel(b: Editor, node: Node) -> Result:
    """Put zeros between the weights."""
    weights = b.facts.stored(node.operands[1])
    require(weights, "its weights are computed at run time")
    assert weights is not None
    dilations = node.attributes.pop("dilations")
    kernel = tuple((width - 1) * step + 1 for width, step in zip(weights.shape[2:], dilations, strict=True))
    spread = np.zeros((*weights.shape[:2], *kernel), weights.dtype.numpy)
    spread[tuple(slice(None, None, step) for step in (1, 1, *dilations))] = weights.numpy()
    node.set_input(1, b.root.add_parameter(f"{node.operands[1].name}_spread", Tensor(spread)))
    node.attributes["kernel_shape"] = kernel
    return None
