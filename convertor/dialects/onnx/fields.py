"""The small fields that many ONNX messages share, and the details of a source file that a faithful rewrite needs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

from google.protobuf.message import Message
from onnx import ModelProto, OperatorSetIdProto, StringStringEntryProto, ValueInfoProto

from convertor.core.errors import ConvertorError
from convertor.ir import Type

PRIVATE = "onnx"
"""The key in `private` for the fields of a message that the IR cannot represent."""

AnyMessage = TypeVar("AnyMessage", bound=Message)


class SourceFile(NamedTuple):
    """`message` is the file as it was parsed, and `rest` has those of its fields that the IR has no place for.

    `trained` names the values that the training info uses.
    """

    message: ModelProto
    rest: ModelProto
    opsets: dict[str, int]
    input_names: tuple[str, ...]
    trained: frozenset[str]


class Declaration(NamedTuple):
    """A ValueInfoProto that the value's type cannot reproduce. It is written back while the value still has `type`."""

    message: ValueInfoProto
    type: Type | None


def text(field: str | bytes) -> str:
    """A string field. Protobuf returns bytes where it is not UTF-8."""
    if isinstance(field, bytes):
        raise ConvertorError(f"the text {field[:60]!r} is not UTF-8")
    return field


def messages_in(root: Message) -> Iterator[Message]:
    pending = [root]
    while pending:
        yield (message := pending.pop())
        for field, content in message.ListFields():
            if field.message_type is not None:
                pending += [content] if isinstance(content, Message) else content


def domain_of(field: str) -> str:
    return "" if field == "ai.onnx" else text(field)


def part_of(message: AnyMessage, *names: str) -> AnyMessage:
    """A copy with only the named fields, none of which holds bytes."""
    kept = {field.name: content for field, content in message.ListFields() if field.name in names}
    return type(message)(**{name: text(each) if isinstance(each, bytes) else each for name, each in kept.items()})


def read_entries(entries: Iterable[StringStringEntryProto]) -> dict[str, str]:
    return {text(entry.key): text(entry.value) for entry in entries}


def read_opsets(opsets: Iterable[OperatorSetIdProto]) -> dict[str, int]:
    return {domain_of(opset.domain): opset.version for opset in opsets}


def write_opsets(opsets: Mapping[str, int], message: Any) -> None:
    for domain, version in opsets.items():
        message.opset_import.add(domain=domain, version=version)


def read_notes(message: Any, owner: Any) -> None:
    """Copy a message's doc string and metadata to its model, graph, node or value."""
    owner.doc = text(message.doc_string)
    if message.metadata_props:
        owner.metadata = read_entries(message.metadata_props)


def write_notes(owner: Any, message: Any) -> None:
    if owner.doc:
        message.doc_string = owner.doc
    for key, value in owner.metadata.items():
        message.metadata_props.add(key=key, value=value)
