"""One stream of a chunk of data, as a reader gives it."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from convertor.core.errors import ConvertorError
from convertor.ir import Array


@dataclass(frozen=True, eq=False)
class Samples:
    """The rows of a stream, one for each sample. The steps of sequences lie end to end.

    `values` is an array `[rows, ...]`. With `counts` it is flat, and row i has `counts[i]` of the values; with
    `indices` too, the rows are sparse and each value has its index. `lengths` gives the rows of each sequence; without
    it, each row stands alone. `size` is that of sparse rows, if the file states it.

    With the `kind` "frames", an input may take neighbouring rows at once: as many before and after as `context` says,
    or else an odd number around each. With "images", `values` is a list of uint8 RGB arrays `[height, width, 3]`, which
    are cropped and scaled to suit the model, as the reader's `options` say.

    `lines` has the line of each row in a text file, for errors. `names` has a name for each sequence, for printing, and
    `keys` an id, by which several files are joined. If it `expands`, each sequence has one row, which is repeated for
    every step of the first file's sequence.
    """

    values: Any
    _: KW_ONLY
    lengths: Array | None = None
    counts: Array | None = None
    indices: Array | None = None
    kind: Literal["numbers", "frames", "images"] = "numbers"
    lines: Array | None = None
    names: Sequence[str] | None = None
    keys: Sequence[str] | None = None
    size: int | None = None
    context: tuple[int, int] | None = None
    options: Any = None
    expands: bool = False


class Stream:
    """A named `Samples`, with the look-ups that binding and batching need. `origin` is its file, among several."""

    def __init__(self, name: str, samples: Samples, origin: str = "") -> None:
        self.name, self.samples, self.kind, self.origin = name, samples, samples.kind, origin
        self.is_sparse = samples.indices is not None
        self.values: Any = samples.values if self.kind == "images" else np.asarray(samples.values)
        self.counts = None if samples.counts is None else np.asarray(samples.counts)
        rows = len(self.values if self.counts is None else self.counts)
        self.lengths = np.ones(rows, np.int64) if samples.lengths is None else np.asarray(samples.lengths, np.int64)
        self.starts = np.cumsum(self.lengths) - self.lengths
        self.checked_sizes: set[int] = set()

    @cached_property
    def indices(self) -> Array:
        return np.asarray(self.samples.indices, np.int64)

    @cached_property
    def offsets(self) -> Array:
        """Where each row begins in flat values, and where the last one ends."""
        assert self.counts is not None
        return np.append(0, np.cumsum(self.counts))

    @cached_property
    def width(self) -> int:
        """The size of most rows. For sparse rows of no stated size, it is the least size that holds their indices."""
        if self.is_sparse:
            return self.samples.size or int(self.indices.max(initial=-1)) + 1
        if self.kind == "images":
            return 0
        if self.counts is None:
            return math.prod(self.values.shape[1:])
        sizes, frequencies = np.unique(self.counts, return_counts=True)
        return int(sizes[frequencies.argmax()])

    def is_mostly_below(self, size: float) -> bool:
        """Whether sparse rows suit this size. A few larger indices are faults, not a sign of another stream."""
        return 2 * int(np.count_nonzero(self.indices < size)) >= len(self.indices)

    def __str__(self) -> str:
        is_open = self.is_sparse and not self.samples.size
        form = f"sparse, indices up to {self.width - 1}" if is_open else f"size {self.width}"
        return f"{self.name!r} ({'images' if self.kind == 'images' else form})"

    def at_row(self, row: int | np.integer[Any]) -> str:
        """The start of a message about a row."""
        line = "" if self.samples.lines is None else f"line {self.samples.lines[row]}"
        return ": ".join(part for part in (self.origin, line, f"stream {self.name!r}") if part)

    def at_value(self, position: int | np.integer[Any]) -> str:
        """The start of a message about one of the flattened values."""
        if self.counts is None:
            return self.at_row(position // self.width)
        return self.at_row(np.searchsorted(self.offsets, position, side="right") - 1)

    def entries(self, rows: Array) -> tuple[Array, Array, Array]:
        """For sparse rows: the place in `rows`, the index and the value of each entry."""
        assert self.counts is not None
        counts = self.counts[rows]
        chosen = ranges(self.offsets[rows], counts)
        return np.arange(len(rows)).repeat(counts), self.indices[chosen], self.values[chosen]

    def take(self, sequences: Array) -> Samples:
        """These sequences, in this order."""
        own, rows = self.samples, ranges(self.starts[sequences], self.lengths[sequences])
        chosen = rows if self.counts is None else ranges(self.offsets[rows], self.counts[rows])
        return replace(
            own,
            values=[self.values[row] for row in rows] if self.kind == "images" else self.values[chosen],
            lengths=None if own.lengths is None else self.lengths[sequences],
            counts=None if self.counts is None else self.counts[rows],
            indices=self.indices[chosen] if self.is_sparse else None,
            lines=None if own.lines is None else np.asarray(own.lines)[rows],
            names=own.names and [own.names[each] for each in sequences],
            keys=own.keys and [own.keys[each] for each in sequences],
        )

    @property
    def nbytes(self) -> int:
        values = sum(each.nbytes for each in self.values) if self.kind == "images" else self.values.nbytes
        return int(values + (self.indices.nbytes if self.is_sparse else 0) + 4 * self.lengths.nbytes)


def stream_of(chunk: Mapping[str, Any], name: str, origin: str = "") -> Stream:
    if name not in chunk:
        raise ConvertorError(f"the stream {name!r} ends before the others")
    found = chunk[name]() if callable(chunk[name]) else chunk[name]
    return Stream(name, found if isinstance(found, Samples) else Samples(found), origin)


def concatenated(parts: Sequence[Samples]) -> Samples:
    """Consecutive parts of one stream, as one."""
    if len(parts) == 1:
        return parts[0]
    if any(each.indices is None for each in parts):
        parts = [replace(each, indices=None) for each in parts]
    if parts[0].kind != "images" and len({(np.shape(each.values)[1:], each.counts is None) for each in parts}) > 1:
        parts = [_flattened(each) for each in parts]
    if any(each.lengths is not None for each in parts):
        parts = [replace(each, lengths=Stream("", each).lengths) for each in parts]
    joined: dict[str, Any] = {}
    for name in ("values", "lengths", "counts", "indices", "lines", "names", "keys"):
        own = [getattr(each, name) for each in parts]
        if any(each is None for each in own):
            joined[name] = None
        elif name in ("names", "keys") or (name == "values" and parts[0].kind == "images"):
            joined[name] = [item for each in own for item in each]
        else:
            joined[name] = np.concatenate(own)
    return replace(parts[0], **joined)


def _flattened(samples: Samples) -> Samples:
    if samples.counts is not None:
        return samples
    values = np.asarray(samples.values)
    return replace(samples, values=values.ravel(), counts=np.full(len(values), math.prod(values.shape[1:])))


def ranges(starts: Array, lengths: Array) -> Array:
    """The numbers from `start` up to `start + length` for each pair, end to end."""
    return np.arange(lengths.sum()) + (starts - (np.cumsum(lengths) - lengths)).repeat(lengths)
