"""Replaces the calls of a model's own functions by their bodies."""

from __future__ import annotations

from typing import Any

from convertor.core.errors import ConvertorError
from convertor.dialects.onnx.fields import PRIVATE
from convertor.ir import AttributeRef, Function, Graph, Model, Node, Value

_MOST_NODES = 1_000_000


def inline_functions(model: Model) -> None:
    functions = {(each.domain, each.name, each.overload): each for each in model.functions}
    pending: list[tuple[Graph, Node, tuple[Function, ...]]] = [(model.graph, node, ()) for node in model.graph.nodes]
    made = 0
    while pending:
        graph, node, callers = pending.pop()
        overload = node.private[PRIVATE].overload if PRIVATE in node.private else ""
        function = functions.get((node.domain, node.op, overload))
        if function is None:
            pending += [(body, inner, callers) for body in node.subgraphs() for inner in body.nodes]
            continue
        made += len(function.body.nodes)
        if function in callers or made > _MOST_NODES:
            problem = "calls itself" if function in callers else f"unfolds into more than {_MOST_NODES:,} nodes"
            raise ConvertorError(f"node {node.label!r}: the function {function.name!r} {problem}")
        model.opsets = function.opsets | model.opsets
        pending += [(graph, inner, (*callers, function)) for inner in inline_call(graph, node, function)]
    model.functions = []


def inline_call(graph: Graph, call: Node, function: Function) -> list[Node]:
    """Put the function's body in the place of the node that calls it. Returns the new nodes."""
    body = Model(function.body, "onnx").copy().graph
    if len(call.inputs) > len(body.inputs) or len(call.outputs) > len(body.outputs):
        raise ConvertorError(f"node {call.label!r} has more inputs or outputs than the function {function.name!r}")
    given = function.attributes | call.attributes
    for each in body.all_graphs():
        for value in each.values():
            value.name = f"{call.label}/{value.name}"
    for node in list(body.all_nodes()):
        node.name = f"{call.label}/{node.name or node.op}"
        node.attributes = _bound(node.attributes, given)
    nodes, actuals = list(body.nodes), dict(zip(body.inputs, call.inputs, strict=False))
    results = list(zip(body.outputs, call.outputs, strict=False))
    call.attributes = {}  # Removing the call must not release what its subgraphs read.
    graph.remove(call)
    moved: dict[Value, Value] = {}
    for formal, actual in results:
        if actual is not None and formal.producer is not None:
            formal.producer.outputs = [actual if value is formal else value for value in formal.producer.outputs]
            moved[formal] = actual
        elif actual is not None:
            if formal in body.inputs and actuals.get(formal) is None:
                raise ConvertorError(f"node {call.label!r} returns an input that it was not given")
            nodes.append(Node("Identity", [formal], [actual]))
    replacements = {formal: actuals.get(formal) for formal in body.inputs} | moved
    for formal, actual in replacements.items():
        for reader, position in list(formal.uses):
            reader.set_input(position, actual)
    for each in body.all_graphs():
        each.outputs = [replacements.get(value) or value for value in each.outputs]
    graph.parameters += body.parameters
    return [graph.add(node) for node in nodes]


def _bound(attributes: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    return {
        name: given[item.name] if isinstance(item, AttributeRef) else item
        for name, item in attributes.items()
        if not isinstance(item, AttributeRef) or given.get(item.name) is not None
    }
