"""Moves out of a loop the part of a product that does not depend on the state."""

from __future__ import annotations

import math
from collections.abc import Container

import numpy as np

from convertor.dialects.cntk.inference import add_node, infer_node
from convertor.dialects.cntk.loops import loops_of
from convertor.dialects.onnx.simplifying import drop_unused
from convertor.ir import DType, Graph, Node, Op, Tensor, Value, match


def split_products(graph: Graph) -> None:
    """Turn W * splice(input, state) into U * input + V * state."""
    for nodes in loops_of(graph):
        loop = set(nodes)
        for node in filter(_is_plain_product, nodes):
            if (splice := node.operands[1].producer) and splice.op == "RowStack" and splice in loop:
                _split(graph, node, splice, loop)
    drop_unused(graph)


def _is_plain_product(node: Node) -> bool:
    """Splitting would store shared weights twice, and in float16 it would round each partial product."""
    if not (found := match(Op("Times", "weights", "x", others=True), node.output)):
        return False
    weights, x = found["weights"], found["x"]
    is_vector = x.rank == node.output.rank == 1 and node.output.tensor_type.sequence is not None
    return is_vector and weights.rank == 2 and len(weights.uses) == 1 and weights.dtype is x.dtype is not DType.FLOAT16


def _split(graph: Graph, product: Node, splice: Node, loop: Container[Node | None]) -> None:
    pieces, weights = splice.operands, product.operands[0]
    sizes = [math.prod(piece.fixed_shape) for piece in pieces if piece.fixed_shape]
    if weights.dense is None or len(sizes) < len(pieces) or all(piece.producer in loop for piece in pieces):
        return
    blocks = np.split(weights.dense.numpy(), np.cumsum(sizes[:-1]))

    def partial_product(part: str, *, inside: bool) -> Value:
        chosen = [index for index, piece in enumerate(pieces) if (piece.producer in loop) == inside]
        rows = blocks[chosen[0]] if len(chosen) == 1 else np.concatenate([blocks[index] for index in chosen])
        matrix = graph.add_parameter(f"{weights.label}/{part}", Tensor(rows))
        x = add_node(graph, splice.op, *(pieces[index] for index in chosen), **splice.attributes)
        return add_node(graph, "Times", matrix, x, name=f"{product.label}/{part}")

    product.inputs = [partial_product("state", inside=True), partial_product("input", inside=False)]
    product.op, product.attributes = "Plus", {}
    infer_node(product)
