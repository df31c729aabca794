"""Applies the rules to a graph. A node that fails is an error if an output needs it, and is otherwise left out."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable

from convertor.core.errors import ConvertorError
from convertor.core.report import Report
from convertor.ir import Graph, Node, Problem, Value, downstream, prune, refusal, rewrite, sorted_nodes, upstream
from convertor.passes.decompose import elementwise, layers, reductions, windows  # noqa: F401
from convertor.passes.decompose.composer import BASIC, Composer, rules
from convertor.passes.decompose.sequences import find_reductions_over_time

Faults = dict[Value, ConvertorError]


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
    nodes = [node for node in sorted_nodes(graph.nodes) if node not in unchanged and node.output not in faults]
    find_reductions_over_time(nodes, is_native)
    b = Composer(graph, report, is_native)
    # A free or unknown size may only result from a fault further up. Then that fault alone is named.
    follow_ups: Faults = {}
    for node, error in _compose(b, nodes):
        if not error.hint and node.output.type is not None and node.output.fixed_shape is None:
            error.hint = "fix the free sizes with --dim"
        is_certain = node.output.type is not None and all(x.fixed_shape is not None for x in node.operands)
        (faults if is_certain else follow_ups)[node.output] = error
    affected = _spoiled_by(faults)
    faults |= {value: error for value, error in follow_ups.items() if value not in affected}
    _leave_out_or_refuse(graph, roots, faults, target, report)
    return b.added


def _compose(b: Composer, nodes: list[Node]) -> list[Problem]:
    problems: list[Problem] = []
    composed: list[Node] = []
    kept: list[Node] = []
    for node in nodes:
        try:
            (composed if _needs_a_rule(b, node) else kept).append(node)
        except ConvertorError as error:
            problems.append(Problem(node, error))
    # Readers come first, so that a rule still sees the nodes before its own as they were.
    problems += rewrite(b.graph, rules, b, nodes=reversed(composed))
    for node in kept:
        b.reconcile_axes(node)
    return problems


def _needs_a_rule(b: Composer, node: Node) -> bool:
    if node.output.type is None:
        raise ConvertorError("the type of its input is unknown")
    if b.is_native(node) or (node.op in BASIC and not node.domain):
        return False
    if node.domain or node.op not in rules:
        raise ConvertorError("CNTK loads no such node from that format, and no other nodes compute the same")
    return True


def _leave_out_or_refuse(graph: Graph, roots: list[Value], faults: Faults, target: str, report: Report) -> None:
    """Keep the outputs and inputs, and those group members and `roots` that depend on no fault."""
    roots = [*roots, *(value for group in graph.groups.values() for value in group), *graph.inputs]
    if problems := _problems_behind(graph.outputs or roots, faults):
        raise refusal(problems, f"cannot be written to {target}")
    spoiled = _spoiled_by(faults)
    if lost := _problems_behind(spoiled.intersection(roots), faults):
        for line in refusal(lost, "").message.splitlines()[1:]:
            report.note(f"left out, with whatever reads it, since no output needs it: {line.strip()}")
    outputs = graph.outputs
    graph.outputs = [*outputs, *(value for value in roots if value not in spoiled)]
    prune(graph)
    graph.outputs = outputs


def _with_siblings(value: Value) -> list[Value]:
    """A fault is recorded for a node's first output, but affects all of them."""
    return value.producer.results if value.producer else [value]


def _spoiled_by(faults: Faults) -> set[Value]:
    return set(downstream(each for value in faults for each in _with_siblings(value)))


def _problems_behind(values: Iterable[Value], faults: Faults) -> list[Problem]:
    needed = upstream(values) if faults else set()
    return [
        Problem(value.producer or Node("input", name=value.label), error)
        for value, error in faults.items()
        if not needed.isdisjoint(_with_siblings(value))
    ]
