"""The losses for classes and for real numbers, with their gradients. Arrays have a row for each sample or step."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from convertor.ir import Array

_TINY = 1e-30
_SOFTENED_SPREAD = 2
_NUMBERS_WEIGHT = 0.3


class Loss:
    """`loss` gives a sum over the rows, which is 0 where `actual` is as `wanted`."""

    def loss(self, actual: Array, wanted: Array) -> float:
        raise NotImplementedError

    def gradient(self, actual: Array, wanted: Array) -> Array:
        raise NotImplementedError

    def errors(self, actual: Array, wanted: Array) -> Array | None:
        """For classes, whether each prediction differs."""
        return None


@dataclass(frozen=True)
class Numbers(Loss):
    """The squared error, relative to the variance of what is wanted."""

    variance: float

    def loss(self, actual: Array, wanted: Array) -> float:
        return float(np.square(actual - wanted, dtype=np.float64).sum()) / (self.variance * actual[0].size)

    def gradient(self, actual: Array, wanted: Array) -> Array:
        return (actual - wanted) * (2 / (self.variance * actual[0].size))


@dataclass(frozen=True)
class Classes(Loss):
    """The cross entropy against wanted probabilities, less their own entropy."""

    axis: int
    gives_probabilities: bool

    def loss(self, actual: Array, wanted: Array) -> float:
        logs = _log(actual) if self.gives_probabilities else _log_softmax(actual, self.axis)
        return float((wanted * (_log(wanted) - logs)).sum(dtype=np.float64)) / self._places(actual)

    def gradient(self, actual: Array, wanted: Array) -> Array:
        if self.gives_probabilities:
            return -wanted / np.maximum(actual, _TINY) / self._places(actual)
        labelled = wanted.sum(self.axis, keepdims=True)  # A pixel may have no class.
        return (np.exp(_log_softmax(actual, self.axis)) * labelled - wanted) / self._places(actual)

    def errors(self, actual: Array, wanted: Array) -> Array:
        return actual.argmax(self.axis) != wanted.argmax(self.axis)

    def _places(self, actual: Array) -> int:
        return actual[0].size // actual.shape[self.axis]


@dataclass(frozen=True)
class Scores(Loss):
    """Distillation of class scores (Hinton et al., 2015), softened by a temperature.

    The squared error is added: it tells how the unlikely classes rank, and holds the scores at their level, which a
    softmax ignores but a decoder or a threshold does not.
    """

    classes: Classes
    numbers: Numbers

    def loss(self, actual: Array, wanted: Array) -> float:
        return self.classes.loss(*self._softened(actual, wanted)) + _NUMBERS_WEIGHT * self.numbers.loss(actual, wanted)

    def gradient(self, actual: Array, wanted: Array) -> Array:
        softened = self.classes.gradient(*self._softened(actual, wanted)) / self._temperature
        return softened + _NUMBERS_WEIGHT * self.numbers.gradient(actual, wanted)

    def errors(self, actual: Array, wanted: Array) -> Array:
        return self.classes.errors(actual, wanted)

    @property
    def _temperature(self) -> float:
        return max(math.sqrt(self.numbers.variance) / _SOFTENED_SPREAD, 1)

    def _softened(self, actual: Array, wanted: Array) -> tuple[Array, Array]:
        return actual / self._temperature, np.exp(_log_softmax(wanted / self._temperature, self.classes.axis))


@dataclass(frozen=True)
class YesOrNo(Loss):
    """The cross entropy of each element by itself."""

    gives_probabilities: bool

    def loss(self, actual: Array, wanted: Array) -> float:
        both = self._both(actual)
        return Classes(-1, self.gives_probabilities).loss(both, np.stack([1 - wanted, wanted], -1))

    def gradient(self, actual: Array, wanted: Array) -> Array:
        if self.gives_probabilities:
            return (actual - wanted) / np.maximum(actual * (1 - actual), _TINY) / actual[0].size
        return (np.exp(_log_softmax(self._both(actual), -1))[..., 1] - wanted) / actual[0].size

    def errors(self, actual: Array, wanted: Array) -> Array:
        return self._both(actual).argmax(-1) != (wanted > 0.5)

    def _both(self, actual: Array) -> Array:
        return np.stack([1 - actual if self.gives_probabilities else np.zeros_like(actual), actual], -1)


def loss_for_source(wanted: Array) -> Loss:
    """The loss that suits these answers of the source."""
    if (axis := _axis_of_probabilities(wanted)) is not None:
        return Classes(axis, True)
    long_axes = [axis for axis in range(1, wanted.ndim) if wanted.shape[axis] > 1]
    if len(long_axes) == 1 and _picks_classes(wanted, *long_axes):
        return Scores(Classes(long_axes[0], False), _numbers(wanted))
    return _numbers(wanted)


def loss_for_labels(actual: Array, labels: Array) -> Loss:
    """The loss that suits these labels, and what the untuned model gives for them."""
    in_range = actual.min() >= 0 and actual.max() <= 1
    if (axis := _axis_of_probabilities(labels, most=True)) is not None:
        gives_probabilities = _axis_of_probabilities(actual) is not None
        # A model that was trained by squared error gives about 1 for the class, and about 0 for the others.
        imitates_labels = actual.max() < 2 and abs(actual.sum(axis) - 1).mean() < 0.25
        if gives_probabilities or not (in_range or imitates_labels):
            return Classes(axis, gives_probabilities)
    if np.isin(labels, (0, 1)).all() and (in_range or actual.min() < -1):
        return YesOrNo(in_range)
    return _numbers(labels)


def _numbers(wanted: Array) -> Numbers:
    variance = wanted.var(axis=0, dtype=np.float64).mean() or np.square(wanted, dtype=np.float64).mean()
    return Numbers(float(variance) or 1)


def _axis_of_probabilities(rows: Array, *, most: bool = False) -> int | None:
    for axis in range(1, rows.ndim) if rows.min() >= 0 else ():
        if rows.shape[axis] > 1 and np.isclose(rows.sum(axis), 1, atol=1e-2).mean() > (0.5 if most else 0.999):
            return axis
    return None


def _picks_classes(scores: Array, axis: int) -> bool:
    """Whether the rows mostly pick one class with confidence, and not always the same one."""
    confidence = np.exp(_log_softmax(scores, axis).max(axis)).mean()
    return bool(confidence > min(0.5, 2 / math.sqrt(scores.shape[axis])) and np.ptp(scores.argmax(axis)))


def _log(probabilities: Array) -> Array:
    return np.log(np.maximum(probabilities, _TINY))


def _log_softmax(scores: Array, axis: int) -> Array:
    shifted = scores - scores.max(axis, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))
