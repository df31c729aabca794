"""The values inside two models that carry the same name, and the first node at which they differ."""

from __future__ import annotations

import math
from collections.abc import Mapping

from convertor.comparison.parameters import by_label
from convertor.comparison.streams import Trial
from convertor.dialects.cntk.loops import is_delay, step_order
from convertor.ir import Graph, Model, Node, TensorType, Value, components, sorted_nodes
from convertor.ir.walk import reads

_MOST_ELEMENTS = 1 << 26
_UNKNOWN_SIZE = 16


def inner_pairs(first: Model, second: Model) -> dict[Value, Value]:
    """In the order of the first graph."""
    ours, theirs = (by_label(_computed(each.graph)) for each in (first, second))
    outputs = {*first.graph.outputs, *second.graph.outputs}
    return {
        value: theirs[label]
        for label, value in ours.items()
        if label in theirs and value not in outputs and theirs[label] not in outputs
    }


def _computed(graph: Graph) -> list[Value]:
    return [value for node in sorted_nodes(graph.nodes) if node.op != "Constant" for value in node.results]


def within_memory(pairs: dict[Value, Value], trial: Trial) -> dict[Value, Value]:
    """All pairs, or in a large model every few, since they are all held at once."""
    rows = max((math.prod(each.array.shape[: 1 + slot.timed]) for slot, each in trial.items() if slot.shape), default=1)
    total = sum(max(_elements(value, rows) for value in pair) for pair in pairs.items())
    return dict(list(pairs.items())[:: -(1 + total // _MOST_ELEMENTS)])


def _elements(value: Value, rows: int) -> int:
    if not isinstance(value.type, TensorType):
        return 0
    sizes = (size if isinstance(size, int) else _UNKNOWN_SIZE for size in value.type.shape or ())
    return math.prod(sizes) * (rows if value.type.batch else 1)


def locate(graph: Graph, faults: Mapping[Value, str], changed: Mapping[Value, str]) -> tuple[str | None, str]:
    """The first node that gives a faulty value or reads a changed parameter, and what is wrong there."""
    for component in components(graph.nodes) if faults or changed else ():
        # A fault in a loop reaches all its nodes. A parameter is the likeliest cause, and a delay never one.
        nodes = sorted(step_order(component), key=is_delay) if len(component) > 1 else component
        for node in nodes:
            if value := next((each for each in _parameters_of(node) if each in changed), None):
                return _name(node), f"in its parameter {value.label!r}, {changed[value]}"
        for value in (value for node in nodes for value in node.results):
            if value in faults:
                return value.label, faults[value]
    return next(((value.label, reason) for value, reason in {**faults, **changed}.items()), (None, ""))


def _parameters_of(node: Node) -> list[Value]:
    inner = [value for body in node.subgraphs() for graph in body.all_graphs() for value in graph.parameters]
    return reads(node) + inner


def _name(node: Node) -> str:
    return node.output.label or node.label
