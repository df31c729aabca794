"""`run --expect`: compares a model's results with those that CNTK wrote to a file."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from convertor.core.data_formats import DataSource
from convertor.core.errors import ConvertorError, listing
from convertor.core.options import check_tolerances
from convertor.core.report import Comparison, OutputComparison, Report
from convertor.data.arrays import shape_of
from convertor.data.files import head_of, read_chunks, reading
from convertor.data.options import Data
from convertor.data.results import Piece
from convertor.data.samples import ranges
from convertor.data.write_command import WrittenText
from convertor.dialects.cntk.shapes import text
from convertor.dialects.ports import lengths_name
from convertor.ir import Array

_RTOL, _FLOAT16_RTOL = 1e-4, 1e-2


class _LargestError:
    """The largest error of one output so far, and a `reason` that says where it is."""

    def __init__(self, dtype: np.dtype[Any]) -> None:
        self.rtol = _FLOAT16_RTOL if dtype.itemsize == 2 else _RTOL
        self.error = self.magnitude = 0.0
        self.reason = ""

    def add_numbers(self, actual: Array, expected: Array, place: Callable[[int], str]) -> None:
        expected = expected.reshape(actual.shape).astype(np.float64)
        with np.errstate(invalid="ignore"):
            errors = np.abs(actual - expected)
        errors[(actual == expected) | (np.isnan(actual) & np.isnan(expected))] = 0
        if (worst := self._add(errors, expected)) is not None:
            row, column = divmod(worst, actual.shape[1])
            values = f"expected {expected[row, column]:.7g}, computed {actual[row, column]:.7g}"
            self.reason = f"{place(row)}, value {column + 1}: {values}"

    def add_classes(self, scores: Array, classes: list[tuple[int, str]], written: WrittenText) -> None:
        """A class's error is how far its score is below the best one, so that a tie may go either way."""
        own = np.array(
            [row[written.numbers_of(*each, len(row))].max() for row, each in zip(scores, classes, strict=True)]
        )
        best = scores.max(axis=1)
        with np.errstate(invalid="ignore"):
            errors = np.where(best == own, 0, best - own)
        if (row := self._add(errors, best)) is not None:
            (line, word), computed = classes[row], int(scores[row].argmax())
            self.reason = f"line {line}: expected the class {word}, computed {written.name_of(computed)}"

    def _add(self, errors: Array, values: Array) -> int | None:
        """Returns the flat position of the largest error, if it exceeds all earlier ones."""
        self.magnitude = max(self.magnitude, float(np.abs(values[np.isfinite(values)]).max(initial=0)))
        errors = np.nan_to_num(errors, nan=np.inf, posinf=np.inf)
        if errors.max(initial=0) <= self.error:
            return None
        self.error = float(errors.max())
        return int(errors.argmax())


class _ExpectedArray:
    """An array with a row for each sample or step, or else with padded sequences and perhaps their lengths."""

    def __init__(self, array: Any, lengths: Any) -> None:
        self._array, self._shape, self._lengths = array, shape_of(array), lengths
        self._rows_read = self._steps_read = 0

    def take(self, name: str, piece: Piece) -> tuple[Array, Callable[[int], str]]:
        """What is expected for the rows of this output, and a function that says where a row is in the file."""
        output, shape = piece.outputs[name], self._shape
        size, count = math.prod(output.rows.shape[1:]), len(output.rows)
        is_padded = len(shape) > 1 and math.prod(shape[1:]) != size == math.prod(shape[2:])
        if not shape or not (is_padded or math.prod(shape[1:]) == size):
            raise ConvertorError(
                f"it has the shape {text(shape)}, but {name!r} has samples of {text(output.rows.shape[1:])}"
            )
        rows, steps = self._rows_read + np.arange(count), np.zeros(count, np.int64)
        if is_padded:
            lengths = np.ones(count, np.int64) if output.lengths is None else output.lengths
            rows, steps = piece.sequences.repeat(lengths), ranges(piece.steps, lengths)
        if rows[-1] >= shape[0] or (is_padded and steps.max() >= shape[1]):
            raise ConvertorError(f"it has the shape {text(shape)}, which is too few results for the data")
        self._rows_read, self._steps_read = rows[-1] + 1, self._steps_read + count
        part = np.asarray(self._array[rows[0] : rows[-1] + 1])
        if part.dtype.kind not in "biuf":
            raise ConvertorError(f"it holds {part.dtype}, not numbers")
        if is_padded:
            return part[rows - rows[0], steps], lambda at: f"row {rows[at]}, step {steps[at]}"
        return part, lambda at: f"row {rows[at]}"

    def require_end(self) -> None:
        if self._rows_read < self._shape[0]:
            raise ConvertorError(
                f"it has the shape {text(self._shape)}, but the data gave only {self._rows_read} results"
            )
        lengths = np.asarray(self._steps_read if self._lengths is None else self._lengths)
        if lengths.dtype.kind in "iuf" and lengths.sum() != self._steps_read:
            raise ConvertorError(f"its sequences have {lengths.sum()} steps, but the model gave {self._steps_read}")


class Expected:
    """An output agrees if no error exceeds `atol` plus `rtol` times the largest expected magnitude."""

    def __init__(self, data: Data, label_names: Sequence[str], rtol: float | None, atol: float | None) -> None:
        check_tolerances(rtol, atol)
        self.name = "the expected outputs" if isinstance(data, Mapping) else os.fspath(data)
        self._rtol, self._atol = rtol, atol
        self._paired: dict[str, _ExpectedArray | WrittenText] = {}
        self._errors: dict[str, _LargestError] = {}
        self._contents: Mapping[str, _ExpectedArray | WrittenText]
        with reading(self.name):
            if isinstance(data, Mapping):
                self._contents = _with_lengths(dict(data))
            elif b"\0" in head_of(Path(data)):
                self._chunks = read_chunks(DataSource(path=Path(data)))  # Kept, so that the file stays open.
                self._contents = _with_lengths(next(self._chunks, {}))
            else:
                self._contents = {"": WrittenText(Path(data), label_names)}

    def add(self, piece: Piece) -> None:
        with reading(self.name):
            self._paired = self._paired or self._pair(list(piece.outputs))
            for name, expected in self._paired.items():
                rows = piece.outputs[name].rows
                errors = self._errors.setdefault(name, _LargestError(rows.dtype))
                scores = rows.reshape(len(rows), -1).astype(np.float64)
                if isinstance(expected, _ExpectedArray):
                    errors.add_numbers(scores, *expected.take(name, piece))
                elif expected.has_classes(scores.shape[1]):
                    errors.add_classes(scores, expected.classes(len(scores)), expected)
                else:
                    errors.add_numbers(scores, *expected.rows(*scores.shape))

    def _pair(self, outputs: list[str]) -> dict[str, _ExpectedArray | WrittenText]:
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
        rtol = largest.rtol if self._rtol is None else self._rtol
        atol = rounding if self._atol is None else self._atol
        verdict = "differs" if largest.error > atol + rtol * largest.magnitude else "agrees"
        relative = largest.error / largest.magnitude if largest.magnitude else 0.0
        return OutputComparison(name, verdict, largest.error, relative, rtol, atol)


def _with_lengths(arrays: Mapping[str, Any]) -> dict[str, _ExpectedArray]:
    """Pairs each array `X` with its `X_lengths` or `X.lengths`."""
    lengths = {name: key for name in arrays for key in (lengths_name(name), f"{name}.lengths") if key in arrays}
    return {
        name: _ExpectedArray(array, arrays[lengths[name]] if name in lengths else None)
        for name, array in arrays.items()
        if name not in lengths.values()
    }
