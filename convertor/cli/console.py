"""Everything that the command prints. Results go to standard output, all else to standard error."""

from __future__ import annotations

import io
import json
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from convertor.core.errors import ConvertorError

_COLOURS = {"error": "bold red", "warning": "yellow", "hint": "cyan"}


def printable(text: object) -> str:
    """Text in which a name from a model cannot act on the terminal."""
    return "".join(each if each.isprintable() else each.encode("unicode_escape").decode() for each in str(text))


def shape_text(shape: Sequence[int | str | None] | None) -> str:
    return "" if shape is None else f"[{', '.join('?' if size is None else str(size) for size in shape)}]"


def size_text(count: float) -> str:
    for unit in ("bytes", "kB", "MB"):
        if count < 1000:
            return f"{count:.{0 if unit == 'bytes' else 1}f} {unit}"
        count /= 1000
    return f"{count:.2f} GB"


def _cell_text(key: str, value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int | float) and key.endswith("share"):
        return f"{value:.1%}"
    if isinstance(value, tuple | list):
        return (" x " if all(isinstance(each, int) for each in value) else ", ").join(map(str, value))
    return "" if value is None else f"{value:.3g}" if isinstance(value, float) else str(value)


class Console:
    def __init__(self, *, quiet: bool = False) -> None:
        self.quiet = quiet
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")

    def line(self, text: str = "") -> None:
        if not self.quiet:
            print(printable(text))

    def table(self, rows: Iterable[Sequence[object]], indent: str = "") -> None:
        cells = [[printable(cell) for cell in row] for row in rows]
        widths = [min(max(map(len, column)), 60) for column in zip(*cells, strict=True)]
        for row in cells:
            self.line(indent + "  ".join(map(str.ljust, row, widths)).rstrip())

    def records(self, topic: str, rows: Sequence[Mapping[str, Any]]) -> None:
        """A table with a column for each key."""
        if keys := list(dict.fromkeys(key for row in rows for key in row)):
            self.line(topic)
            cells = ([_cell_text(key, row.get(key)) for key in keys] for row in rows)
            self.table([[key.replace("_", " ") for key in keys], *cells], "  ")

    def notes(self, messages: Iterable[str]) -> None:
        for message in messages:
            self.line(f"note: {message}")

    def json(self, data: Any) -> None:
        print(json.dumps(data, indent=2))

    def warnings(self, messages: Iterable[str]) -> None:
        for message in messages:
            self._diagnostic("warning", message)

    def error(self, error: ConvertorError) -> None:
        self._diagnostic("error", error.message)
        if error.hint:
            self._diagnostic("hint", error.hint)

    def _diagnostic(self, kind: str, message: str) -> None:
        text = "\n".join(map(printable, message.split("\n")))
        if sys.stderr.isatty():
            from rich.console import Console as Terminal
            from rich.text import Text

            Terminal(stderr=True, soft_wrap=True).print(Text.assemble((f"{kind}: ", _COLOURS[kind]), text))
        else:
            print(f"{kind}: {text}", file=sys.stderr)
