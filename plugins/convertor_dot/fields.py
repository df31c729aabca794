"""The DOT attributes that store the model. Those that only affect the picture are in styles.py."""

from __future__ import annotations

from collections.abc import Mapping

from convertor.ir import GROUPS, Model, Node, Value
from convertor_dot.literals import elements_text, keywords_text, literal, type_text
from convertor_dot.schema import SAME_AS_OUTPUTS, escape, value_field

_MOST_INTEGERS = 16


def graph_fields(model: Model, references: Mapping[Value, str]) -> dict[str, str]:
    graph = model.graph
    fields = {
        "dialect": model.dialect,
        "opsets": literal(model.opsets) if model.opsets else "",
        "outputs": " ".join(references[value] for value in graph.outputs),
    }
    for group in GROUPS:
        members = graph.groups.get(group, [])
        follows = group == "outputs" and members and members == graph.outputs
        fields[f"group_{group}"] = SAME_AS_OUTPUTS if follows else " ".join(references[value] for value in members)
    return fields | {
        "graph_name": escape(graph.name),
        "graph_doc": escape(graph.doc),
        "graph_metadata": keywords_text(graph.metadata),
        "model_doc": escape(model.doc),
        "model_metadata": keywords_text(model.metadata),
    }


def leaf_fields(value: Value, key: str | None, is_input: bool) -> dict[str, str]:
    """An input, a parameter (it has a `key` among the weights), or an input with a default."""
    kind = "input" if key is None else "default" if is_input else "parameter"
    fields = {"kind": kind, **_value_fields(value, 0)}
    if value.tensor is not None and not is_input:
        fields["type"] = type_text(value.tensor.type)
    if (tensor := value.dense) and tensor.type == value.known_type:
        integers = "int" in tensor.dtype and tensor.size <= _MOST_INTEGERS
        if integers or tensor.size <= 1:
            fields["value"] = elements_text(tensor)
    if key is not None and key != value.label:
        fields["weights"] = escape(key)
    return fields


def node_fields(node: Node, dialect: str) -> dict[str, str]:
    fields = {"op": escape(node.op), "domain": escape(node.domain), "attributes": keywords_text(node.attributes)}
    for result, value in enumerate(node.outputs):
        if value is not None:
            fields |= _value_fields(value, result)
    usual_name = node.results[0].name if dialect == "cntk" and node.results else ""
    return fields | {
        "results": "" if len(node.outputs) == 1 else str(len(node.outputs)),
        "omitted_inputs": _omitted(node.inputs),
        "omitted_results": _omitted(node.outputs),
        "node_name": "" if node.name == usual_name else escape(node.name),
        "node_doc": escape(node.doc),
        "node_metadata": keywords_text(node.metadata),
    }


def _omitted(values: tuple[Value | None, ...]) -> str:
    return " ".join(str(position) for position, value in enumerate(values) if value is None)


def _value_fields(value: Value, result: int) -> dict[str, str]:
    axes = ""
    if (type := value.known_type) and type.batch:
        axes = "batch" if type.sequence is None else f"batch, {escape(type.sequence)}"
    fields = {
        "name": escape(value.name),
        "uid": escape(value.uid),
        "aliases": literal(value.aliases) if value.aliases else "",
        "type": type_text(value.type) if value.type else "",
        "axes": axes,
        "doc": escape(value.doc),
        "metadata": keywords_text(value.metadata),
    }
    return {value_field(name, result): text for name, text in fields.items()}
