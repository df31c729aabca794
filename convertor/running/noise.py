"""Simulated rounding errors, with which a comparison finds out how far rounding alone can move a result."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from convertor.dialects.cntk.operator import Operator
from convertor.ir import Array

# Runtimes compute a sigmoid and the like to an absolute error, which is large for a result near 0.
_ABSOLUTE = 0.25
# In float32 a saturating function may be off by 1e-4 of its result. More than that is a lost value, not rounding.
_LARGEST_RELATIVE = 50
# A weight that is a whole multiple of 1/256 counts as exact.
_EXACT_DENOMINATOR = 256
_BLOCK = 1 << 12


@dataclass
class Noise:
    """Random errors of the relative `size`, for one run. The same seed with the opposite size mirrors them.

    With `loses_tiny_values`, functions such as the sigmoid get their full absolute error even for a result near 0.
    """

    size: float
    seed: int
    loses_tiny_values: bool = False
    _generator: np.random.Generator = field(init=False)

    def __post_init__(self) -> None:
        self._generator = np.random.default_rng(self.seed)

    def added_to(self, array: Array) -> Array:
        return self._added(array, _magnitudes(array))

    def added_to_result(self, operator: Operator, rows: Array) -> Array:
        """The result of a `cntk` node, with the errors by which two correct implementations of it may differ."""
        if operator.is_exact:
            return rows
        if self.loses_tiny_values and (operator.saturates or operator.cancels):
            return self._added(rows, np.maximum(np.abs(rows), _ABSOLUTE))
        if operator.saturates:
            return self._added(rows, np.minimum(_LARGEST_RELATIVE * np.abs(rows), _ABSOLUTE))
        scale = _magnitudes(rows)
        if operator.sums:
            if (scale != np.abs(rows)).any() and _has_inexact_weights(operator):  # The sum is whole only by chance.
                scale = np.abs(rows)
            # A sum that happens to be small has the error of its neighbours.
            axes = tuple(range(1, rows.ndim)) or 0
            scale = scale + (scale > 0) * scale.mean(axes, np.float64, keepdims=True).astype(scale.dtype)
        return self._added(rows, scale)

    def _added(self, array: Array, scale: Array) -> Array:
        with np.errstate(all="ignore"):
            errors = (self._generator.random(array.shape, np.float32) - 0.5) * (2 * self.size) * scale
            return np.where(np.isfinite(errors), array + errors, array).astype(array.dtype, copy=False)


def _magnitudes(array: Array) -> Array:
    """The magnitudes, but 0 for whole numbers: those are exact, and may be indices or flags."""
    return np.abs(array) * (array != np.rint(array))


def _has_inexact_weights(operator: Operator) -> bool:
    """Whether products with the stored weights are rounded. Those with whole numbers, halves and the like are not."""
    weights = (value.tensor.numpy() for value in operator.node.operands if value.tensor is not None)
    # The first block usually settles it, without a copy of a large matrix.
    blocks = (
        each.flat[at : at + _BLOCK] * _EXACT_DENOMINATOR for each in weights for at in range(0, each.size, _BLOCK)
    )
    return any((block != np.rint(block)).any() for block in blocks)
