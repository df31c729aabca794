"""A graph, with its dialect, opsets, functions and metadata."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any

from convertor.ir.graph import Graph, Node, Value, map_subgraphs


@dataclass(eq=False, slots=True)
class Function:
    """An operator defined by a graph. `attributes` maps each of its attributes to a default, or to None."""

    name: str
    body: Graph
    _: KW_ONLY
    domain: str = ""
    overload: str = ""
    attributes: dict[str, Any] = field(default_factory=dict)
    opsets: dict[str, int] = field(default_factory=dict)


@dataclass(eq=False, slots=True)
class Model:
    """A graph whose operators belong to `dialect`: "cntk" or "onnx".

    `opsets` gives the version of each operator domain. A `cntk` model that has one, under "", still has the
    operators of that v1 file version; `convertor.upgrade` brings it up to date. `format` and `format_version`
    describe the file that the model was read from.
    """

    graph: Graph
    dialect: str
    _: KW_ONLY
    opsets: dict[str, int] = field(default_factory=dict)
    functions: list[Function] = field(default_factory=list)
    format: str = ""
    format_version: str = ""
    doc: str = ""
    metadata: dict[str, str] = field(default_factory=dict)
    private: dict[str, Any] = field(default_factory=dict)

    def copy(self) -> Model:
        """A model that can be changed without touching this one. Tensors are shared."""
        functions = [
            replace(each, body=_Copier().run(each.body), attributes=dict(each.attributes), opsets=dict(each.opsets))
            for each in self.functions
        ]
        return replace(
            self,
            graph=_Copier().run(self.graph),
            opsets=dict(self.opsets),
            functions=functions,
            metadata=dict(self.metadata),
            private=dict(self.private),
        )


class _Copier:
    def __init__(self) -> None:
        self.values: dict[Value, Value] = {}
        self.unfilled: list[tuple[Graph, Graph]] = []

    def run(self, graph: Graph) -> Graph:
        copy = self.graph(graph)
        while self.unfilled:
            old, new = self.unfilled.pop()
            for node in old.nodes:
                new.add(self.node(node))
        return copy

    def value(self, old: Value) -> Value:
        if old not in self.values:
            self.values[old] = replace(old, metadata=dict(old.metadata), private=dict(old.private))
        return self.values[old]

    def node(self, old: Node) -> Node:
        new = Node(
            old.op,
            [value and self.value(value) for value in old.inputs],
            [value and self.value(value) for value in old.outputs],
            map_subgraphs(old.attributes, self.graph),
            name=old.name,
            domain=old.domain,
        )
        new.doc, new.metadata, new.private = old.doc, dict(old.metadata), dict(old.private)
        return new

    def graph(self, old: Graph) -> Graph:
        new = replace(
            old,
            inputs=[self.value(value) for value in old.inputs],
            parameters=[self.value(value) for value in old.parameters],
            outputs=[self.value(value) for value in old.outputs],
            groups={name: [self.value(value) for value in group] for name, group in old.groups.items()},
            metadata=dict(old.metadata),
            private=dict(old.private),
        )
        self.unfilled.append((old, new))
        return new
