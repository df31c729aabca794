"""Walks through a table: an archive of keys and objects, or a script file of keys and places."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import IO, NamedTuple

from convertor import ConvertorError, DataSource, about
from convertor.ir import Array
from convertor_kaldi import ARCHIVE, SCRIPT

Parser = Callable[[IO[bytes]], Array]

_LONGEST_KEY = 1024
_KEY = re.compile(rb"(?:\xef\xbb\xbf)?\s*(?:([^\0- ]+)(?:[ \t]|(?=[\r\n]))|\Z)")
_SPECIFIER = re.compile(r"(?:ark|scp)(?:,\w+)*:(.*)")
_RANGE = r"(?:([0-9]{1,9}):([0-9]{1,9})|:)"
_PLACE = re.compile(rf"(.+?)(?::([0-9]{{1,18}}))?(?:\[{_RANGE}(?:,{_RANGE})?\])?")
_SPARE_ROWS = 3  # Kaldi lets a range end this far past a matrix, as times are rounded to frames.


class Entry(NamedTuple):
    """`line` is that of the script file, or 0."""

    key: str
    path: Path
    offset: int
    line: int = 0

    def __str__(self) -> str:
        return f"line {self.line}" if self.line else f"byte {self.offset}"

    def read(self, parse: Parser) -> Array:
        with about(f"{self.path}: byte {self.offset}: {self.key!r}"):
            try:
                with self.path.open("rb") as file:
                    file.seek(self.offset)
                    return parse(file)
            except (OSError, ValueError) as error:
                raise ConvertorError(f"cannot read it: {getattr(error, 'strerror', error)}") from error


def read_table(source: DataSource, parse: Parser, *, may_refer: bool = True) -> Iterator[tuple[Entry, Array]]:
    """The file may also hold one specifier, such as `scp:feats.scp`, which refers to the table."""
    with source.path.open("rb") as file:
        head = file.read(_LONGEST_KEY)
    if head.startswith(b"\x1f\x8b"):
        raise ConvertorError("it is a gzip archive", "unpack it first; alignments must hold pdf ids, from ali-to-pdf")
    if ARCHIVE.match(head) or (not SCRIPT.match(head) and b"/" not in head.strip().partition(b" ")[2][:2]):
        yield from _archive(source, parse)
        return
    for number, line in source.lines():
        with about(f"line {number}"):
            if line.endswith("|"):
                raise ConvertorError("it names a command, and none is ever run", "save the command's output to a file")
            if may_refer and (specifier := _SPECIFIER.fullmatch(line)):
                with about(path := source.locate(specifier[1].strip())):
                    yield from read_table(replace(source, path=path), parse, may_refer=False)
            else:
                yield _listed(source, number, line, parse)


def _archive(source: DataSource, parse: Parser) -> Iterator[tuple[Entry, Array]]:
    size = source.path.stat().st_size
    with source.path.open("rb") as file:
        while (start := file.tell()) < size:
            if not (found := _KEY.match(file.read(_LONGEST_KEY))):
                raise ConvertorError(f"byte {start}: expected a key and a space")
            offset = file.seek(start + found.end())
            if found[1]:
                entry = Entry(found[1].decode(errors="replace"), source.path, offset)
                with about(f"{entry}: {entry.key!r}"):
                    value = parse(file)
                yield entry, value
            source.progress(file.tell(), size)


def _listed(source: DataSource, number: int, line: str, parse: Parser) -> tuple[Entry, Array]:
    key, *rest = line.split(None, 1)
    if not (place := _PLACE.fullmatch("".join(rest))):
        raise ConvertorError("expected a key and a path, such as `utterance feats.ark:12`")
    entry = Entry(key, source.locate(place[1]), int(place[2] or 0), number)
    value = entry.read(parse)
    for axis, (first, last) in enumerate([place.group(3, 4), place.group(5, 6)]):
        if first is not None:
            size = value.shape[axis] if value.ndim == 2 else 0
            if not (int(first) <= int(last) < size + _SPARE_ROWS * (axis == 0) and int(first) < size):
                raise ConvertorError(f"{key!r} has {size} {('rows', 'columns')[axis]}, so it lacks {first} to {last}")
            value = value.take(range(int(first), min(int(last) + 1, size)), axis)
    return entry, value
