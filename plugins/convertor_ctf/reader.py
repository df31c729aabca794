"""Reads CTF. A line is an optional sequence id, and then `|name values` for each stream; `|#` starts a comment."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain, pairwise

import numpy as np

from convertor import ConvertorError, DataSource, Numbers, Samples, parse_numbers, parse_small_integers
from convertor.ir import Array

_NAME = re.compile(rb"\|([^\s|#][^\s|]*)")
_WORD = re.compile(rb"\S{0,40}")
_LARGEST_INDEX = 2**53
_SLAB = 1 << 18  # So much text is parsed at once: its arrays stay in the cache, and need no fresh pages.


@dataclass(frozen=True)
class CtfOptions:
    skip_sequence_ids: bool = False


def read(source: DataSource) -> Iterator[dict[str, Callable[[], Samples]]]:
    names: list[bytes] = []
    sparse: dict[bytes, bool] = {}
    for chunk in _chunks(source):
        names = names or list(dict.fromkeys(_NAME.findall(chunk.text)))
        yield {name.decode(): partial(chunk.samples, name, sparse) for name in names}


def _chunks(source: DataSource) -> Iterator[_Chunk]:
    """Whole sequences. A block's last sequence may go on in the next block, so it is held back."""
    held, waiting, first_line, has_ids = bytearray(), 0, 1, False if source.options.skip_sequence_ids else None
    for (_, block), (_, more) in pairwise(chain(source.blocks(), [(0, b"")])):
        held += block
        if more and len(held) < 2 * waiting:  # Looking at a long sequence after every block would be quadratic.
            continue
        chunk = _Chunk(bytes(held), first_line, has_ids)
        has_ids = chunk.has_ids
        if chunk.ignored_id and not source.options.skip_sequence_ids:
            source.warn("its first line has no sequence id, so CNTK ignores the later ids: each line is a sequence")
        used = chunk.drop_last_sequence() if more and has_ids is not False else len(held)
        if len(chunk.first_lines):
            yield chunk
        first_line += int(np.searchsorted(chunk.line_ends, used))
        del held[:used]
        waiting = len(held)


