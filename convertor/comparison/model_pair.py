"""The two models of a comparison, with their inputs and outputs paired."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from convertor.comparison.pairing import data_inputs, pair_up
from convertor.comparison.stateful import WholeSequences, is_stateful
from convertor.comparison.tolerances import RANDOM, Tolerance, default_tolerances
from convertor.core.report import Report
from convertor.ir import Value
from convertor.running.runner import Feeds, Pending, Result, Runner

Results = dict[Value, Result]


class Trial(NamedTuple):
    """The same inputs for both models, each in that model's own layout."""

    first: Feeds
    second: Feeds


class ModelPair:
    """The first model is the reference. `on_data` says that the inputs will be the user's own."""

    def __init__(self, first: Runner, second: Runner, report: Report, *, on_data: bool) -> None:
        self.first, self.second = first, second
        if is_stateful(first) and not is_stateful(second):
            self.first = WholeSequences(first, second, report, equal_lengths=on_data)
        elif is_stateful(second) and not is_stateful(first):
            self.second = WholeSequences(second, first, report, equal_lengths=on_data)
        self.chunk_size = max(each.chunk_size if isinstance(each, WholeSequences) else 0 for each in self.runners)
        self.inputs = pair_up(data_inputs(self.first), data_inputs(self.second), "input", report)
        self.outputs = pair_up(self.first.outputs, self.second.outputs, "output", report)
        self.first_outputs = [ours.value for ours, _ in self.outputs.both]
        self.second_outputs = [theirs.value for _, theirs in self.outputs.both]
        self.tolerances = default_tolerances(first.model) | default_tolerances(second.model)

    @property
    def runners(self) -> tuple[Runner, Runner]:
        return self.first, self.second

    def tolerance(self, ours: Value, theirs: Value) -> Tolerance:
        """The default tolerance for a value of the first model and its partner in the second.

        Values are exempt from comparison as random only if both are.
        """
        finer, coarser = sorted((self.tolerances[ours], self.tolerances[theirs]))
        return finer if coarser == RANDOM else coarser

    def run_first(self, trial: Trial) -> Results:
        return self.first.run(trial.first, self.first_outputs)

    def run_second(self, trial: Trial) -> Results:
        return self.start_second(trial)()

    def start_second(self, trial: Trial) -> Pending:
        pending = self.second.start(trial.second, self.second_outputs)
        return lambda: self._in_layout_of_first(trial, pending())

    def _in_layout_of_first(self, trial: Trial, results: Results) -> Results:
        for ours, theirs in self.inputs.both:
            given, taken = np.shape(trial.first.get(ours.name, ())), np.shape(trial.second.get(theirs.name, ()))
            # A CNTK model that does not depend on time takes each step of a sequence as a sample.
            if len(given) > len(taken) > 0 and given[0] < taken[0] == given[0] * given[1]:
                return {value: _as_sequences(result, *given[:2]) for value, result in results.items()}
        return results

    def close(self) -> None:
        for runner in self.runners:
            runner.close()


def _as_sequences(result: Result, batch: int, steps: int) -> Result:
    shape = np.shape(result.array)
    return Result(result.array.reshape(batch, steps, *shape[1:])) if shape[:1] == (batch * steps,) else result
