"""The graph, a node or an edge as Graphviz has parsed it, with typed access to its attributes."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from difflib import get_close_matches
from typing import Any, TypeVar

from convertor import ConvertorError, Report
from convertor_dot.literals import parse_keywords
from convertor_dot.schema import Seal, unescape

_Parsed = TypeVar("_Parsed")

_GRAPHVIZ_ATTRIBUTES = frozenset(
    """
    URL arrowhead arrowsize arrowtail bb bgcolor center charset class clusterrank color colorscheme comment compound
    concentrate constraint decorate dir distortion dpi edgetooltip fillcolor fixedsize fontcolor fontname fontnames
    fontsize forcelabels gradientangle group head_lp headclip headlabel headport height href id image imagepath imagepos
    imagescale label labelangle labeldistance labelfloat labelfontcolor labelfontname labelfontsize labeljust labelloc
    landscape layer layers layout len lhead lheight lp ltail lwidth margin mclimit minlen newrank nodesep nojustify
    nslimit nslimit1 ordering orientation outputorder overlap pack packmode pad page pencolor penwidth peripheries pin
    pos rank rankdir ranksep ratio rects regular remincross resolution rotate samehead sametail searchsize seal sep
    shape shapefile sides size skew sortv splines style stylesheet tail_lp tailclip taillabel tailport target tooltip
    weight width xdotversion xlabel xlp
    """.split()  # noqa: SIM905
)


class Statement:
    """`subject` is what messages call it. It records which attributes were read, to warn of the others."""

    def __init__(self, subject: str, fields: Mapping[str, Any]) -> None:
        self.subject = subject
        self.fields = {name: text for name, text in fields.items() if isinstance(text, str) and text}
        self._asked: set[str] = set()

    @property
    def seal(self) -> Seal:
        """The checksums that it was written with."""
        return Seal.parse(self.raw("seal"))

    def raw(self, name: str) -> str:
        self._asked.add(name)
        return self.fields.get(name, "")

    def text(self, name: str) -> str:
        return unescape(self.raw(name))

    def parsed(self, name: str, parse: Callable[[str], _Parsed]) -> _Parsed | None:
        if not (text := self.raw(name)):
            return None
        try:
            return parse(text)
        # The last two are how Python's parser gives up on deep nesting.
        except (ValueError, TypeError, ArithmeticError, RecursionError, MemoryError) as error:
            shown = text if len(text) <= 60 else f"{text[:60]}..."
            raise self.error(f'{name}="{shown}" cannot be read: {str(error)[:200] or "too deeply nested"}') from error

    def number(self, name: str) -> int | None:
        return self.parsed(name, _whole_number)

    def numbers(self, name: str) -> set[int]:
        return self.parsed(name, lambda text: set(map(_whole_number, words(text)))) or set()

    def metadata(self, name: str) -> dict[str, str]:
        return self.parsed(name, _metadata) or {}

    def error(self, message: str, hint: str | None = None) -> ConvertorError:
        return ConvertorError(f"{self.subject}: {message}", hint)

    def warn_of_unread(self, report: Report, advice: str = "") -> None:
        for name in sorted(self.fields.keys() - self._asked - _GRAPHVIZ_ATTRIBUTES):
            if not name.startswith("_"):
                near = get_close_matches(name.lower(), sorted(self._asked), 1, 0.8)
                hint = f"; did you mean {near[0]!r}?" if near else advice
                report.warn(f"{self.subject}: {name!r} has no effect{hint}")


def words(text: str) -> list[str]:
    return text.replace(",", " ").split()


def _whole_number(text: str) -> int:
    if not text.strip().isdecimal() or len(text) > 6:
        raise ValueError("it must be a whole number from 0 to 999999")
    return int(text)


def _metadata(text: str) -> dict[str, str]:
    entries = parse_keywords(text)
    if not all(isinstance(value, str) for value in entries.values()):
        raise ValueError("each value must be text")
    return entries
