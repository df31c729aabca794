"""Applies the rules to a graph."""

from __future__ import annotations

from collections.abc import Callable, Collection

from convertor.core.errors import ConvertorError
from convertor.core.report import Report
from convertor.dialects.cntk.builder import Builder, has_fixed_shape, producer_of
from convertor.ir import DType, Graph, Node, Value, sorted_nodes
from convertor.passes.decompose import elementwise, normalization, products, recurrent, reductions, windows  # noqa: F401
from convertor.passes.decompose.composer import BASIC, RULES, Composer, apply_rule
from convertor.passes.decompose.refusals import Faults, leave_out_or_refuse
from convertor.passes.decompose.sequences import find_reductions_over_time, reconcile_axes


def decompose_graph(
    graph: Graph,
    faults: Faults,
    report: Report,
    target: str,
    is_native: Callable[[Node], bool],
    unchanged: Collection[Node],
) -> dict[Value, str]:
    outputs = set(graph.outputs)
    unread = [node for node in graph.nodes if not any(each.uses or each in outputs for each in node.results)]
    roots = [value for node in unread for value in node.results]
    roots += [value for value in graph.parameters if not value.uses]
    b = Composer(graph, report, is_native)
    nodes = [node for node in sorted_nodes(graph.nodes) if node not in unchanged and node.output not in faults]
    find_reductions_over_time(nodes, is_native)
    follow_ups: Faults = {}
    # Readers come first, so that a rule still sees the nodes before its own as they were.
    for node in reversed(nodes):
        output = node.output
        if output.type is None:
            follow_ups[output] = ConvertorError("the type of its input is unknown")
            continue
        b.label, b.dtype = node.label, output.tensor_type.dtype or DType.FLOAT32
        try:
            _decompose_node(b, node, is_native(node))
        except ConvertorError as error:
            if not (error.hint or has_fixed_shape(output)):
                error.hint = "fix the free sizes with --dim"
            (faults if all(map(has_fixed_shape, node.operands)) else follow_ups)[output] = error
    leave_out_or_refuse(graph, roots, faults, follow_ups, target, report)
    return b.added


def _decompose_node(b: Builder, node: Node, is_native: bool) -> None:
    if not is_native and (node.domain or not (node.op in RULES or node.op in BASIC)):
        raise ConvertorError("CNTK 2.7 loads no such node from that format, and no other nodes compute the same")
    reconcile_axes(b, node)
    if not is_native and node.op in RULES:
        results, outputs = apply_rule(b, node), node.results
        b.graph.remove(node)
        for result, output in zip(results, outputs, strict=True):
            _take_over_output(b, result, output, node)


def _take_over_output(b: Builder, result: Value, output: Value, old: Node) -> None:
    """Make the node that computes `result` produce `output` in its place."""
    if result not in b.added or result.producer is None:
        result = b.add("Pass", result)
    for reader, position in list(result.uses):
        reader.set_input(position, output)
    node = producer_of(result)
    node.outputs, node.doc, node.metadata = [output], old.doc, old.metadata
    # Training settings go to the new node with the same operator, which may be followed by a Reshape.
    for each in (node, node.operands[0].producer if node.operands[0] in b.added else None):
        if each is not None and each.op == old.op:
            each.metadata, each.private = dict(old.metadata), old.private
