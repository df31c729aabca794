"""Undoes the forms that an export takes for the sake of other runtimes, where they would hinder further work."""

from __future__ import annotations

from convertor.dialects.onnx.cell import RECURRENT
from convertor.dialects.onnx.scan import Scan
from convertor.dialects.onnx.simplifying import drop_unused
from convertor.dialects.onnx.types import code_of
from convertor.ir import DType, Graph, Node, OneOf, Op, Value, match, replace_node

PLAIN_BRANCH = "convertor.plain.1"
"""The name of the first branch of an If whose branches compute the same. The number is this convention's version."""
CARRIED = "/carried"
"""Ends the name of a Scan's state that only hands a value from outside to each step."""
SOFTPLUS_LIMIT = 30
"""From here on, Softplus of a number is that number."""

_SOFTPLUS = Op("Max", "x", Op("Softplus", Op("Min", "x", SOFTPLUS_LIMIT)))
_UNCHANGED = Op("Expand", "x", Op("Shape", "x"))
_REVERSED = Op("ReverseSequence", "x", "lengths")
_LIVE = Op("Less", "_", OneOf(Op("Unsqueeze", "lengths", [1]), Op("Unsqueeze", "lengths", axes=(1,))))
_Y = OneOf(Op("Where", _LIVE, "y", 0), "y")
_RESTORED = Op("ReverseSequence", OneOf(Op("Squeeze", _Y, [1]), Op("Squeeze", _Y, axes=(1,))), "lengths")


def restore_plain_forms(root: Graph) -> None:
    """The answers stay the same."""
    if not any(_is_guard(node) or _carried(node) or _softplus(node) or _backward(node) for node in root.all_nodes()):
        return
    roots = root.roots()
    for graph in reversed(list(root.all_graphs())):
        for node in list(filter(_is_guard, graph.nodes)):
            readers = [reader for value in node.results for reader in value.readers if reader in graph.nodes]
            take_branch(graph, node, node.attributes["then_branch"], roots)
            for reader in readers:
                if found := reader.results and match(_UNCHANGED, reader.output):
                    replace_node(graph, reader, [found["x"]], [found["x"].producer or reader], roots)
        for node in list(graph.nodes):
            if _carried(node):
                _capture_again(node)
            elif x := _softplus(node):
                node.op, node.inputs = "Softplus", [x]
            elif parts := _backward(node):
                _run_backward(graph, node, *parts)
    drop_unused(root)


def take_branch(graph: Graph, node: Node, branch: Graph, roots: set[Value]) -> None:
    """Put one of its branches in the place of an If."""
    inner = [graph.add(each) for each in branch.nodes]
    graph.parameters += branch.parameters
    node.attributes = {key: each for key, each in node.attributes.items() if each is not branch}
    replace_node(graph, node, branch.outputs, inner, roots)


def _is_guard(node: Node) -> bool:
    return node.op == "If" and getattr(node.attributes.get("then_branch"), "name", "") == PLAIN_BRANCH


def _softplus(node: Node) -> Value | None:
    found = match(_SOFTPLUS, node.output) if node.op == "Max" and node.results else None
    return found["x"] if found else None


def _carried(node: Node) -> list[int]:
    body = node.attributes.get("body") if node.op == "Scan" else None
    if not isinstance(body, Graph) or not any(CARRIED in value.name for value in body.inputs):
        return []
    states = enumerate(Scan.of(node).states)
    return [place for place, each in states if each.is_invariant and not (each.final and each.final.uses)]


def _capture_again(node: Node) -> None:
    body, places = node.attributes["body"], _carried(node)
    for place in places:
        body.inputs[place].redirect(node.operands[place])
    node.inputs, node.outputs, body.inputs, body.outputs = (
        [value for place, value in enumerate(values) if place not in places]
        for values in (node.inputs, node.outputs, body.inputs, body.outputs)
    )


def _backward(node: Node) -> tuple[Node, Value] | None:
    """The forward layer between two reversals, of which this node is the second, and the input of the first."""
    outer = match(_RESTORED, node.output) if node.op == "ReverseSequence" and node.results else None
    layer = outer["y"].producer if outer else None
    if not outer or not layer or layer.op not in RECURRENT or {"direction", "layout"} & layer.attributes.keys():
        return None
    inner, lengths = match(_REVERSED, layer.operands[0]), outer["lengths"]
    if not inner or inner["lengths"] is not lengths or outer["y"] is not layer.outputs[0]:
        return None
    given = layer.input(4)
    is_masked = any(each.op == "Where" for each in outer.nodes) if given is None else _same_numbers(given, lengths)
    return (layer, inner["x"]) if is_masked else None


def _same_numbers(*values: Value) -> bool:
    cast = Op("Cast", "x", others=True)
    return len({found["x"] if (found := match(cast, value)) else value for value in values}) == 1


def _run_backward(graph: Graph, node: Node, layer: Node, x: Value) -> None:
    name, squeeze = f"{layer.label}/reverse", node.operands[0].producer
    assert squeeze is not None
    narrow = Node("Cast", node.inputs[1:], None, {"to": code_of(DType.INT32)}, name=f"{name}/lengths")
    lengths = graph.add(narrow).output
    inputs = [x, *map(layer.input, range(1, 4)), lengths, *layer.inputs[5:]]
    y = graph.add(Node(layer.op, inputs, None, layer.attributes | {"direction": "reverse"}, name=name)).output
    node.op, node.inputs, node.attributes = "Squeeze", [y, *squeeze.inputs[1:]], dict(squeeze.attributes)
