"""Rewrites an upgraded model for the version of the v1 file that it was read from. Only what was edited changes."""

from __future__ import annotations

from convertor import ConvertorError, Report
from convertor.cntk import LEARNING_RATE, Builder, decompose, infer_types, learning_rate, old_nodes
from convertor.ir import DType, Graph, Model, Node, Tensor, Value
from convertor_cntk_v1.names import name_new_values
from convertor_cntk_v1.new_file import add_sample_counts, default_axis, is_loadable_rnn_stack, operation_of
from convertor_cntk_v1.reader import read_content
from convertor_cntk_v1.records import INPUTS, PARAMETERS
from convertor_cntk_v1.stored import (
    KEY,
    PRECISION_NAMES,
    StoredRecord,
    stored_record,
    stored_records,
    values_by_position,
)
from convertor_cntk_v1.versions import give_version

_ALWAYS_RAN = """
    CrossEntropy DiagTimes KhatriRaoProduct LookupTable MatrixL1Reg MatrixL2Reg
    PerDimMeanVarDeNormalization PerDimMeanVarNormalization RowRepeat SumColumnElements
"""
_VARIANTS = ("has payload", "has wide seed")
"""Extras that tell builds of one version apart."""


def rewrite_for_own_file(model: Model, version: int, report: Report) -> None:
    graph = model.graph
    if stored := graph.private.get(KEY):
        original = read_content(stored.content.buffer(), Report())
    else:  # A DOT file keeps only the version.
        original = Model(Graph(), "cntk", opsets={"": version})
    faults = {node.output: error for node, error in infer_types(graph)}
    current, records = values_by_position(graph), stored_records(original.graph)
    counterparts = {value: current[record.position] for value, record in records.items() if record.position in current}
    old = old_nodes(graph, original, counterparts)
    helpers: dict[Value, str] = {}
    if edited := [node for node in graph.nodes if node not in old.unedited]:
        _require_one_precision(edited)
        b = Builder(graph, edited[0].output.dtype or DType.FLOAT32, report)
        add_sample_counts(b, edited)
        faults = {node.output: faults[node.output] for node in edited if node.output in faults}
        target = f"a version {version} file"
        helpers = b.added | decompose(graph, faults, report, target, is_native=_always_ran, unchanged=old.unedited)
    name_new_values(graph, helpers)
    _list_passed_outputs(graph)
    edited = [node for node in graph.nodes if node not in old.unedited]
    _update_records(graph, edited, list(records.values()), version)
    give_version(model, edited, version, old.restore, {record.operation for record in records.values()})
    _follow_precision(graph)


def _list_passed_outputs(graph: Graph) -> None:
    """An input or parameter that was chosen as an output is passed through a node, which takes its place."""
    passes = [value.producer for value in graph.outputs if value.producer and value.producer.op == "Pass"]
    passed = {node.operands[0]: node.output for node in passes if node.operands[0].producer is None}
    if group := graph.groups.get("outputs"):
        group[:] = [passed.get(value, value) for value in group]


def _always_ran(node: Node) -> bool:
    """Whether `cntk.exe` always ran the node. Composing it could take nodes that an old version lacks."""
    if node.op in ("Times", "TransposeTimes"):
        return node.operands[0].tensor is not None and node.attributes.get("input_rank_to_map") != -2
    if node.op == "BatchNormalization":
        return node.output.tensor_type.batch and all(value.dense for value in node.operands[1:])
    return node.op in _ALWAYS_RAN.split() or is_loadable_rnn_stack(node)


def _require_one_precision(edited: list[Node]) -> None:
    for node in edited:
        if node.op == "Cast" and node.output.dtype not in (None, *(value.dtype for value in node.operands)):
            raise ConvertorError(
                f"node {node.label!r} casts to {node.output.dtype}, but CNTK loads no v1 file that mixes precisions",
                "convert the whole model with --dtype, and without --keep-io-types",
            )


def _update_records(graph: Graph, edited: list[Node], originals: list[StoredRecord], version: int) -> None:
    """Give a record to each new value, in the layout that the file's others of its kind have."""
    layouts = {each.operation: {key: each.extras[key] for key in _VARIANTS if key in each.extras} for each in originals}
    layouts[INPUTS[0]] = {"axis": default_axis(graph, version)}
    new = [value for value in graph.inputs if not stored_record(value)] + [node.output for node in edited]
    new += [value for value in graph.parameters if not _has_own_record(value)]
    for position, value in enumerate(new, len(originals)):
        operation, record = operation_of(value), stored_record(value)
        if value.tensor is not None:
            value.metadata[LEARNING_RATE] = repr(learning_rate(value))
        if record is None or (value.producer and record.operation != operation):
            precision = PRECISION_NAMES.get(value.dtype or DType.FLOAT32, "float")
            place, name = (record.position, record.name) if record else (position, "")
            value.private[KEY] = StoredRecord(place, precision, operation, name, layouts.get(operation, {}))


def _has_own_record(parameter: Value) -> bool:
    return (record := stored_record(parameter)) is not None and record.operation in PARAMETERS


def _follow_precision(graph: Graph) -> None:
    """If --dtype changed the inputs and parameters, or removed the casts, give their type to every record."""
    dtypes = {value.dtype for value in (*graph.inputs, *graph.parameters)}
    if len(dtypes) != 1 or any(node.op == "Cast" for node in graph.nodes) or (dtype := dtypes.pop()) is None:
        return
    for value, record in stored_records(graph).items():
        value.private[KEY] = record._replace(precision=PRECISION_NAMES.get(dtype, record.precision))
    for node in graph.nodes:
        if isinstance(stored := node.attributes.get("value"), Tensor):
            node.attributes["value"] = stored.astype(dtype)
