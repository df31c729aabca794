"""Opens the files of a job, and gives their streams the job's names."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from convertor.core.data_formats import DataFormat, DataSource
from convertor.core.data_jobs import DataFile
from convertor.core.errors import ConvertorError, listing, suggestion
from convertor.core.registry import imported, installed
from convertor.core.report import Report
from convertor.core.settings import data_format_settings, reader_settings, takes_key
from convertor.data.files import format_of, reading
from convertor.data.options import DataOptions, read_label_names
from convertor.data.samples import Samples

Chunk = Mapping[str, Any]


def holds_arrays(chunk: Chunk) -> bool:
    return not any(isinstance(each, Samples) or callable(each) for each in chunk.values())


class OpenedFile:
    """A file whose first chunk has been read. `origin` is its name for errors, or "" if it is the job's only file."""

    def __init__(self, file: DataFile, format: DataFormat, source: DataSource, origin: str) -> None:
        self.origin, self._sizes = origin, file.sizes
        with self.blamed():
            self._rest: Iterator[Chunk] = iter(imported(format.reader)(source))
            if (first := next(self._rest, None)) is None:
                raise ConvertorError("it holds no samples")
            self.names = {name: name for name in first} if file.streams is None else dict(file.streams)
            if source.unread_labels is not None:
                self.names = {
                    name: own for name, own in self.names.items() if own in first or own != source.unread_labels
                }
            if missing := [own for own in self.names.values() if own not in first]:
                message = f"there is no stream {missing[0]!r}; the streams are {listing(map(repr, first), 30)}"
                raise ConvertorError(message, suggestion(missing[0], first))
        self._waiting = [self._parsed_once(first)]

    def blamed(self) -> AbstractContextManager[None]:
        return reading(self.origin) if self.origin else nullcontext()

    @property
    def first(self) -> Chunk:
        """The first chunk, until `chunks` has given it."""
        return self._named(self._waiting[0])

    def chunks(self) -> Iterator[Chunk]:
        yield self._named(self._waiting.pop())
        with self.blamed():
            for chunk in self._rest:
                yield self._named(self._parsed_once(chunk))

    def _parsed_once(self, chunk: Chunk) -> Chunk:
        def parsed(stream: Callable[[], Any]) -> Any:
            with self.blamed():
                return stream()

        return {name: cache(partial(parsed, each)) if callable(each) else each for name, each in chunk.items()}

    def _named(self, chunk: Chunk) -> Chunk:
        named = {name: chunk[own] for name, own in self.names.items() if own in chunk}
        if holds_arrays(named):
            return named
        return named | {name: partial(_sized, named[name], size) for name, size in self._sizes.items() if name in named}


def _sized(stream: Any, size: int) -> Any:
    samples = stream() if callable(stream) else stream
    return replace(samples, size=size) if getattr(samples, "indices", None) is not None else samples


class Opener:
    """`labels` is the name of the job's labels. Unless they are `scored`, they are not read.

    The first file that can supply them does, or the one that `FILE:NAME` names.
    """

    def __init__(
        self,
        options: DataOptions,
        labels: str | None,
        label_names: Sequence[str],
        report: Report,
        *,
        scored: bool,
        inputs: Mapping[str, int],
    ) -> None:
        self._options, self._labels, self._label_names = options, labels, label_names
        self._report, self._scored, self._inputs = report, scored, inputs

    def open(self, files: Sequence[DataFile], progress: Callable[[int, int], None]) -> list[OpenedFile]:
        origins = [os.fspath(file.path) if len(files) > 1 else "" for file in files]
        formats = [self._format(file, origin) for file, origin in zip(files, origins, strict=True)]
        self._check_keys(formats)
        opened, refusals = list[OpenedFile](), []
        owner = next((each for each in origins if each and (self._labels or "").startswith(f"{each}:")), None)
        for file, format, origin in zip(files, formats, origins, strict=True):
            if owner is not None and self._labels:
                labels = self._labels.removeprefix(f"{owner}:") if origin == owner else None
            else:
                labels = None if any(self._labels in each.names for each in opened) else self._labels
            with reading(origin) if origin else nullcontext():
                source = self._source(file, format, labels)
            source = source if opened else replace(source, progress=progress)
            try:
                opened.append(OpenedFile(file, format, source, origin))
            except ConvertorError as error:
                if len(files) == 1 or file.labels is not None or labels is None or owner:
                    raise
                # The labels may be another file's, and no MLF or column of this one.
                try:
                    opened.append(OpenedFile(file, format, replace(source, labels=None, unread_labels=None), origin))
                except ConvertorError:
                    raise error from None
                refusals.append(error)
            if origin == owner and self._labels and labels in opened[-1].names:
                opened[-1].names[self._labels] = opened[-1].names.pop(labels)
        if refusals and self._scored and not any(self._labels in each.names for each in opened):
            raise refusals[0]
        _qualify_shared_names(opened)
        return opened

    def _format(self, file: DataFile, origin: str) -> DataFormat:
        with reading(origin) if origin else nullcontext():
            if file.format is None:
                return format_of(Path(file.path))
            formats = installed().data_formats
            if file.format not in formats:
                hint = suggestion(file.format, formats) or f"the data formats are {', '.join(formats)}"
                raise ConvertorError(f"there is no data format {file.format!r}", hint)
            return formats[file.format]

    def _check_keys(self, formats: Collection[DataFormat]) -> None:
        """Each key of --reader goes to the files whose format has it, and there must be one."""
        possible = installed().data_formats.values() if self._options.are_shared else formats
        for key, value in self._options.reader_settings.items():
            if not any(takes_key(format, key) for format in possible):
                likeliest = next((format for format in formats if format.options), next(iter(formats)))
                data_format_settings(likeliest, {key: value})

    def _source(self, file: DataFile, format: DataFormat, labels: str | None) -> DataSource:
        flags = {key: value for key, value in self._options.reader_settings.items() if takes_key(format, key)}
        labels = labels if file.streams is None or labels is None else file.streams.get(labels)
        labels = labels if file.labels is None else os.fspath(file.labels)
        return DataSource(
            path=Path(file.path),
            options=data_format_settings(format, reader_settings(file.options), flags),
            labels=labels if self._scored else None,
            unread_labels=None if self._scored else labels,
            label_names=self._label_names if file.label_names is None else read_label_names(file.label_names),
            inputs=self._inputs if file.streams is None else {},
            warn=lambda message: self._report.warn(f"{os.fspath(file.path)}: {message}"),
            note=lambda message: self._report.note(f"{os.fspath(file.path)}: {message}"),
        )


def _qualify_shared_names(files: Sequence[OpenedFile]) -> None:
    """A name that several files use becomes FILE:NAME in each, so that none is taken for another."""
    if twice := [origin for origin, count in Counter(file.origin for file in files).items() if count > 1]:
        names = Counter(name for file in files if file.origin == twice[0] for name in file.names)
        if max(names.values(), default=0) > 1:
            raise ConvertorError(f"{twice[0]} is given twice")
    uses = Counter(name for file in files for name in file.names)
    for file in files:
        file.names = {name if uses[name] == 1 else f"{file.origin}:{name}": own for name, own in file.names.items()}
