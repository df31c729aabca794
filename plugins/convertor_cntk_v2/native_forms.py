"""Rewrites a graph until each of its nodes is a v2 primitive that the wanted release of CNTK runs on a CPU."""

from __future__ import annotations

from functools import partial
from typing import Any

from convertor import ConvertorError, Report
from convertor.cntk import Builder, decompose, exported_shape, infer_types, operator_of
from convertor.ir import DType, Graph, Node, prune
from convertor_cntk_v2.element_types import float_input_types, match_operands, unify_inputs
from convertor_cntk_v2.primitives import CODES, encode_attributes
from convertor_cntk_v2.releases import FIRST_STABLE, FIRST_VERSION_WITH_SAMPLE_COUNT, Release, release_needed
from convertor_cntk_v2.source_file import ROOT_GROUPS, SourceFile

_NORMALIZED = """
    BatchNormalization Convolution CosDistance Crop MaxUnpooling Pooling ReduceElements ROIPooling Times
    TransposeDimensions TransposeTimes
"""
_COMPOSED_FREELY = ("Atan", "Convolution", "EyeLikeOp", "Padding", "Slice", "Tan")
_COMPOSED_IF_NEEDED = ("Asinh", "Atanh", "ConstantOp", "ExponentialLinearUnit", "Gather", "OneHot", "Pow", "TopK")
"""Their compositions are larger or slower by far."""
_FIX_THE_SIZES = "fix the sizes with --dim"


def prepare(
    graph: Graph, origin: SourceFile | None, rewritten: set[Node], release: Release | None, report: Report
) -> dict[Node, Node]:
    """Change the graph in place. Returns the nodes whose stored functions are kept, which are none of `rewritten`.

    Each comes with its counterpart in the source's graph. Without a `release`, new nodes get their oldest forms.
    """
    if origin is None:
        _keep_prediction(graph, report)
    if origin is None or len(float_input_types(origin.graph)) < 2:
        unify_inputs(graph, report)
    problems = infer_types(graph)
    kept = origin.unchanged_nodes(graph) if origin else {}
    unchanged = {node: stored for node, stored in kept.items() if node not in rewritten}
    known_problems = origin.problems if origin else set()
    faults = {node.output: error for node, error in problems if unchanged.get(node) not in known_problems}
    b = Builder(graph, report=report)
    if origin is None:
        _shape_outputs(b)
    for node in graph.nodes:
        if node not in unchanged and _does_nothing(node):
            node.op, node.attributes = "Pass", {}
    decompose(
        graph, faults, report, "a CNTK v2 file", is_native=partial(_is_native, release=release), unchanged=unchanged
    )
    for node in list(graph.nodes):
        if node.output.type is not None:
            b.dtype = node.output.dtype or DType.FLOAT32
            match_operands(b, node, unchanged.get(node))
            if node not in unchanged:
                _fit_inputs(b, node, origin.version if origin else FIRST_STABLE.version)
    return unchanged


def needs_gpu(node: Node) -> bool:
    """Whether CNTK has no CPU kernel for the node."""
    dilation = node.attributes.get("dilation", ()) if node.op == "Convolution" else ()
    is_dilated = isinstance(dilation, tuple) and any(size != 1 for size in dilation)
    return not node.domain and (is_dilated or node.op == "OptimizedRNNStack")


def _keep_prediction(graph: Graph, report: Report) -> None:
    """A v2 file has no root groups. A criterion would be one more output, and its labels one more input."""
    if not graph.outputs:
        raise ConvertorError("the model names no output", "choose with --outputs")
    roots = [value for group in ROOT_GROUPS for value in graph.groups.get(group, []) if value not in graph.outputs]
    if left_out := list(dict.fromkeys(repr(value.label) for value in roots)):
        report.note(f"left out {', '.join(left_out)}; --outputs exports other nodes")
    prune(graph)


def _shape_outputs(b: Builder) -> None:
    """Give each output the shape that convertor reports for it, and a node, since CNTK evaluates no other output."""
    for position, value in enumerate(b.graph.outputs):
        if value.shape is not None:
            shape = exported_shape(b.graph, value)
            if shape != value.shape or value.producer is None:
                name = value.name if value not in b.graph.inputs else f"{value.label}_output"
                op, attributes = ("Pass", {}) if shape == value.shape else ("Reshape", {"shape": shape})
                b.graph.outputs[position] = b.add(op, value, name=name, **attributes)
                if value.producer:
                    value.name = value.producer.name = ""


