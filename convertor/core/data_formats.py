"""What a data format plugin declares, and what its reader is given."""

from __future__ import annotations

from codecs import BOM_UTF8
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any

from convertor.core.errors import ConvertorError

LONGEST_LINE = 1 << 26
_BLOCK = 1 << 20


@dataclass(frozen=True, kw_only=True)
class DataSource:
    """A data file to read.

    `labels` is the value of --labels: a stream's name, or a second file for formats that keep their labels apart.
    `label_names` has the lines of --label-names. `progress(done, total)` moves the progress bar.
    """

    path: Path
    labels: str | None = None
    label_names: Sequence[str] = ()
    progress: Callable[[int, int], None] = lambda done, total: None
    warn: Callable[[str], None] = lambda message: None

    def blocks(self) -> Iterator[tuple[int, bytes]]:
        """A text file in blocks of whole lines, each with the number of its first line. Every line ends in LF."""
        size, done, number, rest = self.path.stat().st_size, 0, 1, b""
        # Latin-1 maps bytes to themselves, and text mode translates CRLF.
        with self.path.open(encoding="latin-1") as file:
            while text := file.read(max(_BLOCK, len(rest))).encode("latin-1"):
                text, done = rest + (text if done else text.removeprefix(BOM_UTF8)), done + len(text)
                if len(text) > LONGEST_LINE and text.find(b"\n", 0, LONGEST_LINE + 1) < 0:
                    raise ConvertorError(f"line {number} is longer than the limit of {LONGEST_LINE >> 20} MiB")
                end = text.rfind(b"\n") + 1
                block, rest = text[:end], text[end:]
                if block:
                    yield number, block
                    number += block.count(b"\n")
                self.progress(done, size)
        if rest:
            yield number, rest + b"\n"

    def lines(self) -> Iterator[tuple[int, str]]:
        """The lines of a UTF-8 text file that are not blank, stripped, each with its number."""
        size, done = self.path.stat().st_size, 0
        for first, block in DataSource(path=self.path).blocks():
            for number, line in enumerate(block.splitlines(), first):
                if text := line.decode(errors="surrogateescape").strip():
                    yield number, text
                self.progress(done := done + len(line) + 1, size)

    def locate(self, listed: str) -> Path:
        """The file that a line of this file names, on whichever system the line was written.

        A leading `...` stands for this file's folder. Other relative paths start there or in the working directory.
        """
        listed = listed.replace("\\", "/")
        if listed.startswith(".../"):
            return self.path.parent / listed[4:]
        beside = self.path.parent / listed
        return Path(listed) if not beside.exists() and Path(listed).exists() else beside


@dataclass(frozen=True)
class DataFormat:
    """A format of data files, for `run`, --data and --calibrate.

    `sniff(head)` says whether the first 64 KiB of a file are of this format. `reader` is a function, or
    "module:function". It yields the file in chunks, each a mapping from the streams' names to their `Samples`, or to
    arrays that are laid out like the model's inputs. A stream may also be a function that returns its `Samples`;
    it is called only if the stream is needed. With `folders`, the reader is given folders too.
    """

    name: str
    _: KW_ONLY
    sniff: Callable[[bytes], bool]
    reader: Callable[[DataSource], Iterable[Mapping[str, Any]]] | str
    description: str = ""
    folders: bool = False
