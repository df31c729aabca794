"""Scales an image of bytes as `resize` in OpenCV 3.1 did, to the bit."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from convertor.data.image_options import Filter
from convertor.ir import Array

# OpenCV computes on bytes in fixed point.
WEIGHT_UNIT = 1 << 11
CUBIC_SHAPE = -0.75
# The cubic filter sums in float32 while it has this many bytes of a row left, and then in integers.
VECTOR_BYTES = 8


def scaled(image: Array, height: int, width: int, filter: Filter, recolour: Callable[[Array], Array]) -> Array:
    """`[height, width, channels]`. `recolour` acts on the old pixels, but only on those that are needed."""
    if image.shape[:2] == (height, width):
        return recolour(image)
    if filter == "nearest":
        return recolour(image[_nearest(image.shape[0], height)[:, None], _nearest(image.shape[1], width)])
    rows, row_weights = _taps(image.shape[0], height, filter)
    columns, column_weights = _taps(image.shape[1], width, filter)
    needed, places = np.unique(rows, return_inverse=True)
    near = recolour(image[needed].take(columns, axis=1))
    across = (near * column_weights[:, :, None]).sum(axis=1, dtype=np.int32)
    lines, weights = across.reshape(len(needed), -1)[places.reshape(rows.shape)], row_weights[:, :, None]
    if filter == "linear":
        result = ((((lines >> 4) * weights) >> 16).sum(axis=0) + 2) >> 2
    else:
        result = ((lines * weights).sum(axis=0, dtype=np.int32) + WEIGHT_UNIT**2 // 2) // WEIGHT_UNIT**2
    if filter == "cubic":
        count = result.shape[1] // VECTOR_BYTES * VECTOR_BYTES
        terms = lines[..., :count].astype(np.float32) * (weights.astype(np.float32) / WEIGHT_UNIT**2)
        result[:, :count] = np.rint(terms[0] + terms[1] + terms[2] + terms[3])
    return result.clip(0, 255).reshape(height, width, -1)


def _nearest(old: int, new: int) -> Array:
    return np.minimum((np.arange(new) * (1 / (new / old))).astype(np.intp), old - 1)


@lru_cache(64)
def _taps(old: int, new: int, filter: Filter) -> tuple[Array, Array]:
    """For each new pixel along an axis, its neighbours among the old ones and their weights: `[taps, new]` each."""
    centres = ((np.arange(new) + 0.5) * (1 / (new / old)) - 0.5).astype(np.float32)
    before = np.floor(centres)
    weights = _WEIGHTS[filter](centres - before)
    neighbours = before.astype(np.intp) + np.arange(len(weights))[:, None] + 1 - len(weights) // 2
    return neighbours.clip(0, old - 1), np.rint(weights * WEIGHT_UNIT).astype(np.int32)


def _cubic(x: Array) -> Array:
    a = CUBIC_SHAPE
    first = ((a * (x + 1) - 5 * a) * (x + 1) + 8 * a) * (x + 1) - 4 * a
    second, third = (((a + 2) * each - (a + 3)) * each * each + 1 for each in (x, 1 - x))
    return np.stack([first, second, third, 1 - first - second - third])


def _lanczos(x: Array) -> Array:
    taps = np.arange(8)[:, None]
    angles = (x + 3 - taps.astype(np.float32)).astype(np.float64) * (-np.pi / 4)
    with np.errstate(all="ignore"):
        weights = (np.sin(angles[0] + taps * (5 * np.pi / 4)) / angles**2).astype(np.float32)
        weights *= 1 / np.cumsum(weights, axis=0)[-1]
    # Where x was rounded up to 1, OpenCV divided by zero, and made the lowest int16 of the NaN.
    weights[np.isnan(weights)] = -(1 << 15) / WEIGHT_UNIT
    return np.where(x < np.finfo(np.float32).eps, taps == 3, weights)


_WEIGHTS: dict[str, Callable[[Array], Array]] = {
    "linear": lambda x: np.stack([1 - x, x]),
    "cubic": _cubic,
    "lanczos": _lanczos,
}
