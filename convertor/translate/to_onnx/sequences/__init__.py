"""The rewrites that prepare a model that depends on time. Other models never import this module."""

from __future__ import annotations

from convertor.core.errors import ConvertorError
from convertor.core.options import Options
from convertor.core.report import Report
from convertor.dialects.cntk.inference import infer_types
from convertor.ir import Graph, Problem, refusal
from convertor.passes.decompose import decompose
from convertor.translate.to_onnx.cells import fuse_cells
from convertor.translate.to_onnx.lowering import EARLIER_NODES_HINT
from convertor.translate.to_onnx.saturation import mark_magnified, needs_loop
from convertor.translate.to_onnx.sequences.broadcasts import detach_layouts, drop_full_masks, postpone_broadcasts
from convertor.translate.to_onnx.sequences.causality import first_to_read_padding, stream_problems
from convertor.translate.to_onnx.sequences.first_steps import simplify_first_steps
from convertor.translate.to_onnx.sequences.loop_products import split_products
from convertor.translate.to_onnx.sequences.slices import find_slices
from convertor.translate.to_onnx.training.weights import Weight


def simplify_sequences(source: Graph, options: Options, report: Report, hidden: list[Weight] | None) -> None:
    find_slices(source)
    if hidden is not None and not options.stateful:
        simplify_first_steps(source)
    detach_layouts(source)
    if not options.ragged:
        drop_full_masks(source)
    postpone_broadcasts(source)
    if not options.ragged and (node := first_to_read_padding(source)):
        report.note(f"padding would change the answers at {node.label!r}; for unequal lengths, add --ragged")
    if hidden is None:
        mark_magnified(source)
        _open_magnified_stacks(source)
    if options.stateful and (problems := stream_problems(source)):
        raise refusal(problems, "cannot run on a stream", EARLIER_NODES_HINT)
    fuse_cells(source, options, report, hidden)
    split_products(source)


def _open_magnified_stacks(graph: Graph) -> None:
    """Write as loops the cuDNN stacks for which ONNX's LSTM, GRU and RNN are not accurate enough."""
    stacks = [node for node in graph.nodes if node.op == "OptimizedRNNStack" and needs_loop(node)]
    if static := [node for node in stacks if not node.attributes.get("over_time", True)]:
        error = ConvertorError("it runs along a static axis, and a later node would magnify the errors of its gates")
        raise refusal([Problem(node, error) for node in static], "cannot be converted to ONNX", EARLIER_NODES_HINT)
    if stacks:
        decompose(graph, {}, Report(), "ONNX", unchanged=graph.nodes - stacks)
        infer_types(graph)
        mark_magnified(graph)
