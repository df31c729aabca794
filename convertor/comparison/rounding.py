"""Decides whether a difference is a fault, or can be explained by rounding errors.

The first model is run again with errors the size of rounding in every node. An element that moves that far by itself,
because it lies at a tie, at a jump or in an ill-conditioned sum, is no evidence against the second model.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from convertor.comparison.differences import Difference, difference
from convertor.comparison.tolerances import Tolerance
from convertor.core.errors import ConvertorError
from convertor.ir import Array, Value
from convertor.running.noise import Noise
from convertor.running.runner import Feeds, Result, Runner

# Each draw is also run mirrored, so that a near tie falls both ways.
_DRAWS = 6
_MARGIN = 2
_JUMP = 10
_AMPLIFICATION = 32
# An output whose elements all lie below this gets a smaller absolute tolerance, in proportion.
_TINY = 1e-3


class Suspect(NamedTuple):
    """A value whose error may be beyond its tolerance. `scale` is the largest magnitude that it has had in any run."""

    expected: Result
    difference: Difference
    tolerance: Tolerance
    scale: float = 1

    @property
    def narrowed(self) -> Tolerance:
        share = min(self.scale / _TINY, 1) or 1
        return self.tolerance._replace(atol=self.tolerance.atol * share)

    @property
    def is_beyond_tolerance(self) -> bool:
        return self.difference.exceeds(self.narrowed)

    def describe(self) -> str:
        return self.difference.describe(self.narrowed)


class _Errors:
    """Errors of one value that are still to be explained, with a row for each sample or step."""

    def __init__(self, value: Value, suspect: Suspect, chosen: Array, limits: Array) -> None:
        self.value, self._suspect = value, suspect
        rows = max((*suspect.difference.expected.shape, 1)[0], 1)
        self._errors = np.where(chosen, suspect.difference.errors, 0).reshape(rows, -1)
        self._limits = limits.reshape(rows, -1)
        self._jumped, self._reach = np.zeros((rows, 1), bool), np.zeros((rows, 1))

    def _movement(self, noisy: Result) -> Array | None:
        """How far noise has moved each element. None if it changed the shape, as when a decoder stops earlier."""
        expected = self._suspect.expected
        if expected.lengths is None:
            expected = expected._replace(lengths=self._suspect.difference.lengths)
        moved = difference(expected, noisy)
        return None if moved.mismatch else moved.errors

    def is_within_reach_of(self, noisy: Result) -> bool:
        """Whether this run moved any element as far as the largest error."""
        moved = self._movement(noisy)
        if moved is None or self._suspect.difference.mismatch:
            return moved is None
        return bool((self._errors <= self._limits + _MARGIN**2 * moved.max(initial=0)).all())

    def is_explained_by(self, noisy: Result) -> bool:
        """Clear the errors that this run reproduces, and say whether none is left."""
        moved, errors = self._movement(noisy), self._errors
        if moved is None or self._suspect.difference.mismatch:
            return moved is None
        moved = moved.reshape(errors.shape)
        matched = errors <= self._limits + _MARGIN * moved
        # Of many scores that tie, any may win. It is enough to see that the one that lost in the second model can lose.
        self._jumped |= (matched & (errors > _JUMP * self._limits) & np.isfinite(errors)).any(1, keepdims=True)
        self._reach = np.maximum(self._reach, moved.max(1, keepdims=True, initial=0, where=np.isfinite(moved)))
        errors[matched | (self._jumped & (errors <= _MARGIN * self._reach))] = 0
        return not errors.any()


def unexplained(runner: Runner, feeds: Feeds, suspects: Mapping[Value, Suspect]) -> set[Value]:
    """The suspects whose errors rounding does not account for."""
    # An error that is small beside the value's largest element may also come from a runtime's approximate sigmoid.
    groups: dict[tuple[float, bool], list[_Errors]] = {}
    for value, suspect in suspects.items():
        errors, tolerance = suspect.difference.errors, suspect.tolerance
        limits = np.broadcast_to(suspect.difference.limits(suspect.narrowed), errors.shape)
        large = errors > suspect.difference.overall_limit(tolerance)
        for is_small, chosen in ((False, large), (True, (errors > limits) & ~large)):
            if chosen.any() or (suspect.difference.mismatch and not is_small):
                groups.setdefault((tolerance.noise, is_small), []).append(_Errors(value, suspect, chosen, limits))
    faulty: set[Value] = set()
    for (size, is_small), group in sorted(groups.items(), key=lambda item: item[0]):
        group = [each for each in group if each.value not in faulty]
        faulty |= {each.value for each in (_left_over(runner, feeds, group, size, is_small) if size else group)}
    return faulty


def _left_over(runner: Runner, feeds: Feeds, group: list[_Errors], size: float, is_small: bool) -> list[_Errors]:
    def run(pending: Iterable[_Errors], size: float, seed: int) -> dict[Value, Result]:
        try:
            return runner.run(feeds, [each.value for each in pending], Noise(size, seed, is_small))
        except ConvertorError:  # The noise emptied a selection, or the like.
            return {}

    # An error that even much larger noise does not reach is a plain difference, and needs no further runs.
    plain = group
    for sign in (1, -1):
        results = run(plain, sign * size * _AMPLIFICATION, _DRAWS) if plain else {}
        plain = [each for each in plain if results and not each.is_within_reach_of(results[each.value])]
    pending = [each for each in group if each not in plain]
    for seed in range(_DRAWS):
        for sign in (1, -1):
            results = run(pending, sign * size, seed) if pending else {}
            pending = [each for each in pending if not (results and each.is_explained_by(results[each.value]))]
    return plain + pending
