"""The sliding window of a convolution or pooling, and its padding in PyTorch's terms."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from convertor.ir import Node, Shape
from convertor_pytorch.program import tuple_text
from convertor_pytorch.translator import Size, Translator
from convertor_pytorch.values import dims, require


@dataclass
class Window:
    sizes: Shape
    kernel: list[int]
    strides: list[int]
    dilations: list[int]
    fronts: list[Size]
    backs: list[Size]
    ceil: bool = False
    """Whether ceil_mode may add a window that reaches beyond the padding."""

    @classmethod
    def of(cls, t: Translator, node: Node, kernel: Sequence[int]) -> Window:
        x, axes, given = node.operands[0], len(kernel), node.attributes
        require(1 <= axes <= 3, f"its window has {axes} axes, and PyTorch's have at most 3")
        pads = list(given.get("pads") or [0] * 2 * axes)
        strides, dilations = (list(given.get(name) or [1] * axes) for name in ("strides", "dilations"))
        window = cls(dims(x)[2:], list(kernel), strides, dilations, pads[:axes], pads[axes:])
        mode = given.get("auto_pad", "NOTSET")
        if mode in ("SAME_UPPER", "SAME_LOWER") and node.op != "ConvTranspose":
            halves = [_same(*each) for each in zip(t.shape(x)[2:], window.extents, strides, strict=True)]
            smaller, larger = ([pair[side] for pair in halves] for side in (0, 1))
            window.fronts, window.backs = (smaller, larger) if mode == "SAME_UPPER" else (larger, smaller)
        elif given.get("ceil_mode"):
            counts = [[window.positions(i, window.backs[i], ceil) for i in range(axes)] for ceil in (False, True)]
            window.ceil = None in counts[0] or counts[0] != counts[1]
        return window

    @property
    def extents(self) -> list[int]:
        return [(size - 1) * dilation + 1 for size, dilation in zip(self.kernel, self.dilations, strict=True)]

    @property
    def is_padded(self) -> bool:
        return any(each != 0 for each in (*self.fronts, *self.backs))

    @property
    def pads(self) -> str:
        """The argument of F.pad, which begins with the last axis."""
        return tuple_text(each for pair in zip(self.fronts[::-1], self.backs[::-1], strict=True) for each in pair)

    def symmetric(self, *, as_ceil: bool = False) -> list[int] | None:
        """A padding for both sides that gives the same windows, with the output's size rounded up if `as_ceil`."""
        fronts = [front for front in self.fronts if isinstance(front, int)]
        if len(fronts) < len(self.fronts):
            return None
        for axis, (front, back) in enumerate(zip(fronts, self.backs, strict=True)):
            if (front, as_ceil) != (back, self.ceil):
                count = self.positions(axis, back, self.ceil)
                if count is None or count != self.positions(axis, front, as_ceil):
                    return None
        return fronts

    def positions(self, axis: int, back: Size, ceil: bool) -> int | None:
        size, front, stride = self.sizes[axis], self.fronts[axis], self.strides[axis]
        if not (isinstance(size, int) and isinstance(front, int) and isinstance(back, int)):
            return None
        count = (size + front + back - self.extents[axis] + (stride - 1) * ceil) // stride + 1
        return count - (ceil and (count - 1) * stride >= size + front)


def _same(size: Size, extent: int, stride: int) -> tuple[Size, Size]:
    """The smaller and the larger half of the padding that gives ceil(size / stride) positions."""
    if isinstance(size, int) or stride == 1:
        total = max(extent - 1 - ((size - 1) % stride if isinstance(size, int) else 0), 0)
        return total // 2, (total + 1) // 2
    text = f"max({extent - 1} - ({size} - 1) % {stride}, 0)"
    return f"{text} // 2", f"({text} + 1) // 2"
