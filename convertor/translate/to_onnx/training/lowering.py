"""Builds the ONNX graph of a trainable model, with the metadata that docs/plugin-api.md lists."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from convertor.core.report import Report
from convertor.dialects.onnx.builder import dtype_of
from convertor.dialects.onnx.simplifying import drop_unused
from convertor.ir import DType, Graph, Node, Rule, Rules, Value
from convertor.translate.to_onnx.lowering import RULES, Lowering
from convertor.translate.to_onnx.operand import Operand
from convertor.translate.to_onnx.training.blocks import assemble
from convertor.translate.to_onnx.training.rules import TRAINING_RULES
from convertor.translate.to_onnx.training.weights import Weight
from convertor.translate.to_onnx.transposes import cancel_transposes

TRAINED = "convertor.trained"


class TrainingLowering(Lowering):
    rules = Rules(TRAINING_RULES, RULES)
    trainable = True

    def __init__(self, graph: Graph, report: Report, weights: list[Weight], *, timed: bool, stateful: bool) -> None:
        self._source: Node | None = None
        """The CNTK node that is being lowered."""
        super().__init__(graph, report, timed=timed, stateful=stateful)
        self._lowered: dict[Weight, Value] = {}
        for weight in weights:
            self.scope = weight.value.label
            parameter = graph.add_parameter(self.scope, weight.tensor)
            parameter.metadata = weight.value.metadata | {TRAINED: str(weight.trained).lower()}
            # Behind a node, it counts as computed, so no rule makes a reshaped copy of it.
            self._lowered[weight] = self.Identity(parameter)

    def apply_rule(self, rule: Rule, node: Node) -> Any:
        self._source = node
        return super().apply_rule(rule, node)

    def weight_operands(self) -> dict[Value, Operand]:
        return {
            weight.value: Operand(value, weight.value.tensor_type, 0, weight.tensor.shape)
            for weight, value in self._lowered.items()
        }

    def node(self, op: str, /, *inputs: Any, outputs: int | Sequence[DType] = 1, **attributes: Any) -> list[Value]:
        results = super().node(op, *inputs, outputs=outputs, **attributes)
        if self._source and "cntk.scope" in self._source.metadata and (node := results[0].producer):
            node.metadata["convertor.scope"] = self._source.metadata["cntk.scope"]
        return results

    def finish(self) -> None:
        """Replace the positions that recurrent nodes have for weights, and mark all other stored values as constant."""
        self._source = None
        for node in [node for node in self.graph.all_nodes() if node.op in ("LSTM", "GRU", "RNN")]:
            self.scope, size, dtype = node.label, node.attributes["hidden_size"], dtype_of(node.operands[0])
            for position, value in enumerate(node.operands[1:4], 1):
                assert value.dense is not None
                node.set_input(position, assemble(self, value.dense.numpy(), size, dtype, self._lowered))
        drop_unused(self.graph)
        for graph in self.graph.all_graphs():
            cancel_transposes(graph)
            for value in graph.parameters:
                value.metadata.setdefault(TRAINED, "false")
