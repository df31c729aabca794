"""What the writer and the reader agree on. docs/drawing.md describes each attribute."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple
from zlib import crc32

VERSION = 1
VERSION_FIELD = "convertor_format"
SAME_AS_OUTPUTS = "outputs"

_TYPE_FIELD = re.compile(r"(type|axes)\d*")


def value_field(name: str, result: int) -> str:
    """The attributes that describe a node's second result end in 1, and so on."""
    return f"{name}{result or ''}"


class Seal(NamedTuple):
    """Checksums of a node as it was written, from which the reader learns which of its parts were edited."""

    meaning: str = ""
    types: str = ""
    names: str = ""
    label: str = ""

    @classmethod
    def of(cls, fields: Mapping[str, str], sources: Iterable[str], opsets: str) -> Seal:
        meaning = [fields.get(name, "") for name in ("op", "domain", "attributes", "value", "results")]
        types = sorted(f"{name}={text}" for name, text in fields.items() if text and _TYPE_FIELD.fullmatch(name))
        parts = ([*meaning, *sources, opsets], types, [fields.get("name", "")], [fields.get("label", "")])
        return cls(*(f"{crc32(chr(0).join(texts).encode()):x}" for texts in parts))

    @classmethod
    def parse(cls, text: str) -> Seal:
        return cls(*text.split(".")[: len(cls._fields)])

    def __str__(self) -> str:
        return ".".join(self)
