"""Lists the records and root groups to write for a model whose nodes belong to one v1 version.

Every edit made since the model was read is either written or refused.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from convertor import ConvertorError, Report
from convertor.cntk import has_descriptions
from convertor.ir import DType, Graph, Model, Node, UniqueNames, Value, sorted_nodes
from convertor_cntk_v1.codecs import sequence_axis, stored_axis
from convertor_cntk_v1.records import INPUTS, PARAMETERS, RECORDS, USER_DEFINED
from convertor_cntk_v1.stored import (
    KEY,
    OUTSIDE_BMP,
    PRECISION_NAMES,
    SECTIONS,
    UNKNOWN_DOMAIN,
    Section,
    StoredFile,
    dtype_of,
    folded,
    joined_name,
    positions,
    prediction,
    split_name,
    stored_record,
    stored_records,
    with_settings,
)

_NEW_FILE = StoredFile(
    has_version=True,
    sections=tuple(Section(name, name) for name, group in SECTIONS.items() if group and name != "CriteriaNodes"),
    outputs=(),
    output_group=(),
    undeclared_axes=frozenset(),
)


class Entry(NamedTuple):
    precision: str
    operation: str
    name: str
    inputs: list[str]
    attributes: Mapping[str, Any]
    extras: Mapping[str, Any]

    @property
    def label(self) -> str:
        name, uid = split_name(self.name)
        return name or uid


class Listing(NamedTuple):
    version: int
    has_version: bool
    entries: list[Entry]
    sections: list[Section]


def list_model(model: Model, report: Report) -> Listing:
    graph, version = model.graph, model.opsets[""]
    stored: StoredFile = graph.private.get(KEY, _NEW_FILE)
    for node in graph.nodes:
        _check_node(node)
    values = graph.values()
    values.sort(key=lambda value: record.position if (record := stored_record(value)) else float("inf"))
    names, precisions = _names(values), _precisions(graph, version)
    entries = [_entry(value, names, precisions[value]) for value in values]
    entries += _missing_axes(entries, stored)
    if has_descriptions(model, graph.nodes):
        report.warn("a CNTK v1 file has no place for descriptions and metadata; they were left out")
    sections = _sections(_groups(graph, stored, report), stored, names)
    return Listing(version, stored.has_version or version > 1, entries, sections)


def _refusal(value: Value | Node, reason: str, hint: str | None = None) -> ConvertorError:
    return ConvertorError(f"node {value.label!r}: {reason}", hint)


def _check_node(node: Node) -> None:
    if node.op in RECORDS:
        has_record = node.op in USER_DEFINED or not (node.domain or node.op in INPUTS or node.op in PARAMETERS)
    else:
        has_record = node.domain == UNKNOWN_DOMAIN
    if not has_record:
        raise _refusal(node, f"a v1 file has no record for {node.op}")
    if None in node.inputs or len(node.outputs) != 1 or not node.results:
        raise _refusal(node, "a v1 record has one output, and no input that is left out")


def _names(values: list[Value]) -> dict[Value, str]:
    names = {value: joined_name(_name(value), value.uid) for value in values}
    taken = UniqueNames(fold=folded)
    for value, name in names.items():
        if "\0" in name or not name.encode("utf-16-le", "ignore").decode("utf-16-le") == name:
            raise _refusal(value, "a v1 file cannot hold that name")
        if OUTSIDE_BMP.search(name) and not ((record := stored_record(value)) and record.name == name):
            raise _refusal(value, "CNTK cannot load a v1 name with characters above U+FFFF", "rename it")
        if name and taken.claim(name) != name:
            raise _refusal(value, "another node has that name, and CNTK ignores the case of letters", "rename one")
    for value, name in names.items():
        if not name and not ((record := stored_record(value)) and not record.name):
            names[value] = taken.claim(value.producer.op if value.producer else "unnamed")
    return names


def _name(value: Value) -> str:
    """A record has one name for a node and its output. Either may have been renamed."""
    node, record = value.producer, stored_record(value)
    if node is None or node.name in ("", value.name):
        return value.name
    old_name = split_name(record.name)[0] if record else ""
    if old_name not in (node.name, value.name):
        raise _refusal(node, f"its output is named {value.name!r}, but a v1 file has one name for both")
    return node.name if value.name == old_name else value.name


def _precisions(graph: Graph, version: int) -> dict[Value, str]:
    """Each value's precision tag. A new node takes that of its operands, since CNTK cannot mix precisions."""
    tags = {value: record.precision for value, record in stored_records(graph).items()}
    as_read = set(tags)
    for value in (*graph.inputs, *graph.parameters):
        dtype = value.tensor.dtype if value.tensor else value.dtype
        if dtype not in PRECISION_NAMES:
            raise _refusal(value, f"a v1 file cannot hold {dtype or 'an unknown type'}")
        if tags.setdefault(value, PRECISION_NAMES[dtype]) != PRECISION_NAMES[dtype]:
            raise _refusal(value, f"it has become {dtype}, but the nodes around it are {dtype_of(tags[value])}")
    usual = next((PRECISION_NAMES[dtype_of(tag)] for tag in tags.values()), "float")
    for node in sorted_nodes(graph.nodes):
        if node.output not in tags:
            tag = next((PRECISION_NAMES[dtype_of(tags[value])] for value in node.operands if value in tags), usual)
            tags[node.output] = _cast_tag(node, tag) if node.op == "Cast" else tag
    for node in graph.nodes:
        for value in node.operands:
            is_new_edge = node.output not in as_read or value not in as_read
            if is_new_edge and node.op != "Cast" and dtype_of(tags[value]) != dtype_of(tags[node.output]):
                raise _refusal(node, f"it is {dtype_of(tags[node.output])}, unlike its input {value.label!r}")
    if version < 7 and len(dtypes := {dtype_of(tag) for tag in tags.values()}) > 1 - (DType.FLOAT16 in dtypes):
        raise ConvertorError(f"a version {version} file is float32 or float64 throughout")
    return tags


