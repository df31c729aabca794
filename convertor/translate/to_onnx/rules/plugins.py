"""The rules that plugins give for their operators."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from convertor.core.errors import require
from convertor.core.registry import installed
from convertor.dialects.cntk.operator import BUILT_IN, Operator
from convertor.dialects.onnx.builder import dtype_of
from convertor.ir import Graph, Rule, Rules, TensorType, Value
from convertor.translate.to_onnx.lowering import Lowering
from convertor.translate.to_onnx.operand import Operand


def with_plugin_rules(own: Rules, graph: Graph) -> Rules:
    """The rules, and those that the graph needs from plugins. Other graphs do not load the plugins' operators."""
    rules = Rules(own)
    for domain, op in {(node.domain, node.op) for node in graph.nodes if node.domain or node.op not in BUILT_IN}:
        if (registered := installed().operators.get(op)) and (rule := registered.lowering):
            is_temporal = registered.declaration.temporal
            rules.add(Rule(partial(_without_padding, rule) if is_temporal else rule), op, domain=domain)
    return rules


def _without_padding(rule: Callable[..., Any], b: Lowering, op: Operator, *operands: Operand) -> Any:
    """A plugin does not see the lengths, so a Scan over the batch gives it one sequence at a time, cut to length."""
    if not any(map(b.time.lengths, operands)):
        return rule(b, op, *operands)
    axes = {None, *(x.type.sequence for x in operands)}
    is_per_sequence = all(value.tensor_type.batch and value.tensor_type.sequence in axes for value in op.node.results)
    require(is_per_sequence, "its plugin cannot tell the lengths of its results", "leave out --ragged")
    body, batches = Graph(name=f"{b.scope}/sequence"), []

    def row_of(batch: Value, rank: int) -> Value:
        body.inputs.append(Value(f"{batch.name}/row", TensorType(dtype_of(batch), (None,) * (rank - 1))))
        batches.append(batch)
        return b.Unsqueeze(body.inputs[-1], [0])

    def alone(x: Operand) -> Operand:
        value = row_of(x.value, x.lead + len(x.stored)) if x.lead else x.value
        if lengths := b.time.lengths(x):
            value = b.Slice(value, [0], b.Max(row_of(lengths, 1), 1), [1])
        return replace(x, value=value)

    with b.inside(body):
        built = rule(b, op, *map(alone, operands))
        for value, result in zip(op.node.outputs, built if isinstance(built, tuple | list) else [built], strict=False):
            if value is not None:
                body.outputs.append(_padded_row(b, result, value.tensor_type))
    dtypes = list(map(dtype_of, body.outputs))
    results = iter(b.node("Scan", *batches, outputs=dtypes, body=body, num_scan_inputs=len(batches)))
    return [value and next(results) for value in op.node.outputs]


def _padded_row(b: Lowering, result: Value | Operand, type: TensorType) -> Value:
    row, rank = b.Squeeze(result, [0]), b.lead_of(type) - 1 + len(type.dims)
    if type.sequence:
        missing = b.Sub(b.time[type.sequence].size, b.Shape(row, end=1))
        row = b.Pad(row, b.sizes([0] * rank, missing, [0] * (rank - 1)))
    row.type = TensorType(dtype_of(row), (None,) * rank)
    return row