class _Chunk:
    """Finds the lines, sequences and fields of some text. A stream's numbers are parsed only on request."""

    def __init__(self, text: bytes, first_line: int, has_ids: bool | None) -> None:
        self.text, self._first_line, self._codes = text, first_line, np.frombuffer(text, np.uint8)
        self.line_ends, pipes = np.flatnonzero(self._codes == ord("\n")), np.flatnonzero(self._codes == ord("|"))
        self._line_starts = np.append(0, self.line_ends + 1)[:-1]
        lines, following = np.searchsorted(self.line_ends, pipes), np.append(pipes, len(text))
        is_field = self._codes[pipes + 1] != ord("#")
        self._pipes, self._lines = pipes[is_field], lines[is_field]
        self._ends = np.minimum(following[1:], self.line_ends[lines])[is_field]
        ids = self._ids(np.minimum(following[np.searchsorted(pipes, self._line_starts)], self.line_ends))
        self.has_ids = has_ids
        if has_ids is None and len(self._lines):
            self.has_ids = bool((ids[: self._lines[0] + 1] >= 0).any())
        self.ignored_id = self.has_ids is False and bool((ids >= 0).any())
        numbers = np.cumsum(_changes(ids)) if self.has_ids else np.arange(len(ids))
        is_first = np.diff(numbers[self._lines], prepend=-1) != 0
        self._sequences, self.first_lines = np.cumsum(is_first) - 1, self._lines[is_first]
        self._last_start = int(np.searchsorted(numbers, numbers[-1])) if self.has_ids else 0
        self._id_lines = np.maximum.accumulate(np.where(ids >= 0, np.arange(len(ids)), 0))

    def _ids(self, prefix_ends: Array) -> Array:
        """A code for the sequence id of each line, or -1."""
        ids, codes, self._prefixes = np.full(len(prefix_ends), -1), dict[bytes, int](), dict[int, bytes]()
        lines = np.flatnonzero(prefix_ends > self._line_starts)
        places = zip(lines.tolist(), self._line_starts[lines].tolist(), prefix_ends[lines].tolist(), strict=True)
        for line, start, end in places:
            if prefix := self.text[start:end].strip():
                if not prefix.isdigit() or self.text[end] != ord("|"):
                    raise ConvertorError(
                        f"line {self._first_line + line}: expected a sequence id or '|', followed by a stream, "
                        f"but found {_shown(prefix)}"
                    )
                ids[line], self._prefixes[line] = codes.setdefault(prefix.lstrip(b"0"), len(codes)), prefix
        return ids

    def drop_last_sequence(self) -> int:
        """Returns where the dropped text starts."""
        count = np.searchsorted(self._lines, self._last_start)
        self._pipes, self._lines, self._ends = self._pipes[:count], self._lines[:count], self._ends[:count]
        self._sequences = self._sequences[:count]
        self.first_lines = self.first_lines[self.first_lines < self._last_start]
        return int(self._line_starts[self._last_start])

    def samples(self, name: bytes, sparse: dict[bytes, bool]) -> Samples:
        """A stream's first value in the file decides whether it is sparse. `sparse` remembers that between chunks."""
        fields, stream = self._fields(name), f"stream {name.decode()!r}"
        lines = self._first_line + self._lines[fields]
        if (repeats := np.diff(lines) == 0).any():
            raise ConvertorError(f"line {lines[repeats.argmax()]}: {stream} appears twice")
        lengths = np.bincount(self._sequences[fields], minlength=len(self.first_lines))
        if not lengths.all():
            line = self._first_line + self.first_lines[lengths.argmin()]
            raise ConvertorError(f"line {line}: {stream} is missing from the sample or sequence that starts here")
        starts, ends = self._pipes[fields] + 1 + len(name), self._ends[fields]
        rows = list(map(self.text.__getitem__, map(slice, starts.tolist(), ends.tolist())))
        if name not in sparse and (first := next(filter(None, map(bytes.strip, rows)), None)):
            sparse[name] = b":" in first.split(maxsplit=1)[0]
        is_sparse, sizes = sparse.get(name, True), ends - starts + 1
        cuts = [0, *np.flatnonzero(np.diff(np.cumsum(sizes) // _SLAB)) + 1, len(rows)]
        slabs = [_numbers(rows[a:b], sizes[a:b], lines[a:b], stream, is_sparse) for a, b in pairwise(cuts)]
        values, counts = map(np.concatenate, zip(*slabs, strict=True))
        ids = self._id_lines[self.first_lines].tolist() if self.has_ids else ()
        keys = [self._prefixes[line].decode() for line in ids] or None
        return Samples(
            values[1::2] if is_sparse else values,
            lengths=lengths,
            counts=counts // 2 if is_sparse else counts,
            indices=values[::2].astype(np.int64) if is_sparse else None,
            lines=lines,
            names=keys,
            keys=keys,
        )

    def _fields(self, name: bytes) -> Array:
        fields = np.flatnonzero(self._ends - self._pipes > len(name))
        for offset, code in enumerate(name, 1):
            fields = fields[self._codes[self._pipes[fields] + offset] == code]
        after = self._codes[self._pipes[fields] + len(name) + 1]
        return fields[(after <= ord(" ")) | (after == ord("|"))]


def _numbers(rows: list[bytes], sizes: Array, lines: Array, stream: str, is_sparse: bool) -> tuple[Array, Array]:
    """All the numbers in these rows, and how many each row has. `sizes` counts a line break with each."""
    text, row_ends = b"\n".join([b"", *rows, b""]), np.cumsum(sizes)
    if not is_sparse and (small := parse_small_integers(text)):
        values, places = small
    else:
        numbers = parse_numbers(text)
        values, places = numbers.values, numbers.starts
        if (place := _first_fault(text, numbers, is_sparse)) is not None:
            start = max(text.rfind(space, 0, place) for space in (b" ", b"\t", b"\n")) + 1
            line, expected = lines[np.searchsorted(row_ends, place)], "index:value" if is_sparse else "a number"
            raise ConvertorError(f"line {line}: {stream} has {_shown(text[start:])}, which is not {expected}")
    return values, np.diff(np.searchsorted(places, row_ends), prepend=0)


def _changes(ids: Array) -> Array:
    """True at the lines whose id differs from the last one before."""
    changes, lines = np.zeros(len(ids), bool), np.flatnonzero(ids >= 0)
    changes[lines] = np.diff(ids[lines], prepend=-1) != 0
    return changes


def _first_fault(text: bytes, numbers: Numbers, is_sparse: bool) -> int | None:
    """The place in the text of the first thing that is not a number, or in a sparse stream not index:value."""
    faults = [] if numbers.valid.all() else [int(numbers.starts[numbers.valid.argmin()])]
    if not is_sparse:
        return min([*faults, text.find(b":")] if b":" in text else faults, default=None)
    codes, indices = np.frombuffer(text, np.uint8), numbers.values[::2]
    colons = np.flatnonzero(codes == ord(":"))
    lonely = (codes[colons - 1] <= ord(" ")) | (codes[colons + 1] <= ord(" ")) | (codes[colons + 1] == ord(":"))
    wrong = (codes[numbers.ends] == ord(":")) != (np.arange(len(numbers.ends)) % 2 == 0)
    wrong[::2] |= (indices < 0) | (indices >= _LARGEST_INDEX) | (indices != np.floor(indices))
    return min([*faults, *colons[lonely][:1], *numbers.starts[wrong][:1]], default=None)


def _shown(text: bytes) -> str:
    word = _WORD.match(text)
    return repr(word[0].decode(errors="replace") if word else "")
