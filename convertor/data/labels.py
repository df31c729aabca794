"""Matches labels with a model's results: which output they are for, and along which axis its classes lie."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from convertor.core.errors import ConvertorError, listing
from convertor.core.report import Report
from convertor.data.batch import Span
from convertor.data.feeder import check_size, dense_rows
from convertor.data.samples import Samples, Stream, ranges
from convertor.dialects.cntk.evaluation.packing import Packed, live_steps
from convertor.ir import Array

_ROUNDING = 1e-3  # A fast sigmoid may end a little outside 0 to 1.


class ClassAxis(NamedTuple):
    """A sample as `[before, classes, after]`. Each of its `places`, such as a pixel or a region, has a class."""

    before: int
    classes: int
    after: int

    @classmethod
    def choices(cls, sample: Sequence[int]) -> list[ClassAxis]:
        """The likeliest come first: the whole sample, the last axis of regions, the first axis of an image."""
        sizes = [size for size in sample if size > 1]
        axes = [] if len(sizes) < 2 else [1, 0] if len(sizes) == 2 else [0, *range(len(sizes) - 1, 0, -1)]
        inner = [cls(math.prod(sizes[:axis]), sizes[axis], math.prod(sizes[axis + 1 :])) for axis in axes]
        return [cls(1, math.prod(sample), 1), *inner]

    @property
    def places(self) -> int:
        return self.before * self.after

    def by_place(self, rows: Array) -> Array:
        """`[rows * places, classes]`"""
        return rows.reshape(-1, *self).swapaxes(2, 3).reshape(-1, self.classes)

    def by_sample(self, places: Array) -> Array:
        """The inverse of `by_place`, with flat rows."""
        return places.reshape(-1, self.before, self.after, self.classes).swapaxes(2, 3).reshape(-1, math.prod(self))


class Matched(NamedTuple):
    """A row of `scores` for each place. `labels` is a class number for each, or else a row of the same size."""

    scores: Array
    labels: Array
    stream: Stream
    rows: Array


def are_distributions(labels: Array) -> Array:
    """Which rows are one-hot, or probabilities."""
    return np.asarray((labels.shape[1] > 1) & (labels.min(axis=1) >= 0) & (abs(labels.sum(axis=1) - 1) <= 1e-3))


def are_probabilities(scores: Array) -> bool:
    return not ((scores < -_ROUNDING) | (scores > 1 + _ROUNDING)).any()


class LabelMatcher:
    """The first batch decides the `output` and its class `axis`, unless they were set."""

    def __init__(self, names: Sequence[str], report: Report) -> None:
        self._names, self._report = names, report
        self.output = ""
        self.axis: ClassAxis | None = None
        self._are_numbered = False

    def match(self, labels: Span, outputs: dict[str, Packed]) -> Matched:
        self.output = self.output or self._choose(labels, outputs)
        output, consumer = outputs[self.output], f"the output {self.output!r}"
        stream, rows = self._label_rows(labels, output)
        if stream.kind == "images" or stream.values.dtype.kind not in "biuf":
            raise ConvertorError(f"--labels: the stream {stream.name!r} does not hold numbers")
        if self.axis is None or math.prod(self.axis) != _size(output):
            self._are_numbered, self.axis = _class_axis(stream, rows, output.rows.shape[1:], consumer)
        axis, scores = self.axis, self.axis.by_place(output.rows)
        if not self._are_numbered:
            check_size(stream, _size(output), consumer)
            return Matched(scores, axis.by_place(dense_rows(stream, rows, _size(output))), stream, rows)
        return Matched(scores, class_numbers(stream, rows, axis, consumer), stream, rows)

    def follow(self, other: LabelMatcher, outputs: dict[str, Packed]) -> None:
        """Score as `other` does, which has matched the same labels with another model's results."""
        self.output = other.output if other.output in outputs else self.output
        if self.axis is None:
            self.axis, self._are_numbered = other.axis, other._are_numbered

    def targets(self, labels: Span, outputs: dict[str, Packed]) -> Array:
        """The labels in the shape and type of the output's rows."""
        given = self.match(labels, outputs).labels
        assert self.axis is not None
        dense = given[:, None] == np.arange(self.axis.classes) if given.ndim == 1 else given
        rows = outputs[self.output].rows
        return self.axis.by_sample(dense).astype(rows.dtype).reshape(rows.shape)

    def _choose(self, labels: Span, outputs: dict[str, Packed]) -> str:
        sizes = {name: _size(each) for name, each in outputs.items() if each.rows.dtype.kind not in "OSU"}
        if not sizes:
            raise ConvertorError("--labels: no output has numbers for each sample", "choose one with --outputs")
        if len(sizes) == 1:
            return next(iter(sizes))
        fitting = {}
        for name, size in sizes.items():
            try:
                stream, _ = self._label_rows(labels, outputs[name])
            except ConvertorError:
                continue
            if stream.width == size or (stream.width < size and (stream.is_sparse or stream.width == 1)):
                fitting[name] = (stream.width == size and not stream.is_sparse) + (size == len(self._names))
        best = [name for name, fit in fitting.items() if fit == max(fitting.values())] or list(sizes)
        if len({sizes[name] for name in best}) > 1:
            found = listing(f"{name!r} (size {sizes[name]})" for name in best)
            raise ConvertorError(
                f"--labels: it is not clear which output to score: {found}", "choose it with --outputs"
            )
        self._report.note(f"the labels are compared with the output {best[0]!r}; --outputs chooses another")
        return best[0]

    def _label_rows(self, labels: Span, output: Packed) -> tuple[Stream, Array]:
        stream, starts, lengths = labels
        wanted = np.ones(len(output.rows), np.int64) if output.lengths is None else output.lengths
        if len(lengths) != len(wanted):
            raise ConvertorError(f"stream {stream.name!r} has {len(lengths)} labels for {len(wanted)} samples")
        if output.lengths is not None and is_padded(stream, wanted.max(), _size(output)):
            padded = stream.values[starts]
            return Stream(stream.name, Samples(padded[live_steps(wanted, padded.shape[1])])), np.arange(wanted.sum())
        if (lengths != wanted).any():
            entry = (lengths != wanted).argmax()
            raise ConvertorError(
                f"{stream.at_row(starts[entry])} has {lengths[entry]} labels in this sequence, "
                f"but the model gives {wanted[entry]} results for it"
            )
        return stream, ranges(starts, lengths)


