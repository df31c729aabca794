"""Runs two models on the same inputs, and decides whether they agree."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np

from convertor.comparison.differences import difference
from convertor.comparison.head_start import HeadStart
from convertor.comparison.inner_values import InnerValues, locate
from convertor.comparison.model_pair import ModelPair, Results, Trial
from convertor.comparison.model_queries import depends_on
from convertor.comparison.output_record import OutputRecord
from convertor.comparison.pairing import data_inputs
from convertor.comparison.parameters import changed_parameters
from convertor.comparison.random_inputs import GIVE_DATA
from convertor.comparison.rounding import Suspect, unexplained
from convertor.comparison.tolerances import RANDOM, UserTolerance
from convertor.comparison.trials import USUAL, RandomTrials, Run
from convertor.core.errors import ConvertorError, listing
from convertor.core.findings import Comparison
from convertor.core.report import Report
from convertor.data.accuracy import AccuracyComparer
from convertor.data.dataset import DataSet
from convertor.data.options import Data, DataOptions
from convertor.ir import Value
from convertor.running.cores import blas_on_half_the_cores
from convertor.running.isolation import RuntimeFailure
from convertor.running.runner import Pending, Runner, is_large

_VERDICT_NOTES = {
    "random": "only the shape of {} was compared, as it depends on random numbers",
    "rounding": "{} exceeds the tolerance only where rounding alone moves the first model as far",
}


@dataclass(frozen=True)
class Settings:
    tolerance: UserTolerance
    data: Data | None
    data_options: DataOptions


class _SecondModelFails(ConvertorError):
    """The second model cannot run inputs that the first one takes. That is a difference, and not a refusal."""


class Comparer:
    """The first model is the reference.

    After `compare`, `doubts` says why the result is inconclusive, if it is, and `runtime_failure` is set if the second
    model's runtime crashed or could not load it.
    """

    def __init__(self, first: Runner, second: Runner, settings: Settings, report: Report) -> None:
        self.pair = ModelPair(first, second, report, on_data=settings.data is not None)
        self.doubts: list[str] = []
        self.runtime_failure: RuntimeFailure | None = None
        self.outputs = [OutputRecord(ours, theirs) for ours, theirs in self.pair.outputs.both]
        self._settings, self._tolerance, self._report = settings, settings.tolerance, report
        self._faults: dict[Value, str] = {}
        self._runs = 0
        self._inner, self._inner_trials = InnerValues(self.pair, self._tolerance), list[Trial]()
        self._parameters: tuple[int, dict[Value, str]] | None = None

    @property
    def proves_something(self) -> bool:
        """Whether the numbers of any output that responds to the inputs were compared."""
        return any(each.verdict not in ("inconclusive", "random") and self._reads_inputs(each) for each in self.outputs)

    def first_run(self) -> Run:
        """The first inputs that `compare` would use. This raises if there are none that suit both models."""
        if self._settings.data is None:
            return self._random_trials(self.pair.run_first).first
        data = DataSet(self._settings.data, self._settings.data_options, self._report)
        trial = Trial(*next(data.batches(*self.pair.runners)).feeds)
        return trial, self.pair.run_first(trial)

    def compare(self) -> Comparison:
        try:
            with blas_on_half_the_cores() if is_large(self.pair.first.model) else nullcontext():
                return self._compare()
        except RuntimeFailure as error:
            raise ConvertorError(f"the reference model cannot be run: {error.message}", error.hint) from error
        finally:
            self.pair.close()

    def _compare(self) -> Comparison:
        pair, inner, failure = self.pair, self._inner, ""
        pair.first.preload(pair.first_outputs)
        pair.second.preload(pair.second_outputs)
        try:
            if self._settings.data is None:
                self._run_on_random_inputs()
            else:
                self._run_on_data(DataSet(self._settings.data, self._settings.data_options, self._report))
        except _SecondModelFails as error:
            failure = error.message
        parameters, changed = self._compare_parameters()
        if not failure and (self._faults or not self._report.lossy):
            try:
                inner.compare(self._inner_trials, only_to_locate=bool(self._faults or changed))
            except ConvertorError as error:
                self._report.warn(f"inner values could not be compared: {error.message}")
        self._explain_verdicts()
        if not (failure or self.doubts or self.proves_something) and (names := self._with_verdict("random")):
            self.doubts.append(f"random numbers in {names} prove nothing; choose an earlier node with --outputs")
        node, reason = locate(pair.first.model.graph, inner.faults | self._faults, changed)
        return Comparison(
            agrees=not (failure or reason),
            outputs=[] if failure else [each.result() for each in self.outputs],
            node=node,
            reason=reason or failure,
            trials=self._runs,
            inner_values=len(inner.compared),
            parameters=parameters,
            runtime=pair.second.runtime or pair.first.runtime,
        )

    def _compare_parameters(self) -> tuple[int, dict[Value, str]]:
        pair = self.pair
        if self._parameters is None and not (self._report.lossy or pair.second.is_opaque):
            self._parameters = changed_parameters(pair.first.model, pair.second.model, self._tolerance, pair.tolerances)
        return self._parameters or (0, {})

    def _random_trials(self, run_first: Callable[[Trial], Results]) -> RandomTrials:
        preprocessing = self._settings.data_options.preprocessing(self._settings.data)
        return RandomTrials(self.pair, run_first, preprocessing, self._report)

    def _run_on_random_inputs(self) -> None:
        self._report.progress("comparing", 0, len(USUAL))
        starter = self.pair if self._report.lossy else HeadStart(self.pair, self._inner)
        trials = self._random_trials(starter.run_first)
        # The second model works through its queue in the background, while everything else is done here.
        usual = [trials.for_measuring()] if self._report.lossy else trials.usual()
        queued = [(trial, expected, starter.start_second(trial)) for trial, expected in usual]
        self._inner.finish_early_run()
        self._compare_parameters()
        for trial, expected, actual in queued:
            self._inner_trials.append(trial)
            self._judge(trial, expected, actual, self.outputs)
            self._report.progress("comparing", self._runs, len(USUAL) + 1)
            if self._faults:
                return
        more = trials.unusual()
        while (
            not self._faults
            and (inconclusive := self._inconclusive_outputs(must_vary=True))
            and (run := next(more, None))
        ):
            self._judge(*run, self.pair.start_second(run[0]), inconclusive)
        self._note_doubts(self._inconclusive_outputs(must_vary=True), GIVE_DATA)
        if delay := trials.unreached_delay:
            self.doubts.append(f"no sequences could be tried that are longer than the delay of {delay} steps")
            for output in self.outputs:
                output.mark("inconclusive")

    def _run_on_data(self, data: DataSet) -> None:
        scores = None if data.labels is None else AccuracyComparer(self._report)
        run_first = self.pair.run_first if self._report.lossy else self._inner.run_first
        inputs_vary = False
        for batch in data.batches(*self.pair.runners, task="comparing", ahead=True):
            trial = Trial(*batch.feeds)
            self._inner_trials = self._inner_trials or [trial]
            pending, expected = self.pair.start_second(trial), run_first(trial)
            actual = self._judge(trial, expected, pending, self.outputs)
            self._inner.finish_early_run()
            inputs_vary = inputs_vary or any(map(_samples_differ, trial.first.values()))
            if scores:
                source = {each.first.name: expected[each.first.value] for each in self.outputs}
                scores.add(batch, source, {each.second.name: actual[each.second.value] for each in self.outputs})
            elif self._faults:
                break
        if scores:
            self._report.accuracy = scores.result()
        self._note_doubts(self._inconclusive_outputs(must_vary=inputs_vary), "give other data")

    def _judge(self, trial: Trial, expected: Results, pending: Pending, outputs: list[OutputRecord]) -> Results:
        """Wait for the second model's results, and judge these outputs."""
        self._runs += 1
        try:
            actual = pending()
        except ConvertorError as error:
            self.runtime_failure = error if isinstance(error, RuntimeFailure) else None
            raise _SecondModelFails(error.message) from error
        suspects = {each: found for each in outputs if (found := self._measure(each, expected, actual))}
        by_value = {output.first.value: suspect for output, suspect in suspects.items()}
        faulty = set(by_value) if self._faults else unexplained(self.pair.first, trial.first, by_value)
        if faulty and not self._faults:
            self._inner_trials = [trial]
        for output, suspect in suspects.items():
            output.mark("differs" if output.first.value in faulty else "rounding")
            if output.first.value in faulty and output.first.value not in self._faults:
                self._faults[output.first.value] = suspect.describe()
        return actual

    def _measure(self, output: OutputRecord, expected: Results, actual: Results) -> Suspect | None:
        """Record an output's error. Returns a suspect if the error is beyond the tolerance."""
        ours, theirs, lossy = output.first.value, output.second.value, self._report.lossy
        found, default = difference(expected[ours], actual[theirs]), self.pair.tolerance(ours, theirs)
        if default == RANDOM and not found.mismatch:
            output.mark("random")
            return None
        tolerance = self._tolerance.for_output(default)
        output.add(found, tolerance, count_top_matches=lossy)
        if lossy and not self._tolerance.is_given:
            if (found.mismatch or math.isinf(found.errors.max(initial=0))) and not output.has_warned:
                self._report.warn(f"in output {output.first.name!r}, {found.describe(tolerance)}")
                output.has_warned = True
            output.mark("lossy")
            return None
        tolerance = tolerance._replace(noise=0) if lossy else tolerance
        suspect = Suspect(expected[ours], found, tolerance, output.magnitude if self._tolerance.atol is None else 1)
        return suspect if suspect.is_beyond_tolerance else None

    def _inconclusive_outputs(self, *, must_vary: bool) -> list[OutputRecord]:
        """The outputs that should respond to the inputs, but have only been NaN or constant."""
        return [
            output
            for output in self.outputs
            if output.verdict not in ("differs", "random")
            and not (output.has_varied if must_vary else output.was_finite)
            if self._reads_inputs(output)
        ]

    def _reads_inputs(self, output: OutputRecord) -> bool:
        return any(
            depends_on(spec.value, [each.value for each in data_inputs(runner)], runner.model)
            for runner, spec in zip(self.pair.runners, (output.first, output.second), strict=True)
        )

    def _note_doubts(self, inconclusive: list[OutputRecord], advice: str) -> None:
        for output in inconclusive:
            output.mark("inconclusive")
        for was_finite, what in ((False, "only NaN or infinity"), (True, "the same values")):
            if names := [repr(each.first.name) for each in inconclusive if each.was_finite == was_finite]:
                self.doubts.append(f"every input gave {what} for {listing(names)}, which proves nothing; {advice}")

    def _explain_verdicts(self) -> None:
        for verdict, message in _VERDICT_NOTES.items():
            if names := self._with_verdict(verdict):
                self._report.note(message.format(names))

    def _with_verdict(self, verdict: str) -> str:
        return listing(repr(each.first.name) for each in self.outputs if each.verdict == verdict)


def _samples_differ(array: object) -> bool:
    return isinstance(array, np.ndarray) and array.ndim > 0 and bool((array != array[:1]).any())
