"""Moves out of a loop the part of a product that does not depend on the state."""

from __future__ import annotations

from collections.abc import Container

import numpy as np

from convertor.dialects.cntk.binding import operator_of
from convertor.dialects.cntk.inference import add_node, infer_node
from convertor.dialects.cntk.loops import all_inputs
from convertor.dialects.cntk.operators.products import Times
from convertor.dialects.cntk.operators.rearranging import RowStack
from convertor.dialects.cntk.shapes import size_of
from convertor.ir import DType, Graph, Node, Tensor, Value, components
from convertor.translate.to_onnx.tidying import drop_unused


def split_products(graph: Graph) -> None:
    """Turn W * splice(input, state) into U * input + V * state."""
    for component in components(graph.nodes, all_inputs):
        loop = set(component)
        for node in component:
            if _is_plain_product(node) and (splice := node.operands[1].producer) and splice in loop:
                _split(graph, node, splice, loop)
    drop_unused(graph)


def _is_plain_product(node: Node) -> bool:
    """Splitting would store shared weights twice, and in float16 it would round each partial product."""
    if type(operator_of(node)) is not Times:
        return False
    weights, x = node.operands
    is_vector = len(x.tensor_type.dims) == len(node.output.tensor_type.dims) == 1
    is_matrix = isinstance(weights.tensor, Tensor) and len(weights.tensor.shape) == 2 and len(weights.uses) == 1
    is_wide = weights.tensor_type.dtype is x.tensor_type.dtype is not DType.FLOAT16
    return is_vector and is_matrix and is_wide and node.output.tensor_type.sequence is not None


def _split(graph: Graph, product: Node, splice: Node, loop: Container[Node | None]) -> None:
    pieces, weights = splice.operands, product.operands[0]
    if not isinstance(operator_of(splice), RowStack) or all(piece.producer in loop for piece in pieces):
        return
    sizes = [size for piece in pieces if isinstance(size := size_of(piece.tensor_type.dims), int)]
    if weights.tensor is None or len(sizes) < len(pieces) or not all(piece.tensor_type.dims for piece in pieces):
        return
    blocks = np.split(weights.tensor.numpy(), np.cumsum(sizes[:-1]))

    def partial_product(part: str, *, inside: bool) -> Value:
        chosen = [index for index, piece in enumerate(pieces) if (piece.producer in loop) == inside]
        rows = blocks[chosen[0]] if len(chosen) == 1 else np.concatenate([blocks[index] for index in chosen])
        matrix = graph.add_parameter(f"{weights.label}/{part}", Tensor(rows))
        x = add_node(graph, splice.op, *(pieces[index] for index in chosen), **splice.attributes)
        return add_node(graph, "Times", matrix, x, name=f"{product.label}/{part}")

    product.inputs = [partial_product("state", inside=True), partial_product("input", inside=False)]
    product.op, product.attributes = "Plus", {}
    infer_node(product)
