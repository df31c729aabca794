"""The job that a config supplies for a model, with what the flags replace in it."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from convertor.conversion.configs.labels import Ports, labels_for
from convertor.conversion.configs.reading import Settings, read_config
from convertor.conversion.evaluation import ModelOrPath, opened
from convertor.core.configs import Config, ConfigData
from convertor.core.data_jobs import Data, DataFile, DataJob, files_of, paths_in
from convertor.core.errors import ConvertorError, about, listing
from convertor.core.files import StrPath
from convertor.core.registry import installed
from convertor.core.report import Report
from convertor.data.dataset import DataSet
from convertor.data.files import format_of, reading
from convertor.data.options import DataOptions, read_label_names
from convertor.data.samples import stream_of
from convertor.ir import Model


def required_data(
    model: ModelOrPath,
    data: Data | None,
    config: StrPath | None,
    settings: Settings,
    flags: DataOptions,
    report: Report,
    *,
    outputs: str | Sequence[str] = (),
    source_format: str | None = None,
    training: bool = False,
) -> Data:
    """The data that a function's keywords stand for. Without a config, that is `data`."""
    if config is None:
        if settings:
            raise ConvertorError("--set applies only with --config")
        if data is None:
            raise ConvertorError("there is no data to read", "name a data file, or a config")
        return data
    read, loaded = read_config(config, settings, report), opened(model, source_format)[0]
    with about("the model" if isinstance(model, Model) else model):
        ports = Ports.of(loaded, outputs)
    return job_for(read, ports, data, flags, report, training=training)


def supplied(config: Config, flags: DataOptions, *, training: bool, replaces_files: bool = False) -> ConfigData:
    fields = {"files": replaces_files, "mean": flags.mean is not None, "crop": flags.crop is not None}
    overridden = [*flags.reader_settings, *(name for name, is_given in fields.items() if is_given)]
    return config.data(training=training, overridden=overridden)


def job_for(
    config: Config, ports: Ports, given: Data | None, flags: DataOptions, report: Report, *, training: bool
) -> Data:
    """`given` replaces the config's files, in their order, and is read as they would be."""
    if isinstance(given, Mapping | DataJob):
        return given
    data = supplied(config, flags, training=training, replaces_files=given is not None)
    if data.cuts_sequences and ports.needs_sequences:
        raise ConvertorError(
            f"{data.cuts_sequences} is not supported: the model reads whole sequences, and would get single steps",
            "turn it off, or check that the config belongs to this model",
        )
    files, fed, labels = _needed(data, ports, flags, report)
    if flags.label_names is not None:
        files = [replace(file, label_names=None) for file in files]
    if given is not None:
        files = _replaced(files, files_of(given), data)
    require_files(data, files, data.job.mean)
    if given is not None and flags.labels is None and labels and not _has_labels(files, labels, report):
        files, labels = _only(files, set(_streams(files)) - {labels}), None
    paths = listing(dict.fromkeys(os.fspath(file.path) for file in files))
    report.note(f"the {'training ' * training}data is {paths}, read as by {data.origin}")
    names = data.job.label_names or _class_names(files if labels else files_of(data.job), labels, ports)
    streams = {**data.job.streams, **{input: stream for input, stream in fed.items() if input != stream}}
    return replace(data.job, files=files, streams=streams, labels=labels, label_names=names)


def _needed(
    data: ConfigData, ports: Ports, flags: DataOptions, report: Report
) -> tuple[list[DataFile], dict[str, str], str | None]:
    """The files with the streams that the model may need, the stream of each input that has one, and the labels."""
    files = files_of(data.job)
    asked = {flags.old_names.get(name, name): stream for name, stream in (flags.streams or {}).items()}
    for stream in asked.values():
        files = _with_stream(files, stream)
    fed = ports.fed(_streams(files), asked)
    if flags.labels is None:
        # A flag may have named one of the config's streams as the file does.
        aliases = {name for file in files for name, own in (file.streams or {}).items() if own in asked.values()}
        free = {name: size for name, size in data.label_sizes.items() if name not in aliases}
        labels = os.fspath(data.job.labels or "") or labels_for(replace(data, label_sizes=free), ports, fed, report)
    elif labels := os.fspath(flags.labels):
        files = _with_labels(files, labels)
    wanted = {*fed.values(), labels}
    if not ports.are_all_fed(fed):  # The binder will go by size.
        wanted |= {name for file in files for name, own in (file.streams or {}).items() if own != str(file.labels)}
    return _only(files, wanted), fed, labels or None


