"""A part of the data that is ready for one run of each model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from convertor.data.samples import Stream
from convertor.data.spec import ArraySpec, has_dynamic_axes
from convertor.dialects.cntk.evaluation.packing import Packed
from convertor.ir import Array, Dim

# A batch has at most this many samples or sequences, and about this many numbers in its inputs and outputs.
MOST_SAMPLES, MOST_NUMBERS = 512, 1 << 21

Results = Mapping[str, tuple[Any, Array | None]]
"""Each output's array, with its lengths if the runner knows them."""


class Span(NamedTuple):
    """Sequences of a stream, each given by its first row and its length."""

    stream: Stream
    starts: Array
    lengths: Array

    def take(self, chosen: Array) -> Span:
        return Span(self.stream, self.starts[chosen], self.lengths[chosen])


class Feed(NamedTuple):
    """One model's inputs for a batch. `time_axes` has the sequence lengths for each time axis of its inputs.

    `lengths` has them for each input that was made from a stream of sequences.
    """

    arrays: dict[str, Any]
    time_axes: dict[Dim, Array]
    outputs: Sequence[ArraySpec]
    lengths: dict[str, Array]


@dataclass(frozen=True, kw_only=True)
class Batch:
    """A batch has entries: sequences, or single samples for a model without a time axis.

    `positions` numbers the entries through the whole data; batches are not in that order. `sequences` and `steps` tell
    at which sequence of the data, and at which step of it, each entry starts. `is_whole` says that the arrays are
    the user's own, uncut.
    """

    shares: Sequence[Feed]
    positions: Array
    sequences: Array
    steps: Array
    names: Sequence[str] = ()
    labels: Span | None = None
    label_names: Sequence[str] = field(default=(), repr=False)
    is_whole: bool = False
    source: str = ""

    @property
    def count(self) -> int:
        """The entries. The arrays have more if they were filled up to a fixed batch size."""
        return len(self.positions)

    @property
    def feeds(self) -> list[dict[str, Any]]:
        return [share.arrays for share in self.shares]

    def rows(self, model: int, results: Results) -> dict[str, Packed]:
        """The outputs that have a row for each entry or step, without padding."""
        share, found = self.shares[model], {}
        size = max((len(each) for each in share.arrays.values() if getattr(each, "ndim", 0)), default=0)
        for spec in (spec for spec in share.outputs if spec.name in results):
            array, lengths = results[spec.name]
            if isinstance(array, np.ndarray) and array.ndim and len(array) in (size, self.count):
                array = array[: self.count]
                lengths = output_lengths(spec, array, share.time_axes) if lengths is None else lengths
                found[spec.name] = (
                    Packed(array) if lengths is None else Packed.from_padded(array, lengths[: self.count])
                )
        return found


def output_lengths(spec: ArraySpec, array: Array, time_axes: dict[Dim, Array]) -> Array | None:
    """The lengths of an output for which the runner gave none, or None if it is not a sequence."""
    if not time_axes or array.ndim < 2:
        return None
    axis = spec.shape[1] if spec.shape else None
    if isinstance(axis, int) and (array.ndim < 3 or axis not in time_axes):
        return None
    if axis in time_axes:
        return time_axes[axis]
    if has_dynamic_axes(spec.value):
        return None
    # The model made this axis, and an export pads it with zeros.
    used = np.count_nonzero(array.reshape(*array.shape[:2], -1), axis=2) > 0
    lengths = array.shape[1] - used[:, ::-1].argmax(axis=1)
    return lengths if lengths.max() == array.shape[1] else np.full(len(array), array.shape[1])
