"""Counts a model's errors against the labels, batch by batch."""

from __future__ import annotations

import math

import numpy as np

from convertor.core.errors import ConvertorError, about, listing
from convertor.core.findings import Accuracy, AccuracyComparison
from convertor.core.report import Report
from convertor.data.batch import Batch, Results, Span
from convertor.data.feeder import check_size, dense_rows
from convertor.data.samples import Samples, Stream, ranges
from convertor.dialects.cntk.evaluation.packing import Packed, live_steps
from convertor.ir import Array

_TOP = 5


class AccuracyMeter:
    """Labels are classes if most are class numbers, one-hot rows or distributions. Otherwise they get an RMSE."""

    def __init__(self, report: Report) -> None:
        self._report = report
        self.output = ""
        self._samples = self._errors = self._top_errors = self._size = 0
        self._squares, self._are_one_hot = 0.0, True
        self._are_numbered: bool | None = None
        self._odd_labels, self._first_odd_label = 0, ""

    def add(self, batch: Batch, outputs: dict[str, Packed]) -> Array:
        """Returns the predicted class of each sample."""
        assert batch.labels is not None
        with about(batch.source):
            self.output = self.output or self._choose(batch, outputs)
            output = outputs[self.output]
            scores = output.rows.reshape(len(output.rows), -1)
            stream, rows = self._label_rows(batch.labels, output)
            classes = self._classes(stream, rows, scores)
        if len(batch.label_names) not in (0, scores.shape[1]) and scores.shape[1] > 1:
            raise ConvertorError(
                f"--label-names has {len(batch.label_names)} names, but the output {self.output!r} has the size "
                f"{scores.shape[1]}",
                "give the list that the model was trained with, with a line for each class",
            )
        predicted = scores.argmax(axis=1)
        own = scores[np.arange(len(scores)), classes][:, None]
        unknown = np.isnan(scores).any(axis=1)
        self._samples, self._size = self._samples + len(scores), scores.shape[1]
        self._errors += int(((predicted != classes) | unknown).sum())
        if self._size > _TOP:  # A tie goes to the lower class, as in argmax.
            ahead = (scores > own) | ((scores == own) & (np.arange(self._size) < classes[:, None]))
            self._top_errors += int(((ahead.sum(axis=1) >= _TOP) | unknown).sum())
        return predicted

    def _choose(self, batch: Batch, outputs: dict[str, Packed]) -> str:
        sizes = {name: _size(each) for name, each in outputs.items() if each.rows.dtype.kind not in "OSU"}
        if not sizes:
            raise ConvertorError("--labels: no output has numbers for each sample", "choose one with --outputs")
        if len(sizes) == 1:
            return next(iter(sizes))
        assert batch.labels is not None
        fitting = {}
        for name, size in sizes.items():
            try:
                stream, _ = self._label_rows(batch.labels, outputs[name])
            except ConvertorError:
                continue
            if stream.width == size or (stream.width < size and (stream.is_sparse or stream.width == 1)):
                fitting[name] = (stream.width == size and not stream.is_sparse) + (size == len(batch.label_names))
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

    def _classes(self, stream: Stream, rows: Array, scores: Array) -> Array:
        size, consumer = scores.shape[1], f"the output {self.output!r}"
        if stream.kind == "images" or stream.values.dtype.kind not in "biuf":
            raise ConvertorError(f"--labels: the stream {stream.name!r} does not hold numbers")
        if self._are_numbered is None:
            self._are_numbered = stream.width == 1 < size and not stream.is_sparse
        if self._are_numbered:
            check_size(stream, 1, "a class number")
            classes = dense_rows(stream, rows)[:, 0]
            if (wrong := (classes < 0) | (classes >= size) | (classes != np.floor(classes))).any():
                place, label = stream.at_row(rows[wrong.argmax()]), classes[wrong.argmax()]
                raise ConvertorError(f"{place} has the class {label:g}, but {consumer} has the classes 0 to {size - 1}")
            return classes.astype(np.intp)
        check_size(stream, size, consumer)
        labels = dense_rows(stream, rows, size).astype(np.float64, copy=False)
        self._squares += float(np.square(scores - labels).sum())
        odd = (size == 1) | (labels.min(axis=1) < 0) | ~np.isclose(labels.sum(axis=1), 1, atol=1e-3)
        self._odd_labels += int(odd.sum())
        if odd.any() and not self._first_odd_label:
            self._first_odd_label = stream.at_row(rows[odd.argmax()])
        self._are_one_hot &= not odd.any() and np.count_nonzero(labels) == len(labels)
        return labels.argmax(axis=1)

    def result(self) -> Accuracy:
        count, are_classes = self._samples, 2 * self._odd_labels < self._samples
        has_top = are_classes and self._size > _TOP
        if are_classes and self._odd_labels:
            self._report.warn(
                f"{self._odd_labels} of the labels name no single class, so their largest value counts as the class; "
                f"the first is at {self._first_odd_label}"
            )
        return Accuracy(
            output=self.output,
            samples=count,
            errors=self._errors if are_classes else None,
            error_rate=self._errors / count if are_classes else None,
            top5_errors=self._top_errors if has_top else None,
            top5_error_rate=self._top_errors / count if has_top else None,
            rmse=None if self._are_one_hot else math.sqrt(self._squares / (count * self._size)),
        )


def is_padded(labels: Stream, steps: int, size: int) -> bool:
    """Whether an array of labels is `[batch, time, ...]`, and not `[batch, size]`."""
    if labels.samples.lengths is not None or labels.counts is not None or labels.kind != "numbers":
        return False
    shape, are_floats = labels.values.shape, labels.values.dtype.kind == "f"
    return len(shape) > 1 and shape[1] >= steps and (len(shape) > 2 or shape[1] != size or not are_floats)


def _size(output: Packed) -> int:
    return math.prod(output.rows.shape[1:])


class AccuracyComparer:
    """Scores the two models of each batch, and counts the samples on which they predict different classes."""

    def __init__(self, report: Report) -> None:
        self._source, self._target, self._changed = AccuracyMeter(report), AccuracyMeter(report), 0

    def add(self, batch: Batch, source: Results, target: Results) -> None:
        before = self._source.add(batch, batch.rows(0, source))
        if self._source.output in target:
            self._target.output = self._source.output
        self._changed += int((before != self._target.add(batch, batch.rows(1, target))).sum())

    def result(self) -> AccuracyComparison:
        source, target = self._source.result(), self._target.result()
        return AccuracyComparison(source, target, None if source.errors is None else self._changed)
