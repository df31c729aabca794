"""Rewrites an ONNX model without the features that OpenCV 4 or OpenVINO lack or get wrong."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Reversible
from functools import partial
from itertools import takewhile
from operator import is_not
from typing import cast

from convertor.core.errors import ConvertorError, listing
from convertor.core.report import Report
from convertor.dialects.onnx.constants import MOST_ELEMENTS
from convertor.dialects.onnx.simplifying import fold_shapes, weights_as_constants
from convertor.ir import Graph, Model, Node, Tensor, sorted_nodes
from convertor.passes.opset import finish, prepare
from convertor.passes.opset.editor import Editor
from convertor.passes.portable import elementwise, indexing, loops, recurrent, windows  # noqa: F401 - They fill the table.
from convertor.passes.portable.table import WORKAROUNDS, Workaround


def make_portable(model: Model, report: Report) -> None:
    """Apply every workaround, and warn of the features that had to stay."""
    weights_as_constants(model.graph, report)
    _apply(model, report, only_free=False)
    fold_shapes(model.graph, with_data=True)
    _unshare_constants(model.graph)
    finish(Editor(model, model.opsets[""]))


def _unshare_constants(graph: Graph) -> None:
    """OpenCV 4 fails if it meets a constant in the place of data for the second time."""
    for value in [value for value in graph.parameters if len(value.uses) > 1 and value not in graph.inputs]:
        uses = [use for use in value.uses if use.node.op == "Concat" or use.position == 0]
        for reader, position in uses if isinstance(value.tensor, Tensor) and value.tensor.size <= MOST_ELEMENTS else ():
            reader.set_input(position, graph.add_parameter(value.name, cast(Tensor, value.tensor)))


def apply_free_workarounds(model: Model, report: Report) -> None:
    """Apply the workarounds that cost nothing, and name the other features in one note."""
    found = [(node, each) for node in model.graph.all_nodes() for each in _workarounds(node)]
    if any(each.is_free for _, each in found):
        _apply(model, report, only_free=True)
    labels = defaultdict(list)
    for node, each in found:
        if not each.is_free:
            labels[each.problem].append(repr(node.label.removesuffix(f"/{node.op}")))
    if labels:
        problems = "; ".join(f"{problem} ({listing(names, 3)})" for problem, names in labels.items())
        unrolls = (
            ", and with --dim time=N unrolls loops"
            if any(node.op in ("GRU", "RNN", "Scan") for node, _ in found)
            else ""
        )
        report.note(f"{problems}. --portable avoids what it can{unrolls}")


def _workarounds(node: Node) -> Iterator[Workaround]:
    return (each for each in WORKAROUNDS.get(node.op, ()) if not node.domain and each.applies(node))


def _apply(model: Model, report: Report, *, only_free: bool) -> None:
    prepare(model)
    editor = Editor(model, model.opsets[""])
    _rewrite(editor, model.graph, list(model.graph.nodes), report, only_free)
    if editor.obstacles:
        needed = max(each.version for each in editor.obstacles)
        names = listing(dict.fromkeys(repr(each.label) for each in editor.obstacles))
        raise ConvertorError(f"--portable cannot rewrite {names} at opset {editor.opset}", f"add --opset {needed}")
    finish(editor)


def _rewrite(editor: Editor, graph: Graph, nodes: list[Node], report: Report, only_free: bool) -> None:
    """What a workaround builds may need another, as when an LSTM becomes a Scan, which is then unrolled."""
    for node in sorted_nodes(nodes):
        for body in node.subgraphs():
            _rewrite(editor, body, list(body.nodes), report, only_free)
        for each in _workarounds(node):
            if only_free and not each.is_free:
                continue
            editor.visit(graph, node)
            marker = graph.add(Node("Identity"))  # The nodes after it are the rule's.
            try:
                replaced = editor.rewrite(node, each.rule) is not None
            except ConvertorError as error:
                replaced = False
                report.note(f"{each.problem}, and {node.label!r} stays: {error.message}")
            built = list(takewhile(partial(is_not, marker), reversed(cast(Reversible[Node], graph.nodes))))
            graph.remove(marker)
            _rewrite(editor, graph, built[::-1], report, only_free)
            if replaced:
                break
