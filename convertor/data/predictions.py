"""Turns results into the classes that `run` prints."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from convertor.core.errors import ConvertorError
from convertor.core.findings import Prediction
from convertor.data.labels import ClassAxis, LabelMatcher, are_probabilities
from convertor.data.results import Stretch
from convertor.dialects.cntk.evaluation.packing import Packed
from convertor.dialects.cntk.shapes import text
from convertor.ir import Array


class Predictions:
    """Calls `deliver` with the best class, or the `top` ones, of each sequence, from the first output with classes."""

    def __init__(self, label_names: Sequence[str], deliver: Callable[[Prediction], None], top: int | None) -> None:
        self._names, self._deliver, self._top = label_names, deliver, top
        self._sequence, self._open = -1, Prediction("", "", [])

    def add(self, stretch: Stretch, scored: LabelMatcher | None = None) -> None:
        output = scored.output if scored else self._open.output or self._choose(stretch.outputs)
        rows, lengths = stretch.outputs[output]
        whole = ClassAxis.choices(rows.shape[1:])[0]
        axis = (scored.axis if scored else self._axis(rows.shape[1:])) or whole
        scores = axis.by_place(rows)
        values, top = self._values(scores, output), self._best(scores, output) if self._top else []
        start, ends = 0, (axis.places * np.cumsum(np.ones(len(rows), int) if lengths is None else lengths)).tolist()
        for entry, (sequence, end) in enumerate(zip(stretch.sequences.tolist(), ends, strict=True)):
            if sequence != self._sequence:
                self.finish()
                name = stretch.names[entry] if stretch.names else str(sequence)
                self._sequence, self._open = sequence, Prediction(name, output, [])
            self._open.values.extend(values[start:end])
            self._open.top.extend(top[start:end])
            start = end

    def finish(self) -> None:
        if self._open.values:
            self._deliver(self._open)

    def _values(self, scores: Array, output: str) -> list[Any]:
        size, names = scores.shape[1], self._names
        values = scores.argmax(axis=1) if size > 1 else scores[:, 0]
        if not names:
            return list(values.tolist())
        if size == 1 and len(names) == 2 and _are_float_probabilities(values):
            values = (values > 0.5).astype(np.intp)
        are_numbers = size == 1 and values.dtype.kind in "iu" and ((values >= 0) & (values < len(names))).all()
        if not are_numbers and (len(names) != size or size == 1):
            raise ConvertorError(f"--label-names has {len(names)} names, but the output {output!r} has the size {size}")
        return [names[each] for each in values.tolist()]

    def _best(self, scores: Array, output: str) -> list[list[tuple[str | int, float]]]:
        if scores.shape[1] == 1:
            if not _are_float_probabilities(scores):
                raise ConvertorError(f"--top: the output {output!r} is one number, and no probability of a class")
            scores = np.hstack([1 - scores, scores])
        best = np.argsort(-scores.astype(np.float64), axis=1, kind="stable")[:, : self._top]
        names: Sequence[str | int] = self._names or range(scores.shape[1])
        return [
            [(names[each], score) for each, score in zip(classes, own, strict=True)]
            for classes, own in zip(best.tolist(), np.take_along_axis(scores, best, 1).tolist(), strict=True)
        ]

    def _axis(self, sample: Sequence[int]) -> ClassAxis | None:
        """Among several axes, only the number of names tells which has the classes."""
        choices = ClassAxis.choices(sample)
        return next((axis for axis in choices if len(choices) == 1 or axis.classes == len(self._names)), None)

    def _choose(self, outputs: Mapping[str, Packed]) -> str:
        shapes = {name: each.rows.shape[1:] for name, each in outputs.items() if math.prod(each.rows.shape)}
        axes = {name: axis for name, shape in shapes.items() if (axis := self._axis(shape))}
        if not axes:
            found = ", ".join(f"{name!r} has samples of {text(shape)}" for name, shape in shapes.items())
            raise ConvertorError(f"there are no classes to print: {found or 'no output'}", "name an .npz file to write")
        return next((name for name, axis in axes.items() if axis.classes == len(self._names)), next(iter(axes)))


def _are_float_probabilities(values: Array) -> bool:
    return values.dtype.kind == "f" and are_probabilities(values)
