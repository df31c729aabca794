"""What the reader keeps, under `private[KEY]`, so that the writer can give back the same bytes."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from convertor.ir import DType, Value

KEY = "cntk-v1"
NEWEST_VERSION = 31
UNKNOWN_DOMAIN = "cntk-v1"
"""The domain of an operation with no known v1 record, so that it is not taken for a built-in one."""

PRECISIONS = {"float": DType.FLOAT32, "double": DType.FLOAT64, "half": DType.FLOAT16}
PRECISION_NAMES = {dtype: name for name, dtype in PRECISIONS.items()}

OUTSIDE_BMP = re.compile("[\U00010000-\U0010ffff]")
"""Characters such as emoji. CNTK on Linux reads their UTF-16 surrogates as two characters, and then fails."""

_V2_NAME = re.compile("__v2libuid__(.+?)__v2libname__(.*)", re.DOTALL)


class StoredRecord(NamedTuple):
    """Kept on a node, input or parameter. `precision` is the tag; a Cast's may be "result,operand"."""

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


def stored_record(value: Value) -> StoredRecord | None:
    record: StoredRecord | None = (value.producer or value).private.get(KEY)
    return record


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
