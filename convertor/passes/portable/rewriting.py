"""Applies the rewrites that features.py names."""

from __future__ import annotations

from collections.abc import Reversible
from functools import partial
from itertools import takewhile
from operator import is_not
from pkgutil import resolve_name
from typing import cast

from convertor.core.errors import ConvertorError, listing
from convertor.core.report import Report
from convertor.dialects.onnx.constants import MOST_ELEMENTS
from convertor.dialects.onnx.opsets import LOWEST_OPSET, finish, prepare
from convertor.dialects.onnx.opsets.editor import Editor
from convertor.dialects.onnx.opsets.table import require
from convertor.dialects.onnx.simplifying import fold_shapes, weights_as_constants
from convertor.ir import Graph, Model, Node, Tensor, sorted_nodes
from convertor.passes.portable.features import features_of


def avoid_features(model: Model, report: Report, *, only_free: bool) -> None:
    """Avoid every feature that can be avoided, with a note for each that must stay."""
    opset = model.opsets.setdefault("", LOWEST_OPSET)
    if opset < LOWEST_OPSET:
        raise ConvertorError(f"--portable needs opset {LOWEST_OPSET} or later, not {opset}", "add --opset 18")
    if not only_free:
        weights_as_constants(model.graph, report)
    prepare(model)
    editor = Editor(model, opset)
    _rewrite(editor, model.graph, list(model.graph.nodes), report, only_free)
    if editor.obstacles:
        needed = max(each.version for each in editor.obstacles)
        names = listing(dict.fromkeys(repr(each.label) for each in editor.obstacles))
        raise ConvertorError(f"--portable cannot rewrite {names} at opset {opset}", f"add --opset {needed}")
    if not only_free:
        fold_shapes(model.graph, with_data=True)
        _unshare_constants(model.graph)
    finish(model)


def _rewrite(editor: Editor, graph: Graph, nodes: list[Node], report: Report, only_free: bool) -> None:
    """What a rewrite builds may need another, as when an LSTM becomes a Scan, which is then unrolled."""
    for node in sorted_nodes(nodes):
        for body in node.subgraphs():
            _rewrite(editor, body, list(body.nodes), report, only_free)
        for each in features_of(node, editor.opset):
            if only_free and not each.is_free:
                continue
            editor.visit(graph, node)
            marker = graph.add(Node("Identity"))  # The nodes after it are the rule's.
            try:
                require(each.rule, "convertor has no other form for it")
                replaced = editor.rewrite(node, resolve_name(f"{__package__}.{each.rule}")) is not None
            except ConvertorError as error:
                replaced = False
                report.note(f"{each.problem}, and {node.label!r} stays: {error.message}")
            built = list(takewhile(partial(is_not, marker), reversed(cast(Reversible[Node], graph.nodes))))
            graph.remove(marker)
            _rewrite(editor, graph, built[::-1], report, only_free)
            if replaced:
                break


def _unshare_constants(graph: Graph) -> None:
    """OpenCV 4 fails if it meets a constant in the place of data for the second time."""
    for value in [value for value in graph.parameters if len(value.uses) > 1 and value not in graph.inputs]:
        uses = [use for use in value.uses if use.node.op == "Concat" or use.position == 0]
        for reader, position in uses if isinstance(value.tensor, Tensor) and value.tensor.size <= MOST_ELEMENTS else ():
            reader.set_input(position, graph.add_parameter(value.name, cast(Tensor, value.tensor)))
