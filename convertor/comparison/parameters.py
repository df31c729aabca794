"""Finds changed weights directly, since no input may bring them to light."""

from __future__ import annotations

import hashlib
import math
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import cache

import numpy as np

from convertor.comparison.differences import gap_between
from convertor.comparison.tolerances import EXACT, RANDOM, Precision, Tolerance, precision_of
from convertor.ir import Array, DType, Model, Value, named_parameters
from convertor.running.runner import Result

_FEWEST_TO_RECOGNISE = 4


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


def _difference(ours: Value, theirs: Value, tolerance: Tolerance, used_in: Precision = EXACT) -> str:
    assert ours.tensor is not None and theirs.tensor is not None
    a, b = _array(ours), _array(theirs)
    if a.size == b.size and np.array_equal(a.reshape(-1), b.reshape(-1)):
        return ""
    precision = tolerance.for_inner(max(precision_of(ours.tensor.dtype), precision_of(theirs.tensor.dtype), used_in))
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


def changed_parameters(
    first: Model, second: Model, tolerance: Tolerance, precisions: Mapping[Value, Precision]
) -> tuple[int, dict[Value, str]]:
    """How many of the first model's parameters were found in the second, and how each that differs does.

    A conversion may transpose or rename a weight, and give its name to another. So a weight has changed only if its
    numbers are nowhere in the second model, while one there has its name, or nearly all of its numbers.
    """
    ours, theirs = (
        [value for value in named_parameters(each.graph).values() if _size(value)] for each in (first, second)
    )
    named, partners = by_label(theirs), {}
    for label, value in by_label(ours).items():
        if label in named and _size(named[label]) == _size(value):
            partners[value] = named[label]

    def used_in(*values: Value) -> Precision:
        readers = {precisions.get(use.node.output, EXACT) for value in values for use in value.uses}
        return max(readers - {RANDOM}, default=EXACT)

    reasons = {
        value: _difference(value, partner, tolerance, used_in(value, partner)) for value, partner in partners.items()
    }
    settled = {partners[value] for value, reason in reasons.items() if not reason}
    others: dict[int, list[Value]] = {}
    for value in theirs:
        if value not in settled:
            others.setdefault(_size(value), []).append(value)

    @cache
    def contents(size: int) -> set[bytes]:
        return {_content(value) for value in others.get(size, ())}

    changed, lost = {}, []
    for value in ours:
        if reasons.get(value) == "" or (_size(value) in others and _content(value) in contents(_size(value))):
            continue
        if value in reasons:
            changed[value] = reasons[value]
        else:
            lost.append(value)
    traced = _trace(lost, [value for each in others.values() for value in each], ours, tolerance)
    changed |= {value: reason for value, reason in traced.items() if reason}
    return len(ours) - len(lost) + len(traced), changed


def _content(value: Value) -> bytes:
    """The same for the same numbers in any order and any type that holds them."""
    array = _array(value)
    if array.dtype.kind in "OSUc":
        return b""
    return hashlib.sha256(np.sort(array.astype(np.float64), axis=None).data).digest()


def _trace(lost: list[Value], candidates: list[Value], sources: list[Value], tolerance: Tolerance) -> dict[Value, str]:
    """Follow weights that were split, joined or renamed by their numbers, which in float32 hardly recur by chance.

    One has changed if a few of its numbers are gone, and a tensor that holds others of them has a few from nowhere.
    """
    ours, theirs = ({value: _numbers(value) for value in each if _is_traceable(value)} for each in (lost, candidates))
    if not ours or not theirs:
        return {}
    pool = np.unique(np.concatenate(list(theirs.values())))
    gone = {value: numbers[~_among(numbers, pool)] for value, numbers in ours.items()}
    traced = {value: "" for value, numbers in gone.items() if not numbers.size}
    if suspects := [value for value in ours if _are_few(gone[value], ours[value])]:
        known = np.unique(np.concatenate([_numbers(value) for value in sources if _is_traceable(value)]))
        foreign = {value: numbers[~_among(numbers, known)] for value, numbers in theirs.items()}
        tainted = [value for value in theirs if _are_few(foreign[value], theirs[value])]
        precision = tolerance.for_inner(precision_of(DType.FLOAT32))
        for value in suspects:
            numbers, allowed = ours[value], precision.atol + precision.rtol * ours[value][-1]
            heirs = [
                each
                for each in tainted
                if 2 * _among(numbers, theirs[each]).sum() > min(numbers.size, theirs[each].size)
            ]
            if heirs:
                new = np.unique(np.concatenate([foreign[each] for each in heirs]))
                near = np.searchsorted(new, gone[value] + allowed) > np.searchsorted(new, gone[value] - allowed)
                traced[value] = "" if near.all() else f"a weight of magnitude {gone[value][~near][0]:.3g} has changed"
    return traced


def _is_traceable(value: Value) -> bool:
    return value.tensor is not None and value.tensor.dtype in (DType.FLOAT32, DType.FLOAT64) and _size(value) > 1


def _numbers(value: Value) -> Array:
    """The distinct magnitudes, sorted. A gate's weights may change their sign, and zeros may be filled in."""
    magnitudes = np.unique(np.abs(_array(value)))
    return magnitudes[1:] if magnitudes.size > 1 and magnitudes[0] == 0 else magnitudes


def _among(numbers: Array, ordered: Array) -> Array:
    return np.asarray(ordered[np.searchsorted(ordered, numbers).clip(max=ordered.size - 1)] == numbers)


def _are_few(some: Array, whole: Array) -> bool:
    return whole.size >= _FEWEST_TO_RECOGNISE and 0 < some.size <= max(1, whole.size // 100)
