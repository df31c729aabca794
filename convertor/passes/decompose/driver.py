"""Applies the rules, and refuses or leaves out what has none."""

from __future__ import annotations

from dataclasses import replace

from convertor import ConvertorError, Report
from convertor.ir import Graph, Node, TensorType, Value, sorted_nodes
from convertor.passes.decompose import elementwise, normalization, products, reductions, windows  # noqa: F401
from convertor.dialects.cntk.builder import RULES, Builder, is_fixed, producer_of
from convertor_cntk_v1.precision import unify_precision
from convertor.passes.decompose.refusals import Faults, leave_out_or_refuse
from convertor.passes.decompose.sequences import find_reductions_over_time, reconcile_axes

_LOADED_AS_THEY_ARE = """
    Abs Acos Asin Cosh Cosine Exp Floor Log Negate Reciprocal RectifiedLinear Sigmoid StableSigmoid Sin Sinh Sqrt Tanh
    Pass StopGradient LabelsToGraph Dropout Softmax LogSoftmax Hardmax SumElements
    Plus Minus ElementTimes LogPlus Equal NotEqual Less LessEqual Greater GreaterEqual If Clip
    ReconcileDynamicAxis Where PackedIndex GatherPacked ScatterPacked
    SquareError CrossEntropyWithSoftmax Logistic ClassificationError
    LambdaRank NDCG1Eval ForwardBackward RandomSample RandomSampleInclusionFrequency
"""
LOADED_AS_THEY_ARE = frozenset(_LOADED_AS_THEY_ARE.split())


def rewrite(graph: Graph, faults: Faults, report: Report) -> Builder:
    """Change a typed graph, in which typing found `faults`. Every value that survives keeps its identity."""
    outputs = set(graph.outputs)
    loose = [node for node in graph.nodes if not any(each.uses or each in outputs for each in node.results)]
    roots = [value for node in loose for value in node.results]
    roots += [value for value in graph.parameters if not value.uses]
    b = Builder(graph, unify_precision(graph, report), report)
    find_reductions_over_time(graph)
    # Readers come first, so that a rule still finds the nodes before its own as they were.
    for node in reversed(sorted_nodes(graph.nodes)):
        if node.output not in faults and all(map(is_fixed, node.operands)) and node.output.type is not None:
            b.start(node.label)
            try:
                _rewrite_node(b, node)
            except ConvertorError as error:
                faults[node.output] = error
    for value in list(graph.inputs):
        try:
            _rewrite_input(b, value)
        except ConvertorError as error:
            faults[value] = error
    leave_out_or_refuse(graph, roots, faults, report)
    return b


def _rewrite_node(b: Builder, node: Node) -> None:
    if node.domain or not (node.op in RULES or node.op in LOADED_AS_THEY_ARE):
        raise ConvertorError("it has no form that CNTK 2.7 loads from a v1 file")
    reconcile_axes(b, node)
    if node.op in RULES:
        results, outputs = b.apply_rule(node), node.results
        b.graph.remove(node)
        for result, output in zip(results, outputs, strict=True):
            _put_in_place(b, result, output, node)


def _put_in_place(b: Builder, result: Value, output: Value, old: Node) -> None:
    if result not in b.made or result.producer is None:
        result = b.emit("Pass", result)
    for reader, position in list(result.uses):
        reader.set_input(position, output)
    node = producer_of(result)
    node.outputs, node.doc, node.metadata = [output], old.doc, old.metadata
    # The settings for training stay with the node of the same kind, even behind a Reshape.
    for each in (node, node.operands[0].producer if node.operands[0] in b.made else None):
        if each is not None and each.op == old.op:
            each.private = old.private


def _rewrite_input(b: Builder, value: Value) -> None:
    type = value.type
    if not isinstance(type, TensorType) or type.shape is None:
        raise ConvertorError("its shape is unknown")
    if not type.batch:
        raise ConvertorError("it has no batch axis, which every input of a v1 file has")
    if not is_fixed(value):
        flags = " ".join(f"--dim {size}=N" for size in dict.fromkeys(type.shape) if isinstance(size, str))
        raise ConvertorError(f"it is {type}, and a v1 file has only fixed sizes", f"fix them with {flags or '--dim'}")
    if not type.shape:
        b.report.note(f"the input {value.label!r} now has the shape [1], since CNTK cannot load a scalar one")
        readers, value.type = list(value.uses), replace(type, shape=(1,))
        b.start(value.label)
        scalar = b.reshape(value, ()) if readers else value
        for node, position in readers:
            node.set_input(position, scalar)
