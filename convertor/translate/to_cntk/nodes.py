"""Applies the rules to the nodes of a graph or subgraph."""

from __future__ import annotations

import inspect
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cache

from convertor.core.errors import ConvertorError, about, require
from convertor.ir import Graph, Node, Problem, Rule, Rules, SubgraphError, Translation, Value, translate
from convertor.ir.rules import RuleFunction
from convertor.translate.to_cntk.known_values import folded
from convertor.translate.to_cntk.limits import require_separate_samples
from convertor.translate.to_cntk.operand import TRANSLATOR, Operand
from convertor.translate.to_cntk.rules.sample_indices import (
    counts_samples,
    translate_sample_indices,
    with_sample_indices,
)
from convertor.translate.to_cntk.translator import RULES, Translator

StandIns = Callable[[Value], Operand | None]


def translate_nodes(b: Translator, graph: Graph, stand_in: StandIns = lambda _: None) -> list[Problem]:
    """Enter the graph's values in `b.operands`, which has its inputs."""
    for value in graph.parameters:
        with about(f"parameter {value.label!r}"):
            b.operands[value] = b.stored(value)
    token = TRANSLATOR.set(b)
    try:
        return translate(graph, RULES, _Nodes(b, graph, stand_in))
    finally:
        TRANSLATOR.reset(token)


def translate_subgraph(b: Translator, graph: Graph, bound: Mapping[Value, Operand]) -> list[Operand]:
    """The outputs of a subgraph, given operands for its inputs. It may be translated many times."""
    node, operands = b.node, b.operands
    require_separate_samples(not any(x.sample_strides for x in bound.values()))
    b.operands = ChainMap(dict(bound), operands)
    try:
        if problems := translate_nodes(b, graph):
            raise SubgraphError(problems)
        return [b.operands[value] for value in graph.outputs]
    finally:
        b.node, b.operands = node, operands


def unknown_operators(graph: Graph, idioms: Mapping[Node, Rule]) -> list[Problem]:
    """The nodes that have no rule, those in subgraphs included."""
    nodes = (node for node in graph.all_nodes() if node not in idioms and not any(RULES.for_node(node)))
    return [Problem(node, _lacking(node)) for node in nodes]


def _lacking(node: Node) -> ConvertorError:
    if node.domain:
        return ConvertorError(f"operators of the domain {node.domain!r} are not translated")
    return ConvertorError("CNTK has no such operator")


class _Nodes(Translation[Operand]):
    def __init__(self, b: Translator, graph: Graph, stand_in: StandIns) -> None:
        self._b, self._outputs, self._stand_in, self.symbols = b, set(graph.outputs), stand_in, b.operands

    def rules_for(self, node: Node, rules: Rules) -> Iterator[Rule]:
        """Whatever is wrong with a node itself is reported even if an earlier node was refused."""
        idioms = self._b.idioms
        for rule in [idioms[node]] if node in idioms else rules.for_node(node):
            for name in node.attributes:
                require(_takes(rule.function, name), f"its attribute {name!r} is not translated")
            skipped = [body for body in node.subgraphs() if not self.is_ready(node)]
            if problems := [each for body in skipped for each in unknown_operators(body, idioms)]:
                raise SubgraphError(problems)
            yield rule

    def lacking(self, node: Node) -> ConvertorError:
        return _lacking(node)

    def stand_in(self, value: Value) -> Operand | None:
        return self._stand_in(value)

    def apply_rule(self, rule: Rule, node: Node) -> list[Operand | None]:
        b, inputs = self._b, [self.symbols[value] if value else None for value in node.inputs]
        b.node = node
        inputs = with_sample_indices(b, inputs)
        if counts_samples(node, inputs):
            built = translate_sample_indices(b, rule, inputs)
            require_separate_samples(not built.sample_strides or node.output not in self._outputs)
        else:
            built = (node not in b.idioms and folded(node, inputs)) or rule(b, *inputs, **node.attributes)
        results = [built] if isinstance(built, Operand) else built
        sources = {x.source for x in inputs if x}
        named: list[Operand | None] = [None] * len(node.outputs)
        for position, value in enumerate(node.outputs):
            if value is not None and (value.uses or value in self._outputs):
                require(position < len(results), f"its output {position + 1} is not translated")
                named[position] = _named(b, results[position], value, is_new=results[position].source not in sources)
        return named


def _named(b: Translator, x: Operand, value: Value, *, is_new: bool) -> Operand:
    """Weights keep their own name through a reshape or transposition; anything else takes the ONNX value's."""
    if x.sample_strides:  # It holds other numbers than the ONNX value, with which --verify would pair it by name.
        return x
    if not isinstance(x.source, Value):
        return x if x.name else replace(x, name=value.label)
    if is_new and x.source.producer is not None and x.source.name.startswith(f"{b.node.label}/"):
        x.source.name = b.kept_name(value.label)
        if x.source is x.source.producer.output:
            x.source.producer.name = b.node.name or value.label
    return replace(x, name=value.label)


@cache
def _takes(rule: RuleFunction, attribute: str) -> bool:
    parameters = inspect.signature(rule).parameters
    return attribute in parameters or any(each.kind is each.VAR_KEYWORD for each in parameters.values())
