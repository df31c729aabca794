"""Runs compressed models on the calibration samples, to see whether calibration really helps.

A smaller error in each layer need not mean better predictions, so a classifier keeps plain SVD unless that is clearly
beaten. For other outputs the squared error decides.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from convertor.data.batch import Batch
from convertor.data.dataset import DataSet
from convertor.ir import Array, Model
from convertor.passes.svd.calibration import runner_for
from convertor.running.batches import batches_for
from convertor.running.runner import Runner

_MOST_NUMBERS = 1 << 24  # In the inputs and outputs of the batches that are kept.
_ROUNDING = 1e-10  # A squared relative error below this is a tie, which calibration wins.
_STANDARD_ERRORS = 3
# A smaller change in the mean distance of class probabilities moves the error rate either way, by chance.
_LEAST_CHANGE = 0.002


class _Loss(NamedTuple):
    """How far each sample's result is from the uncompressed model's, and how many best classes changed."""

    distances: Array
    changes: int


class Scorer:
    def __init__(self, model: Model, data: DataSet) -> None:
        self._batches: list[tuple[Batch, dict[str, Array]]] = []
        numbers = 0
        with runner_for(model.copy()) as runner:
            for batch in batches_for(runner, data, "running the samples"):
                self._batches.append((batch, outputs := _outputs(runner, batch)))
                numbers += sum(np.size(each) for each in (*batch.feeds[0].values(), *outputs.values()))
                if numbers > _MOST_NUMBERS:
                    break
        self._class_scores = {name for name in outputs if _are_class_scores([each[name] for _, each in self._batches])}

    def best(self, models: Iterable[Model]) -> int:
        """The position of the model that stays closest to the uncompressed one. The first is the plain one."""
        plain, *others = map(self._losses, models)
        return int(np.argmax([0, *(self._gain(plain, other) for other in others)]))

    def _gain(self, plain: dict[str, _Loss], other: dict[str, _Loss]) -> float:
        """The share by which the distances fall, summed over the outputs; or 0 if it could be chance."""
        gain = variance = 0.0
        for name in plain:
            before, after = plain[name], other[name]
            rounding = _ROUNDING * sum(np.square(_flat(outputs[name])).sum() for _, outputs in self._batches)
            total = max(before.distances.sum(), after.distances.sum()) + rounding or 1
            differences = (before.distances - after.distances) / total
            if name not in self._class_scores:
                gain += differences.sum() + rounding / total
            elif after.changes > before.changes:
                return 0
            elif after.changes < before.changes and abs(differences.mean()) * total > _LEAST_CHANGE:
                gain, variance = gain + differences.sum(), variance + differences.var() * len(differences)
        return gain if gain > _STANDARD_ERRORS * math.sqrt(variance) else 0

    def _losses(self, model: Model) -> dict[str, _Loss]:
        found: dict[str, list[_Loss]] = {}
        with runner_for(model) as runner:
            for batch, expected in self._batches:
                actual = _outputs(runner, batch)
                for name, rows in expected.items():
                    found.setdefault(name, []).append(_loss(rows, actual.get(name), name in self._class_scores))
        return {
            name: _Loss(np.concatenate([each.distances for each in losses]), sum(each.changes for each in losses))
            for name, losses in found.items()
        }


def _outputs(runner: Runner, batch: Batch) -> dict[str, Array]:
    """The numeric outputs, with a row for each sample or step."""
    results = runner.run(batch.feeds[0], [spec.value for spec in runner.outputs])
    named = {spec.name: results[spec.value] for spec in runner.outputs}
    arrays = {name: each.array for name, each in named.items()}
    arrays |= {name: each.rows for name, each in batch.rows(0, named).items()}
    return {
        name: np.atleast_1d(array)
        for name, array in arrays.items()
        if isinstance(array, np.ndarray) and array.dtype.kind not in "OSU" and array.size
    }


def _are_class_scores(batches: list[Array]) -> bool:
    """Whether the rows are vectors that mostly pick one class with confidence, and not always the same one."""
    if any(max(rows.shape[1:], default=1) < math.prod(rows.shape[1:]) for rows in batches):
        return False
    probabilities = [_probabilities(_flat(rows)) for rows in batches]
    classes, confidences = (np.concatenate([top(each, 1) for each in probabilities]) for top in (np.argmax, np.max))
    return len(np.unique(classes)) > 1 and confidences.mean() > 0.5


def _loss(expected: Array, actual: Array | None, are_class_scores: bool) -> _Loss:
    """The distances are squared. Between probabilities, a confident prediction that changes gives about 2."""
    if actual is None or actual.shape != expected.shape:  # A decoder stopped at another step.
        actual = np.zeros_like(expected)
    before, after = _flat(expected), _flat(actual)
    if are_class_scores:
        before, after = _probabilities(before), _probabilities(after)
    squares = before != after if expected.dtype.kind in "biu" else np.square(before - after)
    return _Loss(squares.sum(axis=1, dtype=np.float64), int((before.argmax(axis=1) != after.argmax(axis=1)).sum()))


def _flat(rows: Array) -> Array:
    return np.nan_to_num(rows.reshape(len(rows), -1).astype(np.float64), posinf=1e30, neginf=-1e30)


def _probabilities(scores: Array) -> Array:
    if scores.min() >= 0 and np.allclose(scores.sum(axis=1), 1, atol=1e-2):
        return scores
    powers = np.exp(scores - scores.max(axis=1, keepdims=True))
    return powers / powers.sum(axis=1, keepdims=True)
