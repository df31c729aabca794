"""`cntk` → `onnx`."""

from __future__ import annotations

from convertor.dialects.cntk.inference import infer_types
from convertor.dialects.cntk.interface import depends_on_time, exported_shape
from convertor.dialects.cntk.problems import Problem, refusal
from convertor.dialects.cntk.shapes import BATCH
from convertor.dialects.onnx.runtime_gaps import bridge_runtime_gaps
from convertor.errors import ConvertorError
from convertor.ir import Graph, Model, Shape, TensorType, Value, sorted_nodes
from convertor.options import Options
from convertor.passes.fold import fold_constants
from convertor.report import Report
from convertor.translate.to_onnx.lowering import Lowering
from convertor.translate.to_onnx.nodes import Operands, lower_node
from convertor.translate.to_onnx.operand import Operand
from convertor.translate.to_onnx.tidying import forget_inner_types, tidy

LOWEST_OPSET = 18


def to_onnx(model: Model, options: Options, report: Report) -> Model:
    """Translate a pruned, upgraded model whose inputs and outputs have their final names. It is used up."""
    opset = _checked_opset(options.opset)
    source = model.graph
    problems = infer_types(source)
    if not problems:
        fold_constants(source)
    b = Lowering(Graph(name=source.name or "model"), report, timed=depends_on_time(source))
    operands = _lower_leaves(b, source)
    faulty = {problem.node for problem in problems}
    for node in sorted_nodes(source.nodes):
        if node not in faulty:
            problems += lower_node(b, node, operands)
    if problems:
        raise _refusal(problems)
    _lower_outputs(b, source, operands)
    tidy(b.graph)
    result = Model(b.graph, "onnx", opsets={"": opset})
    bridge_runtime_gaps(result, report)
    forget_inner_types(b.graph)
    return result


def _checked_opset(opset: int | None) -> int:
    from onnx.defs import onnx_opset_version

    if opset is not None and not LOWEST_OPSET <= opset <= onnx_opset_version():
        raise ConvertorError(
            f"opset {opset} cannot be written", f"choose from {LOWEST_OPSET} to {onnx_opset_version()}"
        )
    return opset or LOWEST_OPSET


def _refusal(problems: list[Problem]) -> ConvertorError:
    return refusal(problems, "cannot be converted to ONNX", "--outputs exports nodes that come earlier")


def _dynamic_dims(b: Lowering, type: TensorType) -> Shape:
    return (BATCH, type.sequence)[: b.lead_of(type)]


def _lower_leaves(b: Lowering, source: Graph) -> Operands:
    operands: Operands = {}
    for value in source.inputs:
        type = value.tensor_type
        if type.shape is None:
            raise ConvertorError(f"the shape of input {value.label!r} is not in the file")
        b.graph.inputs.append(Value(value.label, TensorType(type.dtype, _dynamic_dims(b, type) + type.dims)))
        operands[value] = Operand(b.graph.inputs[-1], type, b.lead_of(type), type.dims)
    for value in source.parameters:
        if value.tensor is not None:
            parameter = b.graph.add_parameter(value.label, value.tensor)
            operands[value] = Operand(parameter, value.tensor_type, 0, value.tensor.shape)
    return operands


def _lower_outputs(b: Lowering, source: Graph, operands: Operands) -> None:
    # A tensor turned into a batch may have another number of samples than the inputs.
    own_batch = any(
        node.op == "ToBatchAxisNode" and node.operands[0].tensor_type.dims[0] != BATCH for node in source.nodes
    )
    results: dict[Value, None] = {}
    for value in source.outputs:
        b.scope, shape = value.label, exported_shape(source, value)
        result = b.shaped(operands[value], shape)
        if result.producer is None or result in results:
            result = b.Identity(result)
        dims = _dynamic_dims(b, value.tensor_type) + shape
        result.name = value.label
        result.type = TensorType(value.tensor_type.dtype, tuple(None if own_batch and n == BATCH else n for n in dims))
        results[result] = None
    b.graph.outputs += results
    exported = dict(zip([*source.inputs, *source.outputs], [*b.graph.inputs, *results], strict=True))
    for group, members in source.groups.items():
        if surviving := [exported[value] for value in members if value in exported]:
            b.graph.groups[group] = surviving
