"""Repairs the faults in a ModelProto that ONNX Runtime tolerates or once did, but that the IR cannot represent."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from onnx import AttributeProto, GraphProto, ModelProto, NodeProto

from convertor.core.errors import ConvertorError, listing
from convertor.dialects.onnx.attributes import FIELDS
from convertor.dialects.onnx.fields import messages_in
from convertor.dialects.onnx.tensors import ExternalData, read_tensor


def repair(message: ModelProto, external: ExternalData) -> list[str]:
    """Change the message to what ONNX Runtime takes it for, and return a warning for each kind of change."""
    warnings = []
    if texts := [repr(each[:40]) for each in dict.fromkeys(_escape_invalid_text(message))]:
        warnings.append(f"text that is not UTF-8 is now spelt with escapes such as \\xe9: {listing(texts)}")
    graphs = [each for each in messages_in(message) if isinstance(each, GraphProto)]
    if names := [repr(name) for graph in graphs for name in _drop_unreachable_initializers(graph)]:
        warnings.append(f"left out initializers that have no name, or whose name is defined again: {listing(names)}")
    if reasons := list(_drop_unused_malformed_initializers(message, external)):
        warnings.append(f"left out malformed initializers that nothing uses: {listing(reasons)}")
    if message.ir_version <= 3 and _state_attribute_types(message):
        warnings.append("attributes that state no type, as in the first ONNX files, now have that of their content")
    return warnings


def _state_attribute_types(model: ModelProto) -> bool:
    kinds: dict[str, Any] = {field: kind for kind, field in FIELDS.items()}
    untyped = [each for each in messages_in(model) if isinstance(each, AttributeProto) and not each.type]
    for each in untyped:  # One without content is an empty list.
        each.type = next((kinds[field.name] for field, _ in each.ListFields() if field.name in kinds), each.INTS)
    return bool(untyped)


def _escape_invalid_text(root: ModelProto) -> Iterator[bytes]:
    """Protobuf returns a string field as bytes if it is not UTF-8."""

    def escaped(item: str | bytes) -> str:
        return item if isinstance(item, str) else item.decode(errors="backslashreplace")

    for message in messages_in(root):
        for field, content in message.ListFields():
            if field.type == field.TYPE_STRING and isinstance(content, bytes):
                yield content
                setattr(message, field.name, escaped(content))
            elif field.type == field.TYPE_STRING and not isinstance(content, str):
                yield from (item for item in content if isinstance(item, bytes))
                content[:] = [escaped(item) for item in content]


def _drop_unreachable_initializers(graph: GraphProto) -> Iterator[str]:
    """Of several with one name, the last counts. A Constant node counts as a later one."""
    taken = {"", *(name for node in graph.node if node.op_type == "Constant" for name in node.output)}
    for index in reversed(range(len(graph.initializer))):
        if (name := graph.initializer[index].name) in taken:
            del graph.initializer[index]
            yield name
        taken.add(name)


def _drop_unused_malformed_initializers(model: ModelProto, external: ExternalData) -> Iterator[str]:
    messages, graph = list(messages_in(model)), model.graph
    used = {name for each in messages if isinstance(each, NodeProto) for name in each.input}
    used |= {port.name for each in messages if isinstance(each, GraphProto) for port in (*each.input, *each.output)}
    for index, tensor in reversed(list(enumerate(graph.initializer))):
        try:
            if tensor.name not in used:
                read_tensor(tensor, external)
        except ConvertorError as error:
            del graph.initializer[index]
            yield error.message
