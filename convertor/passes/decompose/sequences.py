"""Delays, and reductions over time as a loop whose last step counts."""

from __future__ import annotations

import math
from typing import Any

from convertor import ConvertorError
from convertor.cntk import operator_of
from convertor.ir import Graph, Node, Value
from convertor.dialects.cntk.builder import Builder, is_fixed, producer_of, rewrites, shape_of

_NEUTRAL = {"Sum": 0.0, "Prod": 1.0, "Max": -math.inf, "Min": math.inf, "LogSum": -math.inf}
_COMBINERS = {"Sum": "Plus", "Prod": "ElementTimes", "LogSum": "LogPlus"}
_BEATS = {"Max": "Greater", "Min": "Less"}


@rewrites("PastValue", "FutureValue")
def _delay(b: Builder, op: Any, x: Value, *state: Value) -> Value:
    """CNTK needs the shape to type a loop."""
    initial = {} if state else {"initial_value": op.initial_value}
    return b.emit(op.op, x, *state, steps=op.steps, shape=shape_of(x), **initial)


@rewrites("OptimizedRNNStack")
def _rnn_stack(b: Builder, op: Any, weights: Value, x: Value) -> Value:
    if not op.over_time:
        raise ConvertorError("it runs along a static axis, and CNTK's loader would run it over time")
    return b.emit(op.op, weights, b.flat(x), **op.node.attributes)


def reduce_over_time(b: Builder, reduction: str, x: Value) -> Value:
    zeros = b.emit("ReconcileDynamicAxis", 0, x)
    if reduction == "Mean":
        return b.divide(reduce_over_time(b, "Sum", x), reduce_over_time(b, "Sum", b.plus(zeros, 1)))
    before = b.emit("PastValue", x, _NEUTRAL[reduction], shape=shape_of(x))
    if reduction in _BEATS:
        so_far = b.choose(_BEATS[reduction], before, x, before, x)
    else:
        so_far = b.emit(_COMBINERS[reduction], before, x)
    producer_of(before).set_input(0, so_far)
    last = b.emit("Where", b.emit("FutureValue", zeros, 1), axis=None)
    return b.emit("GatherPacked", b.emit("PackedIndex", so_far, last), so_far)


def find_reductions_over_time(graph: Graph) -> None:
    """CNTK v2 saves one as an UnpackSequence that pads with the neutral element, and a reduction of the new axis."""
    for node in list(graph.nodes):
        if node.op != "ReduceElements" or node.domain or not is_fixed(node.output):
            continue
        unpacked = node.operands[0]
        source = unpacked.producer
        if source is None or source.op != "UnpackSequence" or source.domain or source.outputs[0] is not unpacked:
            continue
        op: Any = operator_of(node)
        is_neutral = _NEUTRAL.get(op.reduction) == source.attributes.get("padding", 0.0)
        if is_neutral and op.over == "sample" and op.sample_axes(len(unpacked.tensor_type.dims)) == (0,):
            # The rule gives the result the shape of the old output.
            node.inputs, node.attributes = source.inputs, {"reduction": op.reduction, "over": "time"}


def reconcile_axes(b: Builder, node: Node) -> None:
    """CNTK wants the operands of a node on one sequence axis."""
    op = operator_of(node)
    axes = {x.tensor_type.sequence: x for x in reversed(node.operands) if x.tensor_type.batch}
    if len(axes) > 1 and not (op.temporal or op.layout_inputs):
        axis = node.output.tensor_type.sequence or next(filter(None, axes))
        strays = {x for x in node.operands if x.tensor_type.batch and x.tensor_type.sequence != axis}
        node.inputs = [b.emit("ReconcileDynamicAxis", x, axes[axis]) if x in strays else x for x in node.operands]
