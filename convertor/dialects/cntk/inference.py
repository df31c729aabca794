"""Gives every value its type, from the types of the inputs and parameters."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from convertor.dialects.cntk.binding import operator_of
from convertor.dialects.cntk.loops import all_inputs, is_delay, step_order
from convertor.dialects.cntk.operator import Operator, require
from convertor.dialects.cntk.operators.elementwise import Elementwise
from convertor.dialects.cntk.problems import Problem
from convertor.dialects.cntk.shapes import broadcast_type
from convertor.errors import ConvertorError
from convertor.ir import DType, Graph, Node, Tensor, TensorType, Value, components
from convertor.ir.walk import is_cycle

_LOOP_ROUNDS = 32


def infer_types(graph: Graph) -> list[Problem]:
    """Type what can be typed, and list the nodes at fault. Whatever depends on those has the type None."""
    for value in graph.parameters:
        if value.tensor is not None and value not in graph.inputs:
            value.type = TensorType(value.tensor.dtype, value.tensor.shape)
    problems: list[Problem] = []
    for component in components(graph.nodes, all_inputs):
        problems += _infer_loop(component) if is_cycle(component, all_inputs) else _infer_nodes(component)
    return problems


def infer_node(node: Node) -> None:
    """Type the outputs of a node, unless an input has no type."""
    for value in node.results:
        value.type = None
    operator = operator_of(node)
    for value in node.operands:
        if not isinstance(value.type, TensorType):
            return
        require(value.type.shape is not None, f"the shape of its input {value.label!r} is unknown")
    _assign(node, operator.infer(*operand_types(operator)))


def add_node(graph: Graph, op: str, *inputs: Value, name: str = "", **attributes: Any) -> Value:
    """Add a node with one output, and return that output, typed if the inputs are."""
    node = graph.add(Node(op, inputs, attributes=attributes, name=name))
    infer_node(node)
    return node.output


def operand_types(operator: Operator) -> list[TensorType]:
    """The types that a node's inputs take on: those that share an element type get the highest among them.

    A literal has no say, since CNTK stores a bare number as float32 whatever the graph's precision.
    """
    values, types = operator.node.operands, operator.input_types
    sharing = [position for position in range(len(values)) if operator.shares_dtype(position)]
    if len({types[position].dtype for position in sharing}) > 1:
        voting = [position for position in sharing if not _is_literal(values[position])] or sharing
        highest = max((types[position].dtype or DType.FLOAT32 for position in voting), key=_precision)
        for position in sharing:
            types[position] = replace(types[position], dtype=highest)
    return types


def _precision(dtype: DType) -> tuple[bool, int]:
    return dtype.is_float, dtype.bits


def _is_literal(value: Value) -> bool:
    return isinstance(value.tensor, Tensor) and value.tensor.size == 1


def _assign(node: Node, inferred: TensorType | tuple[TensorType, ...]) -> None:
    types = inferred if isinstance(inferred, tuple) else (inferred,)
    require(0 < len(node.outputs) <= len(types), f"it has {len(node.outputs)} outputs, but gives {len(types)}")
    for value, type in zip(node.outputs, types, strict=False):
        if value is not None:
            value.type = type


def _infer_nodes(nodes: list[Node]) -> list[Problem]:
    problems = []
    for node in nodes:
        try:
            infer_node(node)
        except ConvertorError as error:
            problems.append(Problem(node, error))
    return problems


def _infer_loop(loop: list[Node]) -> list[Problem]:
    """Go round until the types settle, at first with whatever is known, since a scalar state tells nothing."""
    values = [value for node in loop for value in node.results]
    for value in values:
        value.type = None
    try:
        order = step_order(loop)
    except ConvertorError as error:
        return [Problem(loop[0], error)]
    inside = set(loop)
    outer = [value.type for node in order for value in node.operands if value.producer not in inside]
    typed = [type for type in outer if isinstance(type, TensorType)]
    if len(typed) == len(outer):
        for _ in range(_LOOP_ROUNDS):
            before = [value.type for value in values]
            for node in order:
                _estimate(node)
            if before == [value.type for value in values]:
                break
    settled = [value.type for value in values]
    delays = [node for node in order if is_delay(node)]
    problems = _infer_nodes([node for node in order if not is_delay(node)]) or _infer_nodes(delays)
    if not problems and len(typed) == len(outer):
        if None in settled or settled != [value.type for value in values]:
            problems = [Problem(delays[0], ConvertorError("the shapes in its loop cannot be worked out"))]
        elif not delays[0].output.tensor_type.sequence:
            problems = [Problem(delays[0], ConvertorError("its loop reads no sequence, so it has no length"))]
    if problems:
        for value in values:
            value.type = None
    return problems


def _estimate(node: Node) -> None:
    known = [value.type for value in node.operands if isinstance(value.type, TensorType)]
    try:
        if len(known) == len(node.operands):
            infer_node(node)
        elif is_delay(node) and node.attributes.get("shape") is not None:
            # The lowest precision, so that any operand prevails.
            node.output.type = TensorType(DType.FLOAT16, operator_of(node).node.attributes["shape"])
        elif isinstance(operator_of(node), Elementwise):
            informative = [value.tensor_type for value in node.operands if value.type and not _is_literal(value)]
            node.output.type = broadcast_type(*informative) if informative else None
    except ConvertorError:
        pass  # An estimate may be too small for this node. A real fault shows again once the types have settled.
