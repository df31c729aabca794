"""Reads a CNTK v1 file literally: nodes keep the operations and attributes of the file's version."""

from __future__ import annotations

import re
from typing import Any

from convertor import ConvertorError, Report, Source
from convertor.cntk import USER_DOMAIN
from convertor.ir import DType, Graph, Model, Node, Tensor, TensorType, Value
from convertor_cntk_v1.codecs import sequence_axis
from convertor_cntk_v1.fields import Decoder
from convertor_cntk_v1.lookahead import Lookahead
from convertor_cntk_v1.matrices import DTYPES_BY_SIZE
from convertor_cntk_v1.primitives import NAMES, U64, Cursor, Malformed, pack_text
from convertor_cntk_v1.records import INPUTS, PARAMETERS, RECORDS, UNVERSIONED, USER_DEFINED
from convertor_cntk_v1.stored import (
    KEY,
    NEWEST_VERSION,
    PRECISION_NAMES,
    PRECISIONS,
    SECTIONS,
    UNKNOWN_DOMAIN,
    Section,
    StoredFile,
    StoredRecord,
    dtype_of,
    folded,
    positions,
    prediction,
    settings_metadata,
    split_name,
)

_TAGS = {*PRECISIONS, *(f"{result},{operand}" for result in PRECISIONS for operand in PRECISIONS)}
_MATRIX_HEAD = re.compile(pack_text("BMAT") + b"([\4\10])\0{7}")
_SMALLEST_NODE = 16
_NODES_PER_UPDATE = 1000


def read(source: Source) -> Model:
    return read_content(source.data, source.report)


def read_content(data: memoryview, report: Report) -> Model:
    cursor = Cursor(data)
    cursor.expect("BCN")
    has_version = cursor.skips("BVersion")
    version = _read_version(cursor) if has_version else 1
    count = U64.read(cursor)
    cursor.need(count * _SMALLEST_NODE, f"a list of {count} nodes")
    cursor.expect("BNodeList")
    network = _read_nodes(cursor, version, count, report)
    network.read_relations()
    sections = network.read_groups()
    cursor.expect("ECN")
    if cursor.offset < len(data):
        report.warn(f"{len(data) - cursor.offset} bytes after the end of the model were ignored")
    graph = network.graph
    graph.outputs = prediction(graph, graph.groups)
    undeclared = frozenset(axis for axis in network.axes if folded(axis) not in network.values)
    output_group = positions(graph.groups.get("outputs", []))
    content = Tensor.from_buffer(DType.UINT8, (cursor.offset,), data[: cursor.offset])
    graph.private[KEY] = StoredFile(has_version, sections, positions(graph.outputs), output_group, undeclared, content)
    return Model(graph, "cntk", opsets={"": version}, format_version=str(version))


def _read_version(cursor: Cursor) -> int:
    version: int = U64.read(cursor)
    cursor.expect("EVersion")
    if version > NEWEST_VERSION:
        raise ConvertorError(
            f"model version {version} is newer than {NEWEST_VERSION}, which the last CNTK (2.7) wrote",
            "the file comes from a modified CNTK, or is damaged",
        )
    if version == 0:
        raise ConvertorError("there is no model version 0; the file is damaged")
    return version


def _read_nodes(cursor: Cursor, version: int, count: int, report: Report) -> _Network:
    if version >= 7:
        return _Network(cursor, version, count, report, None)
    # These versions have no precision tags. A matrix gives the precision, or else the length of a delay's record does.
    if matrix := _MATRIX_HEAD.search(cursor.data, cursor.offset):
        return _Network(cursor, version, count, report, DTYPES_BY_SIZE[matrix[1][0]])
    start = cursor.offset
    try:
        return _Network(cursor, version, count, report, DType.FLOAT32)
    except Malformed as error:
        cursor.offset = start
        try:
            return _Network(cursor, version, count, report, DType.FLOAT64)
        except Malformed:
            raise error from None


