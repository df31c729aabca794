"""Splits the data into samples to learn from and samples that are held back, and deals them out in small batches."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, islice
from typing import NamedTuple

import numpy as np

from convertor.core.errors import ConvertorError
from convertor.data.batch import Batch
from convertor.data.dataset import DataSet
from convertor.data.order import Order
from convertor.data.samples import Samples
from convertor.ir import Array
from convertor.passes.tuning.labels import Labels
from convertor.passes.tuning.trainable import Trainable
from convertor.running.batches import batches_for
from convertor.running.runner import Runner

_HELD_BACK_SHARE = 0.1
_MOST_HELD_BACK = 8192  # Samples or steps.
_NEIGHBOURS = 50  # The frames of a sequence resemble each other, so they are held back in runs of this many.
_KEPT_BYTES = 1 << 28
_BYTES_PER_ENTRY = 1000  # Of Python's objects.
_SORTED_BATCHES = 16  # So many are sorted by length together, which saves padding.
_LEAST_ENTRIES, _MOST_ENTRIES, _MOST_STEPS, _MOST_BYTES = 8, 64, 250, 1 << 22


class Entry(NamedTuple):
    """A sequence without padding, or a single sample. Those with the lowest `lot` are held back."""

    inputs: dict[str, Array]
    labels: Samples | None
    steps: int
    lot: float

    @property
    def nbytes(self) -> int:
        arrays = [*self.inputs.values(), *([self.labels.values] if self.labels else [])]
        return _BYTES_PER_ENTRY + sum(getattr(each, "nbytes", 0) for each in arrays)


@dataclass(frozen=True)
class Part:
    """Entries that the model takes in one run. The inputs have more if they were filled up to a fixed batch size."""

    inputs: dict[str, Array]
    entries: Sequence[Entry]


class Minibatches:
    """Reads the data once to check it and to choose what is held back. Only data that is small stays in memory."""

    def __init__(self, model: Trainable, data: DataSet, labels: Labels | None, random: np.random.Generator) -> None:
        self._runner = runner = model.reader
        self._data, self._labels, self._random = data, labels, random
        self._dtypes = {spec.name: spec.dtype.numpy for spec in model.ports.inputs if spec.dtype}
        self._padded = {spec.name for spec in runner.inputs if spec.timed and _has_lengths(runner)}
        firsts = [spec.dims[0] for spec in runner.inputs if spec.dims and not spec.optional]
        self._fixed_size = next((size for size in firsts if isinstance(size, int)), 0)
        self.timed: set[str] = set()
        """The inputs whose axis 1 is time."""
        self._threshold, self._all = _HELD_BACK_SHARE, list[Entry]()
        held = self._survey()
        if not self.steps:
            raise ConvertorError(f"{data.name} has too few samples or sequences to hold some back for --tune")
        self.held_back = [part for batch in self._cut(sorted(held, key=_steps)) for part in self._parts(batch)]
        data.report = replace(data.report, on_progress=None)  # From now on, progress is that of the training.

    def _survey(self) -> list[Entry]:
        held: list[Entry] = []
        steps = nbytes = held_steps = held_bytes = 0
        for entry in self._read():
            steps, nbytes = steps + entry.steps, nbytes + entry.nbytes
            if nbytes <= _KEPT_BYTES:
                self._all.append(entry)
            else:
                self._all.clear()
            if entry.lot < self._threshold:
                held.append(entry)
                held_steps, held_bytes = held_steps + entry.steps, held_bytes + entry.nbytes
                is_full = held_steps > _MOST_HELD_BACK or held_bytes > _KEPT_BYTES
                if is_full and len(held) > _LEAST_ENTRIES:
                    self._threshold *= 0.8
                    held = [each for each in held if each.lot < self._threshold]
                    held_steps, held_bytes = sum(map(_steps, held)), sum(each.nbytes for each in held)
        self.steps = steps - held_steps
        """The samples or steps of an epoch."""
        return held

    def epoch(self) -> Iterator[list[Part]]:
        entries = [self._all[each] for each in self._random.permutation(len(self._all))] or self._read()
        batches = self._cut(each for each in entries if each.lot >= self._threshold)
        while pool := [entry for batch in islice(batches, _SORTED_BATCHES) for entry in batch]:
            similar = list(self._cut(sorted(pool, key=_steps)))
            for position in self._random.permutation(len(similar)):
                yield list(self._parts(similar[position]))

    def _read(self) -> Iterator[Entry]:
        for batch in batches_for(self._runner, self._data, "reading the samples", order=Order(random=self._random)):
            yield from self._entries(batch)

    def _entries(self, batch: Batch) -> Iterator[Entry]:
        arrays, time_axes = batch.shares[0].arrays, batch.shares[0].time_axes
        lengths = {}
        for spec in (spec for spec in self._runner.inputs if spec.name in arrays):
            array = arrays[spec.name]
            if getattr(array, "shape", ())[:1] not in ((batch.count,), (self._fixed_size,)):
                raise ConvertorError(f"--tune needs the samples along the first axis of the input {spec}")
            if array.dtype.kind == "f" and not np.isfinite(array).all():
                raise ConvertorError(f"{batch.source} brings NaN or infinity to the input {spec.name!r}")
            if len(spec.dims) > 1 and spec.dims[1] in time_axes:
                lengths[spec.name] = time_axes[spec.dims[1]]
        self.timed.update(lengths)
        # Multiples of the golden ratio spread evenly over any run of sequences, and follow no period of the data.
        lots = (batch.sequences + batch.steps // _NEIGHBOURS * 1009) * ((math.sqrt(5) - 1) / 2) % 1
        labels = self._labels.of_entries(batch.labels) if self._labels and batch.labels else None
        for row, lot in enumerate(lots.tolist()):
            own = {name: int(each[row]) for name, each in lengths.items()}
            inputs = {
                name: np.array(array[row, : own[name]] if name in self._padded else array[row], self._dtypes.get(name))
                for name, array in arrays.items()
            }
            yield Entry(inputs, labels[row] if labels else None, max(own.values(), default=1), lot)

    def _cut(self, entries: Iterable[Entry]) -> Iterator[list[Entry]]:
        batch, steps, nbytes = [], 0, 0
        for entry in entries:
            batch.append(entry)
            steps, nbytes = steps + entry.steps, nbytes + entry.nbytes
            is_large = len(batch) >= _MOST_ENTRIES or steps >= _MOST_STEPS or nbytes >= _MOST_BYTES
            if is_large and len(batch) >= _LEAST_ENTRIES:
                yield batch
                batch, steps, nbytes = [], 0, 0
        if batch:
            yield batch

    def _parts(self, batch: list[Entry]) -> Iterator[Part]:
        def shapes(entry: Entry) -> list[tuple[int, ...]]:
            return [array.shape[name in self._padded :] for name, array in entry.inputs.items()]

        for _, group in groupby(sorted(batch, key=shapes), shapes):
            while entries := list(islice(group, self._fixed_size or None)):
                filled = entries + entries[:1] * (self._fixed_size - len(entries))
                yield Part(
                    {name: _stacked([each.inputs[name] for each in filled]) for name in filled[0].inputs}, entries
                )


def _has_lengths(runner: Runner) -> bool:
    return any(spec.lengths_of for spec in runner.inputs)


def _steps(entry: Entry) -> int:
    return entry.steps


def _stacked(arrays: list[Array]) -> Array:
    """Padded with zeros along their first axis."""
    if len(shapes := {each.shape for each in arrays}) == 1:
        return np.array(arrays)
    result = np.zeros((len(arrays), *max(shapes)), arrays[0].dtype)
    for row, array in zip(result, arrays, strict=True):
        row[: len(array)] = array
    return result
