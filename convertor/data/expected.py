"""`run --expect`: compares a model's results with those that CNTK wrote to a file."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from convertor.core.data_formats import DataSource
from convertor.core.errors import ConvertorError, listing
from convertor.core.report import Comparison, OutputComparison, Report
from convertor.data.arrays import shape_of
from convertor.data.files import head_of, read_chunks, reading
from convertor.data.options import Data
from convertor.data.results import Piece
from convertor.data.samples import ranges
from convertor.dialects.cntk.evaluation.packing import Packed
from convertor.dialects.cntk.shapes import text
from convertor.dialects.ports import lengths_name
from convertor.ir import Array

_RTOL, _RTOL_OF_HALVES = 1e-4, 1e-2
# A sequence id and a stream's name, as the write command's `sequencePrologue` and `sampleSeparator` often add.
_CTF_PREFIX = re.compile(r"^[^|]*\|\S+")
_DECIMALS = re.compile(r"\.(\d+)")


class _Errors:
    """The largest error of one output so far, and where it is."""

    def __init__(self) -> None:
        self.largest = self.magnitude = self.rounding = 0.0
        self.rtol, self.reason = _RTOL, ""

    def add(self, actual: Array, expected: Array, places: Sequence[object]) -> None:
        if actual.dtype.itemsize < 4:
            self.rtol = _RTOL_OF_HALVES
        actual, expected = (each.reshape(len(each), -1).astype(np.float64) for each in (actual, expected))
        with np.errstate(invalid="ignore"):
            errors = np.nan_to_num(np.abs(actual - expected), nan=np.inf, posinf=np.inf)
        errors[(actual == expected) | (np.isnan(actual) & np.isnan(expected))] = 0
        self.magnitude = max(self.magnitude, float(np.abs(expected[np.isfinite(expected)]).max(initial=0)))
        if errors.max(initial=0) > self.largest:
            row, column = divmod(int(errors.argmax()), errors.shape[1])
            self.largest = float(errors[row, column])
            values = f"expected {expected[row, column]:.7g}, computed {actual[row, column]:.7g}"
            self.reason = f"{places[row]}, value {column + 1}: {values}"


class Expected:
    """An output agrees if no error exceeds `atol` plus `rtol` times the largest expected magnitude."""

    def __init__(self, data: Data, label_names: Sequence[str], rtol: float | None, atol: float | None) -> None:
        for flag, value in (("--rtol", rtol), ("--atol", atol)):
            if value is not None and not 0 <= value < math.inf:
                raise ConvertorError(f"{flag} cannot be {value}", "give a number from 0 up")
        self.name = "the expected outputs" if isinstance(data, Mapping) else os.fspath(data)
        self._rtol, self._atol, self._label_names = rtol, atol, label_names
        self._errors: dict[str, _Errors] = {}
        self._keys: dict[str, str] = {}
        self._rows: dict[str, int] = {}
        self._lines: Iterator[tuple[int, str]] = iter(())
        self._words: list[tuple[int, str]] = []
        self._arrays: Mapping[str, Any] = dict(data) if isinstance(data, Mapping) else {}
        with reading(self.name):
            if not isinstance(data, Mapping) and b"\0" in head_of(Path(data)):
                self._chunks = read_chunks(DataSource(path=Path(data)))  # Kept, so that the file stays open.
                self._arrays = next(self._chunks, {})
            elif not isinstance(data, Mapping):
                self._lines = DataSource(path=Path(data)).lines()

    def add(self, piece: Piece) -> None:
        with reading(self.name):
            self._keys = self._keys or self._pair(list(piece.outputs))
            for name, key in self._keys.items():
                errors, output = self._errors.setdefault(name, _Errors()), piece.outputs[name]
                if self._arrays:
                    errors.add(output.rows, *self._from_array(name, self._arrays[key], output, piece))
                else:
                    self._add_text(errors, output.rows.reshape(len(output.rows), -1))

    def _pair(self, outputs: list[str]) -> dict[str, str]:
        """The array that each output is compared with. The write command appends the node's name to the file's."""
        keys = [
            key
            for key in self._arrays
            if key not in [*map(lengths_name, self._arrays), *(f"{k}.lengths" for k in self._arrays)]
        ]
        if named := {name: name for name in outputs if name in keys}:
            return named
        if len(keys) > 1 and len(keys) != len(outputs):
            raise ConvertorError(
                f"it holds {listing(map(repr, keys))}, but the outputs are {listing(map(repr, outputs))}"
            )
        if len(keys) > 1:
            return dict(zip(outputs, keys, strict=True))
        chosen = sorted((name for name in outputs if self.name.endswith(f".{name}")), key=len)[-1:] or outputs
        if len(chosen) != 1:
            found = listing(map(repr, outputs)) or "none"
            raise ConvertorError(f"it holds one output, and the model has these: {found}", "choose one with --outputs")
        return {chosen[0]: keys[0] if keys else ""}

    def _from_array(self, name: str, array: Any, output: Packed, piece: Piece) -> tuple[Array, Sequence[object]]:
        """The array has a row for each sample or step, or else padded sequences."""
        shape, size, count = shape_of(array), math.prod(output.rows.shape[1:]), len(output.rows)
        is_padded = len(shape) > 1 and math.prod(shape[1:]) != size == math.prod(shape[2:])
        if not shape or not (is_padded or math.prod(shape[1:]) == size):
            raise ConvertorError(
                f"it has the shape {text(shape)}, but {name!r} has samples of {text(output.rows.shape[1:])}"
            )
        rows, steps = self._rows.get(name, 0) + np.arange(count), np.zeros(count, np.int64)
        if is_padded:
            lengths = np.ones(count, np.int64) if output.lengths is None else output.lengths
            rows, steps = piece.sequences.repeat(lengths), ranges(piece.steps, lengths)
        if rows[-1] >= shape[0] or (is_padded and steps.max() >= shape[1]):
            raise ConvertorError(f"it has the shape {text(shape)}, which is too few results for the data")
        self._rows[name] = rows[-1] + 1
        part = np.asarray(array[rows[0] : rows[-1] + 1])
        if part.dtype.kind not in "biuf":
            raise ConvertorError(f"it holds {part.dtype}, not numbers")
        places = [f"row {row}{f', step {step}' * is_padded}" for row, step in zip(rows, steps, strict=True)]
        return part[rows - rows[0], steps] if is_padded else part, places

    def _add_text(self, errors: _Errors, scores: Array) -> None:
        lines = [] if self._words else list(islice(self._lines, 1))
        if self._words or (lines and self._are_classes(_words(lines[0][1]), scores.shape[1])):
            self._add_classes(errors, scores.argmax(axis=1).tolist(), lines)
            return
        lines += islice(self._lines, len(scores) - 1)
        if len(lines) < len(scores):
            raise ConvertorError("it ends before the data does")
        expected = np.empty(scores.shape)
        for row, (number, line) in enumerate(lines):
            words = _words(line)
            if len(words) == scores.shape[1] + 1 and not re.fullmatch(r"-?\d+\.\d+", words[0]):  # A sequence's key.
                del words[0]
            if len(words) != scores.shape[1]:
                raise ConvertorError(f"line {number}: it has {len(words)} values, but the output has {scores.shape[1]}")
            try:
                expected[row] = [float(word) for word in words]
            except ValueError as error:
                raise ConvertorError(f"line {number}: {error}") from error
        decimals = max((len(found) for _, line in lines[:10] for found in _DECIMALS.findall(line)), default=6)
        errors.rounding = min(errors.rounding or math.inf, 0.5 * 10.0**-decimals)
        errors.add(scores, expected, [f"line {number}" for number, _ in lines])

    def _are_classes(self, words: list[str], size: int) -> bool:
        """With `type = "category"`, the write command gives the best class of each sample, by number or by name."""
        return size > 1 and len(words) != size and all(each.isdecimal() or each in self._label_names for each in words)

    def _add_classes(self, errors: _Errors, predicted: list[int], lines: list[tuple[int, str]]) -> None:
        # One word is read ahead, so that `_words` is empty only at the end.
        self._words += [(number, word) for number, line in lines for word in _words(line)]
        while len(self._words) <= len(predicted) and (line := next(self._lines, None)):
            self._words += [(line[0], word) for word in _words(line[1])]
        if len(self._words) < len(predicted):
            raise ConvertorError("it ends before the data does")
        for ours, (number, word) in zip(predicted, self._words, strict=False):
            name = self._label_names[ours] if word in self._label_names and ours < len(self._label_names) else str(ours)
            if word != name and not errors.reason:
                errors.largest, errors.reason = 1, f"line {number}: expected the class {word}, computed {name}"
        del self._words[: len(predicted)]

    def result(self, report: Report, outputs: Sequence[str]) -> Comparison:
        with reading(self.name):
            if left := next(iter(self._words), None) or next(self._lines, None):
                raise ConvertorError(f"line {left[0]}: it goes on after the end of the data")
            for name, rows in self._rows.items():
                if rows < (shape := shape_of(self._arrays[self._keys[name]]))[0]:
                    raise ConvertorError(f"it has the shape {text(shape)}, but the data gave only {rows} results")
        if skipped := [repr(name) for name in outputs if name not in self._errors]:
            report.note(f"{self.name} has nothing to compare {listing(skipped)} with")
        compared, reason, node = [], "", None
        for name, each in self._errors.items():
            rtol = each.rtol if self._rtol is None else self._rtol
            atol = each.rounding if self._atol is None else self._atol
            differs = each.largest > atol + rtol * each.magnitude
            relative = each.largest / each.magnitude if each.magnitude else 0.0
            compared.append(
                OutputComparison(name, "differs" if differs else "agrees", each.largest, relative, rtol, atol)
            )
            if differs and not reason:
                reason, node = each.reason, name
        return Comparison(agrees=not reason, outputs=compared, node=node, reason=reason)


def _words(line: str) -> list[str]:
    return re.sub(r"[,;]", " ", _CTF_PREFIX.sub("", line)).split()
