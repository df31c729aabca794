"""Delays and reductions over time. A reduction becomes the last step of a loop."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from convertor.dialects.cntk.binding import operator_of
from convertor.dialects.cntk.builder import shape_of, size_of
from convertor.ir import Node, Op, Value, match
from convertor.passes.decompose.composer import Composer, rules

_NEUTRAL = {"Sum": 0.0, "Prod": 1.0, "Max": -math.inf, "Min": math.inf, "LogSum": -math.inf}
_COMBINERS = {"Sum": "Plus", "Prod": "ElementTimes", "LogSum": "LogPlus"}
_BEATS = {"Max": "Greater", "Min": "Less"}
_UNPACKED_REDUCTION = Op("ReduceElements", Op("UnpackSequence", "_", others=True), others=True)


@rules.on("PastValue", "FutureValue")
def _delay(b: Composer, op: Any, x: Value, *state: Value) -> Value:
    """CNTK needs the shape to type a loop in a v1 file. It does not broadcast an initial state with dynamic axes."""
    if state and state[0].tensor_type.batch and size_of(state[0]) < size_of(x):
        state = (b.plus(state[0], b.filled(shape_of(x), 0)),)
    initial = {} if state else {"initial_value": op.initial_value}
    return b.add(op.op, x, *state, steps=op.steps, shape=shape_of(x), **initial)


def reduce_over_time(b: Composer, reduction: str, x: Value) -> Value:
    zeros = b.add("ReconcileDynamicAxis", 0, x)
    if reduction == "Mean":
        return b.divide(reduce_over_time(b, "Sum", x), reduce_over_time(b, "Sum", b.plus(zeros, 1)))
    before = b.add("PastValue", x, _NEUTRAL[reduction], shape=shape_of(x))
    if reduction in _BEATS:
        so_far = b.choose(_BEATS[reduction], before, x, before, x)
    else:
        so_far = b.add(_COMBINERS[reduction], before, x)
    b.close_loop(before, so_far)
    last = b.add("Where", b.add("FutureValue", zeros, 1), axis=None)
    return b.add("GatherPacked", b.add("PackedIndex", so_far, last), so_far)


def find_reductions_over_time(nodes: list[Node], is_native: Callable[[Node], bool]) -> None:
    """Recognize CNTK v2's form of them: an UnpackSequence that pads with the neutral element, then a reduction."""
    for node in nodes:
        if node.output.fixed_shape is None or not (found := match(_UNPACKED_REDUCTION, node.output)):
            continue
        if is_native(source := found.node("UnpackSequence")):
            continue
        op: Any = operator_of(node)
        is_neutral = _NEUTRAL.get(op.reduction) == source.attributes.get("padding", 0.0)
        if is_neutral and op.over == "sample" and op.sample_axes(len(source.output.tensor_type.dims)) == (0,):
            # The rule gives the result the shape of the old output.
            node.inputs, node.attributes = source.inputs, {"reduction": op.reduction, "over": "time"}
