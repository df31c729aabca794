"""Runs two models on the same inputs, and finds where they part."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

from convertor.comparison.data import trial_from
from convertor.comparison.differences import Gap, gap_between
from convertor.comparison.inner_values import inner_pairs, locate, within_memory
from convertor.comparison.pairing import pair_slots
from convertor.comparison.parameters import changed_parameters
from convertor.comparison.rounding import Suspect, unexplained
from convertor.comparison.streams import Side, Trial, is_stream
from convertor.comparison.tolerances import RANDOM, Precision, Tolerance, value_precisions
from convertor.comparison.trials import GIVE_DATA, SPREADS, Recipe, Spread, TrialMaker, recipes
from convertor.core.errors import ConvertorError, listing
from convertor.core.report import Comparison, OutputComparison, Report
from convertor.data.spec import ArraySpec
from convertor.ir import Value
from convertor.running.npz import Data
from convertor.running.runner import Result, Runner

_DRAWS = 3
_ROOM = 1e30
_LOSSY_ELEMENTS, _LOSSY_BATCH = 1 << 20, 100

Results = dict[Value, Result]


class Comparer:
    """The first model is the reference."""

    def __init__(self, first: Runner, second: Runner, tolerance: Tolerance, report: Report) -> None:
        self._tolerance, self._report = tolerance, report
        self.first = Side(first, streams=is_stream(first) and not is_stream(second))
        self.second = Side(second, streams=is_stream(second) and not is_stream(first))
        inputs = pair_slots(self.first.inputs, self.second.inputs, "input", report)
        self.second.forms |= {theirs: ours for ours, theirs in inputs.both}
        self.outputs = pair_slots(self.first.outputs, self.second.outputs, "output", report)
        self.first.partners = dict(self.outputs.both)
        self.second.partners = {theirs: ours for ours, theirs in self.outputs.both}
        self._precisions = value_precisions(first.model) | value_precisions(second.model)
        inner = inner_pairs(first.model, second.model).items()
        self._inner = {ours: theirs for ours, theirs in inner if self._precision(ours, theirs) != RANDOM}
        self._faults: dict[Value, str] = {}
        self._errors = {ours: OutputComparison(ours.name) for ours, _ in self.outputs.both}
        self._compared: set[Value] = set()

    def trials(self, data: Data | None) -> Iterator[tuple[Trial, Results]]:
        """Inputs, and the first model's outputs for them."""
        if data is not None:
            trial = trial_from(data, self.first, self.second)
            yield trial, self._outputs_of(self.first, trial)
            return
        maker = TrialMaker(self.first, self.second)
        recipe, trial, expected = self._first_trial(maker)
        if recipe.numbers != "by role":
            self._report.warn(f"the model refuses random inputs, so it was tried on 0s and 1s only; {GIVE_DATA}")
        if self._report.lossy:  # An error is worth quoting only for inputs of a usual size, and many of them.
            sample = sum(each.array.size for each in trial.values()) // SPREADS[0].batch
            spread = SPREADS[0]._replace(batch=min(max(_LOSSY_ELEMENTS // max(sample, 1), 4), _LOSSY_BATCH))
            yield next(self._accepted(maker, recipe, spread, []), (trial, expected))
            return
        yield trial, expected
        for spread in SPREADS[1:]:
            accepted = next(self._accepted(maker, recipe, spread, []), None)
            if accepted and (spread.deviation <= 1 or self._has_room(accepted[1])):
                yield accepted

    def _has_room(self, expected: Results) -> bool:
        """Whether the narrowest type in either model holds what large made-up inputs give. float16 hardly ever does."""
        largest = min(each.largest for each in self._precisions.values())
        return largest > _ROOM and all(gap_between(each, each).magnitude < largest for each in expected.values())

    def _first_trial(self, maker: TrialMaker) -> tuple[Recipe, Trial, Results]:
        refusals: list[ConvertorError] = []
        for recipe in recipes():
            for trial, expected in self._accepted(maker, recipe, SPREADS[0], refusals):
                return recipe, trial, expected
        raise ConvertorError(f"no made-up inputs suit the model: {refusals[0].message}", GIVE_DATA)

    def _accepted(
        self, maker: TrialMaker, recipe: Recipe, spread: Spread, refusals: list[ConvertorError]
    ) -> Iterator[tuple[Trial, Results]]:
        for draw in range(_DRAWS):
            trial = maker.make(recipe, spread, spread.batch * _DRAWS + draw)
            try:
                expected = self._outputs_of(self.first, trial)
                if (self.first.runner.model.dialect, self.second.runner.model.dialect) == ("onnx", "cntk"):
                    self._outputs_of(self.second, trial)  # CNTK refuses more, such as lengths that do not agree.
            except ConvertorError as error:
                refusals.append(error)
            else:
                yield trial, expected

    def _outputs_of(self, side: Side, trial: Trial) -> Results:
        """The evaluator gives inner values at no cost. ONNX Runtime would no longer run the file as it is."""
        wanted = [slot.value for slot in side.partners]
        if side.runner.model.dialect == "cntk" and not self._report.lossy:
            pairs = self._inner_for(trial)
            wanted += pairs.keys() if side is self.first else pairs.values()
        return side.run(trial, wanted)

    def _inner_for(self, trial: Trial) -> dict[Value, Value]:
        return {} if self.first.chunk_size or self.second.chunk_size else within_memory(self._inner, trial)

    def compare(self, data: Data | None) -> Comparison:
        models, lossy = (self.first.runner.model, self.second.runner.model), self._report.lossy
        parameters, changed = (0, {}) if lossy else changed_parameters(*models, self._tolerance, self._precisions)
        count, failure = 0, ""
        for count, (trial, expected) in enumerate(self.trials(data), 1):
            self._report.progress("comparing", count - 1, 1 if lossy or data is not None else len(SPREADS))
            try:
                actual = self._outputs_of(self.second, trial)
            except ConvertorError as error:
                failure = error.message
                break
            self._judge_outputs(trial, expected, actual)
            if self._faults or not lossy:
                self._judge_inner(trial, expected, actual)
            if self._faults:
                break
        self._note_limits()
        node, reason = locate(models[0].graph, self._faults, changed)
        return Comparison(
            agrees=not (failure or reason),
            outputs=[] if failure else list(self._errors.values()),
            node=node,
            reason=reason or failure,
            trials=count,
            inner_values=len(self._compared),
            parameters=parameters,
        )

    def _precision(self, ours: Value, theirs: Value) -> Precision:
        return max(self._precisions[ours], self._precisions[theirs])

    def _judge_outputs(self, trial: Trial, expected: Results, actual: Results) -> None:
        suspects = {}
        for ours, theirs in self.outputs.both:
            gap, default = (
                gap_between(expected[ours.value], actual[theirs.value]),
                self._precision(ours.value, theirs.value),
            )
            precision = self._tolerance.for_output(default)
            if default == RANDOM and not gap.misfit:
                self._mark(ours, "random")
                continue
            self._record(ours, gap, precision)
            if self._report.lossy and not self._tolerance.is_given:
                self._mark(ours, "lossy")
                if gap.misfit or math.isinf(gap.errors.max(initial=0)):
                    self._report.warn(f"in output {ours.name!r}, {gap.describe(precision)}")
            elif gap.exceeds(precision):
                noise = precision.noise * (not self._report.lossy)
                suspects[ours.value] = Suspect(expected[ours.value], gap, precision._replace(noise=noise))
        faulty = self._convict(trial, suspects)
        for slot in self._errors:
            if slot.value in suspects:
                self._mark(slot, "differs" if slot.value in faulty else "rounding")

    def _judge_inner(self, trial: Trial, expected: Results, actual: Results) -> None:
        pairs = self._inner_for(trial)
        try:
            for side, results, wanted in ((self.first, expected, pairs.keys()), (self.second, actual, pairs.values())):
                if lacking := [value for value in wanted if value not in results]:
                    results |= side.run(trial, lacking)
        except ConvertorError as error:
            self._report.warn(f"inner values could not be compared: {error.message}")
            return
        suspects = {}
        for ours, theirs in pairs.items():
            gap = gap_between(result := expected.pop(ours), actual.pop(theirs), any_shape=True)
            precision = self._tolerance.for_inner(self._precision(ours, theirs))
            if not gap.misfit:  # Otherwise the name went to another form of the value, such as one not yet broadcast.
                self._compared.add(ours)
                if ours not in self._faults and gap.exceeds(precision) and not gap.is_rearrangement(precision):
                    suspects[ours] = Suspect(result, gap, precision)
        self._convict(trial, suspects)

    def _convict(self, trial: Trial, suspects: dict[Value, Suspect]) -> list[Value]:
        faulty = unexplained(self.first, trial, suspects)
        for value in faulty:
            self._faults.setdefault(value, suspects[value].gap.describe(suspects[value].precision))
        return faulty

    def _record(self, slot: ArraySpec, gap: Gap, precision: Precision) -> None:
        old = self._errors[slot]
        relative = gap.largest / gap.magnitude if gap.magnitude else 0.0
        matches = gap.top_matches() if self._report.lossy else None
        self._errors[slot] = replace(
            old,
            error=max(old.error, gap.largest),
            relative_error=max(old.relative_error, relative),
            rtol=precision.rtol if math.isfinite(precision.rtol) else 0,
            atol=precision.atol if math.isfinite(precision.atol) else 0,
            top1_share=None if matches is None else float(matches.mean()),
        )

    def _mark(self, slot: ArraySpec, verdict: str) -> None:
        if self._errors[slot].verdict != "differs":
            self._errors[slot] = replace(self._errors[slot], verdict=verdict)

    def _note_limits(self) -> None:
        for verdict, message in {
            "random": "only the shape of {} was compared, as it depends on random numbers",
            "rounding": "{} exceeds the tolerance only where rounding alone moves the first model as far",
        }.items():
            if names := [repr(each.name) for each in self._errors.values() if each.verdict == verdict]:
                self._report.note(message.format(listing(names)))
        for side in (self.first, self.second):
            if side.streams and not side.takes_chunks:
                self._report.warn("an output has a sequence axis of its own, so the stream was fed as one chunk")