def _does_nothing(node: Node) -> bool:
    """Whether it is a concatenation of one input or a reduction of no axis, for which CNTK has no primitive."""
    if node.domain or node.op not in ("RowStack", "ReduceElements") or node.output.type is None:
        return False
    if [node.output.type] != [value.type for value in node.operands]:
        return False
    op: Any = operator_of(node)
    return node.op == "RowStack" or not (op.finds_index or op.sample_axes(len(op.output_type.dims)))


def _is_native(node: Node, release: Release | None) -> bool:
    if node.domain or node.op not in CODES or needs_gpu(node):
        return False
    if node.op == "ReduceElements" and node.attributes.get("axes") and not node.attributes.get("keep_dims", True):
        return False  # CNTK's primitive reduces the wrong axes then. CNTK itself keeps them, and adds a Reshape.
    has_fixed_sizes = all(value.fixed_shape is not None for value in node.operands)
    if has_fixed_sizes and _needs_normalizing(node):
        return False
    if not has_fixed_sizes and (setting := _setting_that_needs_fixed_sizes(node)):
        raise ConvertorError(f"CNTK cannot run it with free sizes and {setting}", _FIX_THE_SIZES)
    has_groups = node.op == "Convolution" and node.attributes.get("groups", 1) > 1
    if has_groups and not _is_plain_grouped_convolution(node):
        return False
    try:
        needed = release_needed(CODES[node.op], encode_attributes(node, "", {}))
    except ConvertorError as error:
        if not has_fixed_sizes:
            raise ConvertorError(f"{error.message} with free sizes", _FIX_THE_SIZES) from None
        return False
    if needed <= (release or FIRST_STABLE) or not (has_fixed_sizes or has_groups):
        return True
    return not _is_worth_composing(node, is_needed=release is not None)


def _is_worth_composing(node: Node, *, is_needed: bool) -> bool:
    """Whether to replace a primitive by older ones."""
    if node.op == "EyeLikeOp" and node.output.tensor_type.batch:
        return False
    if node.op == "Slice" and min(node.attributes.get("strides") or [1]) < 0:  # It takes a node for each element.
        return is_needed
    return node.op in _COMPOSED_FREELY or (is_needed and node.op in _COMPOSED_IF_NEEDED)


def _needs_normalizing(node: Node) -> bool:
    """CNTK refuses or miscomputes some settings of these operators. Their rules give settings that work."""
    if node.op == "Gather":  # The backward pass crashes on a table that is a vector.
        return len(node.operands[1].tensor_type.dims) == 1
    if node.op in ("PastValue", "FutureValue"):
        x, state = node.operands[0].tensor_type, node.operands[-1].tensor_type
        return state.batch and state.shape != x.shape
    return node.op in _NORMALIZED.split() and not _is_plain_grouped_convolution(node)


def _setting_that_needs_fixed_sizes(node: Node) -> str | None:
    """The rules that avoid CNTK's faults need fixed sizes. Without them, these settings fail or give wrong numbers."""
    if node.op not in ("Convolution", "MaxUnpooling", "Pooling"):
        return None
    op: Any = operator_of(node)
    if any(op.lower_pad + op.upper_pad):
        return "explicit padding"
    if node.op == "Pooling" and op.ceil and any(op.auto_pad):
        return "padding as well as rounding up"
    if node.op == "Convolution" and any(size > 0 for size in (op.output_shape or ())[1:]):
        return "a fixed output size"
    return None


def _is_plain_grouped_convolution(node: Node) -> bool:
    """CNTK's CPU kernel for groups takes float32 images. It pads wrongly around an even window."""
    if node.op != "Convolution" or node.output.dtype is not DType.FLOAT32:
        return False
    op: Any = operator_of(node)
    if op.groups == 1 or op.window is None or len(op.window) != 3 or len(op.auto_pad) != 3 or op.auto_pad[0]:
        return False
    pads_evenly = all(size % 2 or not pads for size, pads in zip(op.window, op.auto_pad, strict=True))
    sizes = zip(op.window, op.input_types[1].dims, strict=True)
    fits = all(window <= size for window, size in sizes if isinstance(size, int))
    return pads_evenly and fits and not any(op.lower_pad + op.upper_pad)


def _fit_inputs(b: Builder, node: Node, version: int) -> None:
    """In v2, a delay's initial value and the sample count of batch normalization are always inputs."""
    if node.op in ("PastValue", "FutureValue") and len(node.inputs) == 1:
        node.inputs = [*node.inputs, b.number(node.attributes.pop("initial_value", 0.0))]
    elif node.op == "BatchNormalization" and version < FIRST_VERSION_WITH_SAMPLE_COUNT:
        node.inputs = node.inputs[:5]
    elif node.op == "BatchNormalization" and len(node.inputs) == 5:
        node.inputs = [*node.inputs, b.filled((), 1)]
