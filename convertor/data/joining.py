"""Joins several files as CNTK's composite reader did: the first gives the order, and sequences match by their ids.

A sequence without an id has its position as one. CNTK left out one that another file lacks; here that is an error.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from operator import itemgetter

import numpy as np

from convertor.core.errors import ConvertorError
from convertor.data.batch import MOST_NUMBERS
from convertor.data.opened_files import Chunk, OpenedFile, holds_arrays
from convertor.data.samples import Samples, Stream, concatenated, stream_of
from convertor.dialects.cntk.evaluation.packing import Packed
from convertor.dialects.ports import lengths_name

_HINT = "files are joined by sequence id, or else by position; each must hold the same sequences"


@dataclass(frozen=True, eq=False)
class _Part:
    """The wanted streams of one chunk of a file, which starts at the sequence `first`."""

    streams: dict[str, Stream]
    first: int

    @property
    def leader(self) -> Stream:
        return next(iter(self.streams.values()))

    @property
    def count(self) -> int:
        return len(self.leader.lengths)

    def keys(self, *, by_position: bool) -> list[str]:
        own = self.leader.samples.keys
        if by_position or own is None:
            return list(map(str, range(self.first, self.first + self.count)))
        return [key.lstrip("0") or "0" if key.isdecimal() else key for key in own]

    def describe(self, index: int) -> str:
        samples, start = self.leader.samples, self.leader.starts[index]
        line = "" if samples.lines is None else f", line {samples.lines[start]}"
        name = f"number {self.first + index} (from 0)" if samples.keys is None else repr(samples.keys[index])
        return f"{self.leader.origin}{line}: the sample or sequence {name}"


class Contents:
    """What the data holds. `first` has the first chunk of each stream, and `origins` the file of each."""

    def __init__(self, first: Chunk, files: Sequence[OpenedFile] = ()) -> None:
        self.first, self._files = first, files
        self.origins = {name: file.origin for file in files for name in file.names}

    @classmethod
    def of_files(cls, files: Sequence[OpenedFile]) -> Contents:
        firsts = [file.first for file in files]
        if not all(map(holds_arrays, firsts)):
            firsts = [next(array_slices(each, each)) if holds_arrays(each) else each for each in firsts]
        return cls({name: stream for chunk in firsts for name, stream in chunk.items()}, files)

    def unused_files(self, wanted: Collection[str]) -> list[str]:
        return [file.origin for file in self._files if not file.names.keys() & wanted]

    def chunks(self, wanted: Collection[str]) -> Iterator[Chunk]:
        """Chunks with at least the wanted streams. They can be read only once."""
        first, self.first = self.first, {}
        used = [file for file in self._files if file.names.keys() & wanted]
        if not holds_arrays(first):
            is_plain = len(used) == 1 and not holds_arrays(used[0].first)
            return used[0].chunks() if is_plain else _joined(used, wanted)
        if len(self._files) == 1:
            return self._files[0].chunks()
        counts = {first[name].shape[:1]: file.origin for file in used for name in file.names.keys() & wanted}
        if len(set(counts.values())) > 1:
            found = " and ".join(f"{count[0] if count else 1} in {origin}" for count, origin in counts.items())
            raise ConvertorError(f"the files have different numbers of samples: {found}", _HINT)
        return iter([first])


def _joined(files: Sequence[OpenedFile], wanted: Collection[str]) -> Iterator[dict[str, Samples]]:
    """The wanted streams, which must include one of each file."""
    leading, *others = (_parts(file, wanted) for file in files)
    followers = [_Follower(parts, files[0].origin) for parts in others]
    for part in leading:
        chunk = {name: each.samples for name, each in part.streams.items()}
        for follower in followers:
            chunk |= {name: _expanded(each, part.leader) for name, each in follower.matching(part).items()}
        yield chunk
    for follower in followers:
        follower.require_end()


def _expanded(samples: Samples, leader: Stream) -> Samples:
    if not samples.expands:
        return samples
    rows = Stream("", samples).take(np.arange(len(leader.lengths)).repeat(leader.lengths))
    return replace(rows, lengths=leader.lengths, names=samples.names, keys=samples.keys)


class _Follower:
    """Reads only as far ahead as it must, so files in the same order need no more memory than one."""

    def __init__(self, parts: Iterator[_Part], leader: str) -> None:
        self._parts, self._leader, self._origin = parts, leader, ""
        self._by_position: bool | None = None
        self._waiting: dict[str, deque[tuple[_Part, int]]] = {}

    def matching(self, leading: _Part) -> dict[str, Samples]:
        if self._by_position is None:
            if (first := next(self._parts, None)) is None:
                raise ConvertorError(f"{leading.describe(0)} is missing from another file, which is empty", _HINT)
            keys = [each.leader.samples.keys for each in (leading, first)]
            # Names such as those of utterances cannot be matched with positions.
            self._by_position = any(each is None for each in keys) and any(
                not key.isdecimal() for each in keys for key in each or ()
            )
            self._origin = first.leader.origin
            self._hold(first)
        found = []
        for index, key in enumerate(leading.keys(by_position=self._by_position)):
            while key not in self._waiting:
                if (part := next(self._parts, None)) is None:
                    raise ConvertorError(f"{leading.describe(index)} is missing from {self._origin}", _HINT)
                self._hold(part)
            found.append(self._waiting[key].popleft())
            if not self._waiting[key]:
                del self._waiting[key]
        return _gathered(found)

    def _hold(self, part: _Part) -> None:
        for index, key in enumerate(part.keys(by_position=bool(self._by_position))):
            self._waiting.setdefault(key, deque()).append((part, index))

    def require_end(self) -> None:
        if not self._waiting and (part := next(self._parts, None)):
            self._hold(part)
        for places in self._waiting.values():
            part, index = places[0]
            raise ConvertorError(f"{part.describe(index)} is missing from {self._leader}", _HINT)


def _gathered(places: list[tuple[_Part, int]]) -> dict[str, Samples]:
    """The sequences at these places, with one look-up in each part."""
    order = sorted(range(len(places)), key=lambda each: places[each][0].first)
    runs = [
        (part, np.array([index for _, index in run]))
        for part, run in groupby(map(places.__getitem__, order), itemgetter(0))
    ]
    return {
        name: Stream(name, concatenated([part.streams[name].take(chosen) for part, chosen in runs])).take(
            np.argsort(order)
        )
        for name in runs[0][0].streams
    }


def _parts(file: OpenedFile, wanted: Collection[str]) -> Iterator[_Part]:
    names, first = [name for name in file.names if name in wanted], 0
    for chunk in file.chunks():
        for piece in array_slices(chunk, names) if holds_arrays(chunk) else [chunk]:
            part = _Part({name: stream_of(piece, name, file.origin) for name in names}, first)
            if odd := [each.name for each in part.streams.values() if len(each.lengths) != part.count]:
                with file.blamed():
                    raise ConvertorError(f"{odd[0]!r} and {part.leader.name!r} have different numbers of samples")
            first += part.count
            if part.count:
                yield part


def array_slices(arrays: Chunk, names: Collection[str]) -> Iterator[dict[str, Samples]]:
    """Arrays as streams. `X_lengths` makes sequences of the padded rows in `X`."""
    shapes = {name: tuple(arrays[name].shape) for name in names}
    if single := [name for name, shape in shapes.items() if not shape]:
        raise ConvertorError(f"the array {single[0]!r} is a single number, and has no samples")
    count = max((shape[0] for shape in shapes.values()), default=0)
    step = max(MOST_NUMBERS // max(sum(int(np.prod(shape[1:])) for shape in shapes.values()), 1), 1)
    for start in range(0, count or 1, step):
        yield {name: _slice(arrays, name, slice(start, start + step)) for name in names}


def _slice(arrays: Chunk, name: str, rows: slice) -> Samples:
    samples = Samples(np.asarray(arrays[name][rows]))
    if lengths_name(name) not in arrays:
        return samples
    lengths, shape = np.asarray(arrays[lengths_name(name)][rows]), samples.values.shape
    if len(shape) < 2 or lengths.shape != shape[:1] or not np.isin(lengths, range(1, shape[1] + 1)).all():
        raise ConvertorError(
            f"{lengths_name(name)!r} must have a length for each sequence, from 1 to the padded length"
        )
    return replace(samples, values=Packed.from_padded(samples.values, lengths).rows, lengths=lengths)
