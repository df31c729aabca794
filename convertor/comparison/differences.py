"""How far two arrays are apart, and whether that is within a tolerance."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from convertor.comparison.tolerances import Tolerance, single_run_tolerance
from convertor.dialects.cntk.shapes import text
from convertor.ir import Array
from convertor.running.runner import Result

# Above this, many float32 numbers are whole by chance, so whole values need not be indices.
_LARGEST_INDEX = 1 << 20
_SAMPLE = 1 << 14


@dataclass(frozen=True)
class Difference:
    """`errors` is flat, and infinite where a NaN or an infinity is not matched.

    If the arrays cannot be compared element by element, `mismatch` says why, and the arrays are empty.
    """

    expected: Array
    actual: Array
    errors: Array
    mismatch: str = ""
    lengths: Array | None = None
    has_integer_type: bool = False
    is_text: bool = False

    @cached_property
    def magnitude(self) -> float:
        return _largest_finite(np.abs(self.expected))

    @cached_property
    def largest_error(self) -> float:
        return _largest_finite(self.errors)

    def overall_limit(self, tolerance: Tolerance) -> float:
        """The error that the largest element may have."""
        if tolerance.exact_integers and self._holds_integers:
            return 0
        return tolerance.limit(self.magnitude)

    def limits(self, tolerance: Tolerance) -> Array | float:
        """The error that each element may have, flat. It is less for elements far smaller than the largest."""
        overall = self.overall_limit(tolerance)
        if self.magnitude <= 1 or self.largest_error <= tolerance.limit(1) or not overall:
            return overall
        sizes = np.fmax(np.abs(self.expected).reshape(-1), self._typical_magnitude)
        with np.errstate(all="ignore"):
            return np.fmin(tolerance.atol + tolerance.rtol * np.maximum(tolerance.spread * sizes, 1), overall)

    def exceeds(self, tolerance: Tolerance) -> bool:
        return bool(self.mismatch or (self.errors.any() and (self.errors > self.limits(tolerance)).any()))

    def is_rearrangement(self, tolerance: Tolerance) -> bool:
        """Whether the two hold the same numbers in another order."""
        ordered = (Result(np.sort(each, axis=None)) for each in (self.expected, self.actual))
        return not self.mismatch and not difference(*ordered).exceeds(tolerance)

    def describe(self, tolerance: Tolerance) -> str:
        if self.mismatch:
            return self.mismatch
        limits = np.broadcast_to(self.limits(tolerance), self.errors.shape)
        at = np.where(self.errors > limits, self.errors, 0).argmax()
        expected, actual = self.expected.flat[at], self.actual.flat[at]
        if np.isinf(self.errors[at]):
            return f"it has {actual:.3g} in place of {expected:.3g}"
        if tolerance.exact_integers and self._holds_integers:
            return f"it has {actual} in place of {expected}, and integers must be equal"
        return f"the error is {self.errors[at]:.3g}, where {limits[at]:.3g} is allowed"

    def top_matches(self) -> Array | None:
        """For each sample or step, whether its largest element is the same one. None unless it is a vector."""
        if self.mismatch or sum(size > 1 for size in self.expected.shape[1:]) != 1:
            return None
        expected, actual = (each.reshape(len(each), -1).argmax(1) for each in (self.expected, self.actual))
        return np.asarray(expected == actual)

    @cached_property
    def _holds_integers(self) -> bool:
        """CNTK has no integer types, so its indices and counts are floats with whole values."""
        # The first 16 elements usually settle it, without a pass over the whole arrays.
        parts = (each.reshape(-1)[:count] for count in (16, None) for each in (self.expected, self.actual))
        return self.has_integer_type or (
            self.expected.dtype.kind == "f"
            and self.magnitude < _LARGEST_INDEX
            and all(np.array_equal(part, np.rint(part)) for part in parts)
        )

    @cached_property
    def _typical_magnitude(self) -> float:
        """The size of the ordinary elements, even if most of the others are huge, as under a mask.

        Numbers that are spread evenly up to M have their k-th smallest of n near M * k / n, so each rank estimates M.
        """
        sizes = np.abs(self.expected.reshape(-1))
        if sizes.size > _SAMPLE:
            sizes = np.random.default_rng(0).choice(sizes, _SAMPLE)
        sizes = np.sort(sizes[np.isfinite(sizes) & (sizes > 0)])
        estimates = sizes * (sizes.size / np.arange(1, sizes.size + 1))
        return float(estimates[sizes.size // 64 :].min(initial=self.magnitude))


def _largest_finite(array: Array) -> float:
    largest = float(array.max(initial=0))
    return largest if math.isfinite(largest) else float(array.max(initial=0, where=np.isfinite(array)))


def _mismatch(reason: str, *, is_text: bool = False) -> Difference:
    return Difference(np.zeros(0), np.zeros(0), np.zeros(0), reason, is_text=is_text)


def difference(expected: Result, actual: Result, *, any_shape: bool = False) -> Difference:
    """Padding is left out, and axes of size 1 do not count. With `any_shape`, only the number of elements does."""
    a, b = _numbers(expected.array), _numbers(actual.array)
    if a is None or b is None:
        same = repr(_listed(expected.array)) == repr(_listed(actual.array))
        return _mismatch("" if same else "the values are not equal", is_text=True)
    if _keys(expected.array) != _keys(actual.array):
        return _mismatch("the keys of its maps are not equal")
    if a.size != b.size or not (any_shape or a.squeeze().shape == b.squeeze().shape):
        return _mismatch(f"the shape is {text(b.shape)} in place of {text(a.shape)}")
    if expected.lengths is None:
        lengths, shape = actual.lengths, a.shape if actual.lengths is None else b.shape
    elif actual.lengths is None or np.array_equal(expected.lengths, actual.lengths):
        lengths, shape = expected.lengths, a.shape
    else:
        return _mismatch(f"the lengths are {text(tuple(actual.lengths))} in place of {text(tuple(expected.lengths))}")
    a, b = (Result(each.reshape(shape), lengths).live for each in (a, b))
    has_integer_type = a.dtype.kind in "iu" or b.dtype.kind in "iu"
    with np.errstate(all="ignore"):
        if has_integer_type:  # Subtracting could overflow, and float64 cannot tell all int64 values apart.
            errors = np.abs(a.astype(np.float64) - b.astype(np.float64))
            errors = np.where(errors == 0, a != b, errors).reshape(-1)
        else:
            errors = np.abs(a - b).reshape(-1)
    if not math.isfinite(errors.max(initial=0)):
        with np.errstate(all="ignore"):  # Where the first model overflows, one with a wider type need not.
            overflowed = np.isinf(a) & (a == b.astype(a.dtype))
        matched = ((a == b) | overflowed | (np.isnan(a) & np.isnan(b))).reshape(-1)
        errors = np.where(matched, 0, np.where(np.isnan(errors), np.inf, errors))
    return Difference(a, b, errors, lengths=lengths, has_integer_type=has_integer_type)


def agree(expected: Any, actual: Any) -> bool:
    """Whether two results of a runner have one shape and, but for rounding, the same numbers."""
    if getattr(expected, "shape", None) != getattr(actual, "shape", None):
        return False
    tolerance = single_run_tolerance(getattr(expected, "dtype", np.dtype(np.float32)))
    return not difference(Result(expected), Result(actual)).exceeds(tolerance)


def _keys(value: Any) -> list[Any]:
    """The keys of a map, or of a list of maps such as ZipMap gives."""
    maps = value if isinstance(value, list) else [value]
    return [list(each) for each in maps if isinstance(each, dict)]


def _numbers(value: Any) -> Array | None:
    """The numbers of an array, or of the lists and maps of arrays that ONNX may give. None for text."""
    if isinstance(value, list | dict):
        parts = [_numbers(each) for each in (value.values() if isinstance(value, dict) else value)]
        numbers = [part.reshape(-1) for part in parts if part is not None]
        return np.concatenate(numbers or [np.zeros(0)]) if len(numbers) == len(parts) else None
    array = np.asarray(value)
    if array.dtype.kind in "OSU":
        return None
    if array.dtype.kind in "bi":
        return array.astype(np.int64, copy=False)
    return array if array.dtype.kind in "uc" or array.dtype in (np.float32, np.float64) else array.astype(np.float32)


def _listed(value: Any) -> Any:
    if isinstance(value, list):
        return [_listed(each) for each in value]
    return value.tolist() if isinstance(value, np.ndarray) else value
