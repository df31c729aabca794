"""Reads a master label file: for each utterance a quoted name, lines of `start end state`, and a full stop."""

from __future__ import annotations

import re
from codecs import BOM_UTF8
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np

from convertor import ConvertorError
from convertor.ir import Array

_FRAME = 100_000  # Times count 100 ns, and a frame is 10 ms.
_LONGEST_LINE = 1 << 16


def key_of(name: str) -> str:
    """What pairs an utterance with its labels: its name without the ending."""
    return re.sub(r"\.[^./]*$", "", name.replace("\\", "/"))


class Mlf:
    """Only the place of each utterance is kept in memory, since the script may list them in any order."""

    def __init__(self, file: BinaryIO, path: Path, states: Sequence[str]) -> None:
        self._file, self._path = file, path
        self._states = {name: number for number, name in enumerate(states)}
        if len(self._states) < len(states):
            twice = next(name for number, name in enumerate(states) if self._states[name] != number)
            raise ConvertorError(f"--label-names lists the state {twice!r} twice")
        self._places: dict[str, tuple[int, int]] = {}
        if next(lines := self._lines(0, 1), (1, ""))[1] != "#!MLF!#":
            raise self._error(1, "a label file starts with the line #!MLF!#, and is UTF-8 with LF or CRLF line ends")
        for number, line in lines:
            if line.startswith('"'):
                self._places.setdefault(key_of(line.strip('"')).removeprefix("*/"), (file.tell(), number + 1))

    def _lines(self, offset: int, first: int) -> Iterator[tuple[int, str]]:
        self._file.seek(offset)
        for number, line in enumerate(iter(lambda: self._file.readline(_LONGEST_LINE + 1), b""), first):
            if len(line) > _LONGEST_LINE:
                raise self._error(number, f"it is longer than the limit of {_LONGEST_LINE >> 10} KiB")
            if text := line.removeprefix(BOM_UTF8).decode(errors="surrogateescape").strip():
                yield number, text

    def _error(self, number: int, message: str, hint: str | None = None) -> ConvertorError:
        return ConvertorError(f"{self._path}: line {number}: {message}", hint)

    def classes(self, key: str, frames: int) -> Array | None:
        """The class of each frame, or None if the utterance is not listed. `*/name` matches in any folder."""
        if (place := self._places.get(key) or self._places.get(key.rpartition("/")[2])) is None:
            return None
        classes, done = np.empty(frames, np.int64), 0
        for number, line in self._lines(*place):
            if line == "." or line.startswith('"'):
                break
            start, end, state = self._segment(number, line.split())
            if start != done or end < start:
                raise self._error(number, f"it covers the frames {start} to {end}, but frame {done} comes next")
            classes[min(start, frames) : min(end, frames)], done = state, end
        if done != frames:
            raise self._error(place[1] - 1, f"{key!r} has labels for {done} frames, but {frames} frames of features")
        return classes

    def _segment(self, number: int, words: list[str]) -> tuple[int, int, int]:
        try:
            start, end, name = float(words[0]), float(words[1]), words[2]
            # As in CNTK, a span too short to be a time is in frame numbers.
            unit = _FRAME if end - start >= _FRAME - 1 or (start >= _FRAME and end == start) else 1
            frames = int(start / unit + 0.5), int(end / unit + 0.5)
        except (IndexError, ValueError, OverflowError) as error:
            raise self._error(number, "expected a start time, an end time and a state") from error
        if self._states:
            if name not in self._states:
                raise self._error(number, f"the state {name!r} is not in the list given with --label-names")
            return *frames, self._states[name]
        if len(words) != 4 or not re.fullmatch(r"[0-9]{1,9}", words[3]):
            raise self._error(number, f"the state {name!r} has no number", "give the state list with --label-names")
        return *frames, int(words[3])
