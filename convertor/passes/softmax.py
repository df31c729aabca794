"""Turns the scores of an output into probabilities."""

from __future__ import annotations

from dataclasses import dataclass

from convertor.core.errors import ConvertorError, require, suggestion
from convertor.core.report import Report
from convertor.dialects.ports import added_ports
from convertor.dialects.table import Dialect, dialect_of
from convertor.ir import Graph, Model, Value, refusal, upstream


@dataclass(frozen=True)
class Softmax:
    """Turn scores into probabilities: those of one `output` (default: all), along `axis` (0 is the sample's first)."""

    output: str | None = None
    axis: int | None = None

    def run(self, model: Model, report: Report) -> None:
        graph, dialect = model.graph, dialect_of(model)
        problems = dialect.infer_types(model)
        require(graph.outputs, "the model has no output to turn into probabilities")
        fed_back = set(added_ports(model).states.values())
        chosen = [value for value in graph.outputs if self.output in (value.name, value.uid)]
        if self.output is None:  # The state of a stream is no score.
            chosen = [value for value in graph.outputs if value not in fed_back]
        require(
            chosen,
            f"there is no output {self.output!r}",
            suggestion(self.output or "", (v.label for v in graph.outputs)),
        )
        for scores in chosen:
            if _is_softmax(scores, dialect):
                report.warn(f"output {scores.label!r} holds probabilities already, and was left as it is")
                continue
            if scores.type is None and isinstance(problems, list):
                needed = upstream([scores])
                if causes := [each for each in problems if not needed.isdisjoint(each.node.results)]:
                    raise refusal(causes, f"cannot be typed, so the classes of {scores.label!r} are unknown")
            axis = self._class_axis(scores, dialect.has_dynamic_axes)
            _take_place(graph, scores, dialect.add_softmax(model, scores, axis))

    def _class_axis(self, scores: Value, has_dynamic_axes: bool) -> int:
        require(scores.shape is not None, f"the shape of {scores.label!r} is unknown")
        first = 0 if has_dynamic_axes else int(len(scores.tensor_type.dims) > 1)
        sample = scores.tensor_type.dims[first:]
        if self.axis is not None:
            require(-len(sample) <= self.axis < len(sample), f"a sample of {scores.label!r} has no axis {self.axis}")
            return first + self.axis % len(sample)
        candidates = [axis for axis, size in enumerate(sample) if isinstance(size, int) and size > 1]
        if len(candidates) != 1:
            why = "several of its axes could hold the classes" if candidates else "it has no axis of classes"
            hint = "in place of --softmax use --pass softmax:output=NAME,axis=N; axis 0 is the sample's first"
            raise ConvertorError(f"cannot turn {scores.label!r}, {scores.type}, into probabilities: {why}", hint)
        return first + candidates[0]


def _is_softmax(value: Value, dialect: Dialect) -> bool:
    while value.producer and (dialect.keeps_order(value.producer) or value.producer.op == "Dropout"):
        value = value.producer.operands[0]
    return value.producer is not None and value.producer.op == "Softmax"


def _take_place(graph: Graph, scores: Value, probabilities: Value) -> None:
    probabilities.name, probabilities.uid = scores.name, scores.uid
    scores.name, scores.uid = f"{scores.label}/scores", ""
    for roots in (graph.outputs, graph.groups.get("outputs", [])):
        roots[:] = [probabilities if value is scores else value for value in roots]
