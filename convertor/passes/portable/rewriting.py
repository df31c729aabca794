"""Applies the rewrites that features.py names."""

from __future__ import annotations

from collections.abc import Iterable
from pkgutil import resolve_name
from typing import Any

from convertor.core.errors import ConvertorError
from convertor.core.report import Report
from convertor.dialects.onnx.constants import MOST_ELEMENTS
from convertor.dialects.onnx.opsets import finish, prepare
from convertor.dialects.onnx.opsets.editor import Editor, OpsetError
from convertor.dialects.onnx.opsets.table import LOWEST_OPSET
from convertor.dialects.onnx.simplifying import fold_shapes, weights_as_constants
from convertor.ir import Graph, Model, Node, Value, refusal, rewrite
from convertor.passes.portable.features import Feature
from convertor.passes.portable.limits import rules_for


class Fitter(Editor):
    """The editor that the rewrites get. A node that has no other form stays, for `Limits` to name."""

    def __init__(self, model: Model, features: Iterable[Feature], *, is_default: bool) -> None:
        super().__init__(model)
        self.features, self._is_default = list(features), is_default
        self.kept: set[Node] = set()
        """Nodes that have a feature on purpose."""
        self._origins: dict[Node, frozenset[Feature]] = {}
        """The features whose rewrites led to a node. Two rewrites must not keep undoing each other."""

    def has_operator(self, op: str) -> bool:
        return all(feature.name != op for feature in self.features)

    def run(self) -> None:
        # What a rewrite builds may need another, as when an LSTM becomes a Scan, which is then unrolled.
        if problems := rewrite(self.root, rules_for(self.features, self.opset, self._avoid), self, again=True):
            needed = max(error.version for _, error in problems if isinstance(error, OpsetError))
            raise refusal(problems, f"cannot be rewritten at opset {self.opset}", f"add --opset {needed}")

    def _avoid(self, feature: Feature, _: Editor, node: Node, *__: Value | None) -> Any:
        rule = (self._is_default and feature.default_rule) or feature.rule
        origins, mark = self._origins.get(node, frozenset()), self.graph.mark()
        if rule is None or node in self.kept or feature in origins:
            return None
        try:
            result = resolve_name(f"{__package__}.{rule}")(self, node)
        except OpsetError:
            if self._is_default:
                raise
            return None
        except ConvertorError:
            return None
        self._origins |= dict.fromkeys(self.graph.nodes_since(mark), origins | {feature})
        return result


def avoid_cheaply(model: Model, features: Iterable[Feature]) -> None:
    """Avoid the features in ways that cost next to no time in ONNX Runtime."""
    prepare(model)
    Fitter(model, features, is_default=True).run()
    finish(model)


def avoid(model: Model, features: Iterable[Feature], report: Report) -> None:
    """Avoid every feature that can be avoided."""
    if (opset := model.opsets.setdefault("", LOWEST_OPSET)) < LOWEST_OPSET:
        raise ConvertorError(f"--portable needs opset {LOWEST_OPSET} or later, not {opset}", "add --opset 18")
    weights_as_constants(model.graph, report)
    prepare(model)
    Fitter(model, features, is_default=False).run()
    fold_shapes(model.graph, with_data=True)
    _unshare_constants(model.graph)
    finish(model)


def _unshare_constants(graph: Graph) -> None:
    """OpenCV 4 fails if it meets a constant in the place of data for the second time."""
    for value in [value for value in graph.parameters if len(value.uses) > 1 and value not in graph.inputs]:
        uses = [use for use in value.uses if use.node.op == "Concat" or use.position == 0]
        if value.dense and value.dense.size <= MOST_ELEMENTS:
            for reader, position in uses:
                reader.set_input(position, graph.add_parameter(value.name, value.dense))
