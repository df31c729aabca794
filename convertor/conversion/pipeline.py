"""Model → file: prepare, write, verify."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from convertor.conversion.plan import prepare
from convertor.conversion.reading import read_model
from convertor.conversion.writing import Output
from convertor.core.errors import ConvertorError, about
from convertor.core.files import InputFiles
from convertor.core.formats import Format
from convertor.core.options import Options
from convertor.core.registry import installed
from convertor.core.report import Report
from convertor.ir import Model

StrPath = str | os.PathLike[str]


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
    report, settings, path = _fresh(report), Options.of(options), _file_to_write(target)
    format, inputs = _writable_format(path, target_format, settings), InputFiles(path)
    model = read_model(Path(source), source_format, report, inputs.map)
    with about(source):
        model, reference = prepare(model, format, settings, report, inputs.map)
    Output(path, format, settings, report, inputs).write(model, reference)
    return report


def save(
    model: Model, path: StrPath, *, format: str | None = None, report: Report | None = None, **options: Any
) -> Report:
    """Write a model in the format that the path's ending, or `format`, names. The model itself is not changed."""
    report, settings, path = _fresh(report), Options.of(options), _file_to_write(path)
    writable, inputs = _writable_format(path, format, settings), InputFiles(path)
    Output(path, writable, settings, report, inputs).write(
        *prepare(model.copy(), writable, settings, report, inputs.map)
    )
    return report


def _fresh(report: Report | None) -> Report:
    """What an earlier conversion left in a report must not decide how this one is judged."""
    report = report or Report()
    report.lossy, report.comparison = False, None
    return report


def _file_to_write(target: StrPath) -> Path:
    if os.fspath(target).endswith(("/", os.sep)):
        raise ConvertorError(f"{target} names a folder", "name a file to write")
    return Path(target)


def _writable_format(path: Path, name: str | None, options: Options) -> Format:
    format = installed().writable_format(path, name)
    if options.verify:
        from convertor.conversion.verification import check_verifiable

        check_verifiable(format, options)
    return format
