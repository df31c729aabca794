"""Which entries share a batch, and in which order the batches come."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from convertor.core.errors import ConvertorError
from convertor.data.batch import MOST_NUMBERS, MOST_SAMPLES
from convertor.data.samples import Samples, concatenated, stream_of
from convertor.ir import Array

# Sequences are sorted by length within this many numbers, so that putting results back in order needs little memory.
_SORTED_NUMBERS = 4 * MOST_NUMBERS
_SHUFFLED_BYTES = 1 << 28


def fastest_groups(costs: Array, keys: list[Array], fixed: int) -> Iterator[Array]:
    """Entries of similar length together. `fixed` is the model's batch size, or 0 if that is free."""
    keys = [*keys, np.cumsum(costs) // _SORTED_NUMBERS]
    for run in _runs(np.lexsort([-costs, *keys]), keys):
        while len(run):
            count = fixed or min(max(MOST_NUMBERS // costs[run[0]], 1), MOST_SAMPLES)
            yield np.sort(run[:count])
            run = run[count:]


def _runs(order: Array, keys: list[Array]) -> list[Array]:
    """The entries in this order, cut wherever a key changes."""
    return np.split(order, np.flatnonzero(np.diff(np.array(keys)[:, order]).any(axis=0)) + 1)


class Order:
    """One pass over the data in its own order, or shuffled within a window, in batches of `size` if that is given.

    A window's first batch is as short as it takes to fill up the last one of the window before.
    """

    def __init__(self, size: int | None = None, random: np.random.Generator | None = None) -> None:
        self.size, self._random, self._left_over = size, random, 0

    def windows(self, chunks: Iterable[Mapping[str, Any]], wanted: Collection[str]) -> Iterator[Mapping[str, Any]]:
        if self._random is None:
            yield from chunks
            return
        held, size = dict[str, list[Samples]](), 0
        for chunk in chunks:
            for stream in (stream_of(chunk, name) for name in wanted if name in chunk):
                held.setdefault(stream.name, []).append(stream.samples)
                size += stream.nbytes
            if size >= _SHUFFLED_BYTES:
                yield {name: concatenated(held.pop(name)) for name in list(held)}
                size = 0
        if held:
            yield {name: concatenated(held.pop(name)) for name in list(held)}

    def groups(self, costs: Array, keys: list[Array], fixed: int) -> list[Array]:
        if fixed and self.size not in (None, fixed):
            raise ConvertorError(f"batch_size is {self.size}, but the model's batch size is fixed at {fixed}")
        order = np.arange(len(costs))
        if self._random is not None:
            order = self._random.permutation(order)
            order = order[np.lexsort([key[order] for key in keys])]
        runs = _runs(order, keys)
        lead = self.size - self._left_over if self.size and not fixed and len(runs) == 1 else 0
        groups = [group for run in runs for group in _cut(run, costs, fixed or self.size, lead)]
        self._left_over = (self._left_over + len(order)) % self.size if self.size and lead else 0
        if self._random is not None and len(runs) > 1:
            return [groups[each] for each in self._random.permutation(len(groups))]
        return groups


def _cut(run: Array, costs: Array, size: int | None, lead: int) -> Iterator[Array]:
    """Without a size, a batch ends before its padded entries would have too many numbers."""
    while len(run):
        if not (count := lead or size):
            padded = np.maximum.accumulate(costs[run[:MOST_SAMPLES]])
            count = max(int(np.count_nonzero(padded * np.arange(1, len(padded) + 1) <= MOST_NUMBERS)), 1)
        yield run[:count]
        run, lead = run[count:], 0
