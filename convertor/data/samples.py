"""One stream of a chunk of data, as a reader gives it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

from convertor.ir import Array


@dataclass(frozen=True, eq=False)
class Samples:
    """The rows of a stream, one for each sample. The steps of sequences lie end to end.

    `values` is an array `[rows, ...]`. With `counts` it is flat, and row i has `counts[i]` of the values; with
    `indices` too, the rows are sparse and each value has its index. `lengths` gives the rows of each sequence; without
    it, each row stands alone.

    With the `kind` "frames", an input may take an odd number of neighbouring rows at once. With "images", `values` is
    a list of uint8 RGB arrays `[height, width, 3]`, which are cropped and scaled to suit the model.

    `lines` has the line of each row in a text file, for errors. `names` has a name for each sequence, for printing.
    """

    values: Any
    _: KW_ONLY
    lengths: Array | None = None
    counts: Array | None = None
    indices: Array | None = None
    kind: Literal["numbers", "frames", "images"] = "numbers"
    lines: Array | None = None
    names: Sequence[str] | None = None


class Stream:
    """A named `Samples`, with the look-ups that binding and batching need."""

    def __init__(self, name: str, samples: Samples) -> None:
        self.name, self.samples, self.kind = name, samples, samples.kind
        self.is_sparse = samples.indices is not None
        self.values: Any = samples.values if self.kind == "images" else np.asarray(samples.values)
        self.counts = None if samples.counts is None else np.asarray(samples.counts)
        rows = len(self.values if self.counts is None else self.counts)
        self.lengths = np.ones(rows, np.int64) if samples.lengths is None else np.asarray(samples.lengths, np.int64)
        self.starts = np.cumsum(self.lengths) - self.lengths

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
        """The size of most rows. For sparse rows it is the least size that holds their indices."""
        if self.is_sparse:
            return int(self.indices.max(initial=-1)) + 1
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
        form = f"sparse, indices up to {self.width - 1}" if self.is_sparse else f"size {self.width}"
        return f"{self.name!r} ({'images' if self.kind == 'images' else form})"

    def at_row(self, row: int | np.integer[Any]) -> str:
        """The start of a message about a row."""
        lines = self.samples.lines
        return f"stream {self.name!r}" if lines is None else f"line {lines[row]}: stream {self.name!r}"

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


def ranges(starts: Array, lengths: Array) -> Array:
    """The numbers from `start` up to `start + length` for each pair, end to end."""
    return np.arange(lengths.sum()) + (starts - (np.cumsum(lengths) - lengths)).repeat(lengths)
