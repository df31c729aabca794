"""Replaces loops by ONNX's LSTM, GRU and RNN where they compute the same. It matches arithmetic, never names."""

from __future__ import annotations

from convertor.core.errors import listing
from convertor.core.options import Options
from convertor.core.report import Report
from convertor.dialects.cntk.loops import is_delay, loops_of
from convertor.ir import Graph, Node
from convertor.translate.to_onnx.cells.equations import match_cell
from convertor.translate.to_onnx.cells.forms import NotPlainError, expect
from convertor.translate.to_onnx.cells.fused_nodes import replace_loops
from convertor.translate.to_onnx.cells.layers import CellLayer, make_layer, trainable_layer
from convertor.translate.to_onnx.cells.loop_forms import trace
from convertor.translate.to_onnx.saturation import needs_loop
from convertor.translate.to_onnx.training.weights import Weight


def fuse_cells(graph: Graph, options: Options, report: Report, hidden: list[Weight] | None) -> None:
    """Replace each such loop of a typed, folded graph by one node. Only a trainable model has `hidden` weights."""
    loops = loops_of(graph)
    looped, outputs = {node for loop in loops for node in loop}, set(graph.outputs)
    layers: list[CellLayer] = []
    declined: dict[str, list[str]] = {}
    for loop in loops:
        if not _is_candidate(loop, options):
            continue
        try:
            if hidden is None:
                expect(not any(map(needs_loop, loop)), "a later node would magnify their rounding errors")
                layer = make_layer(match_cell(trace(loop, looped)), loop, outputs)
            else:
                layer = trainable_layer(loop, looped, outputs, hidden)
            layers.append(layer)
        except NotPlainError as reason:
            declined.setdefault(str(reason), []).append(repr(next(filter(is_delay, loop)).label))
    for why, labels in declined.items() if hidden is None else ():
        report.note(f"no LSTM, GRU or RNN for the loop at {listing(labels, 4)}: {why}")
    if layers:
        replace_loops(graph, layers)


def _is_candidate(loop: list[Node], options: Options) -> bool:
    """A loop that will be refused is left as it is, so that the error names the user's own nodes."""
    if options.stateful and any(node.op == "FutureValue" for node in loop):
        return False
    return all(value.type is not None for node in loop for value in (*node.operands, *node.results))
