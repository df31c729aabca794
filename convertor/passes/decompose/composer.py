"""The table of rules. A rule composes one operator from basic nodes: those that CNTK 2.7 loads from any file."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from convertor.core.report import Report
from convertor.dialects.cntk.binding import operator_of
from convertor.dialects.cntk.builder import Builder, Operand, producer_of, shape_of
from convertor.ir import Graph, Node, Value

Rule = Callable[..., Value | tuple[Value, ...]]
"""Takes the builder, the operator and its inputs. Each result is then reshaped to the shape of the node's output."""

RULES: dict[str, Rule] = {}

_BASIC = """
    Abs Acos Asin Cosh Cosine Exp Floor Log Negate Reciprocal RectifiedLinear Sigmoid StableSigmoid Sin Sinh Sqrt Tanh
    Pass StopGradient LabelsToGraph Dropout Softmax LogSoftmax Hardmax SumElements
    Plus Minus ElementTimes LogPlus Equal NotEqual Less LessEqual Greater GreaterEqual If Clip
    ReconcileDynamicAxis Where PackedIndex GatherPacked ScatterPacked
    SquareError CrossEntropyWithSoftmax Logistic ClassificationError
    LambdaRank NDCG1Eval ForwardBackward RandomSample RandomSampleInclusionFrequency
"""
BASIC = frozenset(_BASIC.split())
"""The operators that need no rule. Some others, such as Times, are basic only in the form that their rule gives."""


class Composer(Builder):
    """The builder that rules get. With `is_native`, a rule can ask whether the target takes a node as it is."""

    def __init__(self, graph: Graph, report: Report, is_native: Callable[[Node], bool]) -> None:
        super().__init__(graph, report=report)
        self.is_native = is_native

    def add_if_native(self, op: str, *inputs: Operand, **attributes: Any) -> Value | None:
        value = self.add(op, *inputs, **attributes)
        if self.is_native(producer_of(value)):
            return value
        self.graph.remove(producer_of(value))
        return None


def decomposes(*ops: str) -> Callable[[Rule], Rule]:
    def enter(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(ops, rule))
        return rule

    return enter


def apply_rule(b: Builder, node: Node) -> list[Value]:
    """Add the nodes that compute the same as `node`, and return their outputs."""
    results = RULES[node.op](b, operator_of(node), *node.operands)
    pairs = zip(results if isinstance(results, tuple) else (results,), node.outputs, strict=False)
    return [_shaped_like(b, new, old) for new, old in pairs if old is not None]


def _shaped_like(b: Builder, new: Value, old: Value) -> Value:
    return new if new.tensor_type.shape == old.tensor_type.shape else b.reshape(new, shape_of(old))


def add_decomposed(b: Builder, op: str, *inputs: Operand, **attributes: Any) -> Value:
    """Like `b.add`, for a rule that needs an operator which has a rule itself."""
    node = producer_of(b.add(op, *inputs, **attributes))
    (result,) = apply_rule(b, node)
    b.graph.remove(node)
    return result
