"""`run --expect`: compares a model's results with those that CNTK wrote to a file."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from convertor.comparison.differences import difference
from convertor.comparison.tolerances import UserTolerance, single_run_tolerance
from convertor.core.data_formats import DataSource
from convertor.core.errors import ConvertorError, listing
from convertor.core.files import StrPath
from convertor.core.findings import Comparison, OutputComparison
from convertor.core.report import Report
from convertor.data.expected_arrays import ExpectedArray, expected_arrays
from convertor.data.files import head_of, read_chunks, reading
from convertor.data.results import Stretch
from convertor.data.write_command import WrittenText
from convertor.ir import Array
from convertor.running.runner import Result


class _LargestError:
    """The largest error of one output so far, and a `reason` that says where it is."""

    def __init__(self, dtype: np.dtype[Any]) -> None:
        self.tolerance = single_run_tolerance(dtype)
        self.error = self.magnitude = 0.0
        self.reason = ""

    def add_numbers(self, actual: Array, expected: Array, place: Callable[[int], str]) -> None:
        expected = expected.reshape(actual.shape).astype(np.float64)
        if (worst := self._add(expected, actual)) is not None:
            row, column = divmod(worst, actual.shape[1])
            values = f"expected {expected[row, column]:.7g}, computed {actual[row, column]:.7g}"
            self.reason = f"{place(row)}, value {column + 1}: {values}"

    def add_classes(self, scores: Array, classes: list[tuple[int, str]], written: WrittenText) -> None:
        """A class's error is how far its score is below the best one, so that a tie may go either way."""
        own = np.array(
            [row[written.numbers_of(*each, len(row))].max() for row, each in zip(scores, classes, strict=True)]
        )
        best = scores.max(axis=1)
        if (row := self._add(np.where(np.isnan(best), np.inf, best), own)) is not None:  # NaN names no class.
            (line, word), computed = classes[row], int(scores[row].argmax())
            self.reason = f"line {line}: expected the class {word}, computed {written.name_of(computed)}"

    def _add(self, expected: Array, actual: Array) -> int | None:
        """Returns the flat position of the largest error, if it exceeds all earlier ones."""
        found = difference(Result(expected), Result(actual))
        self.magnitude = max(self.magnitude, found.magnitude)
        if found.errors.max(initial=0) <= self.error:
            return None
        self.error = float(found.errors.max())
        return int(found.errors.argmax())


class Expected:
    """An output agrees if no error exceeds `atol` plus `rtol` times the largest expected magnitude."""

    def __init__(
        self, data: StrPath | Mapping[str, Any], label_names: Sequence[str], rtol: float | None, atol: float | None
    ) -> None:
        self._given = UserTolerance(rtol, atol)
        self.name = "the expected outputs" if isinstance(data, Mapping) else os.fspath(data)
        self._paired: dict[str, ExpectedArray | WrittenText] = {}
        self._errors: dict[str, _LargestError] = {}
        self._contents: Mapping[str, ExpectedArray | WrittenText]
        with reading(self.name):
            if isinstance(data, Mapping):
                self._contents = expected_arrays(dict(data))
            elif b"\0" in head_of(Path(data)):
                self._chunks = read_chunks(DataSource(path=Path(data)))  # Kept, so that the file stays open.
                self._contents = expected_arrays(next(self._chunks, {}))
            else:
                self._contents = {"": WrittenText(Path(data), label_names)}

    def add(self, stretch: Stretch) -> None:
        with reading(self.name):
            self._paired = self._paired or self._pair(list(stretch.outputs))
            for name, expected in self._paired.items():
                rows = stretch.outputs[name].rows
                errors = self._errors.setdefault(name, _LargestError(rows.dtype))
                scores = rows.reshape(len(rows), -1).astype(np.float64)
                if isinstance(expected, ExpectedArray):
                    errors.add_numbers(scores, *expected.take(name, stretch))
                elif expected.has_classes(scores.shape[1]):
                    errors.add_classes(scores, expected.classes(len(scores)), expected)
                else:
                    errors.add_numbers(scores, *expected.rows(*scores.shape))

    def _pair(self, outputs: list[str]) -> dict[str, ExpectedArray | WrittenText]:
        """What each output is compared with. The write command appends the node's name to the file's."""
        contents = self._contents
        if named := {name: contents[name] for name in outputs if name in contents}:
            return named
        if len(contents) == 1:
            outputs = sorted((name for name in outputs if self.name.endswith(f".{name}")), key=len)[-1:] or outputs
        if len(contents) != len(outputs):
            held = "one output" if len(contents) == 1 else listing(map(repr, contents)) or "no array"
            found = listing(map(repr, outputs)) or "none"
            raise ConvertorError(f"it holds {held}, but the model's outputs are {found}", "choose with --outputs")
        return dict(zip(outputs, contents.values(), strict=True))

    def result(self, report: Report, outputs: Sequence[str]) -> Comparison:
        with reading(self.name):
            for expected in self._paired.values():
                expected.require_end()
        if skipped := [repr(name) for name in outputs if name not in self._paired]:
            report.note(f"{self.name} has nothing to compare {listing(skipped)} with")
        compared = [self._verdict(name) for name in self._paired]
        node = next((each.name for each in compared if each.verdict == "differs"), None)
        reason = "" if node is None else self._errors[node].reason
        return Comparison(agrees=node is None, outputs=compared, node=node, reason=reason)

    def _verdict(self, name: str) -> OutputComparison:
        largest, expected = self._errors[name], self._paired[name]
        rounding = expected.rounding if isinstance(expected, WrittenText) else 0.0
        tolerance = self._given.for_output(largest.tolerance._replace(atol=rounding))
        verdict = "differs" if largest.error > tolerance.limit(largest.magnitude) else "agrees"
        relative = largest.error / largest.magnitude if largest.magnitude else 0.0
        return OutputComparison(name, verdict, largest.error, relative, tolerance.rtol, tolerance.atol)
