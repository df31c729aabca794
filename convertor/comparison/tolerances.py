"""How closely each value can be expected to agree."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from convertor.comparison.model_queries import queries_of
from convertor.core.options import check_tolerances
from convertor.ir import DType, Model, Value, components
from convertor.ir.walk import reads


class Tolerance(NamedTuple):
    """An error may be `atol` plus `rtol` times a value's largest magnitude. Coarser tolerances compare as greater.

    For each element, that magnitude is capped at `spread` times its own or the typical one, so that one huge element
    does not hide errors in the others. `noise` is the relative size of the rounding errors in one node; with 0, no
    error is put down to rounding. `largest` is the largest finite number of the element type.
    """

    rtol: float
    atol: float
    noise: float
    largest: float = math.inf
    spread: float = 8
    exact_integers: bool = True

    def limit(self, magnitude: float) -> float:
        return self.atol + self.rtol * magnitude


EXACT = Tolerance(0, 0, 0)
RANDOM = Tolerance(math.inf, math.inf, 0)
_DEFAULTS = {
    DType.FLOAT64: Tolerance(1e-10, 1e-12, 4e-15),
    DType.FLOAT32: Tolerance(2e-5, 1e-6, 2e-6, 3.4e38),
    DType.FLOAT16: Tolerance(1e-2, 1e-3, 1e-3, 65504),
}
_COARSEST = Tolerance(5e-2, 1e-2, 8e-3, 3.3e38)
# Users take --rtol from the relative error that we print, so it is narrowed only beside a truly huge element.
_SPREAD_OF_GIVEN_RTOL = 1000


@dataclass(frozen=True)
class UserTolerance:
    """--rtol and --atol."""

    rtol: float | None = None
    atol: float | None = None

    def __post_init__(self) -> None:
        check_tolerances(self.rtol, self.atol)

    @property
    def is_given(self) -> bool:
        return self.rtol is not None or self.atol is not None

    def for_output(self, default: Tolerance) -> Tolerance:
        """An --rtol below the default is meant strictly, so no error is then put down to rounding."""
        rtol = default.rtol if self.rtol is None else self.rtol
        atol = default.atol if self.atol is None else self.atol
        return self._with(default, rtol, atol)._replace(noise=default.noise * (rtol >= default.rtol))

    def for_inner(self, default: Tolerance) -> Tolerance:
        """For inner values and parameters, the user's tolerance counts only where it is wider than the default."""
        return self._with(default, max(default.rtol, self.rtol or 0), max(default.atol, self.atol or 0))

    def _with(self, default: Tolerance, rtol: float, atol: float) -> Tolerance:
        spread = _SPREAD_OF_GIVEN_RTOL if rtol > default.rtol else default.spread
        exact_integers = rtol <= default.rtol and atol <= default.atol
        return default._replace(rtol=rtol, atol=atol, spread=spread, exact_integers=exact_integers)


def tolerance_of(dtype: DType | None) -> Tolerance:
    return _DEFAULTS.get(dtype, _COARSEST) if dtype and dtype.is_float else EXACT


def single_run_tolerance(dtype: np.dtype[Any]) -> Tolerance:
    """For results that cannot be computed again with noise. It is wider, to leave room for rounding."""
    return Tolerance(1e-2 if dtype.itemsize == 2 else 1e-4, 0, 0, spread=_SPREAD_OF_GIVEN_RTOL)


def default_tolerances(model: Model) -> dict[Value, Tolerance]:
    """For each value of the main graph, the tolerance of the coarsest element type that went into it."""
    queries = queries_of(model)
    found = {value: _of_type(value) for value in model.graph.values()}
    for component in components(model.graph.nodes):
        coarsest = max(
            [RANDOM if queries.is_random(node) else EXACT for node in component]
            + [tolerance_of(dtype) for node in component for dtype in queries.inner_dtypes(node)]
            + [found.get(value, EXACT) for node in component for value in (*reads(node), *node.results)]
        )
        found.update((value, coarsest) for node in component for value in node.results)
    return found


def _of_type(value: Value) -> Tolerance:
    if value.tensor is not None:  # A single number is a literal, and exact whatever type it is stored in.
        return tolerance_of(value.tensor.dtype) if math.prod(value.tensor.shape) > 1 else EXACT
    return tolerance_of(value.dtype)
