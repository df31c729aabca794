"""Reads the outputs that a model is expected to give from arrays, in step with its results."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from convertor.core.errors import ConvertorError
from convertor.data.arrays import shape_of
from convertor.data.results import STEPS, STEPS_VERSION, Stretch
from convertor.data.samples import ranges
from convertor.dialects.cntk.shapes import text
from convertor.dialects.ports import lengths_name
from convertor.ir import Array


class ExpectedArray:
    """An array with a row for each sample or step, or else with padded sequences and perhaps their lengths."""

    def __init__(self, array: Any, lengths: Any) -> None:
        self._array, self._shape, self._lengths = array, shape_of(array), lengths
        self._rows_read = self._steps_read = 0

    def take(self, name: str, stretch: Stretch) -> tuple[Array, Callable[[int], str]]:
        """What is expected for the rows of this output, and a function that says where a row is in the file."""
        output, shape = stretch.outputs[name], self._shape
        size, count = math.prod(output.rows.shape[1:]), len(output.rows)
        is_padded = len(shape) > 1 and math.prod(shape[1:]) != size == math.prod(shape[2:])
        if not shape or not (is_padded or math.prod(shape[1:]) == size):
            raise ConvertorError(
                f"it has the shape {text(shape)}, but {name!r} has samples of {text(output.rows.shape[1:])}"
            )
        rows, steps = self._rows_read + np.arange(count), np.zeros(count, np.int64)
        if is_padded:
            lengths = np.ones(count, np.int64) if output.lengths is None else output.lengths
            rows, steps = stretch.sequences.repeat(lengths), ranges(stretch.steps, lengths)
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


def expected_arrays(arrays: Mapping[str, Any]) -> dict[str, ExpectedArray]:
    """Pairs each array `X` with its `X_lengths`."""
    if STEPS_VERSION in arrays:
        packed = {name: name.removesuffix(STEPS) for name in arrays if lengths_name(name.removesuffix(STEPS)) in arrays}
        arrays = {packed.get(name, name): array for name, array in arrays.items() if name != STEPS_VERSION}
    lengths = {name: lengths_name(name) for name in arrays if lengths_name(name) in arrays}
    return {
        name: ExpectedArray(array, arrays[lengths[name]] if name in lengths else None)
        for name, array in arrays.items()
        if name not in lengths.values()
    }