def require_files(data: ConfigData, *named: object) -> None:
    for path in map(Path, paths_in(*named)):
        if path in data.places and not os.path.exists(path):
            raise ConvertorError(
                f"{data.places[path]}: there is no file {path}",
                "--set NAME=VALUE changes a variable, and --set currentDirectory=FOLDER where relative paths start",
            )


def _streams(files: Sequence[DataFile]) -> list[str]:
    return [name for file in files for name in file.streams or {}]


def _with_stream(files: list[DataFile], name: str) -> list[DataFile]:
    """A flag may name a stream as its file does, or one that the config leaves out."""
    owner = next((file for file in files if name in (file.streams or {}).values()), files[0])
    if name in _streams(files) or owner.streams is None:
        return files
    return [replace(file, streams={**owner.streams, name: name}) if file is owner else file for file in files]


def _with_labels(files: list[DataFile], labels: str) -> list[DataFile]:
    """Where labels are a second file or a column, --labels may name another."""
    owner = next((file for file in files if file.labels is not None), None)
    if owner is None or labels in _streams(files):
        return _with_stream(files, labels)
    streams = {name: own for name, own in (owner.streams or {}).items() if own != str(owner.labels)}
    changed = replace(owner, labels=labels, streams=streams | {labels: labels})
    return [changed if file is owner else file for file in files]


def _only(files: Sequence[DataFile], wanted: Collection[str | None]) -> list[DataFile]:
    """As in CNTK, what no node takes is not read. Here it need not even exist."""
    kept = []
    for file in files:
        if file.streams is None:
            kept.append(file)
        elif streams := {name: own for name, own in file.streams.items() if name in wanted}:
            if file.labels is not None and str(file.labels) not in streams.values():
                file = replace(file, labels=None, label_names=None)
            kept.append(replace(file, streams=streams))
    return kept or list(files)


def _replaced(files: list[DataFile], given: list[DataFile], data: ConfigData) -> list[DataFile]:
    paths = list(dict.fromkeys(file.path for file in files))
    if len(given) != len(paths):
        raise ConvertorError(
            f"{data.origin} reads {len(paths)} data file{'s' * (len(paths) > 1)}, not {len(given)}: "
            + listing(map(str, paths)),
            "name one file for each, in that order",
        )
    others = dict(zip(paths, given, strict=True))
    return [_in_place_of(file, others[file.path]) for file in files]


def _in_place_of(file: DataFile, other: DataFile) -> DataFile:
    """The new file may be of a kindred format, such as a folder of images in place of a map file."""
    format, formats = other.format or file.format, installed().data_formats
    if other.format is None and format in formats:
        with suppress(ConvertorError), reading(other.path):
            found = format_of(Path(other.path))
            format = found.name if found.options == formats[format].options or not file.options else format
    return replace(file, path=other.path, format=format, options={**file.options, **other.options})


def _has_labels(files: Sequence[DataFile], name: str, report: Report) -> bool:
    """New data often comes without the stream of labels. Labels in a second file are always needed."""
    file = next((each for each in files if name in (each.streams or {})), None)
    if file is None or file.streams is None or file.labels is not None:
        return True

    def first_chunk(labels: str | None) -> Mapping[str, Any]:
        streams = None if labels is None else {labels: labels}
        dataset = DataSet(replace(file, streams=streams), DataOptions(labels=labels), Report())
        return dataset.open(lambda done, total: None).first

    with reading(file.path):
        first_chunk(None)
        try:
            stream_of(first_chunk(file.streams[name]), file.streams[name])
        except ConvertorError as error:
            report.warn(f"{os.fspath(file.path)}: no errors are counted: {error.message}")
            return False
    return True


def _class_names(files: Sequence[DataFile], labels: str | None, ports: Ports) -> list[str] | None:
    """The list that goes with the labels, or without those any list, if it names each class of an output."""
    for file in files:
        if (labels is None or labels in (file.streams or {})) and all(map(os.path.isfile, paths_in(file.label_names))):
            names = read_label_names(file.label_names)
            if len(names) in ports.output_sizes:
                return names
    return None
