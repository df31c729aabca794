"""Finds changed weights directly, since no input may bring them to light."""

from __future__ import annotations

import hashlib
import math
from collections import Counter
from collections.abc import Iterable
from functools import cache

import numpy as np

from convertor.comparison.measuring import gap_between
from convertor.comparison.precision import Tolerance, precision_of
from convertor.ir import Array, Model, Tensor, Value, named_parameters
from convertor.running.runner import Result

_FEWEST_TO_RECOGNISE = 4
_SAMPLE = 256


def by_label(values: Iterable[Value]) -> dict[str, Value]:
    """The values that have a label of their own."""
    values = list(values)
    counts = Counter(value.label for value in values)
    return {value.label: value for value in values if value.label and counts[value.label] == 1}


def _array(value: Value) -> Array:
    assert value.tensor is not None
    return value.tensor.numpy()


def _size(value: Value) -> int:
    return math.prod(value.tensor.shape) if value.tensor else 0


def _difference(ours: Value, theirs: Value, tolerance: Tolerance) -> str:
    """Nothing computes on a stored weight, so only a narrower type or the user's tolerance excuses an error."""
    assert ours.tensor is not None and theirs.tensor is not None
    a, b = _array(ours), _array(theirs)
    if a.size == b.size and np.array_equal(a.reshape(-1), b.reshape(-1)):
        return ""
    precision = tolerance.for_inner(max(precision_of(ours.tensor.dtype), precision_of(theirs.tensor.dtype)))
    gap = gap_between(Result(a), Result(b), any_shape=True)
    return gap.describe(precision) if gap.exceeds(precision) else ""


def stored_differences(first: Model, second: Model, tolerance: Tolerance) -> tuple[int, dict[Value, str]]:
    """For a file of weights: how many the two have in common, and how each that differs does."""
    ours, theirs = named_parameters(first.graph), named_parameters(second.graph)
    found = {
        value: _difference(value, theirs[key], tolerance) if key in theirs else "the other model lacks it"
        for key, value in ours.items()
        if key in theirs or not first.graph.nodes or not second.graph.nodes
    }
    found |= {value: "the other model lacks it" for key, value in theirs.items() if key not in ours}
    return len(ours.keys() & theirs.keys()), {value: reason for value, reason in found.items() if reason}


def changed_parameters(first: Model, second: Model, tolerance: Tolerance) -> tuple[int, dict[Value, str]]:
    """How many of the first model's parameters were found in the second, and how each that differs does.

    A conversion may transpose or rename a weight, and give its name to another. So a weight has changed only if its
    numbers are nowhere in the second model, while one there has its name, or most of its numbers.
    """
    ours, theirs = (
        [value for value in named_parameters(each.graph).values() if _size(value)] for each in (first, second)
    )
    named, partners = by_label(theirs), {}
    for label, value in by_label(ours).items():
        if label in named and _size(named[label]) == _size(value):
            partners[value] = named[label]
    reasons = {value: _difference(value, partner, tolerance) for value, partner in partners.items()}
    settled = {partners[value] for value, reason in reasons.items() if not reason}
    others: dict[int, list[Value]] = {}
    for value in theirs:
        if value not in settled:
            others.setdefault(_size(value), []).append(value)

    @cache
    def contents(size: int) -> set[bytes]:
        return {_content(value) for value in others.get(size, ())}

    @cache
    def landmarks(size: int) -> dict[tuple[int, float], Value]:
        return {mark: value for value in others.get(size, ()) for mark in _landmarks(_array(value))}

    count, changed = 0, {}
    for value in ours:
        size = _size(value)
        if reasons.get(value) == "" or (size in others and _content(value) in contents(size)):
            count += 1
        elif reason := reasons.get(value) or (size in others and _near_twin(value, landmarks(size), tolerance)):
            count, changed[value] = count + 1, reason
    return count, changed


def _content(value: Value) -> bytes:
    """The same for the same numbers in any order and any type that holds them."""
    array = _array(value)
    if array.dtype.kind in "OSUc":
        return b""
    return hashlib.sha256(np.sort(array.astype(np.float64), axis=None).data).digest()


def _landmarks(array: Array) -> list[tuple[int, float]]:
    """Some elements with their places, leaving out numbers that unrelated weights may share."""
    if array.dtype.kind != "f":
        return []
    places = np.arange(0, array.size, max(array.size // _SAMPLE, 1))
    numbers = array.flat[places].astype(np.float64)
    counts = Counter(numbers.tolist())
    return [(place, x) for place, x in zip(places.tolist(), numbers.tolist(), strict=True) if x and counts[x] == 1]


def _near_twin(value: Value, landmarks: dict[tuple[int, float], Value], tolerance: Tolerance) -> str:
    if _size(value) < _FEWEST_TO_RECOGNISE:
        return ""
    for array in (_array(value), _array(value).T):
        marks = _landmarks(array)
        for twin, shared in Counter(landmarks[mark] for mark in marks if mark in landmarks).most_common(1):
            if shared >= _FEWEST_TO_RECOGNISE - 1 and shared > 0.7 * len(marks):
                return _difference(Value(tensor=Tensor(array)), twin, tolerance)
    return ""
