"""What a model remembers of the ONNX file that it came from, in `private`."""

from __future__ import annotations

from dataclasses import dataclass

from onnx import ModelProto, ValueInfoProto

from convertor.ir import Type


@dataclass(frozen=True, slots=True)
class Origin:
    """`rest` has the fields that the IR has no place for. `trained` names the values that its training info uses."""

    rest: ModelProto
    opsets: dict[str, int]
    input_names: tuple[str, ...]
    trained: frozenset[str]


@dataclass(frozen=True, slots=True)
class Restatement:
    """A second description of a value, which differs from the first. It holds while the value has `type`."""

    message: ValueInfoProto
    type: Type | None
