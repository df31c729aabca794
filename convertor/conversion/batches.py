"""`batches` and `read_data`: data for a program's own loop."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from convertor.conversion.configs.jobs import required_data
from convertor.conversion.configs.reading import Settings
from convertor.conversion.evaluation import ModelOrPath, opened, prediction_runner
from convertor.core.errors import ConvertorError, listing, suggestion
from convertor.core.files import StrPath
from convertor.core.report import Report
from convertor.data.dataset import DataSet
from convertor.data.feeder import Feeder
from convertor.data.files import reading
from convertor.data.joining import array_slices
from convertor.data.minibatches import Minibatch, minibatches
from convertor.data.opened_files import holds_arrays
from convertor.data.options import Data, DataOptions
from convertor.data.order import Order
from convertor.data.samples import Samples, Stream, stream_of
from convertor.data.spec import ArraySpec
from convertor.ir import DType, Value
from convertor.running.batches import batches_for


def batches(
    model: ModelOrPath,
    data: Data | None = None,
    *,
    batch_size: int | None = None,
    shuffle: bool | int = False,
    outputs: str | Sequence[str] = (),
    streams: Mapping[str, str] | None = None,
    labels: StrPath | None = None,
    label_names: StrPath | Sequence[str] | None = None,
    mean: Any = None,
    crop: float | None = None,
    reader: Mapping[str, Any] | str | None = None,
    config: StrPath | None = None,
    set: Settings = (),
    training: bool = False,
    report: Report | None = None,
) -> Iterator[Minibatch]:
    """One pass over the data, as the arrays that `run` would feed the model. The other keywords are those of `run`.

    A batch has `batch_size` samples or sequences, or by default up to 512. It is shorter at the end, and where the
    model cannot take sequences or images of different sizes together. `shuffle` is True or a seed; it mixes the samples
    within each 256 MiB that are read. `training` takes the training data of `config`, and not its test data.
    """
    if batch_size is not None and batch_size < 1:
        raise ConvertorError(f"batch_size cannot be {batch_size}", "give a whole number from 1 up")
    report = report or Report()
    options = DataOptions(streams, labels, label_names, mean, crop, reader)
    data = required_data(model, data, config, set, options, report, outputs=outputs, training=training)
    dataset = DataSet(data, options, report)
    random = (
        None if shuffle is False or shuffle is None else np.random.default_rng(None if shuffle is True else shuffle)
    )
    runner = prediction_runner(*opened(model, report=report), outputs=outputs)
    ordered = batches_for(runner, dataset, "reading", order=Order(batch_size, random))
    return minibatches(ordered, batch_size, is_ragged=any(spec.lengths_of for spec in runner.inputs))


def read_data(
    data: Data,
    *,
    streams: Collection[str] | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    labels: StrPath | None = None,
    label_names: StrPath | Sequence[str] | None = None,
    mean: Any = None,
    crop: float | None = None,
    reader: Mapping[str, Any] | str | None = None,
    report: Report | None = None,
) -> Iterator[dict[str, Samples]]:
    """The streams with these names, or all, in chunks of whole sequences. Several files are joined.

    A stream in `shapes` is prepared as for an input with samples of that shape: it becomes float32 `[rows, *shape]`,
    with images scaled and frames in their context, unless it is sparse. The others are as their reader gave them.
    """
    dataset = DataSet(data, DataOptions(None, labels, label_names, mean, crop, reader), report or Report())
    with reading(dataset.name):
        contents = dataset.open(partial(dataset.report.progress, "reading"))
        names = list(contents.first if streams is None else streams)
        if missing := [name for name in (*names, *(shapes or ())) if name not in contents.first]:
            message = f"there is no stream {missing[0]!r}; the streams are {listing(map(repr, contents.first), 30)}"
            raise ConvertorError(message, suggestion(missing[0], contents.first))
        for chunk in contents.chunks(names):
            for part in array_slices(chunk, names) if holds_arrays(chunk) else [chunk]:
                found = [stream_of(part, name, contents.origins.get(name, "")) for name in names]
                yield {each.name: _prepared(each, (shapes or {}).get(each.name), dataset) for each in found}


def _prepared(stream: Stream, shape: Sequence[int] | None, dataset: DataSet) -> Samples:
    if shape is None:
        return stream.samples
    spec = ArraySpec(stream.name, Value(), DType.FLOAT32, (None, None, *shape), timed=True)
    feeder = Feeder(spec, stream, dataset.preprocessing)
    feeder.check()
    if stream.is_sparse:
        return replace(stream.samples, lengths=stream.lengths, size=feeder.size)
    own, rows = stream.samples, feeder.rows(np.arange(stream.lengths.sum()))
    return Samples(rows, lengths=stream.lengths, lines=own.lines, names=own.names, keys=own.keys)
