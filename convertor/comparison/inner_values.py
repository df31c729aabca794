"""Compares the values inside two models that have the same name, and finds the first node at which they differ."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from convertor.comparison.differences import difference
from convertor.comparison.model_pair import ModelPair, Results, Trial
from convertor.comparison.parameters import by_label
from convertor.comparison.rounding import Suspect, unexplained
from convertor.comparison.tolerances import RANDOM, UserTolerance
from convertor.core.errors import ConvertorError
from convertor.dialects.cntk.loops import is_delay, step_order
from convertor.ir import Graph, Node, Value, components, sorted_nodes
from convertor.ir.walk import reads
from convertor.running.cntk_runner import CntkRunner
from convertor.running.runner import Pending, Result

# The inner values of a run are all held at once, so this many elements are compared at most.
_MOST_ELEMENTS = 1 << 25
# A run for the outputs also keeps its inner values, if it has at most this many times the samples that are compared.
_LARGEST_EARLY_RUN = 3
_UNKNOWN_SIZE = 16


class _Part(NamedTuple):
    """What is compared of a trial. `samples` is None if they all are."""

    trial: Trial
    samples: int | None
    partners: dict[Value, Value]


class _EarlyRun(NamedTuple):
    trial: Trial
    part: _Part
    expected: Results
    actual: Pending


class InnerValues:
    """`faults` says how each faulty value of the first model differs, and `compared` holds all that were compared."""

    def __init__(self, pair: ModelPair, tolerance: UserTolerance) -> None:
        self._pair, self._tolerance = pair, tolerance
        self.compared: set[Value] = set()
        self.faults: dict[Value, str] = {}
        self._has_started = False
        self._early: _EarlyRun | None = None
        self._cleared: Trial | None = None
        graphs = [each.model.graph for each in pair.runners]
        ours, theirs = ({}, {}) if pair.chunk_size or pair.second.is_opaque else map(_computed_values, graphs)
        outputs = {value for graph in graphs for value in graph.outputs}
        self._partners = {
            value: theirs[label]
            for label, value in ours.items()
            if label in theirs and outputs.isdisjoint((value, theirs[label]))
            if pair.tolerance(value, theirs[label]) != RANDOM
        }

    def run_first(self, trial: Trial, *, is_second_ahead: bool = False) -> Results:
        """The first model's outputs. On the first inputs that it accepts, both models' inner values are started too."""
        first, second = self._pair.runners
        # ONNX Runtime could not optimize a run that gives the inner values too.
        if self._has_started or not self._partners or not isinstance(first, CntkRunner):
            return self._pair.run_first(trial)
        part = self._part_of(trial)
        if self._elements(trial) > _LARGEST_EARLY_RUN * self._elements(part.trial):
            return self._pair.run_first(trial)
        second.preload(theirs := list(part.partners.values()))
        actual = second.start(part.trial.second, theirs) if is_second_ahead else None
        rows = {value: part.samples for value in part.partners if part.samples and value.tensor_type.batch}
        try:
            results = first.run(trial.first, [*self._pair.first_outputs, *part.partners], None, rows)
        except ConvertorError:  # The outputs may not need the node that fails.
            return self._pair.run_first(trial)
        expected = {value: _first_of(results.pop(value), rows.get(value)) for value in part.partners}
        self._early = _EarlyRun(trial, part, expected, actual or second.start(part.trial.second, theirs))
        self._has_started = True
        return results

    def finish_early_run(self) -> None:
        """The early run can only clear its inputs. On any doubt `compare` repeats it, with the same samples in both."""
        early, self._early = self._early, None
        if early:
            trial, part, expected, actual = early
            with suppress(ConvertorError):
                compared, suspects = self._judged(part.partners, expected, actual())
                if not suspects and (part.samples is None or len(compared) == len(part.partners)):
                    self.compared |= compared
                    self._cleared = trial

    def compare(self, trials: Sequence[Trial], *, only_to_locate: bool) -> None:
        """`only_to_locate` says that the models are known to differ, so that rounding need not be ruled out."""
        self.finish_early_run()
        for trial in trials if self._partners else ():
            if trial is not self._cleared:
                self._compare_part(self._part_of(trial), only_to_locate=only_to_locate)
            if self.faults or self._elements(trial) > _MOST_ELEMENTS:
                break

    def _compare_part(self, part: _Part, *, only_to_locate: bool) -> None:
        first, second = self._pair.runners
        actual = second.start(part.trial.second, list(part.partners.values()))
        compared, suspects = self._judged(part.partners, first.run(part.trial.first, list(part.partners)), actual())
        self.compared |= compared
        for value in suspects if only_to_locate else unexplained(first, part.trial.first, suspects):
            self.faults[value] = suspects[value].describe()

    def _judged(
        self, partners: dict[Value, Value], expected: Results, actual: Results
    ) -> tuple[set[Value], dict[Value, Suspect]]:
        """The values that could be compared, and those of them that are beyond the tolerance."""
        compared, suspects = set(), {}
        for ours, theirs in partners.items():
            found = difference(result := expected.pop(ours), actual.pop(theirs), any_shape=True)
            tolerance = self._tolerance.for_inner(self._pair.tolerance(ours, theirs))
            if not found.mismatch:  # Otherwise the name went to another form of the value, such as one not broadcast.
                compared.add(ours)
                if found.exceeds(tolerance) and not found.is_rearrangement(tolerance):
                    suspects[ours] = Suspect(result, found, tolerance)
        return compared, suspects

    def _part_of(self, trial: Trial) -> _Part:
        """A large model is compared on the first samples only, and if one sample is too much, on every few values."""
        samples = None
        if (elements := self._elements(trial)) > _MOST_ELEMENTS and (batch := self._free_batch(trial)):
            samples = max(batch * _MOST_ELEMENTS // elements, 1)
            trial = Trial(*({name: array[:samples] for name, array in feeds.items()} for feeds in trial))
        stride = 1 + self._elements(trial) // _MOST_ELEMENTS
        return _Part(trial, samples, dict(list(self._partners.items())[::-stride]))

    def _elements(self, trial: Trial) -> int:
        """An estimate of the number of elements in all the inner values."""
        inputs = [spec for spec in self._pair.first.inputs if spec.shape and spec.name in trial.first]
        rows = max((math.prod(np.shape(trial.first[spec.name])[: 1 + spec.timed]) for spec in inputs), default=1)
        return sum(max(_size(value, rows) for value in both) for both in self._partners.items())

    def _free_batch(self, trial: Trial) -> int:
        """The number of samples, or 0 if the models do not take fewer."""
        inputs = [
            (spec.shape, np.shape(feeds[spec.name]))
            for runner, feeds in zip(self._pair.runners, trial, strict=True)
            for spec in runner.inputs
            if spec.name in feeds
        ]
        has_free_batch = all(declared and not isinstance(declared[0], int) for declared, _ in inputs)
        return inputs[0][1][0] if has_free_batch and len({shape[0] for _, shape in inputs}) == 1 else 0


def _first_of(result: Result, samples: int | None) -> Result:
    if samples is None:
        return result
    return Result(result.array[:samples], None if result.lengths is None else result.lengths[:samples])


def _computed_values(graph: Graph) -> dict[str, Value]:
    return by_label(value for node in sorted_nodes(graph.nodes) if node.op != "Constant" for value in node.results)


def _size(value: Value, rows: int) -> int:
    if (type := value.known_type) is None:
        return 0
    sizes = (size if isinstance(size, int) else _UNKNOWN_SIZE for size in type.shape or ())
    return math.prod(sizes) * (rows if type.batch else 1)


def locate(graph: Graph, faults: Mapping[Value, str], changed: Mapping[Value, str]) -> tuple[str | None, str]:
    """The first node that gives a faulty value or reads a changed parameter, and what is wrong there."""
    if not (faults or changed):
        return None, ""
    for component in components(graph.nodes):
        # A fault in a loop reaches all its nodes. A parameter is the likeliest cause, and a delay node never is.
        nodes = sorted(step_order(component), key=is_delay) if len(component) > 1 else component
        for node in nodes:
            if value := next((each for each in _parameters_of(node) if each in changed), None):
                return node.output.label or node.label, f"in its parameter {value.label!r}, {changed[value]}"
        for value in (value for node in nodes for value in node.results):
            if value in faults:
                return value.label, faults[value]
    value, reason = next(iter({**faults, **changed}.items()))
    return value.label, reason


def _parameters_of(node: Node) -> list[Value]:
    inner = [value for body in node.subgraphs() for graph in body.all_graphs() for value in graph.parameters]
    return reads(node) + inner
