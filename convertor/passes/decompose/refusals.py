"""What cannot be written is an error if an output needs it, and is otherwise left out."""

from __future__ import annotations

from convertor import ConvertorError, Report
from convertor.ir import Graph, Value, prune, upstream
from convertor.dialects.cntk.builder import is_fixed

Faults = dict[Value, ConvertorError]
_MOST_NAMED = 4


def leave_out_or_refuse(graph: Graph, roots: list[Value], faults: Faults, report: Report) -> None:
    """Keep the outputs, the inputs, and those of the groups and of `roots` that no fault spoils."""
    roots = [*roots, *(value for group in graph.groups.values() for value in group), *graph.inputs]
    needed = upstream(graph.outputs or roots)
    # Whatever has no fixed shape stems from a fault, but perhaps from one at another output of its node.
    spoiling = {each: value for value in faults for each in (value.producer.results if value.producer else [value])}
    blocking = {spoiling[value] for value in needed if value in spoiling}
    if blocking:
        found = {value: error for value, error in faults.items() if value in blocking}
        heading = f"{len(found)} node{'s' * (len(found) > 1)} cannot be written to a CNTK v1 file:"
        hints = dict.fromkeys(error.hint for error in found.values() if error.hint)
        raise ConvertorError("\n  ".join([heading, *_described(found)]), "; ".join(hints) or None)
    spoiled = _downstream([*spoiling, *(value for value in graph.values() if not is_fixed(value))])
    lost = upstream(value for value in roots if value in spoiled)
    for line in _described({value: error for value, error in faults.items() if value in lost}):
        report.note(f"left out, with whatever reads it, since no output needs it: {line}")
    outputs = graph.outputs
    graph.outputs = [*outputs, *(value for value in roots if value not in spoiled)]
    prune(graph)
    graph.outputs = outputs


def _downstream(values: list[Value]) -> set[Value]:
    found, pending = set(values), list(values)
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
