"""Tells a fault from what rounding alone can do.

The first model is run again with errors the size of rounding in every node. An element that moves that far by itself,
because it lies at a tie, at a jump or in an ill-conditioned sum, is no evidence against the second model.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from convertor.comparison.measuring import Gap, gap_between
from convertor.comparison.precision import Precision
from convertor.comparison.sides import Side, Trial
from convertor.errors import ConvertorError
from convertor.ir import Array, Value
from convertor.running.runner import Noise, Result

# Each draw is also run mirrored, so that a near tie falls both ways.
_DRAWS = 6
_MARGIN = 2


class Suspect(NamedTuple):
    """A value that is beyond its tolerance."""

    expected: Result
    gap: Gap
    precision: Precision


def unexplained(side: Side, trial: Trial, suspects: Mapping[Value, Suspect]) -> list[Value]:
    """The suspects that rounding does not account for."""
    remaining = {
        value: np.where(each.gap.errors > each.gap.allowed(each.precision), each.gap.errors, 0)
        for value, each in suspects.items()
    }
    for size in sorted({each.precision.noise for each in suspects.values()} - {0}):
        for noise in (Noise(sign * size, seed) for seed in range(_DRAWS) for sign in (1, -1)):
            if not (wanted := [value for value in remaining if suspects[value].precision.noise == size]):
                break
            try:
                results = side.run(trial, wanted, noise)
            except ConvertorError:  # The noise emptied a selection, or the like.
                continue
            for value in wanted:
                if _explain(suspects[value], results[value], remaining[value]):
                    del remaining[value]
    return list(remaining)


def _explain(suspect: Suspect, disturbed: Result, errors: Array) -> bool:
    """Strike out the errors that this run matches, and say whether none is left."""
    own = gap_between(suspect.expected, disturbed)
    if own.misfit or suspect.gap.misfit:  # A decoder that stops a step earlier changes even the shape.
        return bool(own.misfit)
    moved = own.errors
    if moved.size != errors.size:  # Only the second model knows which steps are padding.
        moved = gap_between(suspect.expected._replace(lengths=suspect.gap.lengths), disturbed).errors
    errors[errors <= suspect.gap.allowed(suspect.precision) + _MARGIN * moved] = 0
    return not errors.any()
