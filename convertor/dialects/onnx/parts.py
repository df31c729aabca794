"""Cuts a model with many subgraphs into parts, for ONNX's shape inference to take one by one.

That inference copies the types of all outer values for each subgraph, so on the whole model it takes quadratic time.
"""

from __future__ import annotations

from collections.abc import Container, Iterator
from dataclasses import replace

from convertor.ir import DType, Graph, Model, Node, Value, components, reads, upstream

MOST_SUBGRAPHS = 100


def parts_of(model: Model) -> Iterator[Model]:
    """Models that share the nodes and values of this one, in dependency order. Usually that is the model itself.

    Type each part before asking for the next, which takes the results as its inputs.
    """
    graph = model.graph
    if sum(1 for node in graph.nodes for _ in node.subgraphs()) <= MOST_SUBGRAPHS:
        yield model
        return
    yield replace(model, graph=Graph(inputs=graph.inputs, parameters=graph.parameters))
    defined, inputs = set(graph.values()), set(graph.inputs)
    for nodes in _runs(graph):
        part = Graph()
        for node in _with_needed_producers(nodes, graph.nodes):
            part.add(node)
        read = dict.fromkeys(value for node in part.nodes for value in reads(node))
        outer = [value for value in read if value in defined and value.producer not in part.nodes]
        part.inputs = [value for value in outer if value.tensor is None or value in inputs]
        part.parameters = [value for value in outer if value.tensor is not None]
        yield replace(model, graph=part)


def _runs(graph: Graph) -> Iterator[list[Node]]:
    """A cycle stays in one run, for the checker to find."""
    run, subgraphs = list[Node](), 0
    for component in components(graph.nodes):
        if subgraphs >= MOST_SUBGRAPHS:
            yield run
            run, subgraphs = [], 0
        run += component
        subgraphs += sum(1 for node in component for _ in node.subgraphs())
    yield run


def _with_needed_producers(nodes: list[Node], among: Container[Node]) -> list[Node]:
    """Add the earlier nodes whose results tell inference more than a type does, or have no type."""

    def needed(node: Node) -> list[Value]:
        return [value for value in reads(node) if value.producer in among and _needs_its_producer(value)]

    earlier = upstream((value for node in nodes for value in needed(node)), needed)
    return [*nodes, *(value.producer for value in earlier if value.producer)]


def _needs_its_producer(value: Value) -> bool:
    node = value.producer
    if node is None or value.type is None or node.op == "Constant":
        return True
    may_hold_sizes = value.dtype in (DType.INT32, DType.INT64) and value.rank in (0, 1)
    return may_hold_sizes and not any(node.subgraphs())
