"""ONNX connects nodes by the names of their values, so each value needs a unique name."""

from __future__ import annotations

from convertor.core.errors import ConvertorError
from convertor.ir import Graph, Node, UniqueNames, Value


def value_names(root: Graph, *, siblings_share: bool) -> dict[Value, str]:
    """A name for each value in the graph and its subgraphs.

    Where several want one name, the graph's inputs and outputs come first, then the values of outer graphs. With
    `siblings_share`, graphs that cannot see each other's values may keep the same names.
    """
    names: dict[Value, str] = {}
    unnamed: list[Value] = []
    pending: list[tuple[Graph, list[set[str]]]] = [(root, [set()])]
    while pending:
        graph, scopes = pending.pop()
        interface = [*graph.inputs, *graph.outputs] if graph is root else []
        for value in dict.fromkeys([*interface, *graph.values()]):
            if value.name and not any(value.name in scope for scope in scopes):
                names[value] = value.name
                scopes[-1].add(value.name)
            else:
                unnamed.append(value)
        for body in reversed([body for node in graph.nodes for body in node.subgraphs()]):
            pending.append((body, [*scopes, set()] if siblings_share else scopes))
    unique = UniqueNames(names.values())
    for value in unnamed:
        names[value] = unique.claim(value.label or _generated_name(value))
    return names


def _generated_name(value: Value) -> str:
    if value.producer:
        return value.producer.name or value.producer.op
    return "input" if value.tensor is None else "constant"


def check_interface_names(graph: Graph) -> None:
    owners: dict[str, Value] = {}
    for value in (*graph.inputs, *graph.outputs):
        if value.name and owners.setdefault(value.name, value) is not value:
            raise ConvertorError(f"two of the model's inputs and outputs are called {value.name!r}", "rename one")


def node_names(nodes: list[Node]) -> list[str]:
    """The names of one graph's nodes. ONNX Runtime refuses equal ones, unless they are empty."""
    unique, seen = UniqueNames(node.name for node in nodes), set[str]()
    names = []
    for node in nodes:
        names.append(unique.claim(node.name) if node.name and node.name in seen else node.name)
        seen.add(node.name)
    return names
