"""A node that cannot be written is an error if an output needs it, and is otherwise left out."""

from __future__ import annotations

from convertor.core.errors import ConvertorError
from convertor.core.report import Report
from convertor.ir import Graph, Value, prune, upstream

Faults = dict[Value, ConvertorError]
_MOST_NAMED = 4


def leave_out_or_refuse(
    graph: Graph, roots: list[Value], faults: Faults, follow_ups: Faults, target: str, report: Report
) -> None:
    """Keep the outputs and inputs, and those group members and `roots` that depend on no fault.

    `follow_ups` may only result from a fault further up, as a free size does. Those that do are not named.
    """
    roots = [*roots, *(value for group in graph.groups.values() for value in group), *graph.inputs]
    needed = upstream(graph.outputs or roots)
    affected = _downstream(faults)
    faults = faults | {value: error for value, error in follow_ups.items() if value not in affected}
    if found := _among(faults, needed):
        heading = f"{len(found)} node{'s' * (len(found) > 1)} cannot be written to {target}:"
        hints = dict.fromkeys(error.hint for error in found.values() if error.hint)
        raise ConvertorError("\n  ".join([heading, *_described(found)]), "; ".join(hints) or None)
    spoiled = _downstream(faults)
    lost = upstream(value for value in roots if value in spoiled)
    for line in _described(_among(faults, lost)):
        report.note(f"left out, with whatever reads it, since no output needs it: {line}")
    outputs = graph.outputs
    graph.outputs = [*outputs, *(value for value in roots if value not in spoiled)]
    prune(graph)
    graph.outputs = outputs


def _with_siblings(value: Value) -> list[Value]:
    """A fault is recorded for a node's first output, but affects all of them."""
    return value.producer.results if value.producer else [value]


def _among(faults: Faults, values: set[Value]) -> Faults:
    return {value: error for value, error in faults.items() if not values.isdisjoint(_with_siblings(value))}


def _downstream(faults: Faults) -> set[Value]:
    pending = [each for value in faults for each in _with_siblings(value)]
    found = set(pending)
    while pending:
        for use in pending.pop().uses:
            pending += [value for value in use.node.results if value not in found]
            found.update(use.node.results)
    return found


def _described(faults: Faults) -> list[str]:
    labels: dict[tuple[str, str], list[str]] = {}
    for value, error in faults.items():
        node = value.producer
        labels.setdefault((node.op if node else "input", error.message), []).append(repr((node or value).label))
    return [
        f"{op} ({', '.join(names[:_MOST_NAMED])}{', ...' * (len(names) > _MOST_NAMED)}): {why}"
        for (op, why), names in labels.items()
    ]
