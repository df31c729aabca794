"""Any `cntk` model → one in the vocabulary of the newest v1 version, as if it had been read from such a file."""

from __future__ import annotations

from typing import Any

from convertor import Report
from convertor.ir import Graph, Model, Value
from convertor_cntk_v1.naming import name_interface, name_values
from convertor_cntk_v1.records import INPUTS, PARAMETERS
from convertor_cntk_v1.rewriting.driver import rewrite
from convertor_cntk_v1.roots import prediction
from convertor_cntk_v1.stored import KEY, NEWEST_VERSION, PRECISION_NAMES, StoredRecord, folded, stored_record

_TRAINING_SETTINGS = ("time constant", "blend constant", "count", "memory limit", "seed", "offset")
_PRECOMPUTED = "cntk.precomputed"


def renew(model: Model, report: Report) -> None:
    graph = model.graph
    name_interface(graph)
    columns = _taken_for_columns(graph)
    builder = rewrite(graph, report)
    extras = {value: _extras(value, value in builder.made) for value in graph.values()}
    rows = {value for value in _taken_for_columns(graph, ignoring_uids=True) if value not in columns}
    name_values(graph, builder.made, with_uid=rows)
    for position, value in enumerate(sorted(extras, key=lambda value: folded(value.name))):
        operation = value.producer.op if value.producer else PARAMETERS[0] if value.tensor else INPUTS[0]
        record = StoredRecord(position, PRECISION_NAMES[builder.dtype], operation, value.name, extras[value])
        (value.producer or value).private = {KEY: record}
        value.metadata.pop(_PRECOMPUTED, None)
    if prediction(graph, graph.groups) != graph.outputs:
        graph.groups["outputs"] = list(graph.outputs)
    graph.private.pop(KEY, None)
    model.opsets = {"": NEWEST_VERSION}


def _taken_for_columns(graph: Graph, ignoring_uids: bool = False) -> set[Value]:
    """The outputs whose leading axis of size 1 is taken for a bias's, and not exported. A uid prevents that."""
    shapes = {value.tensor.shape for value in graph.parameters if value.tensor}
    return {
        value
        for value in graph.outputs
        if (shape := getattr(value.type, "shape", None)) in shapes and len(shape) == 2 and shape[0] == 1
        if ignoring_uids or not value.uid
    }


def _extras(value: Value, is_helper: bool) -> dict[str, Any]:
    """What still holds of the record that the value was read from."""
    record = stored_record(value)
    if value.tensor is not None:
        return {"learning rate": 0.0 if is_helper else _learning_rate(value, record)}
    if record is None or (value.producer and value.producer.op != record.operation):
        return {}
    kept = _TRAINING_SETTINGS if value.producer else ("learning rate",)
    return {name: record.extras[name] for name in kept if name in record.extras}


def _learning_rate(parameter: Value, record: StoredRecord | None) -> float:
    if _PRECOMPUTED in parameter.metadata or any(
        use.node.op == "BatchNormalization" and use.position >= 3 for use in parameter.uses
    ):
        return 0.0
    if record is not None:
        return float(record.extras.get("learning rate", record.extras.get("trainable", False)))
    if parameter.uid:  # CNTK v2 makes a uid from the kind of variable.
        return float(not parameter.uid.startswith("Constant"))
    return float(parameter.tensor_type.dims != ())
