"""Two models may take the same input in different layouts: as one-hot rows or ids, or with other axes of size 1."""

from __future__ import annotations

import math
from contextlib import suppress

import numpy as np

from convertor.core.errors import ConvertorError
from convertor.data.spec import ArraySpec
from convertor.dialects.cntk.shapes import text
from convertor.ir import Array, Dim


def vocabulary(dense: ArraySpec, ids: ArraySpec) -> int:
    """The length of the one-hot rows in `dense`, if `ids` takes their indices; otherwise 0."""
    if not (dense.dtype and dense.dtype.is_float and ids.dtype and ids.dtype.numpy.kind == "i"):
        return 0
    words = math.prod(dense.sizes_from(1 + dense.timed)) // max(math.prod(ids.sizes_from(1 + dense.timed)), 1)
    return words if words > 1 else 0


def matching_axes(a: ArraySpec, b: ArraySpec) -> dict[int, Dim]:
    """For the axes of `a` that `b` has too, their size in `b`. Axes of size 1 may be missing from either."""
    ours, theirs = a.dims, b.dims
    if vocabulary(a, b) or vocabulary(b, a):
        return dict(enumerate(theirs[: 1 + (a.timed or b.timed)]))
    if len(ours) == len(theirs):
        return dict(enumerate(theirs))
    axes = [axis for axis, size in enumerate(ours) if size != 1 or axis == 0]
    sizes = [size for axis, size in enumerate(theirs) if size != 1 or axis == 0]
    return dict(zip(axes, sizes, strict=True)) if len(axes) == len(sizes) else dict(enumerate(theirs[: bool(ours)]))


def converted(array: Array, origin: ArraySpec, goal: ArraySpec) -> Array:
    """Turn an array for the input `origin` into one for `goal`, the same input in the other model."""
    if goal.dtype is None or goal.shape is None:
        return array
    lead = array.shape[: 1 + (origin.timed or goal.timed)]
    if words := vocabulary(origin, goal):
        ids = array.reshape(*lead, -1, words).argmax(-1)
        array = ids if len(goal.shape) > len(lead) else ids.reshape(lead)
    elif words := vocabulary(goal, origin):
        array = (array[..., None] == np.arange(words)).reshape(*lead, -1)
    sizes = zip(goal.shape, array.shape, strict=False)
    if array.ndim != len(goal.shape) or any(isinstance(n, int) and n != size for n, size in sizes):
        array = _reshaped(array, origin, goal)
    with np.errstate(over="ignore"):
        return array.astype(goal.dtype.numpy, copy=False)


def _reshaped(array: Array, origin: ArraySpec, goal: ArraySpec) -> Array:
    wanted = goal.dims
    free = [size for declared, size in zip(origin.dims, array.shape, strict=False) if not isinstance(declared, int)]
    sizes = iter(free if len(free) == sum(not isinstance(size, int) for size in wanted) else [])
    with suppress(ValueError):
        result = array.reshape([size if isinstance(size, int) else next(sizes, -1) for size in wanted])
        if result.ndim != array.ndim or result.shape[:1] == array.shape[:1]:  # Samples must not become steps.
            return result
    raise ConvertorError(f"input {goal.name!r} takes {text(wanted)}, but is given {text(array.shape)}")
