"""What the reader keeps for the writer: records under `private[KEY]`, root groups, and training settings."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from convertor.cntk import LEARNING_RATE, training_setting
from convertor.ir import DType, Graph, Node, Tensor, Value

KEY = "cntk-v1"
NEWEST_VERSION = 31
UNKNOWN_DOMAIN = "cntk-v1"
"""The domain of an operation with no known v1 record, so that it is not taken for a built-in one."""

PRECISIONS = {"float": DType.FLOAT32, "double": DType.FLOAT64, "half": DType.FLOAT16}
PRECISION_NAMES = {dtype: name for name, dtype in PRECISIONS.items()}

OUTSIDE_BMP = re.compile("[\U00010000-\U0010ffff]")
"""Characters such as emoji. CNTK on Linux reads their UTF-16 surrogates as two characters, and then fails."""

SECTIONS = {
    "FeatureNodes": "features",
    "LabelNodes": "labels",
    "CriterionNodes": "criteria",
    "CriteriaNodes": "criteria",
    "NodesReqMultiSeqHandling": None,
    "EvalNodes": "evaluation",
    "OutputNodes": "outputs",
    "PairNodes": None,
}
"""In the order in which CNTK expects them. None marks the obsolete ones."""

_NODE_SETTINGS = {"time constant": "cntk.time_constant", "blend constant": "cntk.blend_constant"}
_V2_NAME = re.compile("__v2libuid__(.+?)__v2libname__(.*)", re.DOTALL)


class StoredRecord(NamedTuple):
    """Kept on a value, which outlasts its node. `precision` is the tag; a Cast's may be "result,operand"."""

    position: int
    precision: str
    operation: str
    name: str
    extras: Mapping[str, Any]


class Section(NamedTuple):
    """A root group's markers. `names` is kept only for the obsolete groups, which the graph does not hold."""

    begin: str
    end: str
    names: tuple[str, ...] = ()


class StoredFile(NamedTuple):
    """Kept on the graph. `outputs` and `output_group` hold positions of records, which a renaming does not change."""

    has_version: bool
    sections: tuple[Section, ...]
    outputs: tuple[int | None, ...]
    output_group: tuple[int | None, ...]
    undeclared_axes: frozenset[str]
    content: Tensor | None = None
    """The file's bytes, from which the writer gets the old nodes of a model that was upgraded."""


def stored_record(value: Value) -> StoredRecord | None:
    record: StoredRecord | None = value.private.get(KEY)
    return record


def stored_records(graph: Graph) -> dict[Value, StoredRecord]:
    return {value: record for value in graph.values() if (record := stored_record(value))}


def values_by_position(graph: Graph) -> dict[int, Value]:
    """The value of each record. A copy of a parameter has the same record, and does not count."""
    return {record.position: value for value, record in reversed(stored_records(graph).items())}


def positions(values: list[Value]) -> tuple[int | None, ...]:
    return tuple(record and record.position for record in map(stored_record, values))


def dtype_of(precision: str) -> DType:
    return PRECISIONS[precision.partition(",")[0]]


def split_name(stored: str) -> tuple[str, str]:
    """The name and the uid. Only a file that was saved from a v2 model has uids."""
    match = _V2_NAME.fullmatch(stored)
    return (match[2], match[1]) if match else (stored, "")


def joined_name(name: str, uid: str) -> str:
    return f"__v2libuid__{uid}__v2libname__{name}" if uid else name


def folded(name: str) -> str:
    """The key under which CNTK compares names: it ignores the case of ASCII letters."""
    return name.lower() if name.isascii() else name.encode("utf-8", "surrogatepass").lower().decode("latin-1")


def prediction(graph: Graph, groups: Mapping[str, list[Value]]) -> list[Value]:
    """The default outputs of a file with these nodes and `groups`."""
    outputs = list(groups.get("outputs", ()))
    if any(value.uid for node in graph.nodes for value in node.results):
        # Saved from a v2 model, the group lists only those outputs that another node reads too.
        training = {*groups.get("criteria", ()), *groups.get("evaluation", ())}
        ends = (node.output for node in graph.nodes if node.op != "DynamicAxis" and not node.output.uses)
        outputs += [value for value in ends if value not in training]
    elif not outputs:
        criteria = [value.producer for value in groups.get("criteria", ()) if value.producer]
        outputs = [value for node in criteria for value in node.operands if value.producer]
    return list(dict.fromkeys(outputs))


def settings_metadata(value: Value, extras: Mapping[str, Any], version: int) -> dict[str, str]:
    """The metadata for the node or parameter of a record that has these fields."""
    if value.tensor is None:
        # Before version 6, the field held an averaging factor and not a time constant.
        has_settings = "blend constant" in extras
        settings = {key: repr(extras[field]) for field, key in _NODE_SETTINGS.items()} if has_settings else {}
        if "time constant" in extras and version < 19:
            # Before version 13 it counted minibatches, each of which CNTK takes for 16 samples.
            settings["cntk.sample_count"] = str(extras.get("count", 1) * (16 if version < 13 else 1))
        return settings
    rate = float(extras.get("learning rate", extras.get("trainable", True)))
    is_default = rate == 1 and value.tensor.shape.count(1) < len(value.tensor.shape)
    return {} if is_default and not value.uid.startswith("Constant") else {LEARNING_RATE: repr(rate) if rate else "0"}


def with_settings(owner: Node | Value, extras: Mapping[str, Any]) -> Mapping[str, Any]:
    """The record's fields, updated from the metadata of its node or parameter."""
    if isinstance(owner, Node):
        given = {field: key for field, key in _NODE_SETTINGS.items() if key in owner.metadata}
        return {**extras, **{field: training_setting(owner, key, 0) for field, key in given.items()}}
    if LEARNING_RATE not in owner.metadata:
        return extras
    rate = training_setting(owner, LEARNING_RATE, 1)
    return extras if rate == extras.get("learning rate") else {**extras, "learning rate": rate, "trainable": rate != 0}
