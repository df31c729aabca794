"""Finds out from a table's first lines how it is written, and where its data starts."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from io import StringIO
from itertools import islice
from statistics import multimode
from typing import Literal, NamedTuple

from convertor import ConvertorError, DataSource
from convertor_table.columns import SPAN, input_columns, label_columns

_DELIMITERS = ("\t", ";", "|", ",", " ")
_SAMPLE_LINES, _SAMPLE_CHARACTERS = 200, 1 << 15
_NUMBER = re.compile(r"[-+−]?(\d[\d.,\u00a0\u202f]*|[.,]\d+)([eE][-+]?\d+)?")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}(\1\d{3})*")
_MARKED = re.compile(r"[-+−]?[\d\u00a0\u202f]*[.,][\d.,]*\d([eE][-+]?\d+)?")
_MISSING = re.compile(r"\?|NA|N/A|n/a|NaN|nan|NULL|null|#[A-Z]+(/0)?[!?]|#N/A")
_SPACED_CELL = re.compile(r'"([^"]*)"|([^ \t\n]+)')


@dataclass(frozen=True, kw_only=True)
class TableOptions:
    """The input is `dim` columns from the column `start`, or else all but the labels. None means: as the file looks."""

    start: int | None = None
    dim: int | None = None
    label_type: Literal["category", "regression"] = "category"
    header: bool | None = None
    custom_delimiter: str | None = None
    custom_decimal_point: Literal[".", ","] | None = None

    def __post_init__(self) -> None:
        if (self.start or 0) < 0 or (self.dim is not None and self.dim < 1):
            raise ValueError("start counts columns from 0, and dim is at least 1")
        if (mark := self.custom_delimiter) and (len(mark) > 1 or not mark.isascii() or mark in '"\n+-0123456789'):
            raise ValueError(f"customDelimiter cannot be {mark!r}; it is one character, such as ;")


class Row(NamedTuple):
    """`cells` are stripped, and end with the last that is not empty."""

    line: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))

    @property
    def numbers(self) -> int:
        return sum(_NUMBER.fullmatch(cell) is not None for cell in self.cells)


@dataclass(frozen=True)
class Dialect:
    """If it is `spaced`, any run of blanks and delimiters ends a cell, as in UCIFastReader.

    `point` is empty if nothing shows the decimal point. It is then a full stop.
    """

    delimiter: str
    spaced: bool
    point: str = ""

    def rows(self, lines: Iterable[str], first: int) -> Iterator[Row]:
        """Empty rows are left out."""
        for number, cells in self._split(lines, first):
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield Row(number, cells)

    def _split(self, lines: Iterable[str], first: int) -> Iterator[tuple[int, list[str]]]:
        if self.spaced:
            for number, line in enumerate(lines, first):
                yield number, [a or b for a, b in _SPACED_CELL.findall(line.replace(self.delimiter, " "))]
            return
        reader, number = csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True), first
        try:
            for cells in reader:
                yield number, [cell.strip() for cell in cells]
                number = first + reader.line_num
        except csv.Error as error:
            raise ConvertorError(f"line {number}: {error}", "is a quotation mark left open?") from error


@dataclass(frozen=True)
class Layout:
    """The data starts on `first_line`. A row must have `width` cells, or at least so many if it `may_be_wider`."""

    dialect: Dialect
    first_line: int
    header: list[str]
    width: int
    may_be_wider: bool
    inputs: dict[str, list[int]]
    labels: list[int]

    @cached_property
    def input_columns(self) -> list[int]:
        return sorted(set().union(*self.inputs.values()))

    def with_point_of(self, lines: Iterable[str], first: int) -> Layout:
        """This layout with the decimal point that the lines show."""
        rows, columns = list(self.dialect.rows(lines, first)), self.input_columns + self.labels
        return replace(self, dialect=replace(self.dialect, point=_decimal_point(rows, columns, self.dialect.delimiter)))

    def column(self, index: int) -> str:
        has_name = index < len(self.header) and self.header[index]
        return f"column {self.header[index]!r}" if has_name else f"column {index} (from 0)"


def find_layout(text: str, source: DataSource) -> Layout:
    options, label = source.options, source.labels or source.unread_labels
    lines = _first_lines(text)
    dialect = _dialect(lines, options)
    rows = list(dialect.rows(lines, 1))
    if not rows:
        raise ConvertorError("it holds no samples")
    header, rows, titles = _split_off_header(rows, label, options.header)
    if not rows:
        raise ConvertorError("it has no row of numbers near its start")
    if titles:
        source.note(f"the data starts on line {rows[0].line}; the titles above it are left out")
    if dialect.delimiter == "\t" and not (header or any(" " in cell for row in rows for cell in row.cells)):
        dialect = Dialect(" ", spaced=True)  # Several tabs may align a column.
        rows = [Row(row.line, list(filter(None, row.cells))) for row in rows]
    width = _usual(len(row.cells) for row in rows)
    if header[:1] == ["#"] and len(header) > width:  # As numpy.savetxt writes a header.
        header = header[1:]
    header = [name.removeprefix("# ") for name in header]
    width = max(len(header), width)
    if header and len(header) < width:
        raise ConvertorError(f"line {rows[0].line}: the rows have {width} columns, but the header has {len(header)}")
    labels = label_columns(source, header, width)
    empty = {n for n, name in enumerate(header) if not (name or any("".join(row.cells[n : n + 1]) for row in rows))}
    inputs = input_columns(source, header, width, labels, empty)
    used = sorted(set(labels).union(*inputs.values()))
    point = options.custom_decimal_point or _decimal_point(rows, used, dialect.delimiter)
    may_be_wider = dialect.spaced and options.dim is not None and len({len(row.cells) for row in rows}) > 1
    width = used[-1] + 1 if may_be_wider else width
    return Layout(replace(dialect, point=point), rows[0].line, header, width, may_be_wider, inputs, labels)


def _first_lines(text: str) -> list[str]:
    lines, size = list[str](), 0
    for line in StringIO(text):
        lines.append(line)
        size += len(line)
        if len(lines) > 10 and (size > _SAMPLE_CHARACTERS or (len(lines) >= _SAMPLE_LINES and line.strip(",;\t\n"))):
            break
    return lines


def _usual(counts: Iterable[int]) -> int:
    return max(multimode(counts), default=0)


def _dialect(lines: list[str], options: TableOptions) -> Dialect:
    """The delimiter is the one that makes the largest share of the cells numbers."""
    if options.custom_delimiter:
        return Dialect(options.custom_delimiter, options.header is False or options.custom_delimiter == " ")
    last = [line[:400] for line in islice(filter(re.compile(r"\d").search, reversed(lines)), 8)]

    def merit(dialect: Dialect) -> tuple[float, int]:
        rows = [row for line in last for row in dialect.rows([line], 1)]
        numbers = sum(row.numbers for row in rows)
        share = numbers / max(sum(row.filled for row in rows), 1)
        # Whole numbers with commas between them would also pass for one number with marks in it.
        splits = _usual(len(row.cells) for row in rows) > 1
        return share if splits else 0, numbers + dialect.spaced * (not splits)

    return max((Dialect(each, each == " ") for each in _DELIMITERS if each != options.custom_decimal_point), key=merit)


def _split_off_header(rows: list[Row], label: str | None, has_header: bool | None) -> tuple[list[str], list[Row], int]:
    """The header, the rows of data, and the number of other rows above them.

    A faulty first row must not pass for a header or a title, so a row with a number is data unless it is much shorter.
    So is a row of missing values.
    """
    if has_header is False:
        return [], rows, 0
    width, numbers = _usual(row.filled for row in rows[-8:]), _usual(row.numbers for row in rows[-8:])
    name = label.casefold() if label and not SPAN.fullmatch(label) else None

    def has_name(row: Row) -> bool:
        return name is not None and name in (cell.casefold().removeprefix("# ") for cell in row.cells)

    def is_data(row: Row) -> bool:
        is_long = 2 * row.numbers >= numbers or row.filled == width or _NUMBER.fullmatch(row.cells[0]) is not None
        is_missing = 2 * sum(_MISSING.fullmatch(cell) is not None for cell in row.cells) >= row.filled
        return (is_missing or (row.numbers > 0 and is_long)) and not has_name(row)

    start = next((index for index, row in enumerate(rows) if is_data(row)), len(rows))
    above = [row for row in rows[:start] if has_name(row)] or [row for row in rows[:start] if 2 * row.filled > width]
    if above:
        return min(reversed(above), key=lambda row: abs(row.filled - width)).cells, rows[start:], start - 1
    if has_header and start < len(rows):
        return rows[start].cells, rows[start + 1 :], start
    for row in rows[start : start + 1]:
        if row.filled > 2 and list(filter(None, row.cells)) == list(map(str, range(row.filled))):
            hint = "add --reader header=true or header=false"
            raise ConvertorError(f"line {row.line}: 0, 1, 2, ... may be a header or a sample", hint)
    return [], rows[start:], start


def _decimal_point(rows: list[Row], columns: list[int], delimiter: str) -> str:
    """A mark that could just as well separate thousands is not guessed at."""
    marked = [
        (row.line, cell, max(",.", key=cell.rfind))
        for row in rows
        for index in columns
        if index < len(row.cells) and not (cell := row.cells[index]).isdigit() and _MARKED.fullmatch(cell)
    ]
    if points := {mark for _, cell, mark in marked if not _THOUSANDS.fullmatch(cell)}:
        return min(points)
    for line, cell, mark in marked:
        if mark == "," or delimiter == ";":
            raise ConvertorError(
                f"line {line}: in {cell!r}, {mark!r} may be a decimal point or separate thousands",
                "name the decimal point, with --reader customDecimalPoint=. or customDecimalPoint=,",
            )
    return ""
