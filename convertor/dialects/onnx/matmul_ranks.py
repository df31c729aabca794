"""Works around a crash of ONNX Runtime (1.32) while it loads a model.

Its optimizer crashes on a Transpose of the first axis, then a Cast, then a MatMul whose operands differ in rank. The
pattern need not be in the file: the optimizer moves and merges transposes, and it puts a Cast in front of every float16
MatMul. So each MatMul that a Transpose might reach gets operands of equal rank, which is always safe.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from convertor.dialects.onnx.builder import Builder
from convertor.dialects.onnx.inference import infer_types
from convertor.dialects.precision import float_of
from convertor.ir import DType, Graph, Model, Node, Value, downstream

# The optimizer moves no Transpose past these operators.
_BARRIERS = {"Conv", "ConvTranspose", "Flatten", "GRU", "Gemm", "LSTM", "Loop", "MatMul", "RNN", "Scan", "Shape"}


def equalize_matmul_ranks(model: Model) -> None:
    if not _endangered_matmuls(model.graph):
        return
    typed = model.copy()
    infer_types(typed)
    endangered = _endangered_matmuls(typed.graph)
    nodes = [(graph, node) for graph in model.graph.all_graphs() for node in graph.nodes]
    for (graph, node), twin in zip(nodes, typed.graph.all_nodes(), strict=True):
        if twin in endangered:
            _rewrite(graph, node, twin.operands, model.opsets[""])


def _endangered_matmuls(graph: Graph) -> set[Node]:
    transposes = [node for node in graph.all_nodes() if node.op == "Transpose" and not node.domain]
    transposed = _reach(node.output for node in transposes if len(node.attributes.get("perm", "any")) > 2)
    cast = _reach(value for value in transposed if value.producer and value.producer.op == "Cast")
    operands = [value for value in transposed if value in cast or float_of(value.type) in (DType.FLOAT16, None)]
    return {node for value in operands for node, _ in value.uses if node.op == "MatMul" and not node.domain}


def _reach(values: Iterable[Value]) -> set[Value]:
    """The values to which the optimizer might move a Transpose that produces one of `values`."""
    return set(downstream(values, lambda node, _: node.op not in _BARRIERS and not _merges_axes(node)))


def _merges_axes(node: Node) -> bool:
    if node.op != "Reshape" or node.domain:
        return False
    before, after = node.operands[0].rank, node.output.rank
    return before is not None and after is not None and after < before


def _rewrite(graph: Graph, node: Node, typed: Sequence[Value], opset: int) -> None:
    """`typed` are the node's operands in a copy of the model whose types were inferred."""
    b = Builder(graph)
    b.scope = node.label

    def add(op: str, *inputs: Value, axes: Sequence[int] = ()) -> Value:
        if axes and opset >= 13:
            inputs, axes = (*inputs, b.constant(axes, DType.INT64)), ()
        attributes = {"axes": tuple(axes)} if axes else {}
        return graph.add(Node(op, inputs, attributes=attributes, name=f"{node.label}/{op}")).output

    left, right = (value.rank for value in typed)
    if left is None or right is None:
        if opset >= 5:  # No Transpose moves past a Reshape whose shape is computed.
            node.inputs = [add("Reshape", value, add("Shape", value)) for value in node.operands]
        return
    rank = max(left, right)
    if left == right or rank < 3:
        return
    position = int(right < left)
    new_axes = [*range(rank - 2), rank - 1] if right == 1 else range(abs(left - right))
    node.set_input(position, add("Unsqueeze", node.operands[position], axes=new_axes))
    if 1 in (left, right):  # A product with a vector has one axis less.
        result, node.outputs = node.output, [Value(f"{node.label}/MatMul")]
        squeeze = add("Squeeze", node.output, axes=[rank - 2 + position]).producer
        assert squeeze is not None
        squeeze.outputs = [result]
