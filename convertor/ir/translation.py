"""Applies rules to a graph in order to build something else: a graph of another dialect, or source code."""

from __future__ import annotations

from collections.abc import Iterable, MutableMapping
from typing import Any, Generic, TypeVar

from convertor.core.errors import ConvertorError
from convertor.ir.graph import Graph, Node, Value
from convertor.ir.problems import Problem, problems_of
from convertor.ir.rules import Rule, Rules
from convertor.ir.walk import reads, sorted_nodes

Symbol = TypeVar("Symbol")


class Translation(Generic[Symbol]):
    """What `translate` needs of a builder. A symbol is what stands for one of the graph's values in the result."""

    symbols: MutableMapping[Value, Symbol]
    """The translation so far. The caller enters the graph's inputs."""

    def rules_for(self, node: Node, rules: Rules) -> Iterable[Rule]:
        """The rules to try. Override it to add others, or to refuse a node whatever its inputs are."""
        return rules.for_node(node)

    def lacking(self, node: Node) -> ConvertorError:
        """The error for a node that no rule takes."""
        return ConvertorError("there is no rule for it")

    def is_ready(self, node: Node) -> bool:
        """Whether to translate the node. One that reads the result of a refused node is passed over."""
        return all(value in self.symbols for value in reads(node))

    def apply_rule(self, rule: Rule, node: Node) -> Any:
        """Call a rule, by default with the builder, the node and the symbols of its inputs."""
        return rule(self, node, *(value and self.symbols[value] for value in node.inputs))

    def define(self, node: Node, result: Any) -> None:
        """Enter a rule's result: a symbol, or a list or plain tuple with one for each output."""
        results = result if type(result) in (list, tuple) else [result]
        for value, symbol in zip(node.outputs, results, strict=False):
            if value is not None and symbol is not None:
                self.symbols[value] = symbol

    def stand_in(self, value: Value) -> Symbol | None:
        """A dummy for a result that a refusal left out, with which the later nodes can still be checked."""
        return None


def translate(
    graph: Graph, rules: Rules, builder: Translation[Any], *, nodes: Iterable[Node] | None = None
) -> list[Problem]:
    """Give each value a symbol in `builder.symbols`, and return the refusals. After a refusal the others go on.

    Nodes are visited in dependency order, unless `nodes` chooses the nodes and their order. The rule of a loop or
    branch calls this function for its subgraph, and raises the problems as a `SubgraphError`.
    """
    problems: list[Problem] = []
    for node in sorted_nodes(graph.nodes) if nodes is None else nodes:
        try:
            _translate_node(node, rules, builder)
        except ConvertorError as error:
            problems += problems_of(node, error)
        for value in node.results if problems else ():
            if value not in builder.symbols and (symbol := builder.stand_in(value)) is not None:
                builder.symbols[value] = symbol
    return problems


def _translate_node(node: Node, rules: Rules, builder: Translation[Any]) -> None:
    for rule in builder.rules_for(node, rules):
        if not builder.is_ready(node):
            return
        if (result := builder.apply_rule(rule, node)) is not None:
            builder.define(node, result)
            return
    raise builder.lacking(node)
