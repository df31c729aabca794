"""Loops and branches: gone where fixed sizes allow it, or else in the forms that OpenVINO and tract take."""

from __future__ import annotations

import numpy as np

from convertor.core.errors import require
from convertor.dialects.onnx.opsets.editor import Editor
from convertor.dialects.onnx.opsets.rules.loops import scan_of
from convertor.dialects.onnx.opsets.rules.ranges import own_copy
from convertor.dialects.onnx.opsets.table import Result
from convertor.dialects.onnx.plain_forms import CARRIED, take_branch
from convertor.ir import Array, DType, Graph, Node, TensorType, Value, sorted_nodes
from convertor.ir.graph import map_subgraphs
from convertor.passes.portable.conditions import MIRRORED, captured, step_leaders

_MOST_NODES = 1_000_000


def unrolled(b: Editor, node: Node) -> Result:
    require(b.opset >= 9, "it is the Scan of opset 8")
    scan = scan_of(node)
    if not (length := scan.length):
        return None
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


def known_branch(b: Editor, node: Node) -> Result:
    if (condition := b.facts.constant(node.operands[0])) is not None:
        take_branch(b.graph, node, node.attributes["then_branch" if condition else "else_branch"], b.roots)
    return None


def count_steps(b: Editor, node: Node) -> Result:
    """OpenVINO drops a sequence that no state depends on, and then takes a single step. So a state adds it up."""
    scan = scan_of(node)
    step = scan.inputs[0].step
    total = Value(f"{step.name}/total", TensorType(DType.FLOAT32, ()))
    with b.inside(scan.body):
        number = b.cast(step, DType.FLOAT32)
        following = b.Add(total, b.ReduceSum(number, keepdims=0) if b.rank(step) else number)
    _add_state(b, node, b.constant(0, DType.FLOAT32), total, following)
    return None


def put_steps_second(b: Editor, node: Node) -> Result:
    """At fixed sizes, OpenVINO writes a result over its first input, and then copies the next step over that state."""
    with b.inside(node.attributes["body"]):
        for reader in step_leaders(node):
            step, other = reader.operands
            if reader.op in MIRRORED:
                reader.op, reader.inputs = MIRRORED[reader.op], [other, step]
            elif reader.op == "Sub":
                reader.op, reader.inputs = "Neg", [b.Sub(other, step)]
            elif b.dtype(step).is_float:
                reader.op, reader.inputs = "Mul", [b.Reciprocal(other), step]
    return None


def copy_outputs(b: Editor, node: Node) -> Result:
    """tract gives a step's output an axis for stacking, which the other readers then see too."""
    scan = scan_of(node)
    for position, each in enumerate(scan.outputs, len(scan.states)):
        if each.step.uses:
            scan.body.outputs[position] = own_copy(scan.body, each.step)
    b.roots.update(scan.body.outputs)
    return None


def carry_captured(b: Editor, node: Node) -> Result:
    body = scan_of(node).body
    inside = set(body.all_nodes())
    for value in captured(node):
        state = Value(value.name + CARRIED, TensorType(b.dtype(value), b.shape(value)))
        for reader, position in [use for use in value.uses if use.node in inside]:
            reader.set_input(position, state)
        _add_state(b, node, value, state, own_copy(body, state))
    return None


def _add_state(b: Editor, node: Node, start: Value, current: Value, following: Value) -> None:
    body = node.attributes["body"]
    body.inputs.insert(0, current)
    body.outputs.insert(0, following)
    b.roots.add(following)
    node.inputs, node.outputs = [start, *node.inputs], [Value(f"{current.name}/final", current.type), *node.outputs]


def carry_int32(b: Editor, node: Node) -> Result:
    """tract gives a computed int64 a type of its own, which it cannot match with that of a body's input."""
    body = scan_of(node).body
    with b.inside(body):
        for position, value in enumerate(body.inputs):
            if value.dtype is DType.INT64:
                body.inputs[position] = Value(value.name, TensorType(DType.INT32, value.shape))
                value.redirect(b.cast(body.inputs[position], DType.INT64))
        dtypes = [b.dtype(value) for value in body.outputs]
        body.outputs = [_narrowed(b, value) for value in body.outputs]
    b.roots.update(body.outputs)
    inputs = [_narrowed(b, value) for value in node.operands]
    results = b.native("Scan", *inputs, outputs=list(map(b.dtype, body.outputs)), **node.attributes)
    for new, old in zip(results, node.outputs, strict=False):
        new.type = TensorType(b.dtype(new), old.shape if old else None)
    return list(map(b.cast, results, dtypes))


def _narrowed(b: Editor, value: Value) -> Value:
    return b.cast(value, DType.INT32) if value.dtype is DType.INT64 else value
