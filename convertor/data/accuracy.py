"""Counts a model's errors against the labels, batch by batch."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from convertor.core.errors import ConvertorError, about
from convertor.core.findings import Accuracy, AccuracyComparison
from convertor.core.report import Report
from convertor.data.batch import Batch, Results
from convertor.data.labels import LabelMatcher, Matched, are_distributions, are_probabilities
from convertor.dialects.cntk.evaluation.packing import Packed
from convertor.ir import Array

_TOP = 5


class AccuracyMeter:
    """Labels are classes if most are class numbers, one-hot rows or distributions, or if all are the 0 or 1 of one
    probability. Otherwise they get an RMSE.
    """

    def __init__(self, label_names: Sequence[str], report: Report) -> None:
        self._names, self._report = label_names, report
        self.matcher = LabelMatcher(label_names, report)
        self._samples = self._errors = self._top_errors = self._size = 0
        self._squares, self._are_one_hot = 0.0, True
        self._are_binary = self._are_probabilities = True
        self._odd_labels, self._first_odd_label = 0, ""

    @property
    def output(self) -> str:
        return self.matcher.output

    def add(self, batch: Batch, outputs: dict[str, Packed]) -> Array:
        """Returns the predicted class of each sample."""
        assert batch.labels is not None
        with about(batch.source):
            matched = self.matcher.match(batch.labels, outputs)
        scores, self._size = matched.scores, matched.scores.shape[1]
        if len(self._names) not in (0, self._size) and self._size > 1:
            raise ConvertorError(
                f"--label-names has {len(self._names)} names, but the output {self.output!r} has the size {self._size}",
                "give the list that the model was trained with, with a line for each class",
            )
        classes = matched.labels if matched.labels.ndim == 1 else self._classes(matched)
        predicted = scores.argmax(axis=1) if self._size > 1 else (scores[:, 0] > 0.5).astype(np.intp)
        unknown = np.isnan(scores).any(axis=1)
        self._samples += len(scores)
        self._errors += int(((predicted != classes) | unknown).sum())
        if self._size > _TOP:  # A tie goes to the lower class, as in argmax.
            own = scores[np.arange(len(scores)), classes][:, None]
            ahead = (scores > own) | ((scores == own) & (np.arange(self._size) < classes[:, None]))
            self._top_errors += int(((ahead.sum(axis=1) >= _TOP) | unknown).sum())
        return predicted

    def _classes(self, matched: Matched) -> Array:
        scores, labels = matched.scores, matched.labels.astype(np.float64, copy=False)
        self._squares += float(np.square(scores - labels).sum())
        odd = ~are_distributions(labels)
        self._odd_labels += int(odd.sum())
        if odd.any() and not self._first_odd_label:
            self._first_odd_label = matched.stream.at_row(matched.rows[odd.argmax() * len(matched.rows) // len(odd)])
        self._are_one_hot &= not odd.any() and np.count_nonzero(labels) == len(labels)
        if self._size > 1:
            return labels.argmax(axis=1)
        self._are_binary &= bool(((labels == 0) | (labels == 1)).all())
        self._are_probabilities &= are_probabilities(scores)
        return labels[:, 0]

    def result(self) -> Accuracy:
        count, are_classes = self._samples, 2 * self._odd_labels < self._samples
        has_top = are_classes and self._size > _TOP
        if are_classes and self._odd_labels:
            self._report.warn(
                f"{self._odd_labels} of the labels name no single class, so their largest value counts as the class; "
                f"the first is at {self._first_odd_label}"
            )
        if self._size == 1 and self._are_binary and not (are_classes := self._are_probabilities):
            self._report.note(f"no errors are counted, since {self.output!r} is no probability: it goes outside 0 to 1")
        return Accuracy(
            output=self.output,
            samples=count,
            errors=self._errors if are_classes else None,
            error_rate=self._errors / count if are_classes else None,
            top5_errors=self._top_errors if has_top else None,
            top5_error_rate=self._top_errors / count if has_top else None,
            rmse=None if self._are_one_hot else math.sqrt(self._squares / (count * self._size)),
        )


class AccuracyComparer:
    """Scores the two models of each batch, and counts the samples on which they predict different classes."""

    def __init__(self, report: Report) -> None:
        self._report, self._changed = report, 0
        self._meters: list[AccuracyMeter] = []

    def add(self, batch: Batch, source: Results, target: Results) -> None:
        first, second = self._meters = self._meters or [
            AccuracyMeter(batch.label_names, self._report) for _ in range(2)
        ]
        before, rows = first.add(batch, batch.rows(0, source)), batch.rows(1, target)
        second.matcher.follow(first.matcher, rows)
        after = second.add(batch, rows)
        self._changed += int((before != after).sum()) if len(before) == len(after) else len(before)

    def result(self) -> AccuracyComparison:
        source, target = (meter.result() for meter in self._meters)
        return AccuracyComparison(source, target, None if source.errors is None else self._changed)
