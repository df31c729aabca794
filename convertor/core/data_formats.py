"""What a data format plugin declares, and what its reader is given."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from convertor.core.errors import ConvertorError
from convertor.core.files import kind_of_archive
from convertor.core.listed_files import ListedFiles

LONGEST_LINE = 1 << 26
_BLOCK = 1 << 20
_Item = TypeVar("_Item")


@dataclass(frozen=True, kw_only=True)
class DataSource:
    """A data file to read.

    `labels` is the value of --labels: a stream's name, or a second file for formats that keep their labels apart.
    `label_names` has the lines of --label-names. `progress(done, total)` moves the progress bar. `options` is an
    instance of the format's options. If the labels are not wanted, their name is in `unread_labels` instead, so that a
    table can leave out their column. `inputs` has the names of the streams that the model would take, with their sizes.
    """

    path: Path
    options: Any = None
    labels: str | None = None
    unread_labels: str | None = None
    label_names: Sequence[str] = ()
    inputs: Mapping[str, int] = field(default_factory=dict)
    progress: Callable[[int, int], None] = lambda done, total: None
    warn: Callable[[str], None] = lambda message: None
    note: Callable[[str], None] = lambda message: None

    def blocks(self) -> Iterator[tuple[int, bytes]]:
        """A UTF-8 text file in blocks of whole lines, each with the number of its first line. Every line ends in LF."""
        size, done = self.path.stat().st_size, 0
        for number, text in _text_blocks(self.path):
            yield number, (block := text.encode())
            self.progress(min(done := done + len(block), size), size)

    def lines(self) -> Iterator[tuple[int, str]]:
        """The lines of a UTF-8 text file that are not blank, stripped, each with its number."""
        size, done = self.path.stat().st_size, 0
        for first, text in _text_blocks(self.path):
            for number, line in enumerate(text[:-1].split("\n"), first):
                if stripped := line.strip():
                    yield number, stripped
                self.progress(min(done := done + len(line) + 1, size), size)

    def locate(self, listed: str) -> Path:
        """The file that a line of this file names, on whichever system the line was written.

        A leading `...` stands for this file's folder. Other relative paths start there or in the working directory.
        An absolute path that does not exist is replaced by its longest tail that exists in this file's folder.
        """
        return self._listed.locate(listed)

    @cached_property
    def _listed(self) -> ListedFiles:
        return ListedFiles(self.path.parent, self.note)


def _text_blocks(path: Path) -> Iterator[tuple[int, str]]:
    number = 1
    try:
        with path.open(encoding="utf-8-sig") as file:
            while text := file.read(_BLOCK):
                start = text.rfind("\n") + 1
                text += file.readline(LONGEST_LINE + 1)
                if len(text) - start > LONGEST_LINE + text.endswith("\n"):
                    number += text.count("\n", 0, start)
                    raise ConvertorError(f"line {number} is longer than the limit of {LONGEST_LINE >> 20} MiB")
                yield number, text if text.endswith("\n") else text + "\n"
                number += text.count("\n")
    except UnicodeDecodeError as error:
        near = error.object[max(error.start - 10, 0) : error.end + 10]
        raise packed(error.object) or ConvertorError(
            f"it is not UTF-8 text, at {near!r}", "if it is text, save it as UTF-8"
        ) from error


def in_chunks(items: Iterable[_Item], size_of: Callable[[_Item], int], enough: int) -> Iterator[list[_Item]]:
    """Lists of consecutive items, each ending as soon as their sizes add up to `enough`."""
    held, size = list[_Item](), 0
    for item in items:
        held.append(item)
        if (size := size + size_of(item)) >= enough:
            yield held
            held, size = [], 0
    if held:
        yield held


def packed(head: bytes) -> ConvertorError | None:
    """The error for a data file that could not be read, if it is an archive."""
    archive = kind_of_archive(head)
    return ConvertorError(f"it is {archive}", "unpack it first") if archive else None


@dataclass(frozen=True)
class DataFormat:
    """A format of data files, for `run`, --data and --calibrate.

    `sniff(head)` says whether the first 64 KiB of a file are of this format. `reader` is a function, or
    "module:function". It yields the file in chunks, each a mapping from the streams' names to their `Samples`, or to
    arrays that are laid out like the model's inputs. A stream may also be a function that returns its `Samples`;
    it is called only if the stream is needed. With `folders`, the reader is given folders too. `options` is a
    dataclass, or "module:class", whose fields are the keys of --reader: `scale_mode` takes `scaleMode` in any case.
    A `fallback` format gives way to any other that has its name or recognises the file.
    """

    name: str
    _: KW_ONLY
    sniff: Callable[[bytes], bool]
    reader: Callable[[DataSource], Iterable[Mapping[str, Any]]] | str
    description: str = ""
    folders: bool = False
    options: type | str | None = None
    fallback: bool = False
