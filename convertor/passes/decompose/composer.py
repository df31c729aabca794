"""The rules' table and builder. A rule composes one operator from basic nodes, which CNTK loads from any file."""

from __future__ import annotations

from collections.abc import Callable, Collection, Container, Sequence
from typing import Any

from convertor.core.report import Report
from convertor.dialects.cntk.binding import operator_of
from convertor.dialects.cntk.builder import Builder, Operand, producer_of, shape_of
from convertor.ir import DType, Graph, Node, Rule, Rules, Value

rules = Rules()
"""Each takes the builder, the operator and its inputs. Its results are then given the shapes of the node's outputs."""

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
_WITHOUT_BROADCASTING = ("ClassificationError", "CosDistance", "CrossEntropyWithSoftmax", "Logistic", "SquareError")
"""These do not repeat an operand without dynamic axes for each sample."""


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

    def add_decomposed(self, op: str, *inputs: Operand, **attributes: Any) -> Value:
        """Like `add`, for a rule that needs an operator which has a rule itself."""
        node = producer_of(self.add(op, *inputs, **attributes))
        (result,) = self._results(next(rules.for_node(node)), node)
        self.graph.remove(node)
        return result

    def apply_rule(self, rule: Rule, node: Node) -> list[Value]:
        self.reconcile_axes(node)
        self.dtype = node.output.dtype or DType.FLOAT32
        # A result that was there before gets a node too, so that the old output stays, with its name.
        return [
            each if each.producer and each in self.added else self.add("Pass", each)
            for each in self._results(rule, node)
        ]

    def replace(
        self, node: Node, results: Sequence[Value | None], built: Collection[Node], roots: Container[Value]
    ) -> list[Value | None]:
        outputs = super().replace(node, results, built, roots)
        for new in map(producer_of, filter(None, outputs)):
            new.doc, new.metadata = node.doc, node.metadata
            # Training settings go to the new node with the same operator, which may be followed by a Reshape.
            for each in (new, new.operands[0].producer):
                if each is not None and each in built and each.op == node.op:
                    each.metadata, each.private = dict(node.metadata), node.private
        return outputs

    def reconcile_axes(self, node: Node) -> None:
        """Add ReconcileDynamicAxis where the operands of a node have different dynamic axes, which CNTK refuses."""
        self.label, op = node.label, operator_of(node)
        axes = {x.tensor_type.sequence: x for x in reversed(node.operands) if x.tensor_type.batch}
        if axes and node.op in _WITHOUT_BROADCASTING:
            layout = next(x for x in node.operands if x.tensor_type.batch)
            for position, x in enumerate(node.operands[:2]):
                if not x.tensor_type.batch:
                    node.set_input(position, self.add("ReconcileDynamicAxis", x, layout))
        if len(axes) > 1 and not (op.temporal or op.layout_inputs):
            axis = node.output.tensor_type.sequence or next(filter(None, axes))
            strays = {x for x in node.operands if x.tensor_type.batch and x.tensor_type.sequence != axis}
            node.inputs = [self.add("ReconcileDynamicAxis", x, axes[axis]) if x in strays else x for x in node.operands]

    def _results(self, rule: Rule, node: Node) -> list[Value]:
        results = rule(self, operator_of(node), *node.operands)
        values = map(self.value_of, results if isinstance(results, tuple) else (results,))
        return [
            new if old is None or new.shape == old.shape else self.reshape(new, shape_of(old))
            for new, old in zip(values, node.outputs, strict=False)
        ]
