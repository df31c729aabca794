"""Model → file: prepare, write, verify."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from convertor.conversion.plan import prepare
from convertor.conversion.reading import read_model
from convertor.conversion.writing import OutputFile
from convertor.core.errors import ConvertorError, about
from convertor.core.files import InputFiles, StrPath, releasing_files
from convertor.core.formats import Format
from convertor.core.options import Options
from convertor.core.registry import installed
from convertor.core.report import Report
from convertor.core.settings import format_settings
from convertor.ir import Model


@releasing_files()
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
    report, path = _fresh(report), _file_to_write(target)
    format, settings = _writer_for(path, target_format, Options.of(options), report)
    inputs = InputFiles(path, (source, settings.weights), settings.data_files)
    model = read_model(Path(source), source_format, report, inputs.map)
    report.source_name = Path(source).name
    with about(source):
        model, reference = prepare(model, format, settings, report, inputs.map)
    OutputFile(path, format, settings, report, inputs).write(model, reference)
    return report


@releasing_files()
def save(
    model: Model, path: StrPath, *, format: str | None = None, report: Report | None = None, **options: Any
) -> Report:
    """Write a model in the format that the path's ending, or `format`, names. The model itself is not changed."""
    report, path = _fresh(report), _file_to_write(path)
    writable, settings = _writer_for(path, format, Options.of(options), report)
    inputs = InputFiles(path, (settings.weights,), settings.data_files)
    prepared, reference = prepare(model.copy(), writable, settings, report, inputs.map)
    OutputFile(path, writable, settings, report, inputs).write(prepared, reference)
    return report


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


def _writer_for(path: Path, name: str | None, options: Options, report: Report) -> tuple[Format, Options]:
    """The format to write, and the options with its own settings filled in. This needs no model, so it fails early."""
    try:
        format = installed().writable_format(path, name)
    finally:  # A broken plugin may be why the format is missing.
        for warning in installed().warnings:
            report.warn(warning)
    if options.verify:
        from convertor.conversion.verification import check_verifiable

        check_verifiable(format, options)
    return format, replace(options, target_options=format_settings(format, name, options))
