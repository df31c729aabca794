"""The one way to change a graph: rules build new nodes, and these take over the outputs of the old ones."""

from __future__ import annotations

from collections.abc import Collection, Container, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar

from convertor.core.errors import ConvertorError
from convertor.ir.graph import Graph, Node, Value
from convertor.ir.problems import Problem, problems_of
from convertor.ir.rules import Rule, Rules
from convertor.ir.walk import sorted_nodes


class GraphBuilder:
    """What `rewrite` needs of a builder. Each dialect's builder extends it with methods that add nodes to `graph`."""

    identity: ClassVar[str] = "Identity"
    """The operator that passes its input on."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph

    @contextmanager
    def inside(self, body: Graph) -> Iterator[None]:
        """Add nodes to a subgraph for a while."""
        outer, self.graph = self.graph, body
        try:
            yield
        finally:
            self.graph = outer

    def apply_rule(self, rule: Rule, node: Node) -> Any:
        """Call a rule. Override it to name the new nodes after `node`, or to give rules other arguments."""
        return rule(self, node, *node.inputs)

    def replace(
        self, node: Node, results: Sequence[Value | None], built: Collection[Node], roots: Container[Value]
    ) -> list[Value | None]:
        """Put a rule's results in the place of the node. Override it to carry more over to the `built` nodes."""
        return replace_node(self.graph, node, results, built, roots, self.identity)


def rewrite(
    graph: Graph,
    rules: Rules,
    builder: GraphBuilder,
    *,
    nodes: Iterable[Node] | None = None,
    again: bool = False,
    roots: Container[Value] | None = None,
) -> list[Problem]:
    """Apply the rules in place, and return the refusals. A refused node stays, and the others go on.

    A node is replaced by the first rule that returns a result. A rule may also change its node and return None.
    Nodes are visited in dependency order, each after its subgraphs, unless `nodes` chooses the nodes and their order.
    With `again`, the nodes that a rule builds are rewritten too. `roots` saves a caller who rewrites node by node
    the time of `graph.roots()`.
    """
    problems: list[Problem] = []
    roots = graph.roots() if roots is None else roots
    with builder.inside(graph):
        pending = (sorted_nodes(graph.nodes) if nodes is None else list(nodes))[::-1]
        while pending:
            node = pending.pop()
            if node not in graph.nodes:  # An earlier rule took it along.
                continue
            for body in node.subgraphs():
                problems += rewrite(body, rules, builder, again=again)
            mark = graph.mark()
            try:
                rewrite_node(node, rules.for_node(node), builder, roots)
            except ConvertorError as error:
                problems += problems_of(node, error)
            if again:
                pending += sorted_nodes(graph.nodes_since(mark))[::-1]
    return problems


def rewrite_node(
    node: Node, rules: Iterable[Rule], builder: GraphBuilder, roots: Container[Value]
) -> list[Value | None] | None:
    """Try the rules on a node of the builder's graph. Return what replaces its outputs, or None if it stays.

    What a rule built before it declined or refused stays in the graph unread, since a builder may share it.
    """
    for rule in rules:
        mark = builder.graph.mark()
        result = builder.apply_rule(rule, node)
        if result is not None:
            results = [result] if isinstance(result, Value) else result
            return builder.replace(node, results, builder.graph.nodes_since(mark), roots)
        if node not in builder.graph.nodes:
            break
    return None


def replace_node(
    graph: Graph,
    node: Node,
    results: Sequence[Value | None],
    built: Collection[Node] = (),
    roots: Container[Value] = (),
    identity: str = "Identity",
) -> list[Value | None]:
    """Remove the node, and make `results` stand for its outputs. Return the values that readers now read.

    If one of the `built` nodes computes a result, that node takes over the old value, with its name, aliases and place
    among the roots. Otherwise readers are redirected to the result, but one of the `roots` is computed by an
    `identity` node. Where a result is None or missing, nothing may read that output any more.
    """
    outputs, fresh = list(node.outputs), set(built)
    moved = {body for each in fresh for body in each.subgraphs()}
    if moved and not moved.isdisjoint(node.subgraphs()):
        node.attributes = {}  # Or removing the node would empty the subgraph.
    graph.remove(node)
    taken: dict[Value, Value] = {}
    for position, (old, new) in enumerate(zip(outputs, results, strict=False)):
        if old is None or new is None or new is old:
            continue
        source = taken.get(new, new)
        if new not in taken and new.producer is not None and new.producer in fresh:
            new.producer.outputs = [old if each is new else each for each in new.producer.outputs]
            new.redirect(old)
            taken[new] = old
        elif old in roots:
            graph.add(Node(identity, [source], [old], name=node.name))
        else:
            old.redirect(source)
            outputs[position] = source
        if old.shape is None and new.type is not None:
            old.type = new.type
    return outputs
