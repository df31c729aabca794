"""Reads a master label file: for each utterance a quoted name, lines of `start end state`, and a full stop."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO

import numpy as np

from convertor import ConvertorError, DataSource, about
from convertor.ir import Array

_FRAME = 100_000  # Times count 100 ns, and a frame is 10 ms.
_BYTES_IN_MEMORY = 1 << 20


def key_of(name: str) -> str:
    """What pairs an utterance with its labels: its name without the ending."""
    return re.sub(r"\.[^./]*$", "", name.replace("\\", "/"))


@contextmanager
def open_mlf(path: Path, states: Sequence[str]) -> Iterator[Mlf]:
    scratch = SpooledTemporaryFile(_BYTES_IN_MEMORY)  # noqa: SIM115
    try:
        yield Mlf(path, states, scratch)
    finally:
        with suppress(OSError):  # On a full disk, closing fails again, and would hide the first error.
            scratch.close()


class Mlf:
    """The script may list the utterances in any order, so their lines are copied to `scratch`, each with its number.

    Only the place of each utterance stays in memory.
    """

    def __init__(self, path: Path, states: Sequence[str], scratch: IO[bytes]) -> None:
        self._path, self._scratch = path, scratch
        self._states = {name: number for number, name in enumerate(states)}
        if len(self._states) < len(states):
            twice = next(name for number, name in enumerate(states) if self._states[name] != number)
            raise ConvertorError(f"--label-names lists the state {twice!r} twice")
        self._places: dict[str, tuple[int, int]] = {}
        """The line of each name, and the offset in `scratch` of the lines after it."""
        with about(path):
            self._read()

    def _read(self) -> None:
        lines = DataSource(path=self._path).lines()
        if next(lines, (1, ""))[1] != "#!MLF!#":
            raise ConvertorError("line 1: a label file starts with the line #!MLF!#")
        for number, line in lines:
            if line.startswith('"'):
                self._copy(number, ".")  # The utterance before may lack its full stop.
                self._places.setdefault(key_of(line.strip('"')).removeprefix("*/"), (number, self._scratch.tell()))
            else:
                self._copy(number, line)
        self._copy(0, ".", flush=True)

    def _copy(self, number: int, line: str, *, flush: bool = False) -> None:
        try:
            self._scratch.write(f"{number} {line}\n".encode())
            if flush:
                self._scratch.flush()
        except OSError as error:
            raise ConvertorError(
                f"cannot copy it to a temporary file: {error.strerror}", "set TMPDIR to a folder with room for it"
            ) from error

    def _error(self, number: int, message: str, hint: str | None = None) -> ConvertorError:
        return ConvertorError(f"{self._path}: line {number}: {message}", hint)

    def classes(self, key: str, frames: int) -> Array | None:
        """The class of each frame, or None if the utterance is not listed. `*/name` matches in any folder."""
        if (found := self._places.get(key) or self._places.get(key.rpartition("/")[2])) is None:
            return None
        (heading, offset), classes, done = found, np.empty(frames, np.int64), 0
        self._scratch.seek(offset)
        for line in self._scratch:
            place, *words = line.decode().split()
            if words == ["."]:
                break
            start, end, state = self._segment(number := int(place), words)
            if start != done or end < start:
                raise self._error(number, f"it covers the frames {start} to {end}, but frame {done} comes next")
            classes[min(start, frames) : min(end, frames)], done = state, end
        if done != frames:
            raise self._error(heading, f"{key!r} has labels for {done} frames, but {frames} frames of features")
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
