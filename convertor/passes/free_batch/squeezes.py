"""Keeps the batch axis where a Squeeze would drop it for being of size 1, as PyTorch's `squeeze()` does."""

from __future__ import annotations

from convertor.dialects.onnx.operators import traits_of
from convertor.dialects.onnx.opsets.editor import Editor
from convertor.ir import DType, Model, Node, Rule, TensorType, Value, downstream
from convertor.passes.free_batch.places import as_target
from convertor.passes.free_batch.tracing import ALONG_ONE_AXIS, Tracer

_FIRST_WITH_SOFTMAX_AXIS = 13
_WITH_AXIS = ("Concat", "LayerNormalization", *ALONG_ONE_AXIS)


def keep_squeezed_batch(model: Model, tracer: Tracer) -> bool:
    """Give the values after such a Squeeze a leading axis of size 1, if their readers allow. Say if any got one."""
    squeezes = [node for node in model.graph.nodes if node.op == "Squeeze" and _drops_batch(node, tracer)]
    lifted = set(downstream((node.output for node in squeezes), lambda node, _: not _is_reshape(node)))
    readers = {node: None for value in lifted for node in value.readers}
    if not squeezes or not all(_allows(node, lifted, tracer) for node in readers):
        return False
    b = Editor(model)
    for node in [node for node in model.graph.nodes if node in readers or node in squeezes]:
        if _is_reshape(node):
            target = [1] * (node.output in lifted) + as_target(tracer.one.shape(node.output) or [])
            node.output.type = None
            b.change(node, [Rule(lambda b, node, x, *_, target=target: b.Reshape(x, target))])
        elif traits_of(node).reduces:
            axes = [axis + (axis >= 0) for axis in b.facts.argument(node, "axes")]
            if node.input(1):
                node.set_input(1, b.constant(axes, DType.INT64))
            else:
                node.attributes["axes"] = tuple(axes)
        elif node.op in _WITH_AXIS and (axis := _axis_of(node)) >= 0:
            node.attributes["axis"] = axis + 1
    for value in lifted:
        if value.producer and not _is_reshape(value.producer) and value.shape is not None:
            value.type = TensorType(value.dtype, (1, *value.shape))
    return True


def _drops_batch(node: Node, tracer: Tracer) -> bool:
    source, target = tracer.one.shape(node.operands[0]), tracer.one.shape(node.output)
    return tracer.axis(node.operands[0]) == 0 and target is not None and (source or [0])[0] == 1 and target[:1] != [1]


def _is_reshape(node: Node) -> bool:
    return traits_of(node).keeps_order and not traits_of(node).elementwise


def _axis_of(node: Node) -> int:
    return int(node.attributes.get("axis", 0 if node.op.startswith("Arg") else -1))


def _allows(node: Node, lifted: set[Value], tracer: Tracer) -> bool:
    """Whether the node computes the same with a further axis in front of the `lifted` values."""
    sizes = tracer.one.shape(node.output)
    others = [x for x in node.operands if x not in lifted]
    if sizes is None or node.domain:
        return False
    if _is_reshape(node):
        return True
    if any(x in tracer.places for x in others):
        return False
    if node.op == "MatMul":
        return node.operands[0] in lifted and [len(tracer.one.shape(x) or ()) for x in others] in ([1], [2])
    if traits_of(node).reduces:
        axes = node.input(1)
        stored = axes and tracer.one.facts.stored(tracer.one.values[axes])
        return "axes" in node.attributes or bool(stored and stored.size)
    if node.op == "Concat":
        return not others
    if node.op in _WITH_AXIS:
        return "axis" in node.attributes or tracer.one.facts.opset >= _FIRST_WITH_SOFTMAX_AXIS
    ranks = {len(tracer.one.shape(x) or ()) for x in node.operands if x in lifted}
    return traits_of(node).elementwise and ranks == {len(sizes)}
