"""What tuning aims at: the source's answers for each output, and the labels for one."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from convertor.core.errors import ConvertorError
from convertor.core.trainers import Trainer
from convertor.data.batch import output_lengths
from convertor.dialects.cntk.evaluation.packing import Packed, live_steps
from convertor.ir import Array
from convertor.passes.tuning.labels import Labels
from convertor.passes.tuning.losses import Loss, Numbers, Scores, loss_for_labels, loss_for_source
from convertor.passes.tuning.minibatches import Minibatches, Part
from convertor.running.runner import Runner

SOURCE, LABELS = "the source", "the labels"


class Aim(NamedTuple):
    """The output at a position, and what it is compared with."""

    output: int
    against: str


class Figures(NamedTuple):
    """How an output does on the held-back samples. `errors` is for classes, and `rmse` for real numbers."""

    samples: int
    loss: float
    errors: int | None
    rmse: float | None

    def is_worse_than(self, other: Figures) -> bool:
        return (self.errors or 0) > (other.errors or 0) or (self.rmse or 0) > (other.rmse or 0)


@dataclass(frozen=True)
class Score:
    figures: dict[Aim, Figures]

    @property
    def loss(self) -> float:
        return sum(each.loss for each in self.figures.values())

    def is_worse_than(self, other: Score) -> bool:
        """Whether the loss or any figure has risen. Where there are labels, they count and the source does not."""
        judged = [aim for aim in self.figures if aim.against == LABELS] or self.figures
        return not self.loss <= other.loss or any(self.figures[a].is_worse_than(other.figures[a]) for a in judged)


class Objective:
    """`ports` describes the model that `student` has. The held-back samples decide which loss each output gets."""

    def __init__(
        self, ports: Runner, data: Minibatches, student: Trainer, teacher: Trainer | None, labels: Labels | None
    ) -> None:
        self._ports, self._data, self._teacher, self._labels = ports, data, teacher, labels
        actual = [self._rows(part, student.run(part.inputs)) for part in data.held_back]
        self._wanted = [self._wanted_for(*pair, labelled=True) for pair in zip(data.held_back, actual, strict=True)]
        self.losses: dict[Aim, Loss] = {}
        for aim in self._wanted[0]:
            wanted = np.concatenate([each[aim] for each in _alike(self._wanted, aim)])
            if not np.isfinite(wanted).all():
                raise ConvertorError(f"--tune: NaN or infinity in {aim.against}, for the output {self.name(aim)!r}")
            if aim.against == SOURCE:
                self.losses[aim] = loss_for_source(wanted)
            else:
                own = [{aim: each[aim.output].rows} for each in actual]
                self.losses[aim] = loss_for_labels(np.concatenate([each[aim] for each in _alike(own, aim)]), wanted)
        if not self.losses:
            hint = "choose scores with --outputs"
            raise ConvertorError("--tune needs an output with floating-point numbers for each sample", hint)

    def name(self, aim: Aim) -> str:
        return self._ports.outputs[aim.output].name

    def score(self, student: Trainer) -> Score:
        totals = {aim: np.zeros(6) for aim in self.losses}
        for part, all_wanted in zip(self._data.held_back, self._wanted, strict=True):
            outputs = self._rows(part, student.run(part.inputs))
            for aim, loss in self.losses.items():
                actual, wanted = self._checked(aim, outputs, all_wanted), all_wanted[aim]
                wrong = loss.errors(actual, wanted)
                counted, errors = (len(actual), 0) if wrong is None else (wrong.size, wrong.sum())
                squares = np.square(actual - wanted, dtype=np.float64).sum()
                totals[aim] += len(actual), loss.loss(actual, wanted), counted, errors, actual.size, squares
        return Score({aim: _figures(self.losses[aim], *each.tolist()) for aim, each in totals.items()})

    def gradients(self, part: Part, outputs: Sequence[Array], *, labelled: bool) -> dict[int, Array]:
        """Those of the loss, which are zero at the padding. Raises `FloatingPointError` if one is not finite."""
        rows, gradients = self._rows(part, outputs), dict[int, Array]()
        all_wanted = self._wanted_for(part, rows, labelled=labelled)
        for aim in (aim for aim in self.losses if aim in all_wanted):
            gradient = self.losses[aim].gradient(self._checked(aim, rows, all_wanted), all_wanted[aim])
            if not np.isfinite(gradient).all():
                raise FloatingPointError
            padded = gradients.setdefault(aim.output, np.zeros_like(outputs[aim.output]))[: len(part.entries)]
            lengths = rows[aim.output].lengths
            places = slice(None) if lengths is None else live_steps(lengths, padded.shape[1])
            padded[places] += gradient
        return gradients

    def _checked(self, aim: Aim, outputs: dict[int, Packed], wanted: dict[Aim, Array]) -> Array:
        if outputs[aim.output].rows.shape != wanted[aim].shape:
            raise ConvertorError(
                f"--tune cannot follow the output {self.name(aim)!r}, whose length depends on the weights",
                "choose other outputs with --outputs; a decoder is tuned as it was trained, with the true sequence",
            )
        return outputs[aim.output].rows

    def _wanted_for(self, part: Part, actual: dict[int, Packed], *, labelled: bool) -> dict[Aim, Array]:
        answers = self._rows(part, self._teacher.run(part.inputs)) if self._teacher else {}
        wanted = {Aim(output, SOURCE): each.rows for output, each in answers.items()}
        if self._labels and labelled and actual:
            output, rows = self._labels.for_output([each.labels for each in part.entries if each.labels], actual)
            wanted[Aim(output, LABELS)] = rows
        return wanted

    def _rows(self, part: Part, outputs: Sequence[Array]) -> dict[int, Packed]:
        """By position, the outputs that have floats for each sample or step, without padding."""
        timed = [spec for spec in self._ports.inputs if spec.name in self._data.timed]
        time_axes = {spec.dims[1]: np.array([len(each.inputs[spec.name]) for each in part.entries]) for spec in timed}
        size, found = len(next(iter(part.inputs.values()))), {}
        for position, (spec, array) in enumerate(zip(self._ports.outputs, outputs, strict=True)):
            if array.dtype.kind == "f" and array.shape[:1] == (size,) and array.size:
                array = array[: len(part.entries)]
                lengths = output_lengths(spec, array, time_axes)
                found[position] = Packed(array) if lengths is None else Packed.from_padded(array, lengths)
        return found


def _alike(parts: list[dict[Aim, Array]], aim: Aim) -> list[dict[Aim, Array]]:
    """The parts whose rows have the shape of the first one's. Images may differ in size."""
    return [each for each in parts if each[aim].shape[1:] == parts[0][aim].shape[1:]]


def _figures(
    kind: Loss, rows: float, loss: float, counted: float, errors: float, size: float, squares: float
) -> Figures:
    rmse = math.sqrt(squares / size) if isinstance(kind, Numbers | Scores) else None
    return Figures(int(counted), loss / rows, None if isinstance(kind, Numbers) else int(errors), rmse)
