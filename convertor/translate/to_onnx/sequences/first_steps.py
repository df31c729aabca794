"""Recognises what older networks built from a flag for a sequence's first step, or its last.

Before a delay could take a computed initial state, they chose between that state and the delay. To repeat a vector over
time, they scattered it to the first step and passed it on in a loop.
"""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from convertor.dialects.cntk.binding import operator_of, traits_of
from convertor.dialects.cntk.inference import add_node
from convertor.dialects.cntk.loops import is_delay
from convertor.dialects.cntk.operators.sequences import Delay, PastValue, SequenceSlice
from convertor.dialects.onnx.simplifying import drop_unused
from convertor.ir import Graph, Node, Op, Tensor, Value, downstream, match, sorted_nodes
from convertor.translate.to_onnx.sequences.slices import Flags, find_flags

Window = tuple[int, int | None]
_FIRST, _LAST = (0, 1), (-1, None)
_SCATTER = Op("ScatterPacked", "_", Op("PackedIndex", "_", Op("Where", "condition", others=True)), "x")


def simplify_first_steps(graph: Graph) -> None:
    """Not for a stream, whose first step is not that of each chunk."""
    flags = find_flags(graph)
    anchored = _anchored(graph, flags)
    for node in sorted_nodes(graph.nodes):
        if node.op == "If" and (window := _window(flags, node.operands[0])):
            _rewrite_choice(graph, node, window, flags, anchored)
    for node in filter(is_delay, list(graph.nodes)):
        _delay_a_constant(graph, node, flags)
    drop_unused(graph)


def _window(flags: Mapping[Value, Flags], value: Value) -> Window | None:
    selection = flags[value].selection() if value in flags and value.tensor_type.sequence else None
    return selection if selection in (_FIRST, _LAST) else None


def _anchored(graph: Graph, flags: Mapping[Value, Flags]) -> set[Value]:
    """The sequences that know their length without any flag."""

    def follows(node: Node, position: int) -> bool:
        value = node.operands[position]
        is_data = value not in flags and position not in traits_of(node).layout_inputs
        return is_data and value.tensor_type.sequence == node.output.tensor_type.sequence

    made = [node.output for node in graph.nodes if traits_of(node).makes_axis]
    return set(downstream([value for value in (*graph.inputs, *made) if value.tensor_type.sequence], follows))


def _rewrite_choice(
    graph: Graph, choice: Node, window: Window, flags: Mapping[Value, Flags], anchored: set[Value]
) -> None:
    flag, chosen, other = choice.operands
    result = choice.output.tensor_type
    delay = operator_of(other.producer) if other.producer else None
    if not isinstance(delay, Delay) or delay.steps != 1 or isinstance(delay, PastValue) != (window == _FIRST):
        return
    is_alike = (chosen.tensor_type.dtype, chosen.tensor_type.dims) == (result.dtype, result.dims)
    if not is_alike or other.tensor_type != result or flag.tensor_type.sequence != result.sequence:
        return
    if (start := _at_edge(graph, chosen, window, flags)) is None:
        return
    delayed = delay.node.operands[0]
    if delayed is choice.output:
        choice.op, choice.inputs = "ReconcileDynamicAxis", [start, flag]
    elif delayed in anchored:
        choice.op, choice.inputs, choice.attributes = delay.node.op, [delayed, start], dict(delay.node.attributes)


def _at_edge(graph: Graph, value: Value, window: Window, flags: Mapping[Value, Flags]) -> Value | None:
    """What the value is at that one step, if something without a time axis says so."""
    axis = value.tensor_type.sequence
    if not axis:
        return value
    if (found := match(Op("ReconcileDynamicAxis", "x", "_"), value)) and not found["x"].tensor_type.sequence:
        return found["x"]
    found = match(_SCATTER, value)
    if not found or _window(flags, found["condition"]) != window or found["condition"].tensor_type.sequence != axis:
        return None
    x = found["x"]
    return add_node(graph, SequenceSlice.op, x, begin=0, end=1, axis=None) if x.tensor_type.sequence else x


def _delay_a_constant(graph: Graph, delay: Node, flags: Mapping[Value, Flags]) -> None:
    """A flag that is still needed comes from plain zeros, and not from x - x."""
    x = delay.operands[0]
    type, found = x.tensor_type, flags.get(x)
    if found and found.is_uniform and type.sequence and type.dtype and all(size == 1 for size in type.dims):
        number = graph.add_parameter("", Tensor(np.full([1] * len(type.dims), found.inside, type.dtype.numpy)))
        delay.set_input(0, add_node(graph, "ReconcileDynamicAxis", number, x))
