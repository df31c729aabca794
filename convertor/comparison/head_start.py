"""Lets a large second model begin on the first random inputs before the first model has accepted them."""

from __future__ import annotations

from convertor.comparison.inner_values import InnerValues
from convertor.comparison.model_pair import ModelPair, Results, Trial
from convertor.core.errors import ConvertorError
from convertor.running.runner import Pending, is_large


class HeadStart:
    def __init__(self, pair: ModelPair, inner: InnerValues) -> None:
        self._pair, self._inner = pair, inner
        self._is_due = is_large(pair.second.model)
        self._started: tuple[Trial, Pending] | None = None

    def run_first(self, trial: Trial) -> Results:
        if not self._is_due:
            return self._inner.run_first(trial)
        self._is_due, self._started = False, (trial, self._pair.start_second(trial))
        try:
            return self._inner.run_first(trial, is_second_ahead=True)
        except ConvertorError:
            self._pair.second.close()  # Inputs that do not suit the model may have crashed its runtime.
            raise

    def start_second(self, trial: Trial) -> Pending:
        return self._started[1] if self._started and self._started[0] is trial else self._pair.start_second(trial)
