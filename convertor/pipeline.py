"""Model → file: select outputs, upgrade, run passes, translate, write."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from convertor.dialects.cntk.inference import infer_types
from convertor.dialects.cntk.problems import refusal
from convertor.errors import ConvertorError, about
from convertor.files import mapper_for, staged_files
from convertor.formats import Format, Target
from convertor.hooks import Pass
from convertor.ir import Model
from convertor.options import Options
from convertor.passes.interface import fix_sizes, name_interface, rename_interface, symbolic_sizes
from convertor.passes.named import pass_from_text
from convertor.passes.select import keep_prediction, select_outputs
from convertor.passes.softmax import Softmax
from convertor.passes.upgrade import upgrade
from convertor.reading import read_model
from convertor.registry import imported, installed
from convertor.report import Report
from convertor.summary import describe_interface
from convertor.validation import check_structure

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
    """Convert the file `source` to the file `target`. The keywords are the command's flags: `outputs=["z"]`."""
    report, settings, path = report or Report(), Options(**options), Path(target)
    format = _writable_format(path, target_format)
    model = read_model(Path(source), source_format, report, mapper_for(path))
    with about(source):
        model = prepare(model, format, settings, report)
    _write(model, path, format, settings, report)
    return report


def save(
    model: Model, path: StrPath, *, format: str | None = None, report: Report | None = None, **options: Any
) -> Report:
    """Write a model in the format that the path's ending, or `format`, names. The model itself is not changed."""
    report, settings = report or Report(), Options(**options)
    writable = _writable_format(Path(path), format)
    _write(prepare(model.copy(), writable, settings, report), Path(path), writable, settings, report)
    return report


def prepare(model: Model, format: Format, options: Options, report: Report) -> Model:
    """Turn the model into what the format's writer takes. It is changed on the way."""
    if options.weights is not None:
        from convertor.passes.weights import load_weights

        upgrade(model, report)
        load_weights(model, Path(options.weights), report)
    check_structure(model)
    dialect = format.dialect or model.dialect
    _check_applicable(model, format, options)
    passes = _passes(options)
    if (
        dialect == model.dialect
        and replace(options, external_data=False) == Options()
        and (format.literal or dialect == "onnx")
    ):
        return model
    if options.outputs:
        select_outputs(model, options.outputs)
    cut = bool(options.outputs) or dialect != model.dialect or not (format.whole_graph or dialect == "onnx")
    if cut:
        keep_prediction(model.graph, report)
    upgrade(model, report)
    if cut:
        keep_prediction(model.graph, report)  # The upgrade frees what lay behind stored statistics.
        if model.dialect == "cntk":
            name_interface(model)
    rename_interface(model.graph, options.rename)
    # Sizes that only the translation brings, such as the batch's, are fixed after it.
    early = {name: size for name, size in options.dims.items() if name in symbolic_sizes(model.graph)}
    fix_sizes(model.graph, early)
    _run_passes(model, passes, report)
    if options.compresses:
        from convertor.passes.svd import compress

        compress(model, options, report)
    _run_passes(model, [Softmax()] * options.softmax, report)
    translated = dialect != model.dialect
    model = _translate(model, dialect, options, report)
    if options.dtype or translated or format.dtypes:
        from convertor.passes.precision import reconcile_precision

        reconcile_precision(model, format, options, report)
    fix_sizes(model.graph, {name: size for name, size in options.dims.items() if name not in early})
    if model.dialect == "cntk" and (problems := infer_types(model.graph)) and not format.whole_graph:
        raise refusal(problems, f"cannot be converted to {format.name}")
    return model


def _passes(options: Options) -> list[Pass]:
    listed = [options.passes] if isinstance(options.passes, str) else options.passes
    return [pass_from_text(each) if isinstance(each, str) else each for each in listed]


def _run_passes(model: Model, passes: list[Pass], report: Report) -> None:
    for each in passes:
        each.run(model, report)
        with about(f"after the pass {type(each).__name__}"):
            check_structure(model)


def _check_applicable(model: Model, format: Format, options: Options) -> None:
    """Refuse an option that would otherwise be ignored in silence."""
    lowered = model.dialect == "cntk" and format.dialect == "onnx"
    for name in ("ragged", "stateful", "sparse_as_ids"):
        if getattr(options, name) and not lowered:
            raise ConvertorError(f"--{name.replace('_', '-')} applies only when a CNTK model becomes ONNX")
    if options.opset is not None and not lowered and (model.dialect != "onnx" or options.opset != model.opsets.get("")):
        raise ConvertorError("--opset applies only when a CNTK model becomes ONNX; an ONNX model keeps its opset")
    if options.keep_io_types and not options.dtype:
        raise ConvertorError("--keep-io-types applies only with --dtype")
    if options.external_data and format.dialect != "onnx":
        raise ConvertorError("--external-data applies only when ONNX is written")


def _translate(model: Model, dialect: str, options: Options, report: Report) -> Model:
    if dialect == model.dialect:
        return model
    if dialect == "onnx":
        from convertor.translate.to_onnx import to_onnx

        return to_onnx(model, options, report)
    from convertor.translate.to_cntk import to_cntk

    return to_cntk(model, report)


def _writable_format(path: Path, name: str | None) -> Format:
    format = installed().format_named(name) if name else installed().format_of_ending(path)
    if format.writer is None:
        raise ConvertorError(
            f"the format {format.name} can only be read", "`convertor formats` lists those that can be written"
        )
    return format


def _write(model: Model, path: Path, format: Format, options: Options, report: Report) -> None:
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
