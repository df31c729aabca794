"""Turns the scores of an output into probabilities."""

from __future__ import annotations

from dataclasses import dataclass

from convertor.core.errors import ConvertorError, suggestion
from convertor.core.report import Report
from convertor.dialects.cntk.inference import add_node
from convertor.dialects.cntk.operator import require
from convertor.dialects.typing import infer_types
from convertor.ir import Graph, Model, Node, TensorType, Value

_TRANSPARENT = ("Pass", "Dropout", "Reshape", "Squeeze", "Identity", "Flatten")


@dataclass(frozen=True)
class Softmax:
    """Turn scores into probabilities: those of one `output` (default: all), along `axis` (0 is the sample's first)."""

    output: str | None = None
    axis: int | None = None

    def run(self, model: Model, report: Report) -> None:
        graph = model.graph
        infer_types(model)
        require(graph.outputs, "the model has no output to turn into probabilities")
        fed_back = {f"next_{value.name}" for value in graph.inputs if value.name.startswith("state_")}
        chosen = [value for value in graph.outputs if self.output in (value.name, value.uid)]
        if self.output is None:  # The state of a stream is no score.
            chosen = [value for value in graph.outputs if value.name not in fed_back]
        require(
            chosen,
            f"there is no output {self.output!r}",
            suggestion(self.output or "", (v.label for v in graph.outputs)),
        )
        for scores in chosen:
            if _is_softmax(scores):
                report.warn(f"output {scores.label!r} holds probabilities already, and was left as it is")
            elif scores.type is not None or model.dialect == "onnx":  # Else the translation names the node at fault.
                probabilities = (self._cntk if model.dialect == "cntk" else self._onnx)(model, scores)
                _take_place(graph, scores, probabilities)

    def _cntk(self, model: Model, scores: Value) -> Value:
        graph, shape = model.graph, scores.tensor_type.dims
        axis = self._class_axis(scores, 0)
        if scores.tensor_type.batch and all(size == 1 for index, size in enumerate(shape) if index != axis):
            return add_node(graph, "Softmax", scores)
        name = f"{scores.label}/softmax"
        total = add_node(graph, "ReduceElements", scores, name=f"{name}/total", reduction="LogSum", axes=(axis,))
        return add_node(graph, "Exp", add_node(graph, "Minus", scores, total, name=f"{name}/log"))

    def _onnx(self, model: Model, scores: Value) -> Value:
        require(isinstance(scores.type, TensorType) and scores.type.shape, f"the shape of {scores.label!r} is unknown")
        shape = scores.tensor_type.dims
        axis = self._class_axis(scores, int(len(shape) > 1))
        flattens = model.opsets.get("", 13) < 13 and any(size != 1 for size in shape[axis + 1 :])
        require(not flattens, "before opset 13, Softmax works only along the last axis")
        return model.graph.add(Node("Softmax", [scores], [Value(type=scores.type)], {"axis": axis})).output

    def _class_axis(self, scores: Value, first: int) -> int:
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


def _is_softmax(value: Value) -> bool:
    while value.producer and value.producer.op in _TRANSPARENT:
        value = value.producer.operands[0]
    return value.producer is not None and value.producer.op == "Softmax"


def _take_place(graph: Graph, scores: Value, probabilities: Value) -> None:
    probabilities.name, probabilities.uid = scores.name, scores.uid
    scores.name, scores.uid = f"{scores.label}/scores", ""
    for roots in (graph.outputs, graph.groups.get("outputs", [])):
        roots[:] = [probabilities if value is scores else value for value in roots]
