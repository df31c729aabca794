"""Applies the lowering rule of one node, and reports a node that cannot be converted."""

from __future__ import annotations

from collections.abc import MutableMapping
from dataclasses import replace

from convertor.core.errors import ConvertorError
from convertor.core.registry import installed
from convertor.dialects.cntk.binding import declaration_of, operator_of
from convertor.dialects.cntk.inference import operand_types
from convertor.ir import Node, Problem, TensorType, Value
from convertor.translate.to_onnx import rules  # noqa: F401 - Fills the table.
from convertor.translate.to_onnx.lowering import RULES, Lowering, Rule
from convertor.translate.to_onnx.operand import Operand

Operands = MutableMapping[Value, Operand]


def rule_for(node: Node) -> Rule:
    declaration = declaration_of(node) or type(operator_of(node))
    if declaration.refusal:
        raise ConvertorError(declaration.refusal)
    rule = RULES.get(declaration) or getattr(installed().operators.get(node.op), "lowering", None)
    if rule is None:
        raise ConvertorError("it has no ONNX form")
    return rule


def lower_node(b: Lowering, node: Node, operands: Operands) -> list[Problem]:
    """Add the node's outputs to `operands`. A refused node adds dummies, so that later refusals are found too."""
    try:
        rule = rule_for(node)
        if node.output.type is not None and all(value in operands for value in node.operands):
            _apply(b, rule, node, operands)
    except ConvertorError as error:
        leave_stand_ins(b, node, operands)
        return [Problem(node, error)]
    return []


def leave_stand_ins(b: Lowering, node: Node, operands: Operands) -> None:
    for value in node.results:
        if value.type is not None:
            operands[value] = bind(b, value, Value(value.label, value.type))


def _apply(b: Lowering, rule: Rule, node: Node, operands: Operands) -> None:
    operator, rule = operator_of(node), b.start_node(node, rule)
    inputs = map(b.converted, (operands[value] for value in node.operands), operand_types(operator))
    if operator.temporal and type(operator) not in RULES and any(b.time.lengths(operands[v]) for v in node.operands):
        b.report.warn(f"node {node.label!r} gets padded sequences, which the plugin for {node.op} must allow for")
    built = rule(b, operator, *inputs)
    for value, result in zip(node.outputs, built if isinstance(built, tuple | list) else [built], strict=False):
        if value is not None:
            operands[value] = bind(b, value, result)


def bind(b: Lowering, value: Value, result: Operand | Value) -> Operand:
    """The operand for a CNTK value from a rule's result. A newly built ONNX value gets the CNTK value's name."""
    type = value.tensor_type
    operand = (
        replace(result, type=type) if isinstance(result, Operand) else Operand(result, type, b.lead_of(type), type.dims)
    )
    if operand.lead == 2 and type.sequence:
        b.time.define(type.sequence, operand.value, None)
    producer = operand.value.producer
    if producer is not None and operand.value.tensor_type.shape is None:  # For the simplifications at the end.
        operand.value.type = TensorType(operand.value.tensor_type.dtype, (None,) * operand.lead + operand.stored)
    if producer is not None and value.label and operand.value.name == b.name_for(producer.op):
        operand.value.name = value.label
        if operand.value is producer.output:
            producer.name = value.label
    return operand
