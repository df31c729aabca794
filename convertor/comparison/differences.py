"""How far two arrays are apart."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from convertor.comparison.tolerances import Precision
from convertor.dialects.cntk.shapes import text
from convertor.ir import Array
from convertor.running.runner import Result


@dataclass(frozen=True)
class Gap:
    """`errors` is flat, and infinite where a NaN or an infinity is not matched. With a `misfit` there are none."""

    expected: Array
    actual: Array
    errors: Array
    misfit: str = ""
    lengths: Array | None = None

    @property
    def magnitude(self) -> float:
        return _largest_finite(np.abs(self.expected))

    @property
    def largest(self) -> float:
        return _largest_finite(self.errors)

    def allowed(self, precision: Precision) -> float:
        return precision.atol + precision.rtol * self.magnitude

    def exceeds(self, precision: Precision) -> bool:
        return bool(self.misfit or (self.errors > self.allowed(precision)).any())

    def is_rearrangement(self, precision: Precision) -> bool:
        """Whether the two hold the same numbers in another order."""
        ordered = (Result(np.sort(each, axis=None)) for each in (self.expected, self.actual))
        return not self.misfit and not gap_between(*ordered).exceeds(precision)

    def describe(self, precision: Precision) -> str:
        if self.misfit:
            return self.misfit
        if np.isinf(self.errors).any():
            at = self.errors.argmax()
            return f"{self.actual.flat[at]:.3g} stands in place of {self.expected.flat[at]:.3g}"
        return f"the error is {self.largest:.3g}, where {self.allowed(precision):.3g} is allowed"

    def top_matches(self) -> Array | None:
        """For each sample or step, whether its largest element is the same one; None unless it is a vector."""
        if self.misfit or sum(size > 1 for size in self.expected.shape[1:]) != 1:
            return None
        expected, actual = (each.reshape(len(each), -1).argmax(1) for each in (self.expected, self.actual))
        return np.asarray(expected == actual)


def _largest_finite(array: Array) -> float:
    return float(array.max(initial=0, where=np.isfinite(array)))


def _misfit(reason: str) -> Gap:
    return Gap(np.zeros(0), np.zeros(0), np.zeros(0), reason)


def gap_between(expected: Result, actual: Result, *, any_shape: bool = False) -> Gap:
    """Padding is left out, and axes of size 1 do not count; with `any_shape`, only the number of elements does."""
    a, b = _numbers(expected.array), _numbers(actual.array)
    if a is None or b is None:
        same = repr(_listed(expected.array)) == repr(_listed(actual.array))
        return _misfit("" if same else "the values are not equal")
    if a.size != b.size or not (any_shape or a.squeeze().shape == b.squeeze().shape):
        return _misfit(f"the shape is {text(b.shape)} in place of {text(a.shape)}")
    if expected.lengths is None:
        lengths, shape = actual.lengths, a.shape if actual.lengths is None else b.shape
    elif actual.lengths is None or np.array_equal(expected.lengths, actual.lengths):
        lengths, shape = expected.lengths, a.shape
    else:
        return _misfit(f"the lengths are {text(tuple(actual.lengths))} in place of {text(tuple(expected.lengths))}")
    a, b = (Result(each.reshape(shape), lengths).live for each in (a, b))
    with np.errstate(all="ignore"):
        errors = np.abs(a - b).reshape(-1)
    if not math.isfinite(errors.max(initial=0)):
        matched = ((a == b) | (np.isnan(a) & np.isnan(b))).reshape(-1)
        errors = np.where(matched, 0, np.where(np.isnan(errors), np.inf, errors))
    return Gap(a, b, errors, lengths=lengths)


def _numbers(value: Any) -> Array | None:
    """Floats for an array, or for the lists and maps of them that ONNX may give; None for text."""
    if isinstance(value, list | dict):
        parts = [_numbers(each) for each in (value.values() if isinstance(value, dict) else value)]
        numbers = [part.reshape(-1) for part in parts if part is not None]
        return np.concatenate([np.zeros(0), *numbers]) if len(numbers) == len(parts) else None
    array = np.asarray(value)
    if array.dtype.kind in "OSU":
        return None
    return array if array.dtype.kind == "c" or array.dtype == np.float32 else array.astype(np.float64)


def _listed(value: Any) -> Any:
    if isinstance(value, list):
        return [_listed(each) for each in value]
    return value.tolist() if isinstance(value, np.ndarray) else value
