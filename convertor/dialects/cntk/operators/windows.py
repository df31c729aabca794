"""The geometry that convolution and pooling share: the positions and padding of a sliding window on each axis."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from convertor.core.errors import ConvertorError, require
from convertor.dialects.cntk.shapes import text
from convertor.ir import Array, Dim, Shape

# CNTK addresses the cells of a sample with 32-bit integers.
_CELL_LIMIT = 2**31
_Entry = TypeVar("_Entry")


class Slide(NamedTuple):
    """How a window slides along one axis of `size` cells.

    At output position o, element j of the window reads input cell o·stride - front padding + j·dilation.
    """

    size: Dim
    window: int
    stride: int = 1
    auto_pad: bool = False
    lower: int = 0
    upper: int = 0
    dilation: int = 1
    ceil: bool = False

    @property
    def extent(self) -> int:
        return (self.window - 1) * self.dilation + 1

    @property
    def total_padding(self) -> int:
        """The padding p for which the output size is `(size + p - extent) // stride + 1`, at any size."""
        padding = self.extent - 1 if self.auto_pad else self.lower + self.upper
        return padding + (self.stride - 1) * self.ceil

    @property
    def positions(self) -> Dim:
        if isinstance(self.size, int):
            return (self.size + self.total_padding - self.extent) // self.stride + 1
        return self.size if self.stride == 1 and self.total_padding == self.extent - 1 else None

    @property
    def pads(self) -> tuple[int, int] | None:
        """The padding in front and behind; None if it depends on a free size. Negative padding skips cells."""
        front = (self.extent - 1) // 2 if self.auto_pad else self.lower
        size, positions = self.size, self.positions
        if not (isinstance(size, int) and isinstance(positions, int)):
            return None if self.auto_pad and self.stride > 2 else (front, self.total_padding - front)
        span = (positions - 1) * self.stride
        if self.auto_pad:  # The windows' centres are centred on the input.
            front -= math.trunc((size - 1 - span) / 2)
        back = span + self.extent - size - front
        # Padding that no window reads does no harm, and some runtimes take only symmetric padding.
        return front, max(0, front if back <= front < back + self.stride else back)

    @property
    def fixed_pads(self) -> tuple[int, int]:
        pads = self.pads
        if pads is None:
            raise ConvertorError("its padding depends on a free size", "fix the size with --dim")
        return pads

    @property
    def overhang(self) -> tuple[int, int]:
        """How far a transposed convolution's windows reach beyond its output, in front and behind."""
        size, positions = self.size, self.positions
        if isinstance(size, int) and isinstance(positions, int):
            front = self.fixed_pads[0]
            return front, (positions - 1) * self.stride + self.extent - size - front
        # An output of free size ends with its last window, so the stride does not shift the padding.
        return self._replace(stride=1).fixed_pads

    @property
    def is_identity(self) -> bool:
        return self.window == self.stride == 1 and self.pads == (0, 0)

    @property
    def is_whole(self) -> bool:
        """Whether the window has a single position, which covers the whole axis."""
        return self.window == self.size and self.dilation == self.positions == 1 and self.fixed_pads[0] == 0


def extended(entries: tuple[_Entry, ...], window_rank: int, defaults: Sequence[_Entry]) -> tuple[_Entry, ...]:
    """Extend a list at its front: with its first entry up to the window's rank, and then with `defaults`."""
    require(0 < len(entries) <= len(defaults), f"its list {list(entries)} does not fit {len(defaults)} axes")
    entries = entries[:1] * (window_rank - len(entries)) + entries
    return (*defaults[: len(defaults) - len(entries)], *entries)


def require_range(name: str, entries: Sequence[int], lowest: int) -> None:
    if not all(lowest <= entry < _CELL_LIMIT for entry in entries):
        raise ConvertorError(f"its {name} cannot be {list(entries)}")


def require_fit(slides: Sequence[Slide]) -> None:
    if any(isinstance(count := slide.positions, int) and count < 1 for slide in slides):
        extents, sizes = tuple(slide.extent for slide in slides), tuple(slide.size for slide in slides)
        raise ConvertorError(f"its window {text(extents)} does not fit in {text(sizes)}")
    padded = [slide.total_padding + (slide.size if isinstance(slide.size, int) else 1) for slide in slides]
    require(math.prod(padded) < _CELL_LIMIT, "its padded sample has more cells than CNTK can address")


def fixed(shape: Shape, what: str) -> tuple[int, ...]:
    sizes = tuple(size for size in shape if isinstance(size, int))
    if len(sizes) < len(shape):
        raise ConvertorError(f"{what} has the free shape {text(shape)}", "fix the sizes with --dim")
    return sizes


def require_modest(cells: int, given: int) -> None:
    """Refuse an allocation that is out of all proportion to the input, as a damaged attribute may ask for."""
    require(cells <= 2**24 + 1024 * given, f"it would spread {given} values over {cells} cells")


def at_end(x: Array, indices: Iterable[int | slice]) -> Array:
    """A view of `x` with its last axes indexed."""
    last = tuple(indices)
    return x[(slice(None),) * (x.ndim - len(last)) + last]


def padded_cells(x: Array, slides: Sequence[Slide], fill: float) -> Array:
    """`x` with its last axes padded or cut, so that the first window starts at index 0."""
    pads = [slide.fixed_pads for slide in slides]
    x = at_end(x, (slice(max(0, -front), None) for front, _ in pads))
    widths = [(0, 0)] * (x.ndim - len(pads)) + [(max(0, front), back) for front, back in pads]
    shape = tuple(size + front + back for size, (front, back) in zip(x.shape, widths, strict=True))
    if shape == x.shape:
        return x
    require_modest(math.prod(shape), x.size)
    cells = np.full_like(x, fill, shape=shape)  # This keeps the order in which x lies in memory.
    cells[tuple(slice(front, front + size) for size, (front, _) in zip(x.shape, widths, strict=True))] = x
    return cells


def widened(x: Array) -> Array:
    """`x` in at least float32, because sums of float16 are inaccurate."""
    return x.astype(np.promote_types(x.dtype, np.float32), copy=False)
