"""Trains in rounds. A round without gain lowers the learning rate, and a few such rounds end the training."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial
from itertools import islice

import numpy as np

from convertor.core.errors import ConvertorError
from convertor.core.report import Report
from convertor.core.trainers import Trainer
from convertor.passes.tuning.minibatches import Minibatches, Part
from convertor.passes.tuning.objective import Objective, Score
from convertor.passes.tuning.variations import Variations

_FIRST_RATE = 0.02
_WARM_UP_STEPS = 10
_TRIAL_STEPS, _ROUND_STEPS = 30, 150
_LEAST_GAIN = 0.02
_RATE_CUT = 3
_MOST_TRIALS, _MOST_CUTS = 6, 2
_VARIED_SHARE = 0.75


class Schedule:
    """After `run`, the student has the best weights, whose score is `best`. `epochs` is how long it has trained."""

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

    @property
    def epochs(self) -> float:
        return self._seen / self._data.steps

    def run(self, most_epochs: int) -> None:
        batches = (batch for _ in range(most_epochs) for batch in self._data.epoch())
        rate, cuts, least, diverged = _FIRST_RATE, 0, self.first.loss, False
        self._student.keep()
        self._restore()
        while self.epochs < most_epochs and cuts <= (_MOST_TRIALS if least == self.first.loss else _MOST_CUTS):
            is_trial = least == self.first.loss
            score = self._round(islice(batches, _TRIAL_STEPS if is_trial else _ROUND_STEPS), rate)
            diverged = score is None
            has_gained = score is not None and score.loss < least * (1 - _LEAST_GAIN)
            if score and (has_gained or not is_trial):
                least, cuts = min(least, score.loss), 0 if is_trial else cuts
                if score.loss < self.best.loss and not score.is_worse_than(self.first):
                    self.best = score
                    self._student.keep()
            if not has_gained:
                rate, cuts = rate / _RATE_CUT, cuts + 1
                self._restore()
        if diverged:
            hint = "look for extreme values in the data, and check that it is scaled as in training"
            raise ConvertorError("--tune: the loss diverges, so nothing was written", hint)
        self._restore()

    def _restore(self) -> None:
        self._student.restore()
        self._steps = 0

    def _round(self, batches: Iterator[list[Part]], rate: float) -> Score | None:
        """The score afterwards, or None if the loss has diverged."""
        try:
            for batch in batches:
                self._step(batch, rate)
        except FloatingPointError:
            return None
        score = self._objective.score(self._student)
        return score if math.isfinite(score.loss) else None

    def _step(self, batch: list[Part], rate: float) -> None:
        task = f"tuning: epoch {int(self.epochs) + 1}, held-back loss {self.first.loss:.3g} -> {self.best.loss:.3g}"
        self._report.progress(task, self._seen % self._data.steps, self._data.steps)
        self._seen += sum(entry.steps for part in batch for entry in part.entries)
        variations = self._variations if self._random.random() < _VARIED_SHARE else None
        for part in map(variations.of, batch) if variations else batch:
            gradients = partial(self._objective.gradients, part, labelled=not variations)
            self._student.backward(part.inputs, gradients, dropout=self._variations is None)
        self._steps += 1
        self._student.update(rate * min(self._steps / _WARM_UP_STEPS, 1))
