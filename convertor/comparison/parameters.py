"""Compares the weights directly, since a changed weight may have no effect on the inputs that are tried."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Mapping

import numpy as np

from convertor.comparison.differences import difference
from convertor.comparison.tolerances import EXACT, RANDOM, Tolerance, UserTolerance, tolerance_of
from convertor.core.files import unload_pages
from convertor.ir import Array, DType, Model, Value, named_parameters
from convertor.passes.weights import with_variance_keys
from convertor.running.runner import Result

_FEWEST_TO_RECOGNISE = 4
_BLOCK = 1 << 16


def by_label(values: Iterable[Value]) -> dict[str, Value]:
    """The values whose label no other value shares."""
    values = list(values)
    counts = Counter(value.label for value in values)
    return {value.label: value for value in values if value.label and counts[value.label] == 1}


def _array(value: Value) -> Array:
    assert value.tensor is not None
    return value.tensor.numpy()


def _size(value: Value) -> int:
    return math.prod(value.tensor.shape) if value.tensor else 0


def _how_it_differs(ours: Value, theirs: Value, tolerance: UserTolerance, used_in: Tolerance = EXACT) -> str:
    assert ours.tensor is not None and theirs.tensor is not None
    a, b = _array(ours), _array(theirs)
    if a.size == b.size and _are_equal(a.reshape(-1), b.reshape(-1)):
        return ""
    allowed = tolerance.for_inner(max(tolerance_of(ours.tensor.dtype), tolerance_of(theirs.tensor.dtype), used_in))
    found = difference(Result(a), Result(b), any_shape=True)
    return found.describe(allowed) if found.exceeds(allowed) else ""


def _are_equal(a: Array, b: Array) -> bool:
    return all(np.array_equal(a[at : at + _BLOCK], b[at : at + _BLOCK]) for at in range(0, a.size, _BLOCK))


def stored_differences(first: Model, second: Model, tolerance: UserTolerance) -> tuple[int, dict[Value, str]]:
    """For a file of weights: the number of parameters that both models have, and a reason for each that differs."""
    ours = named_parameters(first.graph)
    theirs = with_variance_keys(named_parameters(second.graph), ours)
    found = {
        value: _how_it_differs(value, theirs[key], tolerance) if key in theirs else "the other model lacks it"
        for key, value in ours.items()
        if key in theirs or not first.graph.nodes or not second.graph.nodes
    }
    found |= {value: "the other model lacks it" for key, value in theirs.items() if key not in ours}
    return len(ours.keys() & theirs.keys()), {value: reason for value, reason in found.items() if reason}


def changed_parameters(
    first: Model, second: Model, tolerance: UserTolerance, defaults: Mapping[Value, Tolerance]
) -> tuple[int, dict[Value, str]]:
    """The number of the first model's parameters that were found in the second, and a reason for each that differs.

    A conversion may transpose or rename a weight, and give its name to another. So a weight counts as changed only if
    no tensor of the second model holds its values, although one has its name or nearly all of its values.
    """
    ours, theirs = (
        [value for value in named_parameters(each.graph).values() if _size(value)] for each in (first, second)
    )
    named, partners = by_label(theirs), {}
    for label, value in by_label(ours).items():
        if label in named and _size(named[label]) == _size(value):
            partners[value] = named[label]

    def used_in(*values: Value) -> Tolerance:
        readers = {defaults.get(use.node.output, EXACT) for value in values for use in value.uses}
        return max(readers - {RANDOM}, default=EXACT)

    reasons = {
        value: _how_it_differs(value, partner, tolerance, used_in(value, partner))
        for value, partner in partners.items()
    }
    settled = {each for value, reason in reasons.items() if not reason for each in (value, partners[value])}
    unmatched, candidates = ([value for value in each if value not in settled] for each in (ours, theirs))
    sizes = {*map(_size, unmatched)} & {*map(_size, candidates)}
    checksums = {value: _checksums(value) for value in (*unmatched, *candidates) if _size(value) in sizes}
    shared = {checksums.get(value) for value in unmatched} & {checksums.get(value) for value in candidates} - {None}
    unmatched, candidates = (
        [each for each in group if checksums.get(each) not in shared] for group in (unmatched, candidates)
    )
    changed = {value: reasons[value] for value in unmatched if value in reasons}
    lost = [value for value in unmatched if value not in reasons]
    traced = _match_by_values(lost, candidates, ours, tolerance)
    unload_pages()
    changed |= {value: reason for value, reason in traced.items() if reason}
    return len(ours) - len(lost) + len(traced), changed


def _checksums(value: Value) -> tuple[int, ...]:
    """Checksums of the values, which depend neither on their order nor on their element type."""
    elements, sums = _array(value).ravel("K"), [0, 0, 0]
    for at in range(0, elements.size if elements.dtype.kind not in "OSUc" else 0, _BLOCK):
        with np.errstate(all="ignore"):
            rounded = (block := elements[at : at + _BLOCK]).astype(np.float32)
            if block.dtype != np.float32:
                sums[2] += int(np.nan_to_num(block.astype(np.float64) - rounded).view(np.uint64).sum())
        bits = rounded.view(np.uint32)
        sums[0] += int(bits.sum(dtype=np.uint32))
        sums[1] += int(np.multiply(bits, bits >> 13, out=bits).sum(dtype=np.uint32))
    return elements.size, *(each % (1 << width) for each, width in zip(sums, (32, 32, 64), strict=True))


def _match_by_values(
    lost: list[Value], candidates: list[Value], sources: list[Value], tolerance: UserTolerance
) -> dict[Value, str]:
    """Match weights that were split, joined or renamed by their values, which in float32 hardly recur by chance.

    A weight has changed if a few of its values are missing from the second model, while a tensor there holds most of
    its other values and a few that the first model does not have.
    """
    ours, theirs = ({value: _numbers(value) for value in each if _is_traceable(value)} for each in (lost, candidates))
    if not ours or not theirs:
        return {}
    pool = np.unique(np.concatenate(list(theirs.values())))
    gone = {value: numbers[~_among(numbers, pool)] for value, numbers in ours.items()}
    traced = {value: "" for value, numbers in gone.items() if not numbers.size}
    if suspects := [value for value in ours if _are_few(gone[value], ours[value])]:
        known = np.unique(np.concatenate([_numbers(value) for value in sources if _is_traceable(value)]))
        added = {value: numbers[~_among(numbers, known)] for value, numbers in theirs.items()}
        altered = [value for value in theirs if _are_few(added[value], theirs[value])]
        allowed = tolerance.for_inner(tolerance_of(DType.FLOAT32))
        for value in suspects:
            numbers, limit = ours[value], allowed.limit(ours[value][-1])
            matches = [
                each
                for each in altered
                if 2 * _among(numbers, theirs[each]).sum() > min(numbers.size, theirs[each].size)
            ]
            if matches:
                new = np.unique(np.concatenate([added[each] for each in matches]))
                near = np.searchsorted(new, gone[value] + limit) > np.searchsorted(new, gone[value] - limit)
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
