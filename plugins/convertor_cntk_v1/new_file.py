"""Rewrites any `cntk` model with the nodes, names and record fields of a v1 file."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from convertor import ConvertorError, Report
from convertor.cntk import (
    LEARNING_RATE,
    Builder,
    decompose,
    exported_shape,
    infer_types,
    learning_rate,
    shape_placeholders,
)
from convertor.ir import DType, Graph, Model, Node, Value
from convertor_cntk_v1.names import name_interface, name_values, rename_sequence_axes
from convertor_cntk_v1.records import INPUTS, PARAMETERS
from convertor_cntk_v1.stored import (
    KEY,
    NEWEST_VERSION,
    PRECISION_NAMES,
    StoredRecord,
    prediction,
    stored_record,
)
from convertor_cntk_v1.versions import give_version

_TRAINING_SETTINGS = ("time constant", "blend constant", "count", "memory limit", "seed", "offset")
_V2_HINT = "try -t cntk-v2, which holds more kinds of nodes, and free sizes"


def rewrite_for_new_file(model: Model, version: int | None, report: Report) -> None:
    """Without a `version`, the model gets the oldest one that holds it."""
    graph = model.graph
    name_interface(graph, report)
    shape_placeholders(graph)
    rename_sequence_axes(graph)
    faults = {node.output: error for node, error in infer_types(graph)}
    b = Builder(graph, _unify_precision(graph, report), report)
    flattened = _exported_flat(graph, graph.parameters)
    faults |= {value: error for value in graph.inputs if (error := _input_error(value))}
    _widen_scalar_inputs(b, [value for value in graph.inputs if value not in faults])
    add_sample_counts(b, graph.nodes)
    try:
        helpers = b.added | decompose(graph, faults, report, "a CNTK v1 file", is_native=is_loadable_rnn_stack)
    except ConvertorError as error:
        error.hint = "; or ".join(filter(None, [error.hint, _V2_HINT]))
        raise
    needing_uid = _keep_exported_shapes(b, flattened)
    axis = default_axis(graph, version or NEWEST_VERSION)
    extras = {value: _extras(value, axis) for value in graph.values()}
    name_values(graph, helpers, with_uid=needing_uid)
    # CNTK sorted the records by name, but takes any order. This order keeps that of the inputs.
    for position, value in enumerate(extras):
        record = StoredRecord(position, PRECISION_NAMES[b.dtype], operation_of(value), value.name, extras[value])
        value.private = {KEY: record}
        value.metadata.pop(LEARNING_RATE, None)
    if any(value.uid for value in graph.outputs) or prediction(graph, graph.groups) != graph.outputs:
        graph.groups["outputs"] = list(graph.outputs)
    graph.private.pop(KEY, None)
    give_version(model, list(graph.nodes), version)


def _unify_precision(graph: Graph, report: Report) -> DType:
    """Bring a typed graph to the highest precision that it computes in. CNTK loads no v1 file that mixes them."""
    typed = {value: type for value in graph.values() if (type := value.known_type)}
    used = {type.dtype for value, type in typed.items() if value.tensor is None and type.dtype}
    dtype = DType.FLOAT64 if DType.FLOAT64 in used else DType.FLOAT32
    if others := used - {dtype}:
        report.warn(
            "CNTK 2.7 loads a v1 file only if it is float32 or float64 throughout, so what was "
            f"{' or '.join(sorted(others))} is now {dtype}, inputs and outputs included"
        )
    for value, type in typed.items():
        value.type = replace(type, dtype=dtype)
        if value.tensor is not None:
            value.tensor = value.tensor.to_dense().astype(dtype)
    return dtype


def operation_of(value: Value) -> str:
    return value.producer.op if value.producer else PARAMETERS[0] if value.tensor else INPUTS[0]


def default_axis(graph: Graph, version: int) -> str:
    """CNTK v2 takes only "*" for its default axis, where `cntk.exe` wrote no name. Before version 8 none is stored."""
    return "*" if version >= 8 and any(value.uid for value in graph.inputs) else ""


def is_loadable_rnn_stack(node: Node) -> bool:
    """A v1 file keeps cuDNN's stack for a GPU to run. CNTK's loader takes it only with vectors, and only over time."""
    is_stack = node.op == "OptimizedRNNStack" and not node.domain
    return is_stack and node.attributes.get("over_time", True) and len(node.operands[1].tensor_type.dims) == 1


def _input_error(value: Value) -> ConvertorError | None:
    type = value.known_type
    if type is None or type.shape is None:
        return ConvertorError("its shape is unknown")
    if not type.batch:
        return ConvertorError("it has no batch axis, which every input of a v1 file has")
    if value.fixed_shape is None:
        flags = " ".join(f"--dim {size}=N" for size in dict.fromkeys(type.shape) if isinstance(size, str))
        return ConvertorError(f"it is {type}, and a v1 file has only fixed sizes", f"fix them with {flags or '--dim'}")
    return None


def _widen_scalar_inputs(b: Builder, inputs: list[Value]) -> None:
    for value in inputs:
        if not value.tensor_type.shape:
            b.report.note(f"the input {value.label!r} now has the shape [1], since CNTK cannot load a scalar one")
            b.report.inputs = [
                replace(port, shape=(*(port.shape or ()), 1)) if port.name == value.label else port
                for port in b.report.inputs
            ]
            readers, value.type, b.label = list(value.uses), replace(value.tensor_type, shape=(1,)), value.label
            scalar = b.reshape(value, ()) if readers else value
            for node, position in readers:
                node.set_input(position, scalar)


def add_sample_counts(b: Builder, nodes: Iterable[Node]) -> None:
    """Before version 19, BatchNormalization kept the number of samples seen in its record. Now it is an input."""
    for node in nodes:
        if node.op == "BatchNormalization" and len(node.inputs) == 5 and (record := stored_record(node.output)):
            b.label = node.label
            node.inputs = [*node.inputs, b.filled((1,), record.extras.get("count", 1))]


def _exported_flat(graph: Graph, parameters: list[Value]) -> set[Value]:
    """The outputs that `exported_shape` would strip of a leading axis, if the graph had only these parameters."""
    view = Graph(inputs=graph.inputs, parameters=parameters)
    typed = [value for value in graph.outputs if value.shape]
    return {value for value in typed if exported_shape(view, value) != value.tensor_type.shape}


def _keep_exported_shapes(b: Builder, flattened: set[Value]) -> set[Value]:
    """Make the written file export the same output shapes as its source. Returns the outputs that need a uid for it."""
    graph = b.graph
    for value in graph.outputs:
        value.uid = ""
    # A parameter that only constant nodes read may be folded into another shape.
    biases = [value for value in graph.parameters if any(use.node.output.tensor_type.batch for use in value.uses)]
    without_bias = flattened - _exported_flat(graph, biases)
    for position, value in enumerate(graph.outputs):
        if value in without_bias:
            graph.outputs[position] = b.add("Reshape", value, name=value.name, shape=value.tensor_type.dims[1:])
    return _exported_flat(graph, graph.parameters) - flattened


def _extras(value: Value, axis: str) -> dict[str, Any]:
    """The fields of the value's record that are no attributes. Those of the record it was read from are kept."""
    record = stored_record(value)
    if value.tensor is not None:
        return {"learning rate": learning_rate(value)}
    if value.producer is None:
        return {"axis": axis, "learning rate": record.extras.get("learning rate", 0.0) if record else 0.0}
    if record is None or value.producer.op != record.operation:
        return {}
    return {name: record.extras[name] for name in _TRAINING_SETTINGS if name in record.extras}
