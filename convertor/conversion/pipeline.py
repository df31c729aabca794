"""Model → file: prepare, write, verify."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from convertor.conversion.plan import prepare
from convertor.conversion.reading import format_of_file, read_model
from convertor.conversion.writing import OutputFile
from convertor.core.errors import ConvertorError, about
from convertor.core.files import InputFiles, StrPath, releasing_files
from convertor.core.formats import Format
from convertor.core.options import Options
from convertor.core.registry import installed
from convertor.core.report import Report
from convertor.core.settings import format_settings
from convertor.ir import Model


def convert(
    source: StrPath,
    target: StrPath,
    *,
    source_format: str | None = None,
    target_format: str | None = None,
    report: Report | None = None,
    **options: Any,
) -> Report:
    """Convert the file `source` to the file `target`. The keywords are the command's flags: `outputs=["z"]`.

    If `verify=True` finds a difference, `report.comparison` has the figures and the error is raised. The file stays,
    unless it would have replaced the source.
    """
    settings, path = Options.of(options), _file_to_write(target)
    return convert_file(Path(source), path, source_format, target_format, settings, report, named=True)


@releasing_files()
def convert_file(
    source: Path,
    target: Path,
    source_format: str | None,
    target_format: str | None,
    options: Options,
    report: Report | None,
    *,
    named: bool,
) -> Report:
    """`named` says that the user chose the target's name, and not a folder conversion."""
    report, inputs = _fresh(report), InputFiles(target, (source, options.weights), options.data_files)
    mapper = cache(inputs.map)  # The source may be a pipe.
    own = installed().format_named(source_format) if source_format else installed().format_of_content(mapper(source))
    if not target_format and own and own.writer and _keeps_format(own, source, target):
        target_format = own.name
    format, options = _writer_for(target, target_format, own.name if own else "", options, report)
    weights = _weights_for_reader(own, options, mapper)
    if own and own.weights_format:  # Each file is half of the model, so neither is converted in place.
        inputs.protect((source, weights))
    model = read_model(source, source_format, report, mapper, weights)
    options = replace(options, weights=None) if weights else options
    report.source_name = source.name
    options = _with_config(options, model, format, report)
    inputs.protect(options.data_files)
    with about(source):
        if options.verify and own and own.source_runner:
            from convertor.conversion.reader_check import check_reader

            check_reader(model, own, source, weights, options, report)
        model, reference = prepare(model, format, options, report, inputs.map)
    OutputFile(target, format, options, report, inputs, source, named).write(model, reference)
    return report


def _weights_for_reader(own: Format | None, options: Options, mapper: Callable[[Path], memoryview]) -> Path | None:
    """The file of --weights, if the reader needs it. The plan loads one of any other format, by name."""
    if not (own and own.weights_format and options.weights):
        return None
    format = installed().format_of_content(mapper(path := Path(options.weights)))
    return path if format is None or format.name == own.weights_format else None


def _keeps_format(own: Format, source: Path, target: Path) -> bool:
    """Whether the target's name asks for no other format than the source's `own`."""
    claimants = [format for format in installed().formats.values() if format.has_ending_of(target)]
    if os.path.realpath(source) == os.path.realpath(target):
        # CNTK saves its own format under any name, even `model.onnx`, whose owner does want it converted.
        return len(claimants) != 1 or claimants[0].dialect == own.dialect
    return not claimants and source.suffix != "" and source.suffix.lower() == target.suffix.lower()


@releasing_files()
def save(
    model: Model, path: StrPath, *, format: str | None = None, report: Report | None = None, **options: Any
) -> Report:
    """Write a model in the format that the path's ending, or `format`, names. The model itself is not changed."""
    report, path = _fresh(report), _file_to_write(path)
    writable, settings = _writer_for(path, format, model.format, Options.of(options), report)
    inputs = InputFiles(path, (settings.weights,), settings.data_files)
    settings = _with_config(settings, model, writable, report)
    inputs.protect(settings.data_files)
    prepared, reference = prepare(model.copy(), writable, settings, report, inputs.map)
    OutputFile(path, writable, settings, report, inputs).write(prepared, reference)
    return report


def _with_config(options: Options, model: Model, format: Format, report: Report) -> Options:
    if options.config is None:
        return options
    from convertor.conversion.configs.options import with_config

    return with_config(options, model, format, report)


def _fresh(report: Report | None) -> Report:
    """What an earlier conversion left in a report must not decide how this one is judged."""
    report = report or Report()
    report.source_name = report.requires = ""
    report.lossy, report.comparison, report.accuracy = False, None, None
    return report


def _file_to_write(target: StrPath) -> Path:
    if os.fspath(target).endswith(("/", os.sep)):
        raise ConvertorError(f"{target} names a folder", "name a file to write")
    return Path(target)


def _writer_for(path: Path, name: str | None, own: str, options: Options, report: Report) -> tuple[Format, Options]:
    """The format to write, and the options with its own settings filled in. This needs no model, so it fails early.

    An ending that formats share keeps the source's `own` format, or for an edited drawing that of its weights.
    """
    donor = format_of_file(options.weights)
    try:
        format = installed().writable_format(path, name, [own, donor.name] if donor else [own])
    finally:  # A broken plugin may be why the format is missing.
        for warning in installed().warnings:
            report.warn(warning)
    if options.verify:
        from convertor.conversion.verification import check_verifiable

        check_verifiable(format, options)
    return format, replace(options, target_options=format_settings(format, name, options))
