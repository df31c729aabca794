"""The inputs and outputs of the ONNX graph."""

from __future__ import annotations

from dataclasses import replace

from convertor.core.errors import ConvertorError
from convertor.dialects.cntk.interface import exported_shape
from convertor.dialects.cntk.shapes import BATCH
from convertor.dialects.ports import lengths_name
from convertor.ir import DType, Graph, Shape, TensorType, Value
from convertor.translate.to_onnx.lowering import Lowering
from convertor.translate.to_onnx.operand import Operand


def lower_leaves(b: Lowering, source: Graph, *, ragged: bool) -> None:
    added = []
    for value in source.inputs:
        type = value.tensor_type
        port = Value(value.label, TensorType(type.dtype, _dynamic_dims(b, type) + type.dims))
        b.graph.inputs.append(port)
        b.symbols[value] = Operand(port, type, b.lead_of(type), type.dims)
        if b.timed and type.sequence and type.sequence not in b.time:
            if ragged:
                added.append(Value(lengths_name(value.label), TensorType(DType.INT64, (BATCH,))))
            b.time.define(type.sequence, port, added[-1] if ragged else None)
    _check_names(source, added, "--ragged")
    b.graph.inputs += added
    if ragged and not added:
        b.report.note("--ragged changes nothing, since no output depends on the length of an input")
    for value in source.parameters:
        if value.tensor is not None:
            parameter = b.graph.add_parameter(value.label, value.tensor)
            b.symbols[value] = Operand(parameter, value.tensor_type, 0, value.tensor.shape)


def lower_outputs(b: Lowering, source: Graph) -> None:
    # ToBatchAxisNode can make a batch whose size differs from the inputs'. Then the outputs' batch size is unknown.
    own_batch = any(
        node.op == "ToBatchAxisNode" and node.operands[0].tensor_type.dims[0] != BATCH for node in source.nodes
    )
    results: dict[Value, None] = {}
    for value in source.outputs:
        b.scope, shape = value.label, exported_shape(source, value)
        result = b.shaped(b.time.masked(b.symbols[value], 0), shape)
        if result.producer is None or result in results:
            result = b.Identity(result)
        dims = _dynamic_dims(b, value.tensor_type) + shape
        result.name = value.label
        result.type = TensorType(value.tensor_type.dtype, tuple(None if own_batch and n == BATCH else n for n in dims))
        if shape and shape[0] in b.time:  # Tells an unpacked sequence from a real one, for the way back to CNTK.
            denotations = tuple("DATA_FEATURE" * (axis == len(dims) - len(shape)) for axis in range(len(dims)))
            result.type = replace(result.type, axis_denotations=denotations)
        results[result] = None
    b.graph.outputs += results
    exported = {value: b.symbols[value].value for value in source.inputs}
    exported.update(zip(source.outputs, results, strict=True))
    for group, members in source.groups.items():
        if surviving := [exported[value] for value in members if value in exported]:
            b.graph.groups[group] = surviving
    if b.stream:
        inputs, outputs = b.stream.ports()
        _check_names(source, inputs + outputs, "--stateful")
        b.graph.inputs += inputs
        b.graph.outputs += outputs
        if not outputs:
            b.report.note("--stateful changes nothing, since the model keeps no state from one step to the next")


def _dynamic_dims(b: Lowering, type: TensorType) -> Shape:
    return (BATCH, type.sequence)[: b.lead_of(type)]


def _check_names(source: Graph, added: list[Value], flag: str) -> None:
    own = {value.label for value in (*source.inputs, *source.outputs)}
    if clash := next((value.name for value in added if value.name in own), None):
        raise ConvertorError(
            f"{flag} needs the name {clash!r}, which one of the model's inputs or outputs has",
            f"give that one another: --rename {clash}=NEW",
        )