class _Network:
    """The constructor reads the node list. `read_relations` and `read_groups` read the sections that follow."""

    def __init__(self, cursor: Cursor, version: int, count: int, report: Report, file_dtype: DType | None) -> None:
        self.cursor = cursor
        self.version = version
        self.lookahead = Lookahead(cursor.data, version, count)
        self.graph = Graph()
        self.values: dict[str, Value] = {}
        self.axes: set[str] = set()
        for index in range(count):
            self._read_record(index, file_dtype)
            if (index + 1) % _NODES_PER_UPDATE == 0:
                report.progress("reading", index + 1, count)
        cursor.expect("ENodeList")

    def _read_record(self, index: int, file_dtype: DType | None) -> None:
        cursor, name = self.cursor, None
        start = cursor.offset
        try:
            precision = PRECISION_NAMES[file_dtype] if file_dtype else cursor.text()
            if precision not in _TAGS:
                raise Malformed(start, f"{precision[:40]!r} is no precision; the file is damaged")
            operation, name = cursor.text(), cursor.text()
            if folded(name) in self.values:
                raise Malformed(start, "an earlier node has the same name")
            attributes, extras = self._read_payload(index, operation, dtype_of(precision))
        except Malformed as error:
            node = f"node {index + 1}" if name is None else f"node {name[:200]!r}"
            error.message = f"{node} (byte {error.offset}): {error.reason}"
            raise
        self.values[folded(name)] = self._add(StoredRecord(index, precision, operation, name, extras), attributes)

    def _read_payload(self, index: int, operation: str, dtype: DType) -> tuple[dict[str, Any], dict[str, Any]]:
        cursor, start = self.cursor, self.cursor.offset
        if operation not in RECORDS:
            payload = self._raw_payload(index, start)
            return {"payload": payload} if payload else {}, {}
        may_differ = operation in UNVERSIONED
        for guess in (False, True):
            cursor.offset = start
            fields = Decoder(cursor, self.version, dtype, guess)
            try:
                RECORDS[operation](fields)
            except Malformed:
                if not may_differ and (guess or not fields.guessed):
                    raise
                continue
            if not (fields.guessed or may_differ) or self.lookahead.record_follows(index, cursor.offset):
                return fields.attributes, fields.extras
        if may_differ:
            return {}, {"payload": self._raw_payload(index, start)}
        raise Malformed(start, f"no layout of {operation} fits its record; the file is damaged")

    def _raw_payload(self, index: int, start: int) -> bytes:
        self.cursor.offset = start
        return bytes(self.cursor.take(self.lookahead.next_record(index, start) - start, "a record"))

    def _add(self, record: StoredRecord, attributes: dict[str, Any]) -> Value:
        name, uid = split_name(record.name)
        value, operation = Value(name, uid=uid), record.operation
        if operation in INPUTS:
            axis = attributes.get("axis", "")
            self.axes.add(axis)
            dtype, sparse = dtype_of(record.precision), operation == "SparseInputValue"
            value.type = TensorType(dtype, attributes["shape"], batch=True, sequence=sequence_axis(axis), sparse=sparse)
            record = record._replace(extras={**record.extras, "axis": axis})
            self.graph.inputs.append(value)
        elif operation in PARAMETERS:
            value.tensor = attributes["tensor"]
            value.type = attributes["tensor"].type
            self.graph.parameters.append(value)
        else:
            domain = USER_DOMAIN if operation in USER_DEFINED else "" if operation in RECORDS else UNKNOWN_DOMAIN
            self.graph.add(Node(operation, (), [value], attributes, name=name, domain=domain))
        value.private[KEY] = record
        (value.producer or value).metadata.update(settings_metadata(value, record.extras, self.version))
        return value

    def _named(self, name: str, offset: int, referrer: str) -> Value:
        value = self.values.get(folded(name))
        if value is None:
            raise Malformed(offset, f"{referrer} refers to {name[:200]!r}, but no node has that name")
        return value

    def read_relations(self) -> None:
        cursor, related = self.cursor, set()
        cursor.expect("BRelation")
        for _ in self.values:
            start = cursor.offset
            value = self._named(cursor.text(), start, "the table of relations")
            referrer = f"node {value.label!r}"
            inputs = [self._named(name, start, referrer) for name in NAMES.read(cursor)]
            if value in related:
                raise Malformed(start, f"the table of relations lists {referrer} twice")
            related.add(value)
            if value.producer:
                value.producer.inputs = inputs
            elif inputs:
                raise Malformed(start, f"{referrer} is an input or a parameter, but reads other nodes")
        cursor.expect("ERelation")

    def read_groups(self) -> tuple[Section, ...]:
        cursor, sections = self.cursor, []
        cursor.expect("BRootNodes")
        for section, group in SECTIONS.items():
            start = cursor.offset
            if group not in self.graph.groups and cursor.skips(f"B{section}"):
                names = NAMES.read(cursor)
                spellings = [each for each in SECTIONS if group and SECTIONS[each] == group and each != section]
                end = next((each for each in spellings if cursor.skips(f"E{each}")), None)
                if end is None:
                    cursor.expect(f"E{section}")
                sections.append(Section(section, end or section, () if group else names))
                if group:
                    self.graph.groups[group] = [self._named(name, start, f"the group {section}") for name in names]
            elif group == "labels" and cursor.skips(f"E{section}"):
                sections.append(Section("", section))
        cursor.expect("ERootNodes")
        return tuple(sections)
