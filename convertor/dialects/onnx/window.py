"""The sliding window of a convolution or a pooling node."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from convertor.core.errors import require
from convertor.ir import Array, Dim, Node

_SAME = ("SAME_UPPER", "SAME_LOWER")


@dataclass(frozen=True)
class WindowAxis:
    """One spatial axis. At position p, tap j of the window reads the cell `p * stride - front + j * dilation`.

    In a ConvTranspose, `size` counts the positions, and the padding is cut off the result. There a negative padding
    behind adds cells, and `output_padding` is already taken off it.
    """

    size: Dim
    kernel: int
    stride: int = 1
    dilation: int = 1
    pads: tuple[int, int] | None = (0, 0)
    """The padding in front and behind. None if it depends on a free size: `Window.same_pads` has the formula."""
    ceil: bool = False
    """Whether a last window may reach beyond the padding, as with `ceil_mode`."""

    @property
    def extent(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def fixed_pads(self) -> tuple[int, int]:
        require(self.pads, "its padding depends on a free size", "fix the size with --dim")
        assert self.pads
        return self.pads

    @property
    def positions(self) -> int | None:
        """The size of the result. Rounding up adds no window that would start behind the input."""
        if not isinstance(self.size, int):
            return None
        front, back = self.fixed_pads
        count = (self.size + front + back - self.extent + (self.stride - 1) * self.ceil) // self.stride + 1
        return count - (self.ceil and (count - 1) * self.stride >= self.size + front)

    @property
    def transposed_size(self) -> int | None:
        """The size of a ConvTranspose's result."""
        if not isinstance(self.size, int):
            return None
        return (self.size - 1) * self.stride + self.extent - sum(self.fixed_pads)

    def rounded_down(self) -> WindowAxis:
        """The same windows without `ceil`, by more padding behind. An average must not count what is added."""
        if not self.ceil:
            return self
        front, back = self.fixed_pads
        if isinstance(self.size, int) and (positions := self.positions) is not None:
            back = max(back, (positions - 1) * self.stride + self.extent - self.size - front)
        else:
            back += self.stride - 1
        return replace(self, pads=(front, min(back, self.extent - 1)), ceil=False)

    def counted_taps(self, *, include_pad: bool) -> Array:
        """For each position on an axis of fixed size, the number of cells that an average is taken over."""
        assert isinstance(self.size, int) and self.positions is not None
        front, back = self.fixed_pads
        starts = np.arange(self.positions) * self.stride - front
        edges = (-front, self.size + back) if include_pad else (0, self.size)
        first, stop = (np.clip(-((starts - edge) // self.dilation), 0, self.kernel) for edge in edges)
        return np.asarray(stop - first)


@dataclass(frozen=True)
class Window:
    """The window of a Conv, a ConvTranspose or a pooling node, with `auto_pad` and `output_shape` worked out."""

    axes: tuple[WindowAxis, ...]
    auto_pad: str = "NOTSET"

    @classmethod
    def of(cls, node: Node, sizes: Sequence[Dim] | None = None, kernel: Sequence[Dim] | None = None) -> Window:
        """`sizes` and `kernel` are the spatial sizes of the input and the weights, if the caller knows them better."""
        given = node.attributes
        if kernel is None:
            kernel = given.get("kernel_shape") or _spatial_sizes(node, 3 if node.op == "QLinearConv" else 1)
        widths = [width for width in kernel if isinstance(width, int)]
        rank = len(widths)
        require(0 < rank == len(kernel), "the size of its window is unknown")
        sizes = (_spatial_sizes(node, 0) or [None] * rank) if sizes is None else sizes
        strides, dilations = (given.get(name) or [1] * rank for name in ("strides", "dilations"))
        auto_pad = given.get("auto_pad") or "NOTSET"
        require(auto_pad in ("NOTSET", "VALID", *_SAME), f"its auto_pad cannot be {auto_pad!r}")
        pads = (auto_pad == "NOTSET" and given.get("pads")) or [0] * 2 * rank
        fits = len(sizes) == len(strides) == len(dilations) == rank and len(pads) == 2 * rank
        require(fits and min(*widths, *strides, *dilations) > 0 and min(pads) >= 0, "its window does not fit its input")
        # With VALID, the operator's text rounds down. ONNX Runtime and ONNX's shape inference obey ceil_mode.
        ceil = bool(given.get("ceil_mode")) and auto_pad not in _SAME
        pairs = zip(pads[:rank], pads[rank:], strict=True)
        window = cls(tuple(map(WindowAxis, sizes, widths, strides, dilations, pairs, [ceil] * rank)), auto_pad)
        if node.op == "ConvTranspose":
            return window._transposed(given.get("output_padding") or [0] * rank, given.get("output_shape"))
        if auto_pad not in _SAME:
            return window
        # ONNX's formula then gives negative padding. ONNX Runtime shifts the windows by it, and other runtimes do not.
        harmless = (2 if "Conv" in node.op else 1) + (auto_pad == "SAME_LOWER")
        agreed = all(_cells_left_over(axis) <= harmless for axis in window.axes)
        require(agreed, "its auto_pad leaves cells behind the last window, where runtimes disagree")
        return replace(window, axes=tuple(map(window._padded, window.axes)))

    @property
    def pads(self) -> tuple[int, ...]:
        """The padding as ONNX's attribute lists it: all fronts, then all backs."""
        return tuple(axis.fixed_pads[side] for side in (0, 1) for axis in self.axes)

    def same_pads(self, axis: WindowAxis, size: Any, maximum: Callable[[Any, int], Any] = max) -> tuple[Any, Any]:
        """The padding that gives `ceil(size / stride)` positions. `size` may be an expression with `+ - % //`."""
        return self._halves(maximum(axis.extent - 1 - (size - 1) % axis.stride, 0))

    def _halves(self, total: Any) -> tuple[Any, Any]:
        smaller, larger = total // 2, (total + 1) // 2
        return (smaller, larger) if self.auto_pad == "SAME_UPPER" else (larger, smaller)

    def _padded(self, axis: WindowAxis) -> WindowAxis:
        if isinstance(axis.size, int):
            return replace(axis, pads=self.same_pads(axis, axis.size))
        return replace(axis, pads=self.same_pads(axis, 1) if axis.stride == 1 or axis.extent == 1 else None)

    def _transposed(self, extra: Sequence[int], output_shape: Sequence[int] | None) -> Window:
        rank = len(self.axes)
        wanted = output_shape[-rank:] if output_shape else [None] * rank  # Some exporters list all axes.
        require(len(extra) == len(wanted) == rank, "its lists differ in length")
        return replace(self, axes=tuple(map(self._cut, self.axes, extra, wanted)))

    def _cut(self, axis: WindowAxis, extra: int, wanted: int | None) -> WindowAxis:
        front, back = axis.fixed_pads
        if wanted is not None:
            require(isinstance(axis.size, int), "it has an output_shape, and an input of a free size")
            assert isinstance(axis.size, int)
            surplus = (axis.size - 1) * axis.stride + axis.extent + extra - wanted
            require(surplus > -axis.stride, "its output shape is too large")
            front, back = self._halves(surplus) if surplus >= 0 else (0, surplus)
        elif self.auto_pad in _SAME:
            front, back = self._halves(max(axis.extent + extra - axis.stride, 0))
        return replace(axis, pads=(front, back - extra))


def _cells_left_over(axis: WindowAxis) -> int:
    return ((axis.size - 1) % axis.stride + 1 if isinstance(axis.size, int) else axis.stride) - axis.extent


def _spatial_sizes(node: Node, position: int) -> Sequence[Dim]:
    value = node.input(position)
    return ((value and value.shape) or ())[2:]
