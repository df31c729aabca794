"""Gives the inputs' streams, and the labels as a stream that is named as --labels names them."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from functools import partial
from io import StringIO
from itertools import chain
from typing import NamedTuple

import numpy as np

from convertor import ConvertorError, DataSource, Samples, parse_numbers, parse_small_integers
from convertor.ir import Array
from convertor_table.layout import Dialect, Layout, find_layout

_SLAB = 1 << 18  # So much text is parsed at once, so that its arrays stay in the cache.


class _Cells(NamedTuple):
    """Each cell's number and whether it is one, as `[rows, columns]`. `texts` gives a column as it was written."""

    values: Array
    valid: Array
    lines: Array
    texts: Callable[[int], list[str]]


def read(source: DataSource) -> Iterator[dict[str, Callable[[], Samples]]]:
    blocks = source.blocks()
    if (start := next(blocks, None)) is None:
        return
    head = start[1]
    while head.count(b"\n") < 10 and (more := next(blocks, None)):  # Very wide rows.
        head += more[1]
    layout = find_layout(head.decode(), source)
    for first, block in chain([(layout.first_line, head.split(b"\n", layout.first_line - 1)[-1])], blocks):
        block = block if block.isascii() else block.replace("−".encode(), b"-")
        if _may_show_the_point(block, layout.dialect):
            layout = layout.with_point_of(StringIO(block.decode()), first)
        parts = [_regular_cells(text, n, layout) or _any_cells(text, n, layout) for text, n in _slabs(block, first)]
        if parts := [each for each in parts if len(each.lines)]:
            streams = {name: partial(_numbers, layout=layout, columns=own) for name, own in layout.inputs.items()}
            if source.labels:
                streams[source.labels] = partial(_labels, layout=layout, source=source)
            yield {name: partial(_stream, parts, values_of) for name, values_of in streams.items()}


def _may_show_the_point(block: bytes, dialect: Dialect) -> bool:
    """A table may start with whole numbers. A full stop is in doubt only between semicolons."""
    if dialect.point or dialect.delimiter == ",":
        return False
    return b"," in block or (dialect.delimiter == ";" and b"." in block)


def _slabs(block: bytes, first: int) -> Iterator[tuple[bytes, int]]:
    start = 0
    while start < len(block):
        end = block.find(b"\n", start + _SLAB) + 1 or len(block)
        yield block[start:end], first
        start, first = end, first + int(np.count_nonzero(np.frombuffer(block, np.uint8)[start:end] == ord("\n")))


def _stream(parts: list[_Cells], values_of: Callable[[_Cells], Array]) -> Samples:
    return Samples(np.concatenate(list(map(values_of, parts))), lines=np.concatenate([each.lines for each in parts]))


def _translated(text: bytes, dialect: Dialect, blanks: str, strangers: str = "") -> bytes:
    """The text as `parse_numbers` takes it. `strangers` and other marks that it would accept make a cell invalid."""
    table = bytearray(range(256))
    for code in [*range(9), *range(11, 32), *(f":.{strangers}".encode())]:
        table[code] = ord("?")
    table[ord(dialect.point or ".")] = ord(".")
    for code in blanks.encode():
        table[code] = ord(" ")
    return b" " + text.translate(table)


def _regular_cells(block: bytes, first: int, layout: Layout) -> _Cells | None:
    """All cells at once, if every line is a full row and every cell is one word, and the input is plain numbers."""
    dialect, width, codes = layout.dialect, layout.width, np.frombuffer(b" " + block, np.uint8)
    is_delimiter = codes == ord(dialect.delimiter)
    if dialect.point == "," or b'"' in block or b":" in block:
        text = _translated(block, dialect, dialect.delimiter + '"')
    else:  # Several times faster; a zero is a blank.
        text = (codes * (~is_delimiter).view(np.uint8)).tobytes()
    if small := parse_small_integers(text):
        values, places, valid = *small, np.ones(len(small[0]), bool)
    else:
        values, places, _, valid = parse_numbers(text)
    line_ends = np.flatnonzero(codes == ord("\n"))
    if len(places) != width * len(line_ends):
        return None
    places = places.reshape(-1, width)
    if (places[:, -1] > line_ends).any() or (places[1:, 0] < line_ends[:-1]).any():
        return None
    if b'"' in block and not _quotes_surround_words(codes, places.ravel()):
        return None
    if not (dialect.spaced or _has_delimiters_between(block, codes, is_delimiter, places)):
        return None
    if not (valid.all() or valid.reshape(-1, width)[:, layout.input_columns].all()):
        return None

    def texts(column: int) -> list[str]:
        words = (b" " + block).translate(bytes.maketrans(f'{dialect.delimiter}"\t\n'.encode(), b"    "))
        return [words[words.rfind(32, 0, at) + 1 : words.find(32, at)].decode() for at in places[:, column].tolist()]

    return _Cells(values.reshape(-1, width), valid.reshape(-1, width), first + np.arange(len(places)), texts)


