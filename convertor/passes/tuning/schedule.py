"""Trains in rounds. A round without gain lowers the learning rate, and a few such rounds end the training.

Until the first gain the rounds are short trials, which find a rate that the model can bear.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from convertor.core.errors import ConvertorError
from convertor.core.report import Report
from convertor.core.trainers import Trainer
from convertor.passes.tuning.minibatches import Minibatches, Part
from convertor.passes.tuning.objective import Objective, Score
from convertor.passes.tuning.variations import Variations

_FIRST_RATE, _RATE_CUT = 0.02, 3
_WARM_UP_STEPS = 10
_TRIAL_STEPS, _MOST_TRIALS = 30, 6
_LEAST_STEPS, _MOST_STEPS = 150, 1000  # Within these bounds, a round is an epoch.
_LEAST_GAIN, _MOST_CUTS = 0.02, 3
_VARIED_SHARE = 0.75


class Schedule:
    """After `run`, the student has the best weights, whose score is `best`. Without a gain that is the `first`."""

    def __init__(
        self,
        student: Trainer,
        objective: Objective,
        data: Minibatches,
        variations: Variations | None,
        random: np.random.Generator,
        report: Report,
    ) -> None:
        self._student, self._objective, self._data, self._variations = student, objective, data, variations
        self._random, self._report = random, report
        self.first = self.best = objective.score(student)
        self._seen = self._steps = 0
        self._rate, self._has_diverged = _FIRST_RATE, False

    @property
    def epochs(self) -> float:
        return self._seen / self._data.steps

    def run(self, most_epochs: int) -> None:
        hint = "look for extreme values in the data, and check that it is scaled as in training"
        if not math.isfinite(self.first.loss):
            raise ConvertorError("--tune: the loss is not finite even before training", hint)
        batches = (batch for _ in range(most_epochs) for batch in self._data.epoch())
        least, trials, cuts = self.first.loss, 0, 0
        self._student.keep()
        self._restore()
        while self.epochs < most_epochs and trials < _MOST_TRIALS and cuts < _MOST_CUTS:
            is_trial = least == self.first.loss
            score = self._round(batches, is_trial)
            has_gained = score is not None and score.loss < least * (1 - _LEAST_GAIN)
            if score and (has_gained or not is_trial):
                least = min(least, score.loss)
                if score.loss < self.best.loss and not score.is_worse_than(self.first):
                    self.best = score
                    self._student.keep()
            if not has_gained:
                self._rate, trials, cuts = self._rate / _RATE_CUT, trials + is_trial, cuts + (not is_trial)
                self._restore()
        if self._has_diverged:
            raise ConvertorError("--tune: the loss diverges, so nothing was written", hint)
        self._restore()

    def _restore(self) -> None:
        self._student.restore()
        self._steps = 0

    def _round(self, batches: Iterator[list[Part]], is_trial: bool) -> Score | None:
        """The score afterwards, or None if the loss has diverged."""
        end, self._has_diverged = self.epochs + 1, True
        try:
            for steps, batch in enumerate(batches, 1):
                self._step(batch)
                if steps >= (_TRIAL_STEPS if is_trial else _LEAST_STEPS if self.epochs >= end else _MOST_STEPS):
                    break
        except FloatingPointError:
            return None
        score = self._objective.score(self._student)
        self._has_diverged = not math.isfinite(score.loss)
        return None if self._has_diverged else score

    def _step(self, batch: list[Part]) -> None:
        task = f"tuning: epoch {int(self.epochs) + 1}, held-back loss {self.first.loss:.3g} -> {self.best.loss:.3g}"
        self._report.progress(task, self._seen % self._data.steps, self._data.steps)
        self._seen += sum(entry.steps for part in batch for entry in part.entries)
        variations = self._variations if self._random.random() < _VARIED_SHARE else None
        for part in map(variations.of, batch) if variations else batch:
            gradients = partial(self._objective.gradients, part, labelled=not variations)
            # The source's answers have no dropout in them, so only labels are learnt with it.
            self._student.backward(part.inputs, gradients, dropout=self._variations is None)
        self._steps += 1
        self._student.update(self._rate * min(self._steps / _WARM_UP_STEPS, 1))
