"""What the writer and the reader agree on: the format's version, seals, and how any text becomes a DOT string."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple
from zlib import crc32

VERSION = 1
VERSION_FIELD = "convertor_format"
SAME_AS_OUTPUTS = "outputs"

# Graphviz refuses a quoted string of more than 16 kB, but joins those with a + between.
_PIECE_LENGTH = 2000
_PIECE = re.compile(rf"(?:\\.|[^\\]){{1,{_PIECE_LENGTH}}}")
_ESCAPE = re.compile(r"\\(?:[\\nrt]|x[0-9a-f]{2}|u[0-9a-f]{4}|U00(?:0[0-9a-f]|10)[0-9a-f]{4})")
_TYPE_FIELD = re.compile(r"(type|axes)\d*")


def value_field(name: str, result: int) -> str:
    """The attributes that describe a node's second result end in 1, and so on."""
    return f"{name}{result or ''}"


def reference(id: str, result: int) -> str:
    """How a seal or a list of outputs names a node's result: `n7`, or `n7:1` for its second."""
    return f"{id}:{result}" if result else id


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


def printable(text: str) -> str:
    """The text with Python's escapes in place of unprintable characters."""
    return text if text.isprintable() else "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


def escape(text: str) -> str:
    return printable(text.replace("\\", "\\\\"))


def unescape(text: str) -> str:
    """Undo `escape`. A backslash that starts no escape stands for itself."""
    return _ESCAPE.sub(lambda match: match[0].encode().decode("unicode_escape"), text)


def quote(escaped: str) -> str:
    """A DOT string that Graphviz reads as the given text, which is printable and has no lone backslash."""
    text = escaped.replace('"', '\\"')
    if len(text) > _PIECE_LENGTH:
        text = '" +\n      "'.join(_PIECE.findall(text))
    return f'"{text}"'


def assignments(fields: Mapping[str, str]) -> str:
    """An attribute list without its brackets. To Graphviz, an empty attribute is the same as none."""
    return ", ".join(f"{name}={quote(text)}" for name, text in fields.items() if text)
