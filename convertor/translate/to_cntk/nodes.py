"""Runs the rules over a graph or subgraph, and collects every node that cannot be translated."""

from __future__ import annotations

import inspect
from collections import ChainMap
from collections.abc import Callable, Container, Mapping
from dataclasses import replace
from functools import cache

from convertor.core.errors import ConvertorError, about
from convertor.dialects.cntk.operator import require
from convertor.dialects.cntk.problems import Problem
from convertor.ir import Graph, Node, Value, sorted_nodes
from convertor.ir.walk import reads
from convertor.translate.to_cntk.known_values import folded
from convertor.translate.to_cntk.limits import require_separate_samples
from convertor.translate.to_cntk.operand import Operand
from convertor.translate.to_cntk.parameters import parameter_operand
from convertor.translate.to_cntk.rules.sample_indices import counts_samples, translate_sample_indices
from convertor.translate.to_cntk.table import TRANSLATIONS, Rule
from convertor.translate.to_cntk.translator import Translator


class SubgraphError(ConvertorError):
    """Carries the problems in a subgraph out to the node that holds it."""

    def __init__(self, problems: list[Problem]) -> None:
        super().__init__(problems[0].error.message)
        self.problems = problems


def rule_for(node: Node) -> Rule:
    require(node.domain in ("", "ai.onnx"), f"operators of the domain {node.domain!r} are not translated")
    require(node.op in TRANSLATIONS, "CNTK has no such operator")
    return TRANSLATIONS[node.op].rule


def translate_nodes(b: Translator, graph: Graph, stand_in: Callable[[Value], Operand | None]) -> list[Problem]:
    """Enter the graph's values in `b.operands`, which has its inputs.

    After a node fails, `stand_in` may give an operand for its result, so that the nodes after it are checked too.
    """
    for value in graph.parameters:
        with about(f"parameter {value.label!r}"):
            if operand := parameter_operand(value, graph):
                b.operands[value] = operand
    problems: list[Problem] = []
    outputs = set(graph.outputs)
    for node in sorted_nodes(graph.nodes):
        try:
            _translate(b, node, outputs)
        except SubgraphError as error:
            problems += error.problems
        except ConvertorError as error:
            problems.append(Problem(node, error))
        for value in node.results if problems else ():
            if value not in b.operands and (operand := stand_in(value)):
                b.operands[value] = operand
    return problems


def translate_subgraph(b: Translator, graph: Graph, bound: Mapping[Value, Operand]) -> list[Operand]:
    """The outputs of a subgraph, given operands for its inputs. It may be translated many times."""
    node, operands = b.node, b.operands
    require_separate_samples(not any(x.sample_strides for x in bound.values()))
    b.operands = ChainMap(dict(bound), operands)
    try:
        if problems := translate_nodes(b, graph, lambda _: None):
            raise SubgraphError(problems)
        return [b.operands[value] for value in graph.outputs]
    finally:
        b.node, b.operands = node, operands


def _translate(b: Translator, node: Node, outputs: Container[Value]) -> None:
    b.node = node
    rule = b.idioms.get(node) or rule_for(node)
    for name in node.attributes:
        require(_takes(rule, name), f"its attribute {name!r} is not translated")
    if not all(value in b.operands for value in reads(node)):
        for inner in (each for body in node.subgraphs() for each in body.all_nodes() if each not in b.idioms):
            with about(f"its subgraph has the node {inner.label!r} ({inner.op})"):
                rule_for(inner)
        return
    inputs = [b.operands[value] if value else None for value in node.inputs]
    if counts_samples(node, inputs):
        built = translate_sample_indices(b, rule, inputs)
        require_separate_samples(not built.sample_strides or node.output not in outputs)
    else:
        built = (node not in b.idioms and folded(node, inputs)) or rule(b, *inputs, **node.attributes)
    results = [built] if isinstance(built, Operand) else built
    sources = {x.source for x in inputs if x}
    for position, value in enumerate(node.outputs):
        if value is not None and (value.uses or value in outputs):
            require(position < len(results), f"its output {position + 1} is not translated")
            b.operands[value] = _named(b, results[position], value, is_new=results[position].source not in sources)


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
def _takes(rule: Rule, attribute: str) -> bool:
    parameters = inspect.signature(rule).parameters
    return attribute in parameters or any(each.kind is each.VAR_KEYWORD for each in parameters.values())
