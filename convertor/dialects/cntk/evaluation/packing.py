"""A batch of sequences, concatenated along time. There is no padding, so padding cannot affect a result."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from convertor.core.errors import listing, require
from convertor.ir import Array


class Packed(NamedTuple):
    """`rows` is `(rows, *sample)`: a row for each step if there are `lengths`, or else for each sample.

    A value without dynamic axes has one row.
    """

    rows: Array
    lengths: Array | None = None

    @classmethod
    def from_padded(cls, padded: Array, lengths: Array) -> Packed:
        if (lengths == padded.shape[1]).all():
            return cls(padded.reshape(-1, *padded.shape[2:]), lengths)
        return cls(padded[live_steps(lengths, padded.shape[1])], lengths)

    @property
    def counts(self) -> Array:
        """The lengths. It is an error if the value is no sequence."""
        require(self.lengths is not None, "its input is no sequence")
        assert self.lengths is not None
        return self.lengths

    @property
    def starts(self) -> Array:
        """The row at which each sequence begins."""
        return np.cumsum(self.counts) - self.counts

    @property
    def owners(self) -> Array:
        """The sequence that each row belongs to."""
        return np.arange(len(self.rows)) if self.lengths is None else np.arange(len(self.lengths)).repeat(self.lengths)

    @property
    def times(self) -> Array:
        """The time index of each row within its sequence."""
        return np.arange(len(self.rows)) - self.starts.repeat(self.counts)

    def sequences(self) -> list[Array]:
        return np.split(self.rows, self.starts[1:])

    def padded(self, fill: float = 0, width: int = 0) -> Array:
        """`[batch, time, *sample]`, as long as the longest sequence or as `width`."""
        width = max(width, self.counts.max())
        if len(self.rows) == len(self.counts) * width:
            return self.rows.reshape(len(self.counts), width, *self.rows.shape[1:])
        result = np.full((len(self.counts), width, *self.rows.shape[1:]), fill, self.rows.dtype)
        result[live_steps(self.counts, width)] = self.rows
        return result

    def over(self, lengths: Array) -> Array:
        """The rows, broadcast to sequences of these lengths: a value with no time axis, or one step, is repeated."""
        own = self.lengths
        if own is None:
            return self.rows if len(self.rows) == 1 else self.rows.repeat(lengths, axis=0)
        if own is lengths or np.array_equal(own, lengths):
            return self.rows
        both = " and ".join(f"[{listing(map(str, each))}]" for each in (lengths, own))
        require(
            len(own) == len(lengths) and (own == 1).all(), f"its inputs have sequences of different lengths: {both}"
        )
        return self.rows.repeat(lengths, axis=0)


def live_steps(lengths: Array, width: int) -> Array:
    """A `[batch, width]` mask that is False at the padding."""
    return np.arange(width) < lengths[:, None]


def with_rows(rows: Array, count: int) -> Array:
    return rows if len(rows) == count else np.broadcast_to(rows, (count, *rows.shape[1:]))
