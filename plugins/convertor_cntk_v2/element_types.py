"""Brings a graph's element types to combinations that CNTK runs."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from convertor import ConvertorError, Report
from convertor.cntk import Builder, learning_rate, operator_of
from convertor.ir import DType, Graph, Node, Value


def uses_float16(graph: Graph) -> bool:
    stored = [value.tensor.dtype for value in graph.parameters if value.tensor]
    return DType.FLOAT16 in (*_element_types(graph.inputs), *stored, *map(_target_type, graph.nodes))


def widen_float16(graph: Graph, report: Report) -> None:
    report.warn("CNTK runs most float16 models only on a GPU, so float16 became float32, inputs and outputs included")
    _retype_inputs(graph, DType.FLOAT16, DType.FLOAT32)
    for value in graph.parameters:
        if value.tensor and value.tensor.dtype is DType.FLOAT16:
            value.tensor = value.tensor.to_dense().astype(DType.FLOAT32)
    for node in graph.nodes:
        if _target_type(node) == DType.FLOAT16:
            node.attributes["dtype"] = "float32"


def float_input_types(graph: Graph) -> set[DType]:
    return {dtype for dtype in _element_types(graph.inputs) if dtype and dtype.is_float}


def unify_inputs(graph: Graph, report: Report) -> None:
    """CNTK evaluates a model only if all of its inputs have one element type."""
    if len(dtypes := float_input_types(graph)) > 1:
        widest = max(dtypes, key=lambda dtype: dtype.bits)
        report.warn(f"CNTK needs one element type for all inputs of a model, so they are now all {widest}")
        for dtype in dtypes:
            _retype_inputs(graph, dtype, widest)


def match_operands(b: Builder, node: Node, stored: Node | None) -> None:
    """Cast the node's inputs to `b.dtype`. CNTK converts only float32 constants by itself."""
    types = _element_types(node.operands)
    if node.op == "Cast" or set(types) <= {b.dtype} or (stored and types == _element_types(stored.operands)):
        return
    is_constant = [value.tensor is not None and not learning_rate(value) for value in node.operands]
    for position, (value, dtype) in enumerate(zip(node.operands, types, strict=True)):
        is_statistic = node.op == "BatchNormalization" and position > 0 and b.dtype is DType.FLOAT16
        is_accepted = dtype is DType.FLOAT32 and (is_statistic or (is_constant[position] and not all(is_constant)))
        if dtype is b.dtype or is_accepted:
            continue
        if position in operator_of(node).index_inputs and dtype and dtype.bits > b.dtype.bits:
            raise ConvertorError(f"node {node.label!r}: CNTK would need its indices in {b.dtype}, which is too coarse")
        b.report.note(f"added Cast nodes where {dtype} meets {b.dtype}, since a CNTK function takes one element type")
        node.set_input(position, b.add("Cast", value, dtype=str(b.dtype)))


def _element_types(values: Iterable[Value]) -> list[DType | None]:
    return [value.dtype for value in values]


def _target_type(node: Node) -> object:
    """The element type that a Cast or RandomDistribution is set to."""
    return None if node.domain else node.attributes.get("dtype")


def _retype_inputs(graph: Graph, old: DType, new: DType) -> None:
    for value in graph.inputs:
        if value.dtype is old:
            value.type = replace(value.tensor_type, dtype=new)
