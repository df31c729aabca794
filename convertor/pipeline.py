"""Model → file: prepare, write, verify."""

from __future__ import annotations

import os
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from convertor.errors import ConvertorError, about
from convertor.files import mapper_for, staged_files
from convertor.formats import Format, Target
from convertor.ir import Model
from convertor.options import Options
from convertor.preparation import prepare
from convertor.reading import read_model
from convertor.registry import imported, installed
from convertor.report import Report
from convertor.summary import describe_interface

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

    If `verify=True` finds a difference, the file stays, `report.comparison` has the figures, and the error is raised.
    """
    report, settings, path = report or Report(), Options(**options), Path(target)
    format = _writable_format(path, target_format, settings)
    model = read_model(Path(source), source_format, report, mapper_for(path))
    _export(model, source, path, format, settings, report)
    return report


def save(
    model: Model, path: StrPath, *, format: str | None = None, report: Report | None = None, **options: Any
) -> Report:
    """Write a model in the format that the path's ending, or `format`, names. The model itself is not changed."""
    report, settings = report or Report(), Options(**options)
    _export(model.copy(), None, Path(path), _writable_format(Path(path), format, settings), settings, report)
    return report


def _writable_format(path: Path, name: str | None, options: Options) -> Format:
    format = installed().writable_format(path, name)
    if options.verify:
        from convertor.comparison.verification import check_verifiable

        check_verifiable(format, options)
    elif idle := [flag for flag in ("data", "rtol", "atol") if getattr(options, flag) is not None]:
        raise ConvertorError(f"--{idle[0]} applies only with --verify")
    return format


def _export(model: Model, source: StrPath | None, path: Path, format: Format, options: Options, report: Report) -> None:
    with about(source) if source else nullcontext():
        model, reference = prepare(model, format, options, report, mapper_for(path))
    verification = None
    if reference:
        from convertor.comparison.verification import Verification

        verification = Verification(reference, model, format, options, report)
    report.target_format = format.name
    report.inputs, report.outputs = describe_interface(model)
    with staged_files(path) as stage, about(path):
        target = Target(
            path=path,
            file=stage(path),
            report=report,
            companion=lambda name: stage(path.with_name(name)),
            external_data=options.external_data,
        )
        imported(format.writer)(model, target)
        if verification:
            verification.check_staged(target.file)
    if verification:
        verification.run(path)
