"""Any `cntk` model → one in the vocabulary of the newest v1 version, as if it had been read from such a file."""

from __future__ import annotations

from typing import Any

from convertor import Report
from convertor.cntk import add_node, infer_types
from convertor.ir import Graph, Model, TensorType, Value
from convertor_cntk_v1.naming import name_interface, name_values, rename_sequence_axes
from convertor_cntk_v1.records import INPUTS, PARAMETERS
from convertor.dialects.cntk.builder import size_of
from convertor.passes.decompose.driver import rewrite
from convertor_cntk_v1.roots import prediction
from convertor_cntk_v1.stored import KEY, NEWEST_VERSION, PRECISION_NAMES, StoredRecord, stored_record

_TRAINING_SETTINGS = ("time constant", "blend constant", "count", "memory limit", "seed", "offset")
_PRECOMPUTED = "cntk.precomputed"


def renew(model: Model, report: Report) -> None:
    graph = model.graph
    name_interface(graph, report)
    rename_sequence_axes(graph)
    faults = {node.output: error for node, error in infer_types(graph)}
    columns = {value for value in _like_biases(graph, graph.parameters) if not value.uid}
    builder = rewrite(graph, faults, report)
    _keep_flat(graph, columns)
    # CNTK v2 takes only "*" for its default axis, where `cntk.exe` wrote no name.
    default_axis = "*" if any(value.uid for value in graph.inputs) else ""
    extras = {value: _extras(value, value in builder.made, default_axis) for value in graph.values()}
    name_values(graph, builder.made, with_uid=_like_biases(graph, graph.parameters) - columns)
    # CNTK sorted the records by name, but takes any order, and this one keeps that of the inputs.
    for position, value in enumerate(extras):
        operation = value.producer.op if value.producer else PARAMETERS[0] if value.tensor else INPUTS[0]
        record = StoredRecord(position, PRECISION_NAMES[builder.dtype], operation, value.name, extras[value])
        (value.producer or value).private = {KEY: record}
        value.metadata.pop(_PRECOMPUTED, None)
    if any(value.uid for value in graph.outputs) or prediction(graph, graph.groups) != graph.outputs:
        graph.groups["outputs"] = list(graph.outputs)
    graph.private.pop(KEY, None)
    model.opsets = {"": NEWEST_VERSION}


def _keep_flat(graph: Graph, columns: set[Value]) -> None:
    """Flatten those of the outputs whose bias is gone, or may be folded into another shape."""
    biases = [value for value in graph.parameters if any(use.node.output.tensor_type.batch for use in value.uses)]
    stranded = columns - _like_biases(graph, biases)
    for position, value in enumerate(graph.outputs):
        if value in stranded:
            graph.outputs[position] = add_node(graph, "Reshape", value, name=value.name, shape=(size_of(value),))


def _like_biases(graph: Graph, parameters: list[Value]) -> set[Value]:
    """The outputs whose leading axis of size 1 is taken for a bias's and is not exported, unless they have a uid."""
    if any((value.tensor_type.shape or ())[:-1] == (1,) for value in graph.inputs):  # Then the axis is the input's.
        return set()
    shapes: set[object] = {value.tensor.shape for value in parameters if value.tensor}
    types = {value: value.type for value in graph.outputs if isinstance(value.type, TensorType)}
    return {value for value, type in types.items() if type.batch and type.shape in shapes and type.dims[:-1] == (1,)}


def _extras(value: Value, is_helper: bool, default_axis: str) -> dict[str, Any]:
    """What still holds of the record that the value was read from."""
    record = stored_record(value)
    if value.tensor is not None:
        return {"learning rate": 0.0 if is_helper else _learning_rate(value, record)}
    if value.producer is None:
        return {"axis": default_axis, "learning rate": record.extras.get("learning rate", 0.0) if record else 0.0}
    if record is None or value.producer.op != record.operation:
        return {}
    return {name: record.extras[name] for name in _TRAINING_SETTINGS if name in record.extras}


def _learning_rate(parameter: Value, record: StoredRecord | None) -> float:
    if _PRECOMPUTED in parameter.metadata or any(
        use.node.op == "BatchNormalization" and use.position >= 3 for use in parameter.uses
    ):
        return 0.0
    if record is not None:
        return float(record.extras.get("learning rate", record.extras.get("trainable", False)))
    if parameter.uid:  # CNTK v2 makes a uid from the kind of variable.
        return float(not parameter.uid.startswith("Constant"))
    return float(size_of(parameter) > 1)
