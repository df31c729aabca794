"""Reads the text that `cntk.exe`'s write command made: a row of numbers, or the best class, for each sample."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import TypeVar

import numpy as np

from convertor.core.data_formats import DataSource
from convertor.core.errors import ConvertorError
from convertor.ir import Array

_T = TypeVar("_T")

# A sequence id and a stream's name, as the options `sequencePrologue` and `sampleSeparator` often add.
_CTF_PREFIX = re.compile(r"^[^|]*\|\S+")
_DECIMALS = re.compile(r"\.(\d+)(?:[eE]([-+]?\d{1,3}))?")
_CLASS_NUMBER = re.compile(r"[0-9]{1,9}")
_DEFAULT_DECIMALS = 6
_FORMS = (
    'the write command\'s format must be type = "real" with transpose = true, as by default, or type = "category"; '
    "classes that are written by name need --label-names"
)


class WrittenText:
    """`rounding` is half of the finest decimal place in the first batch of rows."""

    def __init__(self, path: Path, label_names: Sequence[str]) -> None:
        self._names = label_names
        self._numbers: dict[str, list[int]] = {}
        for number, name in enumerate(label_names):
            self._numbers.setdefault(name, []).append(number)
        lines = DataSource(path=path).lines()
        first = list(islice(lines, 1))
        self._first_words = self._words(first[0][1]) if first else []
        self._lines = chain(first, lines)
        self._classes = ((number, word) for number, line in self._lines for word in self._words(line))
        self.rounding = 0.0

    def has_classes(self, size: int) -> bool:
        """Whether the file has type = "category". A first line of `size` whole numbers is taken for a row."""
        numbers = [word for word in self._first_words if _CLASS_NUMBER.fullmatch(word)]
        are_classes = all(word in self._numbers or word in numbers for word in self._first_words)
        return are_classes and size not in (1, len(numbers))

    def classes(self, count: int) -> list[tuple[int, str]]:
        """The next classes, each with its line. With transpose = false, a line has those of a whole sequence."""
        return _next(self._classes, count)

    def numbers_of(self, line: int, word: str, size: int) -> list[int]:
        """The classes that a word may stand for: some lists have a name twice."""
        numbers = self._numbers.get(word) or ([int(word)] if _CLASS_NUMBER.fullmatch(word) else [])
        if not numbers or max(numbers) >= size:
            raise ConvertorError(f"line {line}: {word!r} is none of the output's {size} classes", _FORMS)
        return numbers

    def name_of(self, number: int) -> str:
        return self._names[number] if number < len(self._names) else str(number)

    def rows(self, count: int, size: int) -> tuple[Array, Callable[[int], str]]:
        """The next rows, and a function that says where a row is in the file."""
        lines, rows = _next(self._lines, count), np.empty((count, size))
        for row, (number, line) in enumerate(lines):
            words = self._words(line)
            if len(words) == size + 1 and not re.fullmatch(r"-?\d+\.\d+", words[0]):  # A sequence's key.
                del words[0]
            if len(words) != size:
                raise ConvertorError(f"line {number}: it has {len(words)} values, but the output has {size}", _FORMS)
            try:
                rows[row] = [float(word) for word in words]
            except ValueError as error:
                raise ConvertorError(f"line {number}: {error}", _FORMS) from error
        if not self.rounding:
            found = _DECIMALS.findall(" ".join(line for _, line in lines))
            decimals = max((len(digits) - int(power or 0) for digits, power in found), default=_DEFAULT_DECIMALS)
            self.rounding = 0.5 * 10.0 ** -max(decimals, 0)
        return rows, lambda row: f"line {lines[row][0]}"

    def require_end(self) -> None:
        if left := next(self._classes, None):
            raise ConvertorError(f"line {left[0]}: it goes on after the end of the data")

    def _words(self, line: str) -> list[str]:
        """A class's name stays whole, even if it has spaces or commas."""
        bare = _CTF_PREFIX.sub("", line).strip()
        for words in ([line], line.split(), [bare]):
            if all(word in self._numbers for word in words):
                return words
        return re.sub(r"[,;]", " ", bare).split()


def _next(items: Iterator[_T], count: int) -> list[_T]:
    if len(taken := list(islice(items, count))) < count:
        raise ConvertorError("it ends before the data does")
    return taken