def _quotes_surround_words(codes: Array, places: Array) -> bool:
    quotes = np.flatnonzero(codes == ord('"'))
    words = np.searchsorted(places, quotes)
    return len(quotes) % 2 == 0 and bool((words[1::2] - words[::2] == 1).all())


def _has_delimiters_between(block: bytes, codes: Array, is_delimiter: Array, places: Array) -> bool:
    """Whether exactly one delimiter stands between neighbouring words. Rows may end in equally many more."""
    (rows, width), count = places.shape, np.count_nonzero(is_delimiter)
    has_blanks = np.count_nonzero((codes <= ord(" ")) > is_delimiter) > rows + 1 or b'"' in block
    if count == rows * (width - 1) and not has_blanks:
        return True
    if count % rows or count < rows * (width - 1):
        return False
    between, after = np.hsplit(np.flatnonzero(is_delimiter).reshape(rows, -1), [width - 1])
    return bool(((places[:, :-1] < between) & (between < places[:, 1:])).all() and (after > places[:, -1:]).all())


def _any_cells(block: bytes, first: int, layout: Layout) -> _Cells:
    rows, width, texts = list(layout.dialect.rows(StringIO(block.decode()), first)), layout.width, list[str]()
    for line, cells in rows:
        if (len(cells) < width and layout.dialect.spaced) or (len(cells) > width and not layout.may_be_wider):
            raise ConvertorError(f"line {line}: it has {len(cells)} columns, not {width}")
        texts += cells[:width] + [""] * (width - len(cells))
    joined = "".join(f"{each.replace(chr(10), '?') or '?'}\n" for each in texts)
    joined = _without_thousands_marks(joined, layout.dialect.point)
    numbers = parse_numbers(_translated(joined.encode(), layout.dialect, "", " \t"))
    values, valid = numbers.values.reshape(-1, width), numbers.valid.reshape(-1, width)
    return _Cells(values, valid, np.array([row.line for row in rows]), lambda column: texts[column::width])


def _without_thousands_marks(cells: str, point: str) -> str:
    """Only once the decimal point is known. Each cell is on a line of its own."""
    if not point:
        return cells
    marks = f"[{'.' if point == ',' else ','}\u00a0\u202f]"
    grouped = rf"(?m)^[-+]?[1-9]\d{{0,2}}({marks}\d{{3}})+(?=[{point}]\d+$|$)"
    return re.sub(grouped, lambda found: re.sub(marks, "", found[0]), cells)


def _numbers(cells: _Cells, layout: Layout, columns: list[int]) -> Array:
    chosen = slice(columns[0], columns[-1] + 1) if columns[-1] - columns[0] < len(columns) else columns
    if not (valid := cells.valid[:, chosen]).all():
        row, index = divmod(int(valid.argmin()), len(columns))
        text, hint = cells.texts(columns[index])[row], None
        if not cells.valid[:, columns[index]].any() and columns is not layout.labels:
            hint = "give a column of classes as --labels, or choose the input with --reader start=COLUMN,dim=COUNT"
        elif cells.lines[row] == layout.first_line and not layout.header:
            hint = "if this line is the header, add --reader header=true"
        elif re.fullmatch(r"[-+]?\d+[.,][\d.,]+", text):
            point = layout.dialect.point or "."
            hint = f"the decimal point is taken to be {point!r}; --reader customDecimalPoint=... sets it"
        raise _bad_cell(cells.lines[row], layout.column(columns[index]), text, "a number", hint)
    return cells.values[:, chosen]


def _labels(cells: _Cells, layout: Layout, source: DataSource) -> Array:
    """As in CNTK, a class is its place in the list of names, even if those are numbers such as -1 and 1."""
    column, names = layout.labels[0], source.label_names
    values, valid = cells.values[:, column], cells.valid[:, column]
    if len(layout.labels) > 1 or source.options.label_type == "regression":
        return _numbers(cells, layout, layout.labels)
    by_text = {name: float(number) for number, name in enumerate(names)}
    by_value = {float(name): number for name, number in by_text.items() if re.fullmatch(r"[-+]?\d+(\.\d*)?", name)}
    if by_value:
        unique, places = np.unique(values, return_inverse=True)
        values = np.array([by_value.get(each, np.nan) for each in unique.tolist()])[places]
    if not valid.all():
        values = np.where(valid, values, [by_text.get(text, np.nan) for text in cells.texts(column)])
    if (unknown := np.isnan(values)).any():
        text = cells.texts(column)[row := int(unknown.argmax())]
        hint = None if names or not text else "list the classes in the model's order in a file, for --label-names"
        raise _bad_cell(
            cells.lines[row], layout.column(column), text, "in --label-names" if names else "a number", hint
        )
    return values.astype(np.float64)


def _bad_cell(line: int, column: str, text: str, expected: str = "", hint: str | None = None) -> ConvertorError:
    problem = f"has {text[:40]!r}, which is not {expected}" if text else "is empty"
    return ConvertorError(f"line {line}: {column} {problem}", hint)
