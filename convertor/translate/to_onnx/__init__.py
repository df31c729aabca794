"""Translates a model of the `cntk` dialect into the `onnx` dialect."""

from __future__ import annotations

import numpy as np

from convertor.core.formats import Format
from convertor.core.options import Options
from convertor.core.report import Report
from convertor.dialects.cntk.deviations import deviations
from convertor.dialects.cntk.inference import infer_types
from convertor.dialects.cntk.interface import depends_on_time, name_axes, require_shapes
from convertor.dialects.cntk.loops import all_inputs
from convertor.dialects.cntk.training import turn_off_training
from convertor.dialects.onnx.builder import OPSET
from convertor.dialects.onnx.simplifying import drop_unused, fold_shapes, fuse_leaky_relus, fuse_neighbours
from convertor.ir import Graph, Model, Problem, components, prune, refusal, translate
from convertor.ir.walk import is_cycle
from convertor.passes.fold import fold_constants
from convertor.translate.to_onnx.ids import take_ids
from convertor.translate.to_onnx.lowering import EARLIER_NODES_HINT, Lowering
from convertor.translate.to_onnx.ports import lower_leaves, lower_outputs
from convertor.translate.to_onnx.rules.plugins import with_plugin_rules
from convertor.translate.to_onnx.saturation import mark_magnified
from convertor.translate.to_onnx.training.weights import hide_weights
from convertor.translate.to_onnx.transposes import cancel_transposes

_NODES_PER_UPDATE = 1000


def to_onnx(model: Model, format: Format, options: Options, report: Report) -> Model:
    """Translate a pruned, upgraded model whose inputs and outputs have their final names. This destroys it."""
    source = model.graph
    if not format.trainable and turn_off_training(source):
        prune(source)
        report.note("turned Keras' training switch off, as its predict() does")
    require_shapes(source.inputs)
    name_axes(source)
    problems = infer_types(source) + deviations(source)
    timed = depends_on_time(source)
    hidden = hide_weights(source) if format.trainable and not problems else None
    if not problems:
        fold_constants(source)
        take_ids(source, options.sparse_as_ids, report)
        if timed:
            from convertor.translate.to_onnx.sequences import simplify_sequences

            simplify_sequences(source, options, report, hidden)
        elif hidden is None:
            mark_magnified(source)
    graph, modes = Graph(name=source.name or "model"), {"timed": timed, "stateful": options.stateful and not problems}
    training = None
    if hidden is not None:
        from convertor.translate.to_onnx.training.lowering import TrainingLowering

        training = TrainingLowering(graph, report, hidden, **modes)
    b = training or Lowering(graph, report, **modes)
    b.rules = with_plugin_rules(b.rules, source)
    b.reserve_names(value.label for value in source.values())
    lower_leaves(b, source, ragged=options.ragged)
    b.symbols.update(training.weight_operands() if training else {})
    with np.errstate(over="ignore"):  # An attribute beyond the range of its node's type becomes infinite.
        problems += _lower_nodes(b, source, problems)
    if problems:
        raise refusal(problems, "cannot be converted to ONNX", EARLIER_NODES_HINT)
    lower_outputs(b, source)
    if training:
        training.finish()
    else:
        _tidy(b.graph)
    result = Model(b.graph, "onnx", opsets={"": OPSET})
    _forget_inner_types(b.graph)
    return result


def _lower_nodes(b: Lowering, source: Graph, known: list[Problem]) -> list[Problem]:
    faulty = {problem.node for problem in known}
    outputs, problems = set(source.outputs), []
    ordered = components(source.nodes, all_inputs)
    for done, component in enumerate(ordered):
        if done % _NODES_PER_UPDATE == 0:
            b.report.progress("translating", done, len(ordered))
        if is_cycle(component, all_inputs) and component[0].output.type is not None:
            from convertor.translate.to_onnx.scan import lower_loop

            problems += lower_loop(b, source, component, outputs)
        else:
            problems += translate(source, b.rules, b, nodes=[node for node in component if node not in faulty])
    return problems


def _tidy(graph: Graph) -> None:
    """Drop what nothing reads, store the shapes that are fixed, and give each Conv and Gemm its bias."""
    drop_unused(graph)
    fold_shapes(graph)
    for each in graph.all_graphs():
        cancel_transposes(each)
        fuse_neighbours(each)
        fuse_leaky_relus(each)
    drop_unused(graph)


def _forget_inner_types(graph: Graph) -> None:
    """Clear the partial types that the lowering recorded, so that later steps infer complete ones."""
    roots = graph.roots()
    for node in graph.all_nodes():
        for value in node.results:
            if value not in roots:
                value.type = None
