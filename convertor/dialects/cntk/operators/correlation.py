"""The arithmetic of convolution, as matrix products."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from convertor.dialects.cntk.operators.windows import Slide, at_end, require_modest
from convertor.ir import Array

# The unrolled windows are built in pieces that stay in the cache, but are wide enough for an efficient product.
_PIECE_ELEMENTS = 2**17
_FEWEST_COLUMNS = 768
_LARGE_BATCH = 8


class Correlation:
    """A convolution from `[rows, channels, *sizes]` to `[rows, maps, *positions]`, by unrolling its windows (im2col).

    Both arrays lie in memory with the channels first, so that one product serves the whole batch. The rows of a large
    batch come last, which makes the runs that NumPy copies long. NumPy's elementwise functions keep that order.
    """

    def __init__(self, slides: Sequence[Slide]) -> None:
        self._slides = slides
        self._pads = [slide.fixed_pads for slide in slides]
        self._positions = [count for slide in slides if isinstance(count := slide.positions, int)]
        self._window = [slide.window for slide in slides]
        self._skipped = [slice(max(0, -front), None) for front, _ in self._pads]

    def __call__(self, weights: Array, x: Array) -> Array:
        """`weights` is `[groups, maps of a group, channels of a group, *window]`."""
        rows, channels, rank = len(x), x.shape[1], len(self._slides)
        order = [1, *range(2, 2 + rank)]
        order.insert(1 + rank if rows >= _LARGE_BATCH or rank == 1 else 2, 0)
        inverse = sorted(range(2 + rank), key=order.__getitem__)
        cells = self._padded(x, order, inverse)
        by_row, by_channel, *by_axis = cells.transpose(inverse).strides
        taps = [stride * slide.dilation for stride, slide in zip(by_axis, self._slides, strict=True)]
        moves = [by_row, 0, *(stride * slide.stride for stride, slide in zip(by_axis, self._slides, strict=True))]
        outer = [(rows, 0, *self._positions)[axis] for axis in order[1:]]
        strides = (by_channel, *taps, *(moves[axis] for axis in order[1:]))
        windows: Array = np.ndarray((channels, *self._window, *outer), x.dtype, cells, strides=strides)

        groups, maps = weights.shape[:2]
        matrices = np.require(weights, None, "A").reshape(groups, maps, -1)
        depth, line = matrices.shape[2], math.prod(outer[1:])
        result = np.empty((groups, maps, outer[0] * line), x.dtype)
        pieces = max(1, outer[0] * line // max(_PIECE_ELEMENTS // (groups * depth), _FEWEST_COLUMNS))
        lines = -(-outer[0] // pieces)
        for start in range(0, outer[0], lines):
            piece = windows[(slice(None),) * (1 + rank) + (slice(start, start + lines),)].reshape(groups, depth, -1)
            np.matmul(matrices, piece, out=result[:, :, start * line : (start + lines) * line])
        return result.reshape(groups * maps, *outer).transpose(inverse)

    def _padded(self, x: Array, order: list[int], inverse: list[int]) -> Array:
        """`x` with its padding, contiguous, and with its axes in `order`."""
        x = at_end(x, self._skipped)
        if all(front <= 0 and not back for front, back in self._pads):
            return np.ascontiguousarray(x.transpose(order))
        sizes = list(zip(x.shape[2:], self._pads, strict=True))
        shape = (*x.shape[:2], *(max(0, front) + size + back for size, (front, back) in sizes))
        require_modest(math.prod(shape), x.size)
        cells = np.zeros([shape[axis] for axis in order], x.dtype)
        inside = (slice(max(0, front), max(0, front) + size) for size, (front, _) in sizes)
        at_end(cells.transpose(inverse), inside)[...] = x
        return cells


def transposed_correlation(slides: Sequence[Slide], weights: Array, x: Array) -> Array:
    """The adjoint of a convolution, from `[rows, maps, *positions]` to `[rows, channels, *sizes]`.

    `weights` is `[maps, channels, *window]`. Each position of the window adds its share to the padded result.
    """
    rows, channels, positions = len(x), weights.shape[1], x.shape[2:]
    sizes = [(size, slide.fixed_pads) for slide in slides if isinstance(size := slide.size, int)]
    shape = (rows, channels, *(max(0, front) + size + back for size, (front, back) in sizes))
    require_modest(math.prod(shape), x.size * channels)
    cells, x = np.zeros(shape, x.dtype), x.reshape(rows, len(weights), -1)
    reached = at_end(cells, (slice(max(0, -front), None) for _, (front, _) in sizes))
    for tap in np.ndindex(*weights.shape[2:]):
        met = (
            slice(index * slide.dilation, index * slide.dilation + count * slide.stride, slide.stride)
            for index, count, slide in zip(tap, positions, slides, strict=True)
        )
        at_end(reached, met)[...] += (np.ascontiguousarray(at_end(weights, tap).T) @ x).reshape(rows, -1, *positions)
    return at_end(cells, (slice(max(0, front), max(0, front) + size) for size, (front, _) in sizes))
