"""Turns a model into what a writer takes: select outputs, upgrade, run passes, translate, reconcile precision."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from convertor.conversion.validation import check_structure
from convertor.core.errors import ConvertorError, about
from convertor.core.files import map_file
from convertor.core.formats import Format
from convertor.core.hooks import Pass
from convertor.core.options import Options
from convertor.core.report import Report
from convertor.core.settings import pass_from_text
from convertor.dialects.cntk.inference import infer_types
from convertor.dialects.cntk.problems import refusal
from convertor.ir import Model
from convertor.passes.interface import fix_sizes, name_interface, rename_interface, symbolic_sizes
from convertor.passes.select import keep_prediction, select_outputs
from convertor.passes.softmax import Softmax
from convertor.passes.upgrade import upgrade
from convertor.passes.weights import load_weights, require_graph


def prepare(
    model: Model, format: Format, options: Options, report: Report, mapper: Callable[[Path], memoryview] = map_file
) -> tuple[Model, Model | None]:
    """The model for the writer, and with `verify` its reference: the source with only the interface options applied.

    The model is changed on the way.
    """
    report.progress("preparing", 0, 1)
    if format.dialect:
        require_graph(model)
    if options.weights is not None:
        upgrade(model, report)
        load_weights(model, Path(options.weights), report, mapper)
    check_structure(model)
    dialect = format.dialect or model.dialect
    _check_applicable(model, format, options)
    passes = _passes(options)
    changes = replace(options, external_data=False, verify=False, data=None, rtol=None, atol=None)
    if dialect == model.dialect and changes == Options() and (format.literal or dialect == "onnx"):
        return model, model.copy() if options.verify else None
    late_sizes = _shape_interface(model, format, options, report)
    reference = model.copy() if options.verify else None
    softmax: list[Pass] = [Softmax()] * options.softmax
    _run_passes(model, passes, report)
    if options.compresses:
        from convertor.passes.svd import compress

        compress(model, options, report)
    _run_passes(model, softmax, report)
    if reference:
        _run_passes(reference, [each for each in passes + softmax if isinstance(each, Softmax)], Report())
    translated = dialect != model.dialect
    model = _translate(model, dialect, _with_new_names(options), report)
    if options.dtype or translated or format.dtypes:
        from convertor.passes.precision import reconcile_precision

        reconcile_precision(model, format, options, report)
    fix_sizes(model.graph, late_sizes)
    if model.dialect == "cntk" and (problems := infer_types(model.graph)) and not format.whole_graph:
        raise refusal(problems, f"cannot be converted to {format.name}")
    return model, reference


def _shape_interface(model: Model, format: Format, options: Options, report: Report) -> dict[str, int]:
    """Choose and name the inputs and outputs. Return the sizes that only a translation brings, such as the batch's."""
    dialect = format.dialect or model.dialect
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
    early = {name: size for name, size in options.dims.items() if name in symbolic_sizes(model.graph)}
    fix_sizes(model.graph, early)
    return {name: size for name, size in options.dims.items() if name not in early}


def _with_new_names(options: Options) -> Options:
    """`sparse_as_ids` may call an input by its name from before `rename`, as `outputs` does."""
    wanted = options.sparse_as_ids
    if isinstance(wanted, bool) or not options.rename:
        return options
    names = [name.strip() for name in wanted.split(",")] if isinstance(wanted, str) else wanted
    new = options.rename.values()
    return replace(options, sparse_as_ids=[name if name in new else options.rename.get(name, name) for name in names])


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
    for flag, given in (("--rename", options.rename), ("--dim", options.dims), ("--softmax", options.softmax)):
        if given and format.weights_only:
            raise ConvertorError(f"{flag} does not apply to the format {format.name}, which holds no graph")
    if "batch" in options.dims and (format.dialect or model.dialect) == model.dialect == "cntk":
        raise ConvertorError(f"the format {format.name} cannot fix the batch size", "--dim batch=N applies to ONNX")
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
