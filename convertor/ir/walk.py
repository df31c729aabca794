"""Walks over a graph. They are iterative, so a graph may have any depth."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

from convertor.ir.graph import Graph, Node, Value

Reads = Callable[[Node], Iterable[Value]]


def reads(node: Node) -> list[Value]:
    """The node's inputs, and the outer values that its subgraphs capture."""
    values = node.operands
    for body in node.subgraphs():
        graphs = list(body.all_graphs())
        inner = {value for graph in graphs for value in graph.values()}
        for graph in graphs:
            used = [*(value for each in graph.nodes for value in each.operands), *graph.outputs]
            values += [value for value in used if value not in inner]
    return values


def upstream(roots: Iterable[Value], edges: Reads = reads) -> set[Value]:
    """The roots and every value that they depend on."""
    found = set(roots)
    pending = list(found)
    while pending:
        node = pending.pop().producer
        for value in edges(node) if node else ():
            if value not in found:
                found.add(value)
                pending.append(value)
    return found


def downstream(sources: Iterable[Value], follows: Callable[[Node, int], object] = lambda node, at: True) -> list[Value]:
    """The sources and the values computed from them, nearest first, through the inputs that `follows` accepts.

    `follows` gets a node and the position of its input. The walk enters a subgraph that reads a value, but does not
    lead from there to the results of the node that holds it.
    """
    found = list(dict.fromkeys(sources))
    seen = set(found)
    for value in found:
        for node, position in value.uses:
            if not seen.issuperset(node.results) and follows(node, position):
                found += [result for result in node.results if result not in seen]
                seen.update(node.results)
    return found


def components(nodes: Iterable[Node], edges: Reads = reads) -> list[list[Node]]:
    """The strongly connected components of `nodes`, each after those that it reads (Tarjan's algorithm).

    Nodes that already come in dependency order keep their order.
    """
    nodes = list(nodes)
    unfinished = set(nodes)
    order: dict[Node, int] = {}
    lowest: dict[Node, int] = {}
    open_nodes: list[Node] = []
    path: list[tuple[Node, Iterator[Value]]] = []
    found: list[list[Node]] = []

    def enter(node: Node) -> None:
        order[node] = lowest[node] = len(open_nodes)
        open_nodes.append(node)
        path.append((node, iter(edges(node))))

    for start in nodes:
        if start not in unfinished:
            continue
        if unfinished.isdisjoint([value.producer for value in edges(start)]):  # The usual case: it is in order.
            unfinished.remove(start)
            found.append([start])
            continue
        enter(start)
        while path:
            node, remaining = path[-1]
            for value in remaining:
                source = value.producer
                if source is None or source not in unfinished:
                    continue
                if source not in order:
                    enter(source)
                    break
                lowest[node] = min(lowest[node], order[source])
            else:
                path.pop()
                if lowest[node] == order[node]:
                    found.append(open_nodes[order[node] :])
                    del open_nodes[order[node] :]
                    unfinished.difference_update(found[-1])
                else:
                    lowest[path[-1][0]] = min(lowest[path[-1][0]], lowest[node])
    return found


def is_cycle(component: list[Node], edges: Reads = reads) -> bool:
    return len(component) > 1 or component[0] in [value.producer for value in edges(component[0])]


def sorted_nodes(nodes: Iterable[Node], edges: Reads = reads) -> list[Node]:
    """The nodes, each after those that it reads. The nodes of a cycle come together."""
    return [node for component in components(nodes, edges) for node in component]


def prune(graph: Graph) -> None:
    """Drop the nodes, parameters, inputs and group members that no output needs."""
    needed = upstream(graph.outputs)
    for node in [node for node in graph.nodes if needed.isdisjoint(node.results)]:
        graph.remove(node)
    for values in (graph.inputs, graph.parameters, *graph.groups.values()):
        values[:] = [value for value in values if value in needed]
