"""Seeded inputs that both models take."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from convertor.comparison.pairing import matching_axes, vocabulary
from convertor.comparison.streams import CHUNKS, Side, Trial
from convertor.comparison.tracing import PLAIN, Role, role_of
from convertor.core.errors import ConvertorError
from convertor.data.spec import ArraySpec
from convertor.dialects.cntk.evaluation.packing import live_steps
from convertor.dialects.cntk.shapes import BATCH
from convertor.ir import Array, Dim, DType
from convertor.running.runner import Result

GIVE_DATA = "give inputs with --data IN.npz"
_LARGE_SAMPLE, _MOST_ELEMENTS = 100_000, 1 << 29


class Spread(NamedTuple):
    """Plain inputs are normal with this `deviation`, or with `positive` their magnitudes."""

    deviation: float
    batch: int
    positive: bool = False


# Small inputs leave no layer saturated, and large ones, like pixels, wake units that are otherwise dead.
SPREADS = (Spread(1, 3), Spread(0.03, 2), Spread(40, 1, positive=True))


class Recipe(NamedTuple):
    """With `tied`, all sequence axes have the same lengths, and all free sizes are equal."""

    steps: int
    free_size: int
    tied: bool
    numbers: Literal["by role", "flags", "ones"]


def recipes() -> Iterator[Recipe]:
    """From the most telling inputs to the most harmless, for a model that refuses the earlier ones."""
    numbers: Literal["by role", "flags", "ones"]
    for numbers in ("by role", "flags", "ones"):
        for steps, free_size in ((7, 13), (24, 32), (24, 64), (40, 224), (3, 1)):
            yield from (Recipe(steps, free_size, tied, numbers) for tied in (False, True))


class TrialMaker:
    def __init__(self, first: Side, second: Side) -> None:
        self._sides = first, second
        self._members: dict[ArraySpec, list[tuple[Side, ArraySpec]]] = {}
        for side in self._sides:
            for slot, form in side.forms.items():
                self._members.setdefault(form, []).append((side, slot))
        for form in self._members:
            if form.shape is None or form.dtype is None or form.dtype is DType.STRING:
                raise ConvertorError(f"no values can be made up for input {form}", GIVE_DATA)
        self._roles = {form: self._role(form) for form in self._members}
        self._ragged = bool(first.lengths and second.lengths)

    def make(self, recipe: Recipe, spread: Spread, seed: int) -> Trial:
        generator = np.random.default_rng(seed)
        shapes, axes = self._shapes(recipe, spread.batch)
        if sum(math.prod(shape[1:]) for shape in shapes.values()) > _LARGE_SAMPLE:
            shapes, axes = self._shapes(recipe, max(spread.batch - 1, 1))
        lengths: dict[object, Array] = {}
        trial = {}
        for form, shape in shapes.items():
            if math.prod(shape) > _MOST_ELEMENTS:
                raise ConvertorError(f"input {form} is too large to make up", GIVE_DATA)
            role = self._roles[form]
            if role == PLAIN and recipe.numbers != "by role":
                role = Role("flags") if recipe.numbers == "flags" else Role("lengths", 1)
            array = _draw(generator, role, shape, spread, bool(form in axes))
            for _, slot in reversed(self._members[form]):  # Numbers that both can hold.
                if slot.dtype and (slot is form or slot.dtype.is_float):
                    array = array.astype(slot.dtype.numpy)
            if self._ragged and form in axes:
                axis = (*shape[:2], None if recipe.tied else axes[form])
                own = lengths.setdefault(axis, _unequal_lengths(generator, *shape[:2]))
                array[~live_steps(own, shape[1])] = 0
            trial[form] = Result(array, own if self._ragged and form in axes else None)
        return trial

    def _role(self, form: ArraySpec) -> Role:
        members = self._members[form]
        for _, slot in members:
            if words := vocabulary(form, slot):
                return Role("one-hot", words)
            if words := vocabulary(slot, form):
                return Role("ids", words)
        found = (role_of(slot.value, side.runner.model.dialect) for side, slot in members)
        if role := next((role for role in found if role != PLAIN), None):
            return role
        dtypes = {slot.dtype for _, slot in members if slot.dtype and not slot.dtype.is_float}
        return Role("ids", 256) if dtypes == {DType.UINT8} else Role("flags") if dtypes else PLAIN

    def _shapes(self, recipe: Recipe, batch: int) -> tuple[dict[ArraySpec, list[int]], dict[ArraySpec, object]]:
        """The shape of each input, and the sequence axis of those that have one."""
        names = {form: [self._names(form, axis) for axis in range(len(form.shape or ()))] for form in self._members}
        sizes: dict[object, int] = {}
        for each in (each for axes in names.values() for each in axes):
            if fixed := [size for size in each if isinstance(size, int)]:
                sizes |= {name: fixed[0] for name in each if not isinstance(name, int)}
        times = {names[form][1][0] for form, members in self._members.items() if any(slot.timed for _, slot in members)}
        shapes: dict[ArraySpec, list[int]] = {form: [] for form in names}
        for form, axes in names.items():
            for axis, each in enumerate(axes):
                known = [name if isinstance(name, int) else sizes[name] for name in each if _is_known(name, sizes)]
                usual = recipe.steps if each[0] in times else recipe.free_size
                size = known[0] if known else batch if axis == 0 else usual + (not recipe.tied) * len(sizes) % 5
                sizes |= {name: size for name in each if not isinstance(name, int)}
                shapes[form].append(size)
        on_axis = {form: axes[1][0] for form, axes in names.items() if len(axes) > 1 and axes[1][0] in times}
        return shapes, {form: axis for form, axis in on_axis.items() if form.timed or self._is_timed(form, axis)}

    def _is_timed(self, form: ArraySpec, axis: object) -> bool:
        return not isinstance(axis, int) or any(slot.timed for _, slot in self._members[form])

    def _names(self, form: ArraySpec, axis: int) -> list[object]:
        """What each model calls the size of an axis: a number, or a key that is equal for equal sizes."""
        names: list[object] = []
        for side, slot in self._members[form]:
            size: Dim = matching_axes(form, slot).get(axis)
            if isinstance(size, int) and size >= 0:
                names.append(size * (CHUNKS if axis == 1 and form.timed and side.chunk_size else 1))
            elif isinstance(size, str) and size.isidentifier():
                names.append((side, size))
            else:
                names.append(BATCH if axis == 0 else (form, axis))
        return names


def _is_known(name: object, sizes: dict[object, int]) -> bool:
    return isinstance(name, int) or name in sizes


def _unequal_lengths(generator: np.random.Generator, batch: int, width: int) -> Array:
    shortest = min(max(width // 2, CHUNKS), width)
    lengths = generator.integers(shortest, max(width, shortest + 1), batch)
    lengths[generator.integers(batch)] = width
    return lengths


def _draw(generator: np.random.Generator, role: Role, shape: list[int], spread: Spread, timed: bool) -> Array:
    match role.kind:
        case "one-hot":
            words = role.limit or shape[-1]
            rows = np.zeros((math.prod(shape) // words, words), bool)
            rows[np.arange(len(rows)), generator.integers(words, size=len(rows))] = True
            return rows.reshape(shape)
        case "ids":
            return np.asarray(generator.integers(role.limit, size=shape))
        case "lengths":
            return np.asarray(generator.integers(role.limit, size=shape) + 1)
        case "flags":
            flags = np.asarray(generator.random(shape) < 0.7)
            if timed:  # An empty selection is an error.
                flags[:, 0] = True
            return flags
        case "boxes" | "relative boxes":
            corners = generator.uniform(0.05, 0.45, (math.prod(shape) // 4, 4))
            if role.kind == "boxes":  # The far corner, in place of a width and a height.
                corners[:, 2:] += 0.45
            return corners.reshape(shape) * (role.limit or 1)
    numbers = generator.standard_normal(shape, np.float32) * spread.deviation
    return np.asarray(np.abs(numbers) if spread.positive else numbers)
