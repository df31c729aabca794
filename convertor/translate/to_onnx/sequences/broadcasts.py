"""Rewrites that avoid repeating a value over time when it is the same at every step."""

from __future__ import annotations

import math
from dataclasses import replace

from convertor.dialects.cntk.binding import operator_of, traits_of
from convertor.dialects.cntk.loops import all_inputs, is_delay
from convertor.dialects.cntk.operator import BUILT_IN
from convertor.dialects.cntk.operators import elementwise, products, rearranging, reductions, sequences
from convertor.dialects.cntk.shapes import size_of
from convertor.dialects.onnx.simplifying import drop_unused
from convertor.ir import Graph, Node, Op, Value, components, match, sorted_nodes
from convertor.ir.walk import is_cycle

_BROADCAST_THEMSELVES = (products.Times, rearranging.RowStack, reductions.CosDistance)


def detach_layouts(graph: Graph) -> None:
    """Where a node reads only the dynamic axes of an input, connect it to the value that first has those axes.

    Otherwise attention, which broadcasts the encoder like the decoder's state, would be part of the decoder's loop.
    """
    origins = {value.tensor_type.sequence: value for value in reversed(graph.inputs)}
    origins.pop(None, None)
    for node in sorted_nodes(graph.nodes):
        traits = traits_of(node)
        if traits.makes_axis and node.output.tensor_type.sequence:
            origins.setdefault(node.output.tensor_type.sequence, node.output)
        for position in traits.axes_inputs:
            layout = node.operands[position]
            node.set_input(position, origins.get(layout.tensor_type.sequence, layout))
    drop_unused(graph)


def drop_full_masks(graph: Graph) -> None:
    """Without padding, UnpackSequence's mask is all ones, so an If on it always takes its first branch."""
    full = {value.tensor_type.sequence for value in graph.inputs}
    ones: set[Value] = set()
    for node in sorted_nodes(graph.nodes):
        operator = operator_of(node)
        if isinstance(operator, sequences.SequenceSlice) and operator.input_types[0].sequence in full:
            full.add(operator.axis)
        elif isinstance(operator, sequences.UnpackSequence) and operator.input_types[0].sequence in full:
            ones.update(value for value in node.outputs[1:] if value)
        elif node.operands and node.operands[0] in ones:
            if operator.keeps_order or isinstance(operator, sequences.ReconcileDynamicAxis):
                ones.add(node.output)
            elif isinstance(operator, elementwise.If) and node.operands[1].type == node.output.type:
                node.op, node.inputs = "Pass", [node.operands[1]]
    drop_unused(graph)


def postpone_broadcasts(graph: Graph) -> None:
    """Move each broadcast over time after the nodes that read it, and drop it where a node broadcasts by itself."""
    for component in components(graph.nodes, all_inputs):
        kept = _length_source(component) if is_cycle(component, all_inputs) else None
        for node in component:
            sources = [value if value is kept else _before_broadcast(value) for value in node.operands]
            if sources != node.operands:
                _read_sources(graph, node, sources)
    drop_unused(graph)


def _length_source(loop: list[Node]) -> Value | None:
    """A sequence that the loop must keep as an input, to know its length: a real one, or the smallest broadcast."""

    def cost(value: Value) -> float:
        size = size_of(value.tensor_type.dims)
        return 0 if _before_broadcast(value) is value else size if isinstance(size, int) else math.inf

    inside, axis = set(loop), next(filter(is_delay, loop)).output.tensor_type.sequence
    outer = (value for node in loop for value in node.operands if value.producer not in inside)
    return min((value for value in outer if value.tensor_type.sequence == axis), key=cost, default=None)


def _read_sources(graph: Graph, node: Node, sources: list[Value]) -> None:
    operator, axes = operator_of(node), {value.tensor_type.sequence for value in sources} - {None}
    if isinstance(operator, sequences.Delay):
        node.inputs = [node.operands[0], *sources[1:]]
    elif isinstance(operator, sequences.ReconcileDynamicAxis):
        node.set_input(0, sources[0])
    elif operator.temporal or not operator.deterministic or not all(v.tensor_type.sequence for v in node.results):
        return
    elif axes:
        is_known = (operator.elementwise or isinstance(operator, _BROADCAST_THEMSELVES)) and node.op in BUILT_IN
        if is_known and axes == {node.output.tensor_type.sequence}:
            node.inputs = sources
    elif all(new.tensor_type.batch == old.tensor_type.batch for new, old in zip(sources, node.operands, strict=True)):
        _broadcast_results(graph, node, sources)


def _before_broadcast(value: Value) -> Value:
    found = match(Op("ReconcileDynamicAxis", "x", "_"), value)
    return found["x"] if found and value.tensor_type.sequence and not found["x"].tensor_type.sequence else value


def _broadcast_results(graph: Graph, node: Node, sources: list[Value]) -> None:
    broadcast = next(old.producer for old, new in zip(node.operands, sources, strict=True) if old is not new)
    assert broadcast is not None
    results, node.inputs = node.outputs, sources
    node.outputs = [value and Value(value.label, replace(value.tensor_type, sequence=None)) for value in results]
    for steady, value in zip(node.outputs, results, strict=True):
        if value is not None:
            graph.add(Node(broadcast.op, [steady, broadcast.operands[1]], [value], name=node.name))
