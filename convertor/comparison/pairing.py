"""Which input or output of one model is which of the other, and how an array for one becomes one for the other."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from convertor.core.errors import ConvertorError, listing
from convertor.core.report import Report
from convertor.data.spec import ArraySpec
from convertor.dialects.cntk.shapes import text
from convertor.ir import Array, Dim


class Pairs(NamedTuple):
    both: list[tuple[ArraySpec, ArraySpec]]
    only_first: list[ArraySpec]
    only_second: list[ArraySpec]


def _uid(slot: ArraySpec) -> str:
    # An export names a value by its uid if it has no name of its own, and v1 stores the uid of the node.
    return (slot.value.uid or slot.name).removesuffix("_Output_0")


def pair_slots(first: Sequence[ArraySpec], second: Sequence[ArraySpec], kind: str, report: Report) -> Pairs:
    """By name, then by uid, then by position."""
    partners: dict[ArraySpec, ArraySpec] = {}
    keys: dict[str, Callable[[ArraySpec], object]] = {
        "name": lambda slot: slot.name,
        "uid": _uid,
        "position": lambda _: 0,
    }
    left, right = list(first), list(second)
    for method, key in keys.items():
        if method == "position":
            found = dict(zip(left, right, strict=True)) if len(left) == len(right) else {}
        else:
            index = {key(slot): slot for slot in right}
            found = {slot: index.pop(key(slot)) for slot in left if key(slot) in index}
        if found and method != "name":
            described = listing(f"{a.name!r} with {b.name!r}" for a, b in found.items())
            report.note(f"paired the {kind}{'s' * (len(found) > 1)} {described} by {method}")
        partners |= found
        taken = set(found.values())
        left, right = [slot for slot in left if slot not in found], [slot for slot in right if slot not in taken]
    if left and right and (kind == "input" or not partners):
        raise ConvertorError(
            f"the {kind}s cannot be paired: {listing(map(str, left))} against {listing(map(str, right))}",
            "--outputs names the nodes to compare",
        )
    return Pairs([(slot, partners[slot]) for slot in first if slot in partners], left, right)


def _fixed_size(slot: ArraySpec) -> int:
    return math.prod(size for size in (slot.shape or ())[1 + slot.timed :] if isinstance(size, int))


def vocabulary(dense: ArraySpec, ids: ArraySpec) -> int:
    """The length of the one-hot rows in `dense`, if `ids` takes their indices; otherwise 0."""
    if not (dense.dtype and dense.dtype.is_float and ids.dtype and ids.dtype.numpy.kind == "i"):
        return 0
    per_step = math.prod(size for size in (ids.shape or ())[1 + dense.timed :] if isinstance(size, int))
    words = _fixed_size(dense) // max(per_step, 1)
    return words if words > 1 else 0


def matching_axes(a: ArraySpec, b: ArraySpec) -> dict[int, Dim]:
    """For the axes of `a` that `b` has too, their size in `b`. Axes of size 1 may be missing from either."""
    ours, theirs = a.shape or (), b.shape or ()
    if vocabulary(a, b) or vocabulary(b, a):
        return dict(enumerate(theirs[: 1 + (a.timed or b.timed)]))
    if len(ours) == len(theirs):
        return dict(enumerate(theirs))
    axes = [axis for axis, size in enumerate(ours) if size != 1 or axis == 0]
    sizes = [size for axis, size in enumerate(theirs) if size != 1 or axis == 0]
    return dict(zip(axes, sizes, strict=True)) if len(axes) == len(sizes) else dict(enumerate(theirs[: bool(ours)]))


def refit(array: Array, origin: ArraySpec, goal: ArraySpec) -> Array:
    """An array for the input `origin` as its partner `goal` takes it."""
    if goal.dtype is None or goal.shape is None:
        return array
    lead = array.shape[: 1 + (origin.timed or goal.timed)]
    if words := vocabulary(origin, goal):
        rows = array.reshape(*lead, -1, words)
        hot = (rows == 1).sum(-1) == (rows != 0).sum(-1)
        if not hot.all() or ((rows != 0).sum(-1) > 1).any():
            raise ConvertorError(f"input {origin.name!r} must hold one-hot rows, since the other model takes ids")
        array = rows.argmax(-1).reshape(*lead, *[-1] * (len(goal.shape) > len(lead)))
    elif words := vocabulary(goal, origin):
        if ((array < 0) | (array >= words)).any():
            raise ConvertorError(f"input {origin.name!r} takes ids from 0 to {words - 1}")
        array = (array[..., None] == np.arange(words)).reshape(*lead, -1)
    if array.ndim != len(goal.shape) or any(isinstance(n, int) and n != size for n, size in _axes(goal, array)):
        array = _reshaped(array, origin, goal)
    with np.errstate(over="ignore"):
        return array.astype(goal.dtype.numpy, copy=False)


def _axes(slot: ArraySpec, array: Array) -> list[tuple[Dim, int]]:
    return list(zip(slot.shape or (), array.shape, strict=False))


def _reshaped(array: Array, origin: ArraySpec, goal: ArraySpec) -> Array:
    wanted = goal.shape or ()
    free = [size for declared, size in _axes(origin, array) if not isinstance(declared, int)]
    sizes = iter(free if len(free) == sum(not isinstance(size, int) for size in wanted) else [])
    with suppress(ValueError):
        result = array.reshape([size if isinstance(size, int) else next(sizes, -1) for size in wanted])
        if result.ndim != array.ndim or result.shape[:1] == array.shape[:1]:  # Samples must not become steps.
            return result
    raise ConvertorError(f"input {goal.name!r} takes {text(wanted)}, but is given {text(array.shape)}")
