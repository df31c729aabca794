"""The details of an ONNX source file that a faithful rewrite needs. They are kept in `private`."""

from __future__ import annotations

from typing import NamedTuple

from onnx import ModelProto, ValueInfoProto

from convertor.ir import Type


class Origin(NamedTuple):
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
