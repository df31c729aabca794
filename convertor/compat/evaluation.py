"""Evaluates a function: binds a program's data to its arguments, and keeps it prepared between calls."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from convertor import ConvertorError, Session
from convertor.cntk import Builder
from convertor.compat.errors import POINTER, UnsupportedError
from convertor.compat.streams import REMEMBERING, Stream
from convertor.compat.to_graph import Lowered, source_of
from convertor.compat.values import Batch, MinibatchData, Value, as_sparse, feed_of, new_value
from convertor.compat.variables import Variable
from convertor.ir import DType, Graph, Model, TensorType


class _Prepared:
    """Some outputs, ready to run with the weights as they are now."""

    def __init__(self, outputs: Sequence[Variable]) -> None:
        self.assignments = Variable.assignments
        lowered = Lowered(outputs)
        _refine_probabilities(lowered.graph)
        lowered.name_outputs((f"output{number}",) * 2 for number in range(len(outputs)))
        graph = lowered.graph
        if any(node.op == "Assign" for node in graph.nodes):
            raise UnsupportedError("evaluating `assign`, which changes a weight,")
        self.inputs: list[tuple[Variable, str, TensorType]] = []
        for variable, value in lowered.values.items():
            if value.producer is None and value.tensor is None:
                value.name = f"{variable.name or variable.uid} ({len(self.inputs)})"
                self.inputs.append((variable, value.name, value.tensor_type))
        self.outputs = [
            (each, value.name, _stays_sparse(each)) for each, value in zip(outputs, graph.outputs, strict=True)
        ]
        self.weights = [(each, each._tensor) for each in lowered.values if each._tensor is not None]
        self.remembers = any(node.op in REMEMBERING for node in graph.nodes)
        self.model = Model(graph, "cntk")
        try:
            self.session = Session(self.model)
        except ConvertorError as error:
            raise ConvertorError(error.message, POINTER) from None

    def is_current(self) -> bool:
        assignments = Variable.assignments
        if any(variable._tensor is not tensor for variable, tensor in self.weights):
            return False
        self.assignments = assignments
        return True


def _stays_sparse(variable: Variable) -> bool:
    """A sparse value that is only passed on, whole or some of its steps, is returned as a sparse one."""
    source = source_of(variable)
    if source._owner and source._owner.op_name in ("GatherPacked", "Sequence::Gather", "Sequence::Slice"):
        return _stays_sparse(source._owner.inputs[0])
    return variable.is_sparse or source.is_sparse


def _refine_probabilities(graph: Graph) -> None:
    """ONNX Runtime's sigmoid is right only to about 1e-7, which spoils a small probability and its logarithm."""
    for position, output in enumerate(graph.outputs):
        if (node := output.producer) and node.op in ("Sigmoid", "StableSigmoid") and output.dtype is DType.FLOAT32:
            b = Builder(graph, DType.FLOAT32)
            graph.outputs[position] = b.add("Reciprocal", b.apply("Exp", b.add("Negate", node.operands[0])) + 1)


class Evaluation:
    def __init__(self, arguments: tuple[Variable, ...], outputs: tuple[Variable, ...]) -> None:
        self.arguments, self._outputs = arguments, outputs
        self._prepared: dict[tuple[Variable, ...] | None, _Prepared] = {}
        self._streams: dict[tuple[Variable, ...] | None, Stream] = {}

    def run(self, given: Any, outputs: tuple[Variable, ...] | None, as_numpy: bool) -> dict[Variable, Any]:
        if outputs is not None and outputs == self._outputs:
            outputs = None
        prepared = self._prepared.get(outputs)
        if prepared is None or (prepared.assignments != Variable.assignments and not prepared.is_current()):
            prepared = self._prepared[outputs] = _Prepared(tuple(dict.fromkeys(outputs or self._outputs)))
        feeds, starts = self._feeds(given, prepared)
        try:
            if not prepared.remembers:
                results = prepared.session.run(feeds)
            else:
                stream = self._streams.get(outputs) or self._streams.setdefault(outputs, Stream(prepared.model.graph))
                results = stream.run(prepared.model, prepared.session, feeds, starts)
        except UnsupportedError:
            raise
        except ConvertorError as error:
            raise ValueError(error.message) from None
        if not as_numpy:
            return {
                each: new_value(results[name], each.dtype, is_sparse=sparse) for each, name, sparse in prepared.outputs
            }
        return {each: _sparse(results[name]) if sparse else results[name] for each, name, sparse in prepared.outputs}

    def _feeds(self, given: Any, prepared: _Prepared) -> tuple[dict[str, Batch], dict[str, Sequence[bool]]]:
        """The data for each input, and for each sequence axis that has them the flags of sequences that begin."""
        common = None
        if isinstance(given, tuple):
            given, common = given
        if not isinstance(given, dict):
            given = self._lone(given)
        elif str in map(type, given):
            given = {self._named(key) if isinstance(key, str) else key: data for key, data in given.items()}
        feeds, starts = {}, {}
        for variable, name, own_type in prepared.inputs:
            data, flags = given.get(variable), common
            if isinstance(data, tuple):
                data, flags = data
            if isinstance(data, MinibatchData):
                data = data.data
            if data is None:
                raise ValueError(f"no data was given for {variable}, which the outputs depend on")
            feeds[name] = feed = feed_of(data, variable, own_type, bool(flags))
            if flags := flags or (isinstance(data, Value) and data._starts):
                if not own_type.sequence or len(flags) != len(feed):
                    raise ValueError(f"{variable} needs a sequence axis, and one begin marker for each sequence")
                starts[own_type.sequence] = flags
        return feeds, starts

    def _lone(self, data: Any) -> dict[Variable, Any]:
        if data is None or not self.arguments:
            return {}
        if len(self.arguments) > 1:
            raise ValueError(f"the function has {len(self.arguments)} arguments, so it takes a dictionary of data")
        return {self.arguments[0]: data}

    def _named(self, name: str) -> Variable:
        found = [each for each in self.arguments if each.name == name]
        if len(found) != 1:
            names = ", ".join(repr(each.name) for each in self.arguments)
            raise ValueError(f"{len(found)} of the function's arguments are named {name!r}; they are {names}")
        return found[0]


def _sparse(result: Batch) -> Any:
    return as_sparse(result) if isinstance(result, np.ndarray) else [*map(as_sparse, result)]
