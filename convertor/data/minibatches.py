"""Batches as a training loop takes them: plain arrays, with the labels laid out like the model's output."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from convertor.core.errors import ConvertorError, about
from convertor.data.batch import Batch
from convertor.data.feeder import check_size, dense_rows, has_named_time_axis
from convertor.data.labels import class_numbers, is_padded, numbered_axis
from convertor.data.samples import Samples, Stream, ranges
from convertor.data.spec import ArraySpec
from convertor.dialects.cntk.evaluation.packing import Packed, live_steps
from convertor.ir import Array, DType


@dataclass(frozen=True, kw_only=True, eq=False)
class Minibatch:
    """`inputs` are ready for the model. `lengths` has an entry for each of them that holds padded sequences.

    `labels` are int64 class numbers if the data has those, and otherwise float32, shaped like the output. They are
    padded sequences if there are `label_lengths`. `positions` numbers the samples or sequences of the data, from 0.
    For a model with a fixed batch size, the `inputs` of a short batch are filled up with repeats, and nothing else is.
    """

    inputs: dict[str, Array]
    lengths: dict[str, Array]
    labels: Array | None
    label_lengths: Array | None
    positions: Array

    def __len__(self) -> int:
        return len(self.positions)


def minibatches(batches: Iterable[Batch], size: int | None, *, is_ragged: bool) -> Iterator[Minibatch]:
    """A batch that is short of `size` takes in the next one if that fits. A ragged model takes sequence lengths."""
    held: Minibatch | None = None
    output: ArraySpec | None = None
    for batch in batches:
        (feed,) = batch.shares
        lengths = {name: each[: batch.count] for name, each in feed.lengths.items()}
        labels = label_lengths = None
        if batch.labels is not None:
            with about(batch.source):
                output = output or _scored_output(batch.labels.stream, feed.outputs)
                labels, label_lengths = _labels(batch, output, next(iter(lengths.values()), None))
        new = Minibatch(
            inputs=feed.arrays, lengths=lengths, labels=labels, label_lengths=label_lengths, positions=batch.positions
        )
        if held is not None and size and len(held) + len(new) <= size and _can_merge(held, new, is_ragged=is_ragged):
            new = _merged(held, new)
        elif held is not None:
            yield held
        held = new if len(new) < (size or 0) else None
        if held is None:
            yield new
    if held is not None:
        yield held


def _sample_shape(output: ArraySpec) -> list[int]:
    return output.sizes_from(1 + has_named_time_axis(output))


def _scored_output(labels: Stream, outputs: Sequence[ArraySpec]) -> ArraySpec:
    if labels.kind == "images" or labels.values.dtype.kind not in "biuf":
        raise ConvertorError(f"--labels: the stream {labels.name!r} does not hold numbers")
    sizes = {spec: math.prod(_sample_shape(spec)) for spec in outputs}
    exact = [spec for spec, size in sizes.items() if size == labels.width and not labels.is_sparse]
    return (exact or [spec for spec, size in sizes.items() if size >= labels.width] or outputs)[0]


def _labels(batch: Batch, output: ArraySpec, steps: Array | None) -> tuple[Array, Array | None]:
    assert batch.labels is not None
    stream, starts, lengths = batch.labels
    shape, is_timed = _sample_shape(output), has_named_time_axis(output)
    size, rows, consumer = math.prod(shape), ranges(starts, lengths), f"the output {output.name!r}"
    if is_timed and steps is not None and is_padded(stream, steps.max(), size):
        stream = Stream(stream.name, Samples(stream.values[starts][live_steps(steps, stream.values.shape[1])]))
        rows, lengths = np.arange(steps.sum()), steps
    if output.shape is None or not all(isinstance(each, int) for each in output.dims[1 + is_timed :]):
        shape = [stream.width]  # Only a run would tell the output's size.
    if axis := numbered_axis(stream, shape):
        kept = [each for n, each in enumerate(shape) if (math.prod(shape[:n]), each) != axis[:2] and axis.places > 1]
        labels = class_numbers(stream, rows, axis, consumer).reshape(len(rows), *kept)
    else:
        check_size(stream, math.prod(shape), consumer)
        labels = dense_rows(stream, rows, math.prod(shape), DType.FLOAT32).astype(np.float32).reshape(-1, *shape)
    return (Packed(labels, lengths).padded(), lengths) if is_timed or (lengths > 1).any() else (labels, None)


def _can_merge(first: Minibatch, second: Minibatch, *, is_ragged: bool) -> bool:
    return (first.label_lengths is None) == (second.label_lengths is None) and all(
        len(own) == len(first) and own.shape[start:] == second.inputs[name].shape[start:]
        for name, own in first.inputs.items()
        for start in [2 if is_ragged and name in first.lengths else 1]
    )


def _merged(first: Minibatch, second: Minibatch) -> Minibatch:
    return Minibatch(
        inputs={name: _stacked(each, second.inputs[name]) for name, each in first.inputs.items()},
        lengths={name: _stacked(each, second.lengths[name]) for name, each in first.lengths.items()},
        labels=None if first.labels is None else _stacked(first.labels, second.labels),
        label_lengths=None if first.label_lengths is None else _stacked(first.label_lengths, second.label_lengths),
        positions=_stacked(first.positions, second.positions),
    )


def _stacked(first: Array, second: Array | None) -> Array:
    """One after the other, padded with zeros to the longer time axis."""
    assert second is not None
    result = np.zeros((len(first) + len(second), *map(max, first.shape[1:], second.shape[1:])), first.dtype)
    result[: len(first)][tuple(map(slice, first.shape))] = first
    result[len(first) :][tuple(map(slice, second.shape))] = second
    return result