def numbered_axis(stream: Stream, sample: Sequence[int]) -> ClassAxis | None:
    """The axis whose classes these labels number, if their size says that they are class numbers."""
    choices = () if stream.is_sparse else ClassAxis.choices(sample)
    return next((axis for axis in choices if axis.places == stream.width < math.prod(sample)), None)


def class_numbers(stream: Stream, rows: Array, axis: ClassAxis, consumer: str) -> Array:
    check_size(stream, axis.places, "a class number" if axis.places == 1 else f"a class for each place of {consumer}")
    classes = dense_rows(stream, rows).ravel()
    if (wrong := (classes < 0) | (classes >= axis.classes) | (classes != np.floor(classes))).any():
        place, label = stream.at_row(rows[wrong.argmax() // axis.places]), classes[wrong.argmax()]
        raise ConvertorError(f"{place} has the class {label:g}, but {consumer} has the classes 0 to {axis.classes - 1}")
    return classes.astype(np.int64)


def _class_axis(stream: Stream, rows: Array, sample: Sequence[int], consumer: str) -> tuple[bool, ClassAxis]:
    """Whether the labels are class numbers, and the axis that they number or along which most are one-hot."""
    choices, size = ClassAxis.choices(sample), math.prod(sample)
    if numbered := numbered_axis(stream, sample):
        return True, numbered
    check_size(stream, size, consumer)
    labels = dense_rows(stream, rows, size)
    shares = [are_distributions(axis.by_place(labels)).mean() for axis in choices]
    if max(shares) > 0.5:
        return False, choices[shares.index(max(shares))]
    is_mask = len(sample) > 2 and 1 in (sample[0], sample[-1]) and len(choices) > 1
    return False, ClassAxis(size, 1, 1) if is_mask else choices[0]


def is_padded(labels: Stream, steps: int, size: int) -> bool:
    """Whether an array of labels is `[batch, time, ...]`, and not `[batch, size]`."""
    if labels.samples.lengths is not None or labels.counts is not None or labels.kind != "numbers":
        return False
    shape, are_floats = labels.values.shape, labels.values.dtype.kind == "f"
    return len(shape) > 1 and shape[1] >= steps and (len(shape) > 2 or shape[1] != size or not are_floats)


def _size(output: Packed) -> int:
    return math.prod(output.rows.shape[1:])
