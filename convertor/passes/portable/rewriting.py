"""Applies the rewrites that features.py names."""

from __future__ import annotations

from functools import partial
from pkgutil import resolve_name
from typing import Any

from convertor.core.errors import ConvertorError, require
from convertor.core.report import Report
from convertor.dialects.onnx.constants import MOST_ELEMENTS
from convertor.dialects.onnx.opsets import finish, prepare
from convertor.dialects.onnx.opsets.editor import Editor, OpsetError
from convertor.dialects.onnx.opsets.table import LOWEST_OPSET
from convertor.dialects.onnx.simplifying import fold_shapes, weights_as_constants
from convertor.ir import Graph, Model, Node, Value, refusal, rewrite
from convertor.passes.portable.features import FEATURES, Feature, rules_for


def avoid_features(model: Model, report: Report, *, only_free: bool) -> None:
    """Avoid every feature that can be avoided, with a note for each that must stay."""
    opset = model.opsets.setdefault("", LOWEST_OPSET)
    if opset < LOWEST_OPSET:
        raise ConvertorError(f"--portable needs opset {LOWEST_OPSET} or later, not {opset}", "add --opset 18")
    if not only_free:
        weights_as_constants(model.graph, report)
    prepare(model)
    features = [each for each in FEATURES if each.is_free or not only_free]
    rules = rules_for(features, opset, partial(_avoid, report))
    # What a rewrite builds may need another, as when an LSTM becomes a Scan, which is then unrolled.
    if problems := rewrite(model.graph, rules, Editor(model), again=True):
        needed = max(error.version for _, error in problems if isinstance(error, OpsetError))
        raise refusal(problems, f"cannot be made portable at opset {opset}", f"add --opset {needed}")
    if not only_free:
        fold_shapes(model.graph, with_data=True)
        _unshare_constants(model.graph)
    finish(model)


def _avoid(report: Report, feature: Feature, b: Editor, node: Node, *_: Value | None) -> Any:
    try:
        require(feature.rule, "convertor has no other form for it")
        return resolve_name(f"{__package__}.{feature.rule}")(b, node)
    except OpsetError:
        raise
    except ConvertorError as error:
        report.note(f"{feature.problem}, and {node.label!r} stays: {error.message}")
        return None


def _unshare_constants(graph: Graph) -> None:
    """OpenCV 4 fails if it meets a constant in the place of data for the second time."""
    for value in [value for value in graph.parameters if len(value.uses) > 1 and value not in graph.inputs]:
        uses = [use for use in value.uses if use.node.op == "Concat" or use.position == 0]
        if value.dense and value.dense.size <= MOST_ELEMENTS:
            for reader, position in uses:
                reader.set_input(position, graph.add_parameter(value.name, value.dense))
