"""Which of ONNX's attribute types a Python value is written as."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np
from onnx import AttributeProto, defs

from convertor.core.errors import ConvertorError
from convertor.ir import AttributeRef, Graph, SparseTensor, Tensor, Type

FIELDS: dict[int, str] = {
    AttributeProto.INT: "i",
    AttributeProto.FLOAT: "f",
    AttributeProto.STRING: "s",
    AttributeProto.TENSOR: "t",
    AttributeProto.SPARSE_TENSOR: "sparse_tensor",
    AttributeProto.GRAPH: "g",
    AttributeProto.TYPE_PROTO: "tp",
    AttributeProto.INTS: "ints",
    AttributeProto.FLOATS: "floats",
    AttributeProto.STRINGS: "strings",
    AttributeProto.TENSORS: "tensors",
    AttributeProto.SPARSE_TENSORS: "sparse_tensors",
    AttributeProto.GRAPHS: "graphs",
    AttributeProto.TYPE_PROTOS: "type_protos",
}

_KINDS: list[tuple[Any, int, int]] = [
    (int | np.integer, AttributeProto.INT, AttributeProto.INTS),
    (float | np.floating, AttributeProto.FLOAT, AttributeProto.FLOATS),
    (str | bytes, AttributeProto.STRING, AttributeProto.STRINGS),
    (Tensor, AttributeProto.TENSOR, AttributeProto.TENSORS),
    (SparseTensor, AttributeProto.SPARSE_TENSOR, AttributeProto.SPARSE_TENSORS),
    (Graph, AttributeProto.GRAPH, AttributeProto.GRAPHS),
    (Type | None, AttributeProto.TYPE_PROTO, AttributeProto.TYPE_PROTOS),
]
ITEM_KINDS = {several: one for _, one, several in _KINDS}
"""For each kind of list, the kind of its items."""
_LIST_KINDS = {one: several for several, one in ITEM_KINDS.items()}


def kind_of(value: Any, expected: int | None) -> int:
    """The `AttributeProto` type of a value. `expected` decides it for an empty tuple, and for whole numbers."""
    if isinstance(value, AttributeRef):
        return AttributeProto.AttributeType.Value(value.kind.upper())
    if not isinstance(value, tuple | list):
        kind = _kind_of_class(value.__class__)
        return AttributeProto.FLOAT if (kind, expected) == (AttributeProto.INT, AttributeProto.FLOAT) else kind
    kinds = {_kind_of_class(each) for each in set(map(type, value))}
    if not kinds:
        return expected if expected in ITEM_KINDS else AttributeProto.INTS
    if AttributeProto.INT in kinds and (AttributeProto.FLOAT in kinds or expected == AttributeProto.FLOATS):
        kinds = kinds - {AttributeProto.INT} | {AttributeProto.FLOAT}
    if len(kinds) > 1:
        raise ConvertorError("ONNX has no list of mixed types")
    return _LIST_KINDS[kinds.pop()]


@cache
def _kind_of_class(cls: Any) -> int:
    for classes, kind, _ in _KINDS:
        if issubclass(cls, classes):
            return kind
    raise ConvertorError(f"ONNX has no attribute of the type {cls.__name__}")


@cache
def schema_kinds(op: str, domain: str, version: int) -> dict[str, int]:
    """The type of each attribute of a standard operator."""
    try:
        schema: Any = defs.get_schema(op, version, domain)
    except (defs.SchemaError, TypeError):  # TypeError: a version beyond 32 bits
        return {}
    return {name: attribute.type.value for name, attribute in schema.attributes.items()}
