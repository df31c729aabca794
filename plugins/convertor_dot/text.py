"""Any text as a DOT string, and back. DOT itself only knows the escape for a quote."""

from __future__ import annotations

import re
from collections.abc import Mapping

# Graphviz refuses a quoted string of more than 16 kB, but joins those with a + between.
_PIECE_LENGTH = 2000
_PIECE = re.compile(rf"(?:\\.|[^\\]){{1,{_PIECE_LENGTH}}}")
_ESCAPE = re.compile(r"\\(?:[\\nrt]|x[0-9a-f]{2}|u[0-9a-f]{4}|U00(?:0[0-9a-f]|10)[0-9a-f]{4})")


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
