"""Replaces each call of a model's own function by its body."""

from __future__ import annotations

from convertor.dialects.cntk.operator import require
from convertor.ir import AttributeRef, Function, Graph, Model, Node, Value, prune

_MOST_NODES = 1_000_000


def inline_functions(model: Model) -> None:
    graph = model.graph
    functions = {(function.domain, function.name): function for function in model.functions}
    if not functions:
        return
    require(len(functions) == len(model.functions), "overloaded functions are not translated", "use onnx.inliner")
    pending, count = list(graph.nodes), 0
    while pending:
        node = pending.pop()
        if function := functions.get((node.domain, node.op)):
            count += len(function.body.nodes) + 1
            require(count < _MOST_NODES, f"the model's functions expand to more than {_MOST_NODES} nodes")
            pending += _inline(graph, node, function)
    prune(graph)


def _inline(graph: Graph, call: Node, function: Function) -> list[Node]:
    body, scope = function.body, call.label
    values: dict[Value | None, Value | None] = dict.fromkeys([None, *body.inputs])
    values.update(zip(body.inputs, call.inputs, strict=False))
    values.update((value, Value(f"{scope}/{value.label}")) for node in body.nodes for value in node.results)
    given = function.attributes | call.attributes
    nodes = []
    for node in body.nodes:
        bound = {key: given.get(v.name) if isinstance(v, AttributeRef) else v for key, v in node.attributes.items()}
        attributes = {key: item for key, item in bound.items() if item is not None}
        inputs, outputs = map(values.get, node.inputs), map(values.get, node.outputs)
        nodes.append(Node(node.op, inputs, outputs, attributes, name=f"{scope}/{node.label}", domain=node.domain))
    for inner, outer in zip(body.outputs, call.outputs, strict=False):
        if outer is not None:
            require(values.get(inner), f"node {scope!r} returns an input that it was not given")
            nodes.append(Node("Identity", [values[inner]], [outer], name=scope))
    graph.remove(call)
    return [graph.add(node) for node in nodes]
