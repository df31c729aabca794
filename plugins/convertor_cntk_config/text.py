"""A config's text without its comments, in which every piece knows its file and line."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from convertor import ConvertorError, DataSource, about

MOST_CHARACTERS = 1 << 20
MOST_FILES = 100

# CNTK looks only at a line's first #, even in quotes, and only after white space.
_COMMENT = re.compile(r"^((?:[^#\n]*[^\S\n])?)#.*", re.MULTILINE)


@dataclass(frozen=True, eq=False)
class Source:
    """A file, a --set, or what variables expanded to. `files` is the chain of includes that led to it."""

    text: str
    name: str
    files: tuple[Path, ...] = ()
    line_ends: Sequence[int] | None = None

    @property
    def whole(self) -> Span:
        return Span(self, 0, len(self.text))


@dataclass(frozen=True)
class Span:
    source: Source
    start: int
    end: int

    @property
    def text(self) -> str:
        return self.source.text[self.start : self.end]

    @property
    def first(self) -> str:
        return self.source.text[self.start : min(self.start + 1, self.end)]

    @property
    def place(self) -> str:
        name, ends = self.source.name, self.source.line_ends
        return name if ends is None else f"{name}, line {bisect_right(ends, self.start) + 1}"

    def part(self, start: int, end: int) -> Span:
        """The text between two offsets in the source, without the white space around it."""
        text = self.source.text[start:end]
        start += len(text) - len(text.lstrip())
        return Span(self.source, start, start + len(text.strip()))

    def replaced_by(self, text: str) -> Span:
        return replace(self.source, text=text, name=self.place, line_ends=None).whole

    def error(self, message: str, hint: str | None = None) -> ConvertorError:
        return ConvertorError(f"{self.place}: {message}", hint)


class Budget:
    """Counts the text that one config reads and expands, and refuses what is past the limits."""

    def __init__(self) -> None:
        self._characters = 0
        self._sources: dict[tuple[Path, ...], Source] = {}

    def spend(self, characters: int, where: Span) -> None:
        self._characters += characters
        if self._characters > MOST_CHARACTERS:
            raise where.error(
                f"with its includes and variables, the config is over the limit of {MOST_CHARACTERS >> 20} MiB"
            )

    def has_read(self, text: str) -> bool:
        return any(text.casefold() in source.text.casefold() for source in self._sources.values())

    def read(self, path: Path, included_at: Span | None = None) -> Span:
        where = included_at or Source("", str(path)).whole
        chain = (*where.source.files, path)
        if any(path.resolve() == outer.resolve() for outer in chain[:-1]):
            raise where.error(f"the includes form a cycle: {' -> '.join(map(str, chain))}")
        if chain not in self._sources:
            if len(self._sources) > MOST_FILES:
                raise where.error(f"the config includes more than the limit of {MOST_FILES} files")
            text = _read_text(path, where)
            self.spend(len(text), where)
            text = _COMMENT.sub(r"\1", text)
            self._sources[chain] = Source(text, str(path), chain, [each.end() for each in re.finditer("\n", text)])
        return self._sources[chain].whole


def _read_text(path: Path, where: Span) -> str:
    if path.exists() and not path.is_file():
        raise ConvertorError(
            f"{path}: it is not an ordinary file", "--config takes the file that cntk.exe got as configFile"
        )
    text = ""
    try:
        with about(path):
            for _, block in DataSource(path=path).blocks():
                if len(text := text + block.decode()) > MOST_CHARACTERS:
                    break
    except OSError as error:
        raise where.error(f"cannot read {path if where.source.files else 'it'}: {error.strerror}") from error
    return text
