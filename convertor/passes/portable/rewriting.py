"""Applies the rewrites that features.py names."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from pkgutil import resolve_name
from typing import Any

import numpy as np

from convertor.core.errors import ConvertorError
from convertor.core.report import Report
from convertor.dialects.onnx.constants import MOST_ELEMENTS
from convertor.dialects.onnx.opsets import finish, prepare
from convertor.dialects.onnx.opsets.editor import Editor, OpsetError
from convertor.dialects.onnx.opsets.table import LOWEST_OPSET
from convertor.dialects.onnx.simplifying import drop_unused, fold_shapes, weights_as_constants
from convertor.ir import Graph, Model, Node, Value, refusal, rewrite, sorted_nodes
from convertor.passes.portable.conditions import is_zeros_like
from convertor.passes.portable.features import Feature
from convertor.passes.portable.limits import occurrences, rules_for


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


def avoid(model: Model, features: Sequence[Feature], report: Report) -> None:
    """Avoid every feature that can be avoided."""
    if (opset := model.opsets.setdefault("", LOWEST_OPSET)) < LOWEST_OPSET:
        raise ConvertorError(f"--portable needs opset {LOWEST_OPSET} or later, not {opset}", "add --opset 18")
    weights_as_constants(model.graph, report)
    waiting, left = [each for each in features if each.needs_sizes], math.inf
    while True:  # An unrolled loop fixes the sizes of what follows it, which may be a loop again.
        prepare(model)
        _store_constants(model)
        Fitter(model, features, is_default=False).run()
        _store_constants(model)
        fold_shapes(model.graph, with_data=True)
        drop_unused(model.graph)
        before, left = left, len(occurrences(model, waiting))
        if not 0 < left < before or any(value.fixed_shape is None for value in model.graph.inputs):
            break
    _unshare_constants(model.graph)
    _copy_read_products(model.graph)
    finish(model)


def _store_constants(model: Model) -> None:
    """Compute what stored data and fixed sizes decide. That can fix further sizes, such as a decoder's steps."""
    b, outputs = Editor(model), model.graph.roots()
    for node in sorted_nodes(model.graph.nodes):
        b.facts.fill_gaps(node)
        if len(node.results) != 1 or not node.operands or node.output in outputs:
            continue
        b.scope, array = node.label, b.facts.constant(node.output)
        if is_zeros_like(node) and (shape := node.output.fixed_shape) and math.prod(shape) <= MOST_ELEMENTS:
            array = np.zeros(shape, b.dtype(node.output).numpy)
        if array is not None:
            node.output.redirect(b.constant(array))


def _unshare_constants(graph: Graph) -> None:
    """OpenCV 4 fails if it meets a constant in the place of data for the second time."""
    for value in [value for value in graph.parameters if len(value.uses) > 1 and value not in graph.inputs]:
        uses = [use for use in value.uses if use.node.op == "Concat" or use.position == 0]
        if value.dense and value.dense.size <= MOST_ELEMENTS:
            for reader, position in uses:
                reader.set_input(position, graph.add_parameter(value.name, value.dense))


def _copy_read_products(graph: Graph) -> None:
    """OpenCV joins a product with the Add that reads it, and so loses the product if that is an output."""
    for value in graph.outputs:
        if (node := value.producer) and node.op == "MatMul" and value.uses:
            node.outputs = [Value(f"{value.name}/MatMul", value.type)]
            value.redirect(node.output)
            graph.add(Node("Identity", [node.output], [value], name=f"{node.label}/Identity"))
