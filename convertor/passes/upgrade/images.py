"""Upgrades old convolution, pooling and batch normalization to current nodes, which have the channels first.

An HWC image declares the shape (height, width, channels), but CNTK's kernels indexed it as (width, height, channels).
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from convertor.core.errors import ConvertorError
from convertor.dialects.cntk.builder import Sizes
from convertor.dialects.cntk.shapes import text
from convertor.ir import Node, Rules, Value
from convertor.passes.upgrade.editor import (
    LAST_FLAT_VERSION,
    Editor,
    attribute,
    is_vector,
    known_shape,
    operands,
    replace_operator,
    shape_of,
)

_FIRST_VERSION_WITH_GROUPS = 30

RULES = Rules()


class _Planes(NamedTuple):
    """An image with its channels first. If it was an HWC image, its width comes before its height."""

    value: Value
    channels: int
    is_hwc: bool

    def spatial(self, sizes: Sizes) -> Sizes:
        """A window's or stride's height and width, in the order of these planes."""
        if len(sizes) < 2 or min(sizes[-2:]) < 1:
            raise ConvertorError(f"has a window or stride of {text(sizes)}")
        return sizes[-2:][::-1] if self.is_hwc else sizes[-2:]


def _planes(editor: Editor, x: Value, layout: str) -> _Planes:
    shape = shape_of(x)
    if editor.version <= LAST_FLAT_VERSION and len(shape) < 3 and is_vector(shape):
        shape = (math.prod(shape), 1, 1)
    if len(shape) < 3 or not is_vector(shape[:-2]):
        raise ConvertorError(f"needs an image, but {x.label!r} has the shape {text(shape)}")
    if layout == "CHW":
        return _Planes(editor.reshape(x, shape[-3:]), shape[-3], is_hwc=False)
    height, width, channels = shape[-3:]
    return _Planes(editor.transposed(editor.reshape(x, (width, height, channels)), (2, 0, 1)), channels, is_hwc=True)


def _finish(editor: Editor, node: Node, planes: _Planes, op: str, *inputs: Value, **attributes: Any) -> None:
    """Make the node compute `op`, and transpose the result back if the input was an HWC image."""
    if not planes.is_hwc:
        replace_operator(node, op, *inputs, **attributes)
        return
    result = editor.add(op, *inputs, name=editor.names.claim(f"{node.label}.planes"), **attributes)
    shape = known_shape(result)
    if shape is None or len(shape) != 3:  # The node is invalid. Type inference reports why.
        replace_operator(node, "Pass", result)
        return
    channels, width, height = shape
    replace_operator(node, "Reshape", editor.transposed(result, (1, 2, 0)), shape=(height, width, channels))


@RULES.on("Convolution", "ConvolutionSequenceShape")
def _convolution(editor: Editor, node: Node) -> None:
    layout = node.attributes.pop("layout", "CHW")
    if node.attributes.pop("two_dimensional", False):
        _planar_convolution(editor, node, layout)
    elif layout != "CHW":
        raise ConvertorError("has the HWC layout, which CNTK supports only for 2-D convolution")
    elif node.attributes.get("window") and node.attributes.get("maps"):
        _recover_groups(editor, node)
        _shape_kernel(editor, node)


def _planar_convolution(editor: Editor, node: Node, layout: str) -> None:
    kernel, x = operands(node, 2)
    if node.attributes.get("transpose"):
        raise ConvertorError("is transposed, which CNTK's 2-D convolution cannot be")
    planes = _planes(editor, x, layout)
    window, strides = (planes.spatial(attribute(node, name)) for name in ("window", "strides"))
    channels, maps = planes.channels, math.prod(attribute(node, "maps"))
    if math.prod(shape_of(kernel)) != maps * channels * math.prod(window):
        raise ConvertorError(
            f"has a kernel of shape {text(shape_of(kernel))} for {maps} maps of {text((channels, *window))}"
        )
    if planes.is_hwc:
        kernel = editor.rearranged(kernel, (channels, *window, maps), (3, 0, 1, 2))
    else:
        kernel = editor.rearranged(kernel, (maps, channels, *window))
    geometry: dict[str, Any] = {"window": (channels, *window), "maps": (maps, 1, 1), "strides": (channels, *strides)}
    if any(node.attributes.get("auto_pad", ())[-1:]):
        if editor.version >= 5 and not planes.is_hwc:
            geometry["auto_pad"] = (False, True, True)
        else:
            # The front padding is half the window. Before version 5, an even window also gave one more output.
            geometry["lower_pad"] = (0, *(size // 2 for size in window))
            geometry["upper_pad"] = (0, *((size - (editor.version >= 5)) // 2 for size in window))
    _finish(editor, node, planes, "Convolution", kernel, planes.value, **geometry)


def _recover_groups(editor: Editor, node: Node) -> None:
    """A v1 file does not store the group count. Derive it from a window with fewer channels than the input."""
    if editor.version < _FIRST_VERSION_WITH_GROUPS or not node.output.uid or node.attributes.get("transpose"):
        return
    window, x = node.attributes["window"], operands(node, 2)[1]
    shape = x.shape or ()
    if len(shape) != len(window) or not isinstance(shape[0], int) or window[0] < 1:
        return
    groups, rest = divmod(shape[0], window[0])
    if groups < 2 or rest or math.prod(node.attributes["maps"]) % groups:
        return
    if len(shape) > 3:  # With fewer axes, CNTK refuses to slide a window along the channels.
        raise ConvertorError(
            f"either has {groups} groups or slides along the channels, and a v1 file does not say which; "
            "convert the model's v2 file"
        )
    node.attributes["groups"] = groups


def _shape_kernel(editor: Editor, node: Node) -> None:
    """Reshape a kernel that is declared as a matrix. Its elements are already in the order (maps, *window)."""
    kernel, x = operands(node, 2)
    declared, window = known_shape(kernel), node.attributes["window"]
    shape = (math.prod(node.attributes["maps"]), *window)
    if declared and len(declared) == 2 and min(shape) > 0 and math.prod(declared) == math.prod(shape):
        node.inputs = [editor.rearranged(kernel, shape), x]


@RULES.on("AveragePooling", "MaxPooling")
def _old_pooling(editor: Editor, node: Node) -> None:
    planes = _planes(editor, operands(node, 1)[0], node.attributes.get("layout", "CHW"))
    window, strides = ((1, *planes.spatial(attribute(node, name))) for name in ("window", "strides"))
    kind = "max" if node.op == "MaxPooling" else "average"
    _finish(editor, node, planes, "Pooling", planes.value, kind=kind, window=window, strides=strides)


@RULES.on("BatchNormalization")
def _batch_normalization(editor: Editor, node: Node) -> None:
    if node.attributes.pop("layout", "CHW") == "CHW" or not node.attributes.get("spatial") or not node.operands:
        return
    x, *statistics = node.operands
    if is_vector(shape_of(x)):
        node.attributes["spatial"] = False
        return
    planes = _planes(editor, x, "HWC")
    _finish(editor, node, planes, node.op, planes.value, *statistics, **node.attributes)
