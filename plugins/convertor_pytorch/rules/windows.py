"""The window of a convolution or pooling in PyTorch's terms."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from convertor import require
from convertor.ir import Node
from convertor.onnx import Window
from convertor_pytorch.program import tuple_text
from convertor_pytorch.syntax import Formula
from convertor_pytorch.translator import Translator


def window_of(node: Node) -> Window:
    """The node's window. It rounds up only if that may add a position."""
    window = Window.of(node)
    require(len(window.axes) <= 3, f"its window has {len(window.axes)} axes, and PyTorch's have at most 3")
    plain = tuple(replace(axis, ceil=False) for axis in window.axes)
    pairs = zip(window.axes, plain, strict=True)
    rounds = any(axis.ceil and axis.positions in (None, (other.positions or 0) + 1) for axis, other in pairs)
    return window if rounds else replace(window, axes=plain)


def even_padding(window: Window, *, ceil: bool = False) -> list[int] | None:
    """A padding for both sides that gives the same windows, with the result's size rounded up if `ceil`."""
    fronts = [axis.pads[0] for axis in window.axes if axis.pads]
    if len(fronts) < len(window.axes):
        return None
    for axis, front in zip(window.axes, fronts, strict=True):
        even = replace(axis, pads=(front, front), ceil=ceil)
        is_alike = axis in (even, even.rounded_down())
        if not is_alike and (axis.positions is None or axis.positions != even.positions):
            return None
    return fronts


def padding_text(t: Translator, node: Node, window: Window) -> str:
    """The argument of F.pad after which the windows need neither padding nor rounding up."""
    return widths_text(
        axis.rounded_down().fixed_pads if axis.pads else window.same_pads(axis, Formula(size), Formula.maximum)
        for axis, size in zip(window.axes, t.shape(node.operands[0])[2:], strict=True)
    )


def widths_text(pairs: Iterable[tuple[object, object]]) -> str:
    """F.pad begins with the last axis."""
    return tuple_text(width for pair in reversed(list(pairs)) for width in pair)
