"""Splits text into `name = value` records and into the items of lists, by the rules of CNTK's `ConfigParser`.

A value in brackets stays text until somebody asks for it, so a network description is only checked for its brackets.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cache

from convertor_cntk_config.text import Span

DEEPEST_NESTING = 100
VARIABLE = re.compile(r"\$([A-Za-z_][\w.-]*)\$")

_CLOSING = {"[": "]", "{": "}", "(": ")", '"': '"'}
_BRACKET = re.compile(r'"[^"]*"|["\[\]{}()]')
_KEY = re.compile(r'[^=\[{("]*')
# A mark right after the opening bracket replaces the separator, as in (;C:\a;C:\b). A path's start does not.
_OWN_SEPARATOR = re.compile(rf"(?!\.[./\\]|\\\\|{VARIABLE.pattern})[`~!@$%^&*_\-+|:;,?.]")
_REPEATED = re.compile(r"(.*?)\*\s*(\d{1,9})", re.DOTALL)


def is_group(value: Span) -> bool:
    return value.first in ("[", "{", "(")


def records(span: Span) -> Iterator[tuple[Span, Span | None]]:
    """The names and values in a file or a block. A name that stands alone has no value."""
    for token in _tokens(span, ";"):
        text = token.source.text
        end = _KEY.match(text, token.start, token.end).end()  # type: ignore[union-attr]
        if end == token.end:
            yield token, None
        else:
            yield token.part(token.start, end), unquoted(token.part(end + (text[end] == "="), token.end))


def items(span: Span) -> Iterator[tuple[Span, int]]:
    """The items of `a:b*3` or `(a : b*3)`, each with its number of repeats."""
    # A block that stands alone is a list of one.
    for token in _tokens(span, ":", opens="("):
        if not is_group(token) and (repeated := _REPEATED.fullmatch(token.text)):
            yield token.part(token.start, token.start + repeated.end(1)), int(repeated[2])
        else:
            yield unquoted(token), 1


def unquoted(value: Span) -> Span:
    is_quoted = value.first == '"' and _end_of_group(value, value.start) == value.end
    return value.part(value.start + 1, value.end - 1) if is_quoted else value


def _tokens(span: Span, separator: str, opens: str = "[{(") -> Iterator[Span]:
    """A token ends at a separator, or with its first group. One level of the brackets in `opens` is entered."""
    text, position = span.source.text, span.start
    while match := _token_pattern(separator).match(text, position, span.end):
        start, position = match.span(1)
        if position < span.end and text[position] in _CLOSING:
            position = _end_of_group(span, position)
        elif start == position:
            return
        if text[start] not in opens:
            yield span.part(start, position)
        elif own := _OWN_SEPARATOR.match(text, start + 1):
            yield from _tokens(span.part(start + 2, position - 1), own[0], "")
        else:
            yield from _tokens(span.part(start + 1, position - 1), separator, "")


@cache
def _token_pattern(separator: str) -> re.Pattern[str]:
    separators = "," + re.escape(separator)
    plain = rf'[^\n{separators}\[{{("]*'
    return re.compile(rf"[\s{separators}]*(\w+\s*=\s*(?=[\[{{])|{plain})")


def _end_of_group(span: Span, start: int) -> int:
    """The offset after the bracket or quote that closes the one at `start`."""
    opened: list[Span] = []
    for match in _BRACKET.finditer(span.source.text, start, span.end):
        here = Span(span.source, *match.span())
        if match[0] == '"':
            raise here.error('a " is never closed', "look for a missing quote here or above; ` #` starts a comment")
        if match[0] in _CLOSING:
            opened.append(here)
            if len(opened) > DEEPEST_NESTING:
                raise here.error(f"brackets are nested deeper than the limit of {DEEPEST_NESTING}")
        elif here.first != '"' and match[0] != _CLOSING[(last := opened.pop()).first]:
            raise here.error(f"{match[0]} does not close the {last.first} of {last.place}")
        if not opened:
            return match.end()
    raise opened[-1].error(f"this {opened[-1].first} is never closed")
