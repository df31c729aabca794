"""What the runs of a comparison have shown of one output."""

from __future__ import annotations

import math

import numpy as np

from convertor.comparison.differences import Difference
from convertor.comparison.tolerances import EXACT, Tolerance
from convertor.core.findings import OutputComparison
from convertor.data.spec import ArraySpec
from convertor.ir import Array


class OutputRecord:
    """`first` and `second` are the output in each model."""

    def __init__(self, first: ArraySpec, second: ArraySpec) -> None:
        self.first, self.second = first, second
        self.verdict = "agrees"
        self.magnitude = 0.0
        self.was_finite = self.has_varied = self.has_warned = False
        self._tolerance = EXACT
        self._error = self._relative_error = 0.0
        self._top_matches = self._predictions = 0
        self._earlier_sample: Array | None = None

    def add(self, difference: Difference, tolerance: Tolerance, *, count_top_matches: bool) -> None:
        self._tolerance = tolerance
        self.magnitude = max(self.magnitude, difference.magnitude)
        self._error = max(self._error, difference.largest_error)
        if difference.magnitude:
            self._relative_error = max(self._relative_error, difference.largest_error / difference.magnitude)
        if count_top_matches and (matches := difference.top_matches()) is not None:
            self._top_matches += int(matches.sum())
            self._predictions += len(matches)
        if not difference.expected.size:  # An empty result, such as no detections, counts as a constant.
            self.was_finite = True
            self.has_varied |= difference.is_text
        elif not self.has_varied:
            self._look_for_variation(np.atleast_1d(difference.expected))

    def mark(self, verdict: str) -> None:
        if self.verdict != "differs":
            self.verdict = verdict

    def result(self) -> OutputComparison:
        rtol, atol = (each if math.isfinite(each) else 0 for each in (self._tolerance.rtol, self._tolerance.atol))
        share = self._top_matches / self._predictions if self._predictions else None
        return OutputComparison(self.first.name, self.verdict, self._error, self._relative_error, rtol, atol, share)

    def _look_for_variation(self, expected: Array) -> None:
        """An output has varied once the same element was finite, and different, in two samples."""
        samples = expected.reshape(len(expected), -1)
        samples = np.where(np.isfinite(samples), samples, np.nan)
        self.was_finite |= not np.isnan(samples).all()
        low, high = np.fmin.reduce(samples), np.fmax.reduce(samples)
        earlier = low if self._earlier_sample is None else self._earlier_sample
        shared = min(len(low), len(earlier))
        self.has_varied = bool((high > low).any() or (np.abs(low[:shared] - earlier[:shared]) > 0).any())
        self._earlier_sample = np.fmin(low, earlier) if len(low) == len(earlier) else low
