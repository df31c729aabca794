"""Tells a fault from what rounding alone can do.

The first model is run again with errors the size of rounding in every node. An element that moves that far by itself,
because it lies at a tie, at a jump or in an ill-conditioned sum, is no evidence against the second model.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from convertor.comparison.differences import Gap, gap_between
from convertor.comparison.streams import Side, Trial
from convertor.comparison.tolerances import Precision
from convertor.core.errors import ConvertorError
from convertor.ir import Value
from convertor.running.noise import Noise
from convertor.running.runner import Result

# Each draw is also run mirrored, so that a near tie falls both ways.
_DRAWS = 6
_MARGIN = 2
_JUMP = 10


class Suspect(NamedTuple):
    """A value that is beyond its tolerance."""

    expected: Result
    gap: Gap
    precision: Precision


class _Case:
    """The errors of a suspect that are still to be explained, with a row for each sample or step."""

    def __init__(self, suspect: Suspect) -> None:
        self._suspect, self._allowed = suspect, suspect.gap.allowed(suspect.precision)
        self._rows = max((*suspect.gap.expected.shape, 1)[0], 1)
        errors = suspect.gap.errors.reshape(self._rows, -1)
        self._errors = np.where(errors > self._allowed, errors, 0)
        self._jumped, self._reach = np.zeros((self._rows, 1), bool), np.zeros((self._rows, 1))

    def is_explained_with(self, disturbed: Result) -> bool:
        """Strike out the errors that this run matches, and say whether none is left."""
        expected, gap, _ = self._suspect
        own = gap_between(expected._replace(lengths=gap.lengths) if expected.lengths is None else expected, disturbed)
        if own.misfit or gap.misfit:  # A decoder that stops a step earlier changes even the shape.
            return bool(own.misfit)
        moved, errors = own.errors.reshape(self._errors.shape), self._errors
        matched = errors <= self._allowed + _MARGIN * moved
        # Of many scores that tie, any may win. It is enough to see that the loser of the second model can lose.
        self._jumped |= (matched & (errors > _JUMP * self._allowed) & np.isfinite(errors)).any(1, keepdims=True)
        self._reach = np.maximum(self._reach, moved.max(1, keepdims=True, initial=0, where=np.isfinite(moved)))
        errors[matched | (self._jumped & (errors <= _MARGIN * self._reach))] = 0
        return not errors.any()


def unexplained(side: Side, trial: Trial, suspects: Mapping[Value, Suspect]) -> list[Value]:
    """The suspects that rounding does not account for."""
    remaining = {value: _Case(each) for value, each in suspects.items()}
    for size in sorted({each.precision.noise for each in suspects.values()} - {0}):
        for noise in (Noise(sign * size, seed, True) for seed in range(_DRAWS) for sign in (1, -1)):
            if not (wanted := [value for value in remaining if suspects[value].precision.noise == size]):
                break
            try:
                results = side.run(trial, wanted, noise)
            except ConvertorError:  # The noise emptied a selection, or the like.
                continue
            for value in wanted:
                if remaining[value].is_explained_with(results[value]):
                    del remaining[value]
    return list(remaining)
