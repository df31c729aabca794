"""Compares the values inside two models that have the same name, and finds the first node at which they differ."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np

from convertor.comparison.differences import difference
from convertor.comparison.model_pair import ModelPair, Trial
from convertor.comparison.parameters import by_label
from convertor.comparison.rounding import Suspect, unexplained
from convertor.comparison.tolerances import RANDOM, UserTolerance
from convertor.dialects.cntk.loops import is_delay, step_order
from convertor.ir import Graph, Node, Value, components, sorted_nodes
from convertor.ir.walk import reads
from convertor.running.runner import Feeds

# The inner values of a run are all held at once, so this many elements are compared at most.
_MOST_ELEMENTS = 1 << 25
_UNKNOWN_SIZE = 16


class InnerValues:
    """`faults` says how each faulty value of the first model differs, and `compared` holds all that were compared."""

    def __init__(self, pair: ModelPair, tolerance: UserTolerance) -> None:
        self._pair, self._tolerance = pair, tolerance
        self.compared: set[Value] = set()
        self.faults: dict[Value, str] = {}
        graphs = [each.model.graph for each in pair.runners]
        ours, theirs = ({}, {}) if pair.chunk_size or pair.second.is_opaque else map(_computed_values, graphs)
        outputs = {value for graph in graphs for value in graph.outputs}
        self._partners = {
            value: theirs[label]
            for label, value in ours.items()
            if label in theirs and outputs.isdisjoint((value, theirs[label]))
            if pair.tolerance(value, theirs[label]) != RANDOM
        }

    def compare(self, trials: Sequence[Trial], *, only_to_locate: bool) -> None:
        """A large model is compared on the first samples only, and if one sample is too much, on every few values.

        `only_to_locate` says that the models are known to differ, so that rounding need not be ruled out.
        """
        if not self._partners:
            return
        for trial in trials:
            if is_large := (elements := self._elements(trial)) > _MOST_ELEMENTS:
                trial = self._first_samples(trial, _MOST_ELEMENTS / elements)
            stride = 1 + self._elements(trial) // _MOST_ELEMENTS
            suspects = self._suspects(trial, dict(list(self._partners.items())[::-stride]))
            for value in suspects if only_to_locate else unexplained(self._pair.first, trial.first, suspects):
                self.faults[value] = suspects[value].describe()
            if is_large or self.faults:
                break

    def _suspects(self, trial: Trial, partners: dict[Value, Value]) -> dict[Value, Suspect]:
        first, second = self._pair.runners
        second.preload(list(partners.values()))
        expected, actual = first.run(trial.first, list(partners)), second.run(trial.second, list(partners.values()))
        suspects = {}
        for ours, theirs in partners.items():
            found = difference(result := expected.pop(ours), actual.pop(theirs), any_shape=True)
            tolerance = self._tolerance.for_inner(self._pair.tolerance(ours, theirs))
            if not found.mismatch:  # Otherwise the name went to another form of the value, such as one not broadcast.
                self.compared.add(ours)
                if found.exceeds(tolerance) and not found.is_rearrangement(tolerance):
                    suspects[ours] = Suspect(result, found, tolerance)
        return suspects

    def _elements(self, trial: Trial) -> int:
        """An estimate of the number of elements in all the inner values."""
        inputs = [spec for spec in self._pair.first.inputs if spec.shape and spec.name in trial.first]
        rows = max((math.prod(np.shape(trial.first[spec.name])[: 1 + spec.timed]) for spec in inputs), default=1)
        return sum(max(_size(value, rows) for value in both) for both in self._partners.items())

    def _first_samples(self, trial: Trial, share: float) -> Trial:
        inputs = [
            (spec.shape, np.shape(feeds[spec.name]))
            for runner, feeds in zip(self._pair.runners, trial, strict=True)
            for spec in runner.inputs
            if spec.name in feeds
        ]
        has_free_batch = all(declared and not isinstance(declared[0], int) for declared, _ in inputs)
        if not has_free_batch or len({shape[0] for _, shape in inputs}) != 1:
            return trial
        count = max(int(inputs[0][1][0] * share), 1)

        def cut(feeds: Feeds) -> Feeds:
            return {name: array[:count] for name, array in feeds.items()}

        return Trial(cut(trial.first), cut(trial.second))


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