def _cast_tag(node: Node, operand: str) -> str:
    result = PRECISION_NAMES.get(node.attributes.get("dtype", ""), operand)
    return f"{result},{operand}" if "half" in (result, operand) and result != operand else result


def _entry(value: Value, names: dict[Value, str], precision: str) -> Entry:
    node, record = value.producer, stored_record(value)
    extras = record.extras if record else {}
    if node is not None:
        extras = with_settings(node, extras if record and record.operation == node.op else {})
        return Entry(precision, node.op, names[value], [names[each] for each in node.operands], node.attributes, extras)
    if value.tensor is not None:
        operation = record.operation if record and record.operation in PARAMETERS else PARAMETERS[0]
        attributes = {"shape": value.tensor.shape, "tensor": value.tensor}
        return Entry(precision, operation, names[value], [], attributes, with_settings(value, extras))
    type = value.known_type
    if type is None or not type.batch or type.shape is None:
        raise _refusal(value, "an input of a v1 file has a batch axis and a known shape")
    axis = extras.get("axis", "")
    axis = axis if sequence_axis(axis) == type.sequence else stored_axis(type.sequence)
    return Entry(precision, INPUTS[type.sparse], names[value], [], {"shape": type.shape, "axis": axis}, extras)


def _missing_axes(entries: list[Entry], stored: StoredFile) -> list[Entry]:
    """The DynamicAxis records to add. Inputs refer to one by name, so pruning or renaming may have removed it."""
    declared = {folded(name) for name in ("", *stored.undeclared_axes, *(entry.name for entry in entries))}
    wanted = {entry.attributes["axis"]: entry.precision for entry in entries if entry.operation in INPUTS}
    return [Entry(tag, "DynamicAxis", axis, [], {}, {}) for axis, tag in wanted.items() if folded(axis) not in declared]


def _groups(graph: Graph, stored: StoredFile, report: Report) -> dict[str, list[Value]]:
    """Root groups that make `graph.outputs` the file's default outputs. If only the groups were edited, they win."""
    outputs = list(dict.fromkeys(graph.outputs))
    if prediction(graph, graph.groups) == outputs:
        return graph.groups
    group = graph.groups.get("outputs", [])
    group_is_new = not set(positions(group)) <= set(stored.output_group)
    if positions(outputs) == stored.outputs:
        if positions(group) == stored.output_group:
            report.warn("the nodes or groups were changed, so the file's default outputs are no longer the same")
        return graph.groups
    if group_is_new and not set(group) <= set(outputs):
        raise ConvertorError("graph.outputs and the group 'outputs' were both changed, and differ")
    groups = {**graph.groups, "outputs": outputs}
    for value in prediction(graph, groups)[len(outputs) :]:
        hint = "add it to the outputs, or remove it with convertor.ir.prune"
        raise _refusal(value, "it is no output, but this file would make it one", hint)
    return groups


def _sections(groups: dict[str, list[Value]], stored: StoredFile, names: dict[Value, str]) -> list[Section]:
    as_read = {SECTIONS[section.end] or section.end: section for section in stored.sections}
    sections = {}
    for name, group in SECTIONS.items():
        key, members = group or name, groups.get(group or "", [])
        section = as_read.get(key)
        if members and not (section and section.begin):
            section = Section(name, name)
        if section and key not in sections:
            sections[key] = section._replace(names=tuple(names[value] for value in members)) if group else section
    return list(sections.values())
