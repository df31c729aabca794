"""Runs a --stateful export on whole sequences, chunk by chunk, so that it can be compared with an ordinary model."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from convertor.comparison.pairing import data_inputs, pair_up
from convertor.core.errors import ConvertorError
from convertor.core.report import Report
from convertor.data.spec import ArraySpec
from convertor.dialects.cntk.evaluation.packing import Packed, live_steps
from convertor.dialects.ports import added_ports
from convertor.ir import DEFAULT_SEQUENCE_AXIS, Array, Dim, Value
from convertor.running.noise import Noise
from convertor.running.runner import Feeds, Result, Runner

CHUNKS = 3


def is_stateful(runner: Runner) -> bool:
    return bool(added_ports(runner.model).states)


def results_of(runner: Runner) -> list[ArraySpec]:
    """The outputs, without the states of a --stateful export."""
    states = set(added_ports(runner.model).states.values())
    return [spec for spec in runner.outputs if spec.value not in states]


class Chunk(NamedTuple):
    """One run of a --stateful export. For each time axis, it takes the sequences from `begins` up to `ends`."""

    begins: dict[Dim, Array]
    ends: dict[Dim, Array]
    feeds: Feeds
    results: dict[Value, Result]

    def steps(self, axis: Dim) -> Array:
        return self.ends[axis] - self.begins[axis]

    def places(self, axis: Dim, width: int) -> Array:
        """A mask of its steps in the whole sequences, which are padded to `width`."""
        return live_steps(self.ends[axis], width) & ~live_steps(self.begins[axis], width)


class WholeSequences(Runner):
    """Hides the state ports of `stateful`. `other` is the ordinary model, which shows where the time axes are.

    With `equal_lengths` it does not take sequences of unequal length if --dim has fixed the size of a chunk.
    """

    def __init__(self, stateful: Runner, other: Runner, report: Report, *, equal_lengths: bool) -> None:
        self._stateful, self.model, self.is_opaque = stateful, stateful.model, stateful.is_opaque
        self.runtime = stateful.runtime
        ports = added_ports(stateful.model)
        assert ports.start is not None
        self._start = ports.start.label
        self._states = {spec: ports.states[spec.value] for spec in stateful.inputs if spec.value in ports.states}
        inputs = [spec for spec in stateful.inputs if spec not in self._states and spec.value is not ports.start]
        self.inputs, self.outputs = inputs, results_of(stateful)

        pairs = pair_up(data_inputs(self), data_inputs(other), "input", Report())
        self.input_axes = _time_axes(pairs.both) | _time_axes([(spec, spec) for spec in pairs.only_first])
        if not self.input_axes:
            named = {ours: _axis_1(theirs) for ours, theirs in pairs.both}
            self.input_axes = {spec: axis for spec, axis in named.items() if str(axis).endswith(DEFAULT_SEQUENCE_AXIS)}
        outputs = pair_up(self.outputs, other.outputs, "output", Report()).both
        axes = set(self.input_axes.values())
        self.output_axes = {ours.value: _axis_1(theirs if theirs.timed else ours) for ours, theirs in outputs}
        self._takes_chunks = bool(axes) and set(_time_axes(outputs).values()) <= axes
        if not self._takes_chunks:
            report.warn("an output has a sequence axis of its own, so the stream was fed as one chunk")

        sizes = map(_axis_1, self.input_axes if self._takes_chunks else ())
        self.chunk_size = next((size for size in sizes if isinstance(size, int)), 0)
        axis_of = {spec.name: axis for spec, axis in self.input_axes.items()}
        self._lengths = {spec.name: axis_of[spec.lengths_of] for spec in inputs if spec.lengths_of in axis_of}
        hidden = self._lengths if equal_lengths and self.chunk_size else ()
        self.inputs = [self._whole(spec) for spec in inputs if spec.name not in hidden]

    def _whole(self, spec: ArraySpec) -> ArraySpec:
        if spec not in self.input_axes or not self._takes_chunks or not spec.shape:
            return spec
        time = DEFAULT_SEQUENCE_AXIS if self.chunk_size else spec.shape[1]
        return replace(spec, shape=(spec.shape[0], time, *spec.shape[2:]), timed=True)

    def preload(self, wanted: Sequence[Value]) -> None:
        self._stateful.preload(wanted)

    def close(self) -> None:
        self._stateful.close()

    def run(self, feeds: Feeds, wanted: Sequence[Value], noise: Noise | None = None) -> dict[Value, Result]:
        if not (self._takes_chunks and set(wanted) <= {spec.value for spec in self.outputs}):
            return self._stateful.run(self._at_start(feeds), wanted, noise)
        widths, joined = self._widths(feeds), dict[Value, Result]()
        for chunk in self.chunks(feeds, noise):
            for value, axis in self.output_axes.items():
                if axis in widths:
                    rows = Result(chunk.results[value].array, chunk.steps(axis)).live
                    empty = np.zeros((len(chunk.ends[axis]), widths[axis], *rows.shape[1:]), rows.dtype)
                    array = joined.get(value, Result(empty)).array
                    array[chunk.places(axis, widths[axis])] = rows
                    joined[value] = Result(array, chunk.ends[axis])
        return chunk.results | joined

    def chunks(self, whole: Feeds, noise: Noise | None = None) -> Iterator[Chunk]:
        """Run the export on one chunk after the other, each with the states of the one before."""
        feeds, wanted = self._at_start(whole), [spec.value for spec in self._stateful.outputs]
        if not self._takes_chunks:
            yield Chunk({}, {}, feeds, self._stateful.run(feeds, wanted, noise))
            return
        widths = self._widths(whole)
        lengths = {axis: np.full(len(feeds[self._start]), width) for axis, width in widths.items()}
        lengths |= {axis: whole[name] for name, axis in self._lengths.items() if name in whole}
        count = self._chunk_count(lengths)
        for number in range(count):
            begins, ends = (
                {axis: self._boundary(n, at, count) for axis, n in lengths.items()} for at in (number, number + 1)
            )
            chunk = Chunk(begins, ends, feeds, {})
            for spec, axis in self.input_axes.items():
                rows = whole[spec.name][chunk.places(axis, widths[axis])]
                feeds[spec.name] = Packed(rows, chunk.steps(axis)).padded(width=self.chunk_size)
            feeds |= {name: chunk.steps(axis) for name, axis in self._lengths.items()}
            results = self._stateful.run(feeds, wanted, noise)
            yield chunk._replace(results=results)
            feeds = feeds | {spec.name: results[following].array for spec, following in self._states.items()}
            feeds[self._start] = np.zeros_like(feeds[self._start])

    def _at_start(self, feeds: Feeds) -> dict[str, Any]:
        batch = len(next(iter(feeds.values())))
        # The first chunk must ignore its states, so they are not zeros.
        states = {spec.name: np.full((batch, *spec.sizes_from(1)), 7, str(spec.dtype)) for spec in self._states}
        return {**feeds, **states, self._start: np.ones(batch, bool)}

    def _widths(self, whole: Feeds) -> dict[Dim, int]:
        return {axis: whole[spec.name].shape[1] for spec, axis in self.input_axes.items()}

    def _chunk_count(self, lengths: dict[Dim, Array]) -> int:
        if not (size := self.chunk_size):
            return min(CHUNKS, *(int(each.min()) for each in lengths.values()))
        longest = max(int(each.max()) for each in lengths.values())
        # Padding after the end changes no earlier step, but it does change an output such as the last step.
        if longest % size and not self._lengths and not set(self.output_axes.values()) <= lengths.keys():
            raise ConvertorError(f"a sequence of {longest} steps is not a whole number of chunks of {size} steps")
        return -(-longest // size)

    def _boundary(self, lengths: Array, chunk: int, count: int) -> Array:
        """The step of each sequence at which a chunk begins."""
        if self.chunk_size and not self._lengths:
            return np.minimum(lengths, chunk * self.chunk_size)
        return lengths * chunk // count


def _time_axes(pairs: list[tuple[ArraySpec, ArraySpec]]) -> dict[ArraySpec, Dim]:
    """The name of the time axis, for each input or output of the --stateful export that is known to have one."""
    return {ours: _axis_1(theirs if theirs.timed else ours) for ours, theirs in pairs if ours.timed or theirs.timed}


def _axis_1(spec: ArraySpec) -> Dim:
    return spec.dims[1] if len(spec.dims) > 1 else None
