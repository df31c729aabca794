"""Cuts a chunk of streams into batches that every model can take in one run."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np

from convertor.core.errors import ConvertorError
from convertor.data.batch import Batch, Feed, Span
from convertor.data.binding import Interface
from convertor.data.feeder import Feeder
from convertor.data.images import takes_images
from convertor.data.order import Order, fastest_groups
from convertor.data.samples import Stream, ranges
from convertor.dialects.cntk.evaluation.packing import Packed
from convertor.ir import Array, Dim


def _fixed_batch_size(models: Sequence[Interface]) -> int:
    """The size of the inputs' batch axis if it is fixed, or else 0."""
    firsts = [(spec.shape or (None,))[0] for model in models for spec in model.inputs if not spec.optional]
    sizes = {size for size in firsts if isinstance(size, int) and size > 0}
    if len(sizes) > 1:
        raise ConvertorError(f"the inputs have different fixed batch sizes, {min(sizes)} and {max(sizes)}")
    return min(sizes, default=0)


def numbers_per_step(model: Interface) -> int:
    """About how many numbers the outputs have for each sample or step."""
    return sum(math.prod(spec.sizes_from(1)) for spec in model.outputs)


class Batcher:
    """`feeders` has a list for each model. If no model has a time axis, each step of a sequence is an entry."""

    def __init__(self, models: Sequence[Interface], feeders: Sequence[list[Feeder]], labels: Stream | None) -> None:
        self._models, self._feeders, self._labels = models, feeders, labels
        self._all = [feeder for own in feeders for feeder in own]
        inputs = list(dict.fromkeys(feeder.stream for feeder in self._all))
        streams = inputs if labels is None or labels in inputs else [*inputs, labels]
        if len(counts := {len(each.lengths): each.name for each in streams}) > 1:
            found = " and ".join(f"{count} in {name!r}" for count, name in counts.items())
            raise ConvertorError(f"the streams have different numbers of samples or sequences: {found}")
        self.sequence_count = len(inputs[0].lengths)
        self._spans = {each: Span(each, each.starts, each.lengths) for each in streams}
        self._sequences, self._steps = np.arange(self.sequence_count), np.zeros(self.sequence_count, np.int64)
        self._names = inputs[0].samples.names
        if not any(feeder.timed for feeder in self._all):
            self._split_into_steps(inputs)
        for feeder in self._all:
            steps = _time_axis(feeder) if feeder.timed else 1
            if isinstance(steps, int):
                _require_lengths(self._spans[feeder.stream], steps, f"input {feeder.spec} takes")
        self.entry_count = len(self._sequences)

    def _split_into_steps(self, inputs: list[Stream]) -> None:
        """An input stream with one row for a whole sequence is repeated, as CNTK broadcasts it."""
        lengths = np.max([each.lengths for each in inputs], axis=0)
        self._sequences, self._steps = self._sequences.repeat(lengths), ranges(self._steps, lengths)
        for stream, span in self._spans.items():
            once = (span.lengths == 1) & (stream is not self._labels)
            _require_lengths(span, np.where(once, 1, lengths), "the model has no time axis, and the sequence has")
            starts = span.starts[self._sequences] + self._steps * ~once[self._sequences]
            self._spans[stream] = Span(stream, starts, np.ones(len(starts), np.int64))

    def batches(self, first_entry: int, first_sequence: int, order: Order | None) -> Iterator[Batch]:
        fixed = _fixed_batch_size(self._models)
        costs, keys = self._costs_and_keys()
        for chosen in order.groups(costs, keys, fixed) if order else fastest_groups(costs, keys, fixed):
            filled = np.resize(chosen, max(fixed, len(chosen)))
            yield Batch(
                shares=[self._feed(*pair, filled) for pair in zip(self._models, self._feeders, strict=True)],
                positions=first_entry + chosen,
                sequences=first_sequence + self._sequences[chosen],
                steps=self._steps[chosen],
                names=[self._names[each] for each in self._sequences[chosen]] if self._names else (),
                labels=self._spans[self._labels].take(chosen) if self._labels else None,
            )

    def _costs_and_keys(self) -> tuple[Array, list[Array]]:
        """How many numbers each entry needs, and what the entries of a batch must have in common."""
        longest = np.max([self._spans[feeder.stream].lengths for feeder in self._all], axis=0)
        costs = longest * max(*map(numbers_per_step, self._models), 1)
        keys = [np.zeros_like(longest)]
        for model, feeders in zip(self._models, self._feeders, strict=True):
            ragged = {
                _time_axis(each) for each in feeders for spec in model.inputs if spec.lengths_of == each.spec.name
            }
            for feeder in feeders:
                stream, starts, lengths = self._spans[feeder.stream]
                costs = costs + lengths * feeder.size
                if stream.kind == "images" and takes_images(feeder.spec):
                    keys += list(np.array([stream.values[row].shape[:2] for row in starts]).T)
                elif feeder.timed and _time_axis(feeder) not in ragged:
                    keys.append(lengths)
        return costs, keys

    def _feed(self, model: Interface, feeders: list[Feeder], chosen: Array) -> Feed:
        feed = Feed({}, {}, model.outputs, {})
        for feeder in feeders:
            span, name = self._spans[feeder.stream].take(chosen), feeder.spec.name
            feed.arrays[name] = feeder.rows(ranges(span.starts, span.lengths))
            if feeder.timed:
                feed.arrays[name] = Packed(feed.arrays[name], span.lengths).padded()
                feed.lengths[name] = span.lengths
                lengths = feed.time_axes.setdefault(_time_axis(feeder), span.lengths)
                if str(_time_axis(feeder)).isidentifier() and _time_axis(feeder) is not None:
                    _require_lengths(span, lengths, "another input on the same sequence axis has")
                feed.arrays.update({spec.name: span.lengths for spec in model.inputs if spec.lengths_of == name})
        return feed


def _time_axis(feeder: Feeder) -> Dim:
    return feeder.spec.dims[1] if feeder.timed else None


def _require_lengths(span: Span, wanted: Array | int, reason: str) -> None:
    if (wrong := span.lengths != wanted).any():
        entry = wrong.argmax()
        raise ConvertorError(
            f"{span.stream.at_row(span.starts[entry])} has {span.lengths[entry]} samples in this sequence, "
            f"but {reason} {np.broadcast_to(wanted, wrong.shape)[entry]}"
        )
