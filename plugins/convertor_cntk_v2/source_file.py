"""The v2 file that a graph was read from, and what has changed in the graph since."""

from __future__ import annotations

import math
from functools import cached_property
from typing import Any

from convertor.cntk import LEARNING_RATE, infer_types
from convertor.ir import Graph, Node, Tensor, Value
from convertor_cntk_v2.releases import Release, function_version, release_needed
from convertor_cntk_v2.tensors import TensorSource, stored_length
from convertor_cntk_v2.to_graph import GraphReader
from convertor_cntk_v2.wire import Range, StoredArray, message_range, split_dictionaries, split_dictionary
from convertor_cntk_v2.wiring import Wiring

ROOT_GROUPS = ("outputs", "criteria", "evaluation")


class SourceFile:
    """Builds the file's graph a second time. Values of the two graphs correspond by their uids."""

    def __init__(self, data: memoryview, wiring: Wiring) -> None:
        self.data, self.wiring = data, wiring
        self._start, self._end = message_range(data)
        builder = GraphReader(wiring, TensorSource(data[self._end :] if self._start else None))
        self.graph = builder.build()
        self.axis_names = {name: str(key[0]) for key, name in builder.sequence_axes.items()}
        """CNTK's name for each sequence axis of the graph."""
        self.version = function_version(wiring)
        self._values = {value.uid: value for value in self.graph.values()}
        self._by_source = builder.values
        self._top = split_dictionary(data, self._start, self._end)

    def has_same_graph(self, graph: Graph) -> bool:
        """Whether `graph` differs from the file in nothing but the elements of its tensors."""
        return _described(graph) == _described(self.graph)

    def has_same_roots(self, graph: Graph) -> bool:
        return _roots(graph) == _roots(self.graph)

    def counterpart(self, uid: str) -> Value | None:
        """The file's value with that uid. Blocks and aliases give one value several."""
        link = self.wiring.links.get(uid)
        return self._values.get(uid) or (self._by_source.get(link.source) if link else None)

    @cached_property
    def problems(self) -> set[Node]:
        """Infers the types of the file's graph. These are its nodes that have none, such as user-defined ones."""
        return {node for node, _ in infer_types(self.graph)}

    def unchanged_nodes(self, graph: Graph) -> dict[Node, Node]:
        """The nodes of a typed graph whose stored functions still fit, each with its counterpart."""
        problems, found = self.problems, {}
        for node in graph.nodes:
            old = (value := self.counterpart(node.output.uid)) and value.producer
            if old and _settings(node) == _settings(old) and (old in problems or _layouts(node) == _layouts(old)):
                found[node] = old
        return found

    def nodes_newer_than(self, release: Release, graph: Graph) -> set[Node]:
        """The nodes whose stored functions the release does not run."""
        links = self.wiring.links
        stored = {node: links[link.source].function for node in graph.nodes if (link := links.get(node.output.uid))}
        return {
            node
            for node, function in stored.items()
            if function
            and function.code is not None
            and release_needed(function.code, function.attributes.entries) > release
        }

    @cached_property
    def model_fields(self) -> dict[str, memoryview]:
        return self._fields(self._top)

    def function_fields(self, uid: str) -> dict[str, memoryview]:
        """The entries of a stored function, still encoded."""
        return self._fields(self._function_ranges[uid])

    def variable_fields(self, uid: str) -> dict[str, memoryview]:
        return self._fields(self._variable_ranges[uid])

    def element_ranges(self) -> dict[str, Range]:
        """Where the elements of each parameter lie in the file, in the file's order."""
        ranges, end = {}, self._end
        for parameter in self.graph.parameters:
            assert parameter.dense is not None
            stored = self.wiring.variables[parameter.uid].get("value", StoredArray)
            if self._start:  # They follow the message, back to back.
                size = stored_length(parameter.dense)
                end += size
            else:  # They are the last field of the variable's value.
                size, end = len(stored.elements), self._variable_ranges[parameter.uid]["value"][1]
            ranges[parameter.uid] = end - size, end
        return ranges

    @property
    def is_framed(self) -> bool:
        return bool(self._start)

    def _fields(self, ranges: dict[str, Range]) -> dict[str, memoryview]:
        return {key: self.data[start:end] for key, (start, end) in ranges.items()}

    @cached_property
    def _function_ranges(self) -> dict[str, dict[str, Range]]:
        return split_dictionaries(self.data, *self._top["primitive_functions"])

    @cached_property
    def _variable_ranges(self) -> dict[str, dict[str, Range]]:
        return split_dictionaries(self.data, *self._top["inputs"])


def _described(graph: Graph) -> object:
    """All that a v2 file stores of a graph, except for the elements of its parameters."""
    values = graph.values()
    return graph.name, _uids(graph.inputs), _roots(graph), len(values), {each.uid: _definition(each) for each in values}


def _roots(graph: Graph) -> object:
    return _uids(graph.outputs), [_uids(graph.groups.get(group, [])) for group in ROOT_GROUPS]


def _uids(values: Any) -> list[str | None]:
    return [value and value.uid for value in values]


def _definition(value: Value) -> object:
    if node := value.producer:
        return value.name, node.name, _settings(node), _uids(node.inputs), _uids(node.outputs)
    return value.name, value.tensor.type if value.tensor else value.type, value.metadata.get(LEARNING_RATE)


def _settings(node: Node) -> object:
    stored = {key: text for key, text in node.metadata.items() if node.domain or key.startswith("cntk.")}
    return node.domain, node.op, len(node.inputs), len(node.outputs), _comparable(node.attributes), stored


def _comparable(attribute: Any) -> object:
    if isinstance(attribute, dict):
        return {key: _comparable(item) for key, item in attribute.items()}
    if isinstance(attribute, tuple):
        return [_comparable(item) for item in attribute]
    if isinstance(attribute, float):  # So that NaN equals itself, and -0.0 differs from 0.0.
        return "nan" if math.isnan(attribute) else (attribute, math.copysign(1, attribute))
    return (attribute.type, bytes(attribute.buffer())) if isinstance(attribute, Tensor) else attribute


def _layouts(node: Node) -> object:
    """The shapes and dynamic axes of the inputs."""
    types = (value and value.known_type for value in node.inputs)
    return [type and (type.shape, type.batch, type.sequence) for type in types]
