"""A Scan of fixed length is unrolled. Any other becomes a Loop where OpenVINO would fail on it."""

from __future__ import annotations

import numpy as np

from convertor.core.errors import require
from convertor.dialects.onnx.opsets.editor import Editor
from convertor.dialects.onnx.opsets.rules.loops import scan_as_loop, scan_of
from convertor.dialects.onnx.opsets.table import Result
from convertor.ir import Array, Graph, Node, Value, sorted_nodes
from convertor.ir.graph import map_subgraphs

_MOST_NODES = 1_000_000


def without_scan(b: Editor, node: Node) -> Result:
    require(b.opset >= 9, "it is the Scan of opset 8")
    scan = scan_of(node)
    if not (length := scan.length):
        return scan_as_loop(b, node)
    require(length * len(scan.body.nodes) <= _MOST_NODES, f"unrolled, it would have over {_MOST_NODES:,} nodes")
    b.graph.parameters += scan.body.parameters
    states = [
        x if (array := b.facts.constant(x)) is None else b.constant(array) for x in node.operands[: len(scan.states)]
    ]
    stacks = [list[Value]() for _ in scan.outputs]
    for step in range(length):
        b.scope = f"{node.label}/{step}"
        slices = [b.take(x, length - 1 - step if backward else step, axis) for x, _, axis, backward in scan.inputs]
        outputs = _add_copy(b, scan.body, dict(zip(scan.body.inputs, [*states, *slices], strict=True)))
        states = outputs[: len(states)]
        for stack, value, each in zip(stacks, outputs[len(states) :], scan.outputs, strict=True):
            stack.append(b.Unsqueeze(value, [each.axis]))
    b.scope = node.label
    joined = zip(stacks, scan.outputs, strict=True)
    return [*states, *(b.Concat(*stack[:: -1 if each.backward else 1], axis=each.axis) for stack, each in joined)]


def _add_copy(b: Editor, body: Graph, values: dict[Value, Value]) -> list[Value]:
    """Add the body's nodes to the current graph, reading `values` in place of its inputs. Returns its outputs."""

    def copy_of(graph: Graph) -> Graph:
        copy = Graph(name=graph.name, inputs=[Value(value.name, value.type) for value in graph.inputs])
        with b.inside(copy):
            copy.outputs = _add_copy(b, graph, values | dict(zip(graph.inputs, copy.inputs, strict=True)))
        b.roots.update(copy.outputs)
        return copy

    for node in sorted_nodes(body.nodes):
        outputs = [value and Value(f"{b.scope}/{value.name}", value.type) for value in node.outputs]
        inputs = [value and values.get(value, value) for value in node.inputs]
        if (product := _stored_product(b, node, inputs)) is not None:
            values[node.output] = b.constant(product)
            continue
        for inner in node.subgraphs():
            b.root.parameters += inner.parameters
            inner.parameters = []
        settings = map_subgraphs(node.attributes, copy_of)
        copy = b.graph.add(Node(node.op, inputs, outputs, settings, name=f"{b.scope}/{node.label}", domain=node.domain))
        b.facts.infer(copy)
        if (array := b.facts.constant(copy.output)) is not None:
            outputs[0] = b.constant(array)
        values.update((old, new) for old, new in zip(node.outputs, outputs, strict=True) if old and new)
    return [values.get(value, value) for value in body.outputs]


def _stored_product(b: Editor, node: Node, inputs: list[Value | None]) -> Array | None:
    """The first step multiplies a stored state by the weights, and OpenCV 4 fails on a layer of constants alone."""
    if node.op not in ("Gemm", "MatMul") or node.attributes or not inputs[0] or b.facts.constant(inputs[0]) is None:
        return None
    arrays = [tensor.numpy() for x in inputs if x and (tensor := b.facts.stored(x))]
    return np.asarray(sum(arrays[2:], arrays[0] @ arrays[1])) if len(arrays) == len(inputs) else None
