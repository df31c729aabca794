"""A data file or a mapping of arrays, read in batches for one or more models."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import chain
from typing import Any

import numpy as np

from convertor.core.data_jobs import files_of
from convertor.core.errors import ConvertorError, listing, suggestion
from convertor.core.report import Report
from convertor.data.arrays import Arrays, are_images, fits, shape_of
from convertor.data.batch import Batch, Span
from convertor.data.batcher import Batcher
from convertor.data.binding import Binder, Binding, Fit, Interface, wanted_streams
from convertor.data.feeder import Feeder, has_named_time_axis
from convertor.data.files import reading
from convertor.data.images import takes_images
from convertor.data.joining import Contents
from convertor.data.opened_files import Opener, holds_arrays
from convertor.data.options import Data, DataOptions, read_label_names
from convertor.data.order import Order
from convertor.data.read_ahead import Progress, read_ahead
from convertor.data.samples import Samples, Stream, stream_of
from convertor.data.spec import ArraySpec, mixes_samples
from convertor.dialects.cntk.shapes import text
from convertor.dialects.ports import lengths_name

_LENGTHS = re.compile(r"(?i)len(gth)?s?$")


class DataSet:
    """With `scored=False` the labels are not read, and need not exist."""

    def __init__(self, data: Data, options: DataOptions, report: Report, *, scored: bool = True) -> None:
        options = options.over(data)
        self.data, self.options, self.report, self.scored = data, options, report, scored
        self.files = files_of(data)
        self.name = os.fspath(self.files[0].path) if len(self.files) == 1 else "the data"
        self.labels = os.fspath(options.labels) if options.labels not in (None, "") else None
        self.scored_labels = self.labels if scored else None
        self.label_names = read_label_names(options.label_names)
        self.preprocessing = options.preprocessing(data)

    def batches(
        self, *models: Interface, task: str = "running", order: Order | None = None, ahead: bool = False
    ) -> Iterator[Batch]:
        """Each batch suits all the models, and has the arrays for each in that model's own form.

        Without an `order`, the samples come in the one that is fastest to run. With `ahead`, the next batch is read
        from the files while the caller works on this one.
        """
        read, progress = partial(self._batches, models, order), partial(self.report.progress, task)
        return read_ahead(read, progress) if ahead and self.files else read(progress)

    def _batches(
        self, models: Sequence[Interface], order: Order | None, progress: Progress
    ) -> Generator[Batch, None, None]:
        with reading(self.name):
            for batch in _Reading(self, models, progress, order).batches(self.open(progress, models[0])):
                yield replace(batch, source=self.name, label_names=self.label_names)

    def open(self, progress: Progress, model: Interface | None = None) -> Contents:
        if not isinstance(self.data, Mapping):
            inputs = wanted_streams(model, self.options) if model else {}
            opener = Opener(self.options, self.labels, self.label_names, self.report, scored=self.scored, inputs=inputs)
            return Contents.of_files(opener.open(self.files, progress))
        if self.options.reader and not self.options.are_shared:
            raise ConvertorError("--reader applies only to data files")
        return Contents(dict(self.data))  # An open .npz reads an array anew at each look-up.


class _Reading:
    """One pass over the data. The first chunk decides which stream each input takes."""

    def __init__(self, data: DataSet, models: Sequence[Interface], progress: Progress, order: Order | None) -> None:
        self._data, self._models, self._progress, self._order = data, models, progress, order
        self._labels = data.scored_labels
        self._asks_for_images = data.options.mean is not None or data.options.crop is not None
        self._entries = self._sequences = 0

    def batches(self, contents: Contents) -> Iterator[Batch]:
        self._origins, are_arrays = contents.origins, holds_arrays(contents.first)
        self._bindings = self._bind_arrays(contents.first) if are_arrays else self._bind_streams(contents.first)
        wanted = {*(name for binding in self._bindings for name in binding.values()), *filter(None, [self._labels])}
        if self._data.scored and not are_arrays:
            for origin in contents.unused_files(wanted):
                self._data.report.warn(f"{origin} is not used: none of its streams feeds an input or holds the labels")
        chunks = contents.chunks(wanted)
        if self._order:
            chunks = self._order.windows(
                chain.from_iterable(map(self._as_streams, chunks)) if are_arrays else chunks, wanted
            )
        for chunk in chunks:
            yield from self._from_arrays(chunk) if are_arrays and not self._order else self._from_streams(chunk)
            del chunk  # A shuffled window is large, and the next one is about to be read.
        if not self._entries:
            raise ConvertorError("it holds no samples")

    def _stream(self, chunk: Mapping[str, Any], name: str) -> Stream:
        return stream_of(chunk, name, self._origins.get(name, ""))

    def _bind(
        self, names: list[str], fit: Callable[[ArraySpec, str], Fit], describe: Callable[[str], str]
    ) -> list[Binding]:
        binder = Binder(names, fit, describe, self._data.options, self._data.labels)
        if self._labels is not None:
            binder.require(self._labels, "--labels")
        return binder.bind(self._models, self._data.report)

    def _bind_streams(self, chunk: Mapping[str, Any]) -> list[Binding]:
        stream = cache(partial(self._stream, chunk))
        bindings = self._bind(
            list(chunk),
            lambda spec, name: Feeder(spec, stream(name), self._data.preprocessing).fit,
            lambda name: str(stream(name)),
        )
        if not all(bindings):
            raise ConvertorError("the model has no input to take it")
        self._check_image_options(any(stream(name).kind == "images" for name in bindings[0].values()))
        if any(mixes_samples(spec.value) for spec in bindings[0]):
            self._data.report.warn("the model mixes the samples of a batch, so its results depend on the batch size")
        return bindings

    def _check_image_options(self, has_images: bool) -> None:
        """Calibration data is exempt, since the options may be meant for --data or --image-input."""
        if not (self._asks_for_images and self._data.scored):
            return
        if not has_images:
            raise ConvertorError("--mean and --crop apply only to images, and it holds none")
        if all(any(map(takes_images, model.inputs)) for model in self._models):
            self._data.report.warn("--mean and --crop have no effect: the model does its own preprocessing")

    def _bind_arrays(self, arrays: Mapping[str, Any]) -> list[Binding]:
        shapes = {name: shape_of(array) for name, array in arrays.items()}
        bindings = self._bind(
            list(arrays),
            lambda spec, name: Fit.EXACT if fits(spec, shapes[name]) else Fit.NO,
            lambda name: f"{name!r} {text(shapes[name])}",
        )
        self._check_image_options(any(are_images(arrays[name]) for name in bindings[0].values()))
        self._check_unused_arrays(list(arrays), bindings)
        return bindings

    def _check_unused_arrays(self, arrays: list[str], bindings: list[Binding]) -> None:
        """An unused array is an error if it seems meant for the model, since the results would be wrong without it."""
        used = {self._data.labels, *(name for binding in bindings for name in binding.values())}
        unused = [name for name in arrays if name not in used and name not in (lengths_name(str(n)) for n in used)]
        unfed = [
            spec.name
            for model, own in zip(self._models, bindings, strict=True)
            for spec in model.inputs
            if spec not in own
        ]
        for name in unused:
            if near := suggestion(str(name), unfed):
                raise ConvertorError(f"there is no input {name!r}", near)
        sequences = [name for spec, name in bindings[0].items() if has_named_time_axis(spec)]
        has_lengths = any(spec.lengths_of or lengths_name(name) in arrays for spec, name in bindings[0].items())
        stray = [name for name in arrays if name not in used and _LENGTHS.search(str(name))]
        if sequences and stray and not has_lengths:
            raise ConvertorError(
                f"no input takes {stray[0]!r}, so padding in {sequences[0]!r} would count as steps",
                f"name the lengths of its sequences {lengths_name(sequences[0])!r}",
            )
        if unused:
            self._data.report.warn(f"{self._data.name}: no input takes {listing(map(repr, unused))}")

    def _as_streams(self, chunk: Mapping[str, Any]) -> Iterator[dict[str, Samples]]:
        arrays = Arrays(self._models, self._bindings, images=self._asks_for_images)
        for part, _, _ in arrays.parts(chunk, self._labels):
            if (samples := arrays.samples(part)) is None:
                arrays.feeds(part, is_whole=False)  # This says best what is wrong.
                raise ConvertorError("its arrays cannot be cut into samples")
            yield self._labels_in(part) | samples

    def _labels_in(self, part: Mapping[str, Any]) -> dict[str, Samples]:
        return {self._labels: Samples(np.atleast_1d(part[self._labels]))} if self._labels else {}

    def _from_arrays(self, chunk: Mapping[str, Any]) -> Iterator[Batch]:
        arrays = Arrays(self._models, self._bindings, images=self._asks_for_images)
        start = 0
        for part, done, total in arrays.parts(chunk, self._labels):
            count, start, is_whole = done - start, done, not self._entries and done == total
            labels = self._labels_in(part)
            try:
                shares = arrays.feeds(part, is_whole=is_whole)
            except ConvertorError:
                if (samples := arrays.samples(part)) is None:
                    raise
                yield from self._from_streams(labels | samples)
            else:
                stream = stream_of(labels, self._labels) if self._labels else None
                positions = self._entries + np.arange(count)
                self._entries = self._sequences = self._entries + count
                if count:
                    yield Batch(
                        shares=shares,
                        positions=positions,
                        sequences=positions,
                        steps=np.zeros(count, np.int64),
                        labels=Span(stream, stream.starts, stream.lengths) if stream else None,
                        is_whole=is_whole,
                    )
            if count < total:
                self._progress(done, total)

    def _from_streams(self, chunk: Mapping[str, Any]) -> Iterator[Batch]:
        stream, preprocessing = cache(partial(self._stream, chunk)), self._data.preprocessing
        feeders = [
            [Feeder(spec, stream(name), preprocessing) for spec, name in binding.items() if not spec.lengths_of]
            for binding in self._bindings
        ]
        for feeder in chain(*feeders):
            feeder.check()
        batcher = Batcher(self._models, feeders, stream(self._labels) if self._labels else None)
        yield from batcher.batches(self._entries, self._sequences, self._order)
        self._entries += batcher.entry_count
        self._sequences += batcher.sequence_count
