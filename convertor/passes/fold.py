"""Constant folding: precomputes nodes that depend only on parameters, unless the model would grow."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from convertor.core.errors import ConvertorError
from convertor.core.report import Report
from convertor.dialects.cntk.binding import operator_of
from convertor.dialects.cntk.inference import add_node, infer_node, operand_types
from convertor.dialects.cntk.training import LEARNING_RATE, learning_rate
from convertor.dialects.table import CNTK, dialect_of
from convertor.ir import Graph, Model, Node, Op, Tensor, Value, match, sorted_nodes

# A result this small may be made from a parameter that has other uses too.
_SMALL = 64


def _product(*inputs: Op | str, name: str = "_") -> Op:
    return Op("Times", *inputs, name=name, others=True, where=lambda node: node.attributes.get("output_rank", 1) == 1)


_FACTORED = _product(_product("u", "v", name="weights"), "x")


@dataclass(frozen=True)
class Fold:
    """Precompute the nodes that depend only on parameters. A conversion from CNTK to ONNX always does this."""

    def run(self, model: Model, report: Report) -> None:
        dialect = dialect_of(model)
        if dialect is not CNTK:
            raise ConvertorError("the pass 'fold' works on CNTK models only")
        dialect.infer_types(model)
        fold_constants(model.graph)


def fold_constants(graph: Graph) -> None:
    """Fold a typed graph."""
    roots = graph.roots()
    for node in sorted_nodes(graph.nodes):
        if node not in graph.nodes or node.output.type is None:
            continue
        if all(value.dense is not None for value in node.operands):
            _fold(graph, node, roots)
        elif node.op == "Times" and not node.domain:
            _apply_factors_in_turn(graph, node, roots)
    graph.parameters[:] = [value for value in graph.parameters if value.uses or value in roots]


def _size(value: Value) -> float:
    return math.inf if value.fixed_shape is None else math.prod(value.fixed_shape)


def _fold(graph: Graph, node: Node, roots: set[Value]) -> None:
    operator = operator_of(node)
    if not operator.can_precompute or any(value.tensor_type.batch for value in node.results):
        return
    sources = set(node.operands)
    freed = sum(_size(value) for value in sources if value not in roots and all(use.node is node for use in value.uses))
    if sum(map(_size, node.results)) > max(freed, min(_SMALL, max(map(_size, sources), default=0))):
        return
    arrays = [
        value.tensor.numpy().astype(type.dtype.numpy, copy=False)[None]
        for value, type in zip(node.operands, operand_types(operator), strict=True)
        if value.tensor is not None and type.dtype is not None
    ]
    try:
        with np.errstate(all="ignore"):
            computed = operator.evaluate(*arrays)
    except ConvertorError as error:
        raise ConvertorError(f"node {node.label!r}: {error.message}", error.hint) from error
    outputs, rate = node.outputs, max(map(learning_rate, node.operands), default=0.0)
    graph.remove(node)
    for value, rows in zip(outputs, computed if isinstance(computed, tuple) else (computed,), strict=False):
        if value is not None:
            value.tensor = Tensor(rows.reshape(value.tensor_type.dims))
            value.metadata[LEARNING_RATE] = repr(rate) if rate else "0"
            graph.parameters.append(value)


def _apply_factors_in_turn(graph: Graph, node: Node, roots: set[Value]) -> None:
    """Turn (U·V)·x, which CNTK's SVD produces, into U·(V·x)."""
    if not (found := match(_FACTORED, node.output)):
        return
    weights, u, v, x = (found[name] for name in ("weights", "u", "v", "x"))
    if weights.tensor_type.batch or (u.rank, v.rank) != (2, 2) or u.tensor_type.dims[0] != v.tensor_type.dims[1]:
        return
    inner = add_node(graph, "Times", v, x, name=f"{v.label}*{x.label}")
    node.inputs = [u, inner]
    infer_node(node)
    if not weights.uses and weights not in roots:
        graph.remove(found.nodes[1])
    for each in (inner.producer, node):  # A matrix that was factored twice.
        if each is not None:
            _apply_factors_in_turn(graph, each, roots)
