"""The checks that hold for a graph of any dialect."""

from __future__ import annotations

from convertor.ir.graph import GROUPS, Graph, Value


def structural_problems(graph: Graph) -> list[str]:
    """Describe each edge or root that points outside the graph, and each value that is defined twice."""
    problems: list[str] = []
    pending: list[tuple[Graph, tuple[set[Value], ...]]] = [(graph, ())]
    while pending:
        current, outer = pending.pop()
        scopes = (set(current.values()), *outer)
        for value in current.parameters:
            if value.tensor is None:
                problems.append(f"parameter {value.label!r} has no data")
        for value in (*current.inputs, *current.parameters):
            if value.producer is not None:
                problems.append(f"{value.label!r} is both given and computed, by node {value.producer.label!r}")
        for node in current.nodes:
            for position, source in enumerate(node.inputs, 1):
                if source is not None and not _defined(source, scopes):
                    problems.append(f"node {node.label!r}: input {position}, {source.label!r}, is not in the graph")
            problems += [f"{value.label!r} is computed twice" for value in node.results if value.producer is not node]
            pending += [(body, scopes) for body in node.subgraphs()]
        for group, roots in [("outputs", current.outputs), *current.groups.items()]:
            if group not in GROUPS:
                problems.append(f"{group!r} is no root group; they are {', '.join(GROUPS)}")
            problems += [
                f"{root.label!r} ({group}) is not in the graph" for root in roots if not _defined(root, scopes)
            ]
    return problems


def _defined(value: Value, scopes: tuple[set[Value], ...]) -> bool:
    return value in scopes[0] or any(value in scope for scope in scopes[1:])
