"""The table of the steps between reading a model and writing or running it. Only this file knows their order."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from convertor.conversion.steps import Request, Step, Work, content, interface, quantizing, runtimes, training
from convertor.conversion.validation import check_structure, require_graph
from convertor.core.errors import ConvertorError
from convertor.core.files import map_file
from convertor.core.formats import Format
from convertor.core.options import VERIFY_OPTIONS, Options, flag_of
from convertor.core.report import Report
from convertor.core.settings import writer_options
from convertor.dialects.table import CNTK, ONNX, dialect_of
from convertor.ir import Model

_NO_GRAPH = "the format {r.format.name} holds no graph"
_ONLY_ONNX = "it applies only when ONNX is written"

STEPS = (
    # What the user means by the model. --verify compares the file with the result of these steps.
    Step("load the weights in {r.options.weights}", content.load_weights, options=("weights",), before_running=True),
    Step("keep the chosen outputs", interface.keep_outputs, options=("outputs",), before_running=True),
    Step(
        "keep the prediction",
        interface.keep_outputs,
        when=lambda r: (
            not r.options.outputs
            and (r.translates or r.was_translated or (r.source is CNTK and not r.format.whole_graph))
        ),
        before_running=True,
    ),
    Step(
        "upgrade old nodes",
        content.upgrade_nodes,
        when=lambda r: not r.options.outputs and not r.translates and r.source is CNTK and r.format.whole_graph,
    ),
    Step("rename inputs and outputs", interface.rename, lambda r: r.holds_graph, ("rename",), limit=_NO_GRAPH),
    Step(
        "free the batch size",
        runtimes.free_batch,
        when=lambda r: r.source is ONNX,
        options=("free_batch",),
        limit="it repairs ONNX files, and the batch of this model is free already",
    ),
    Step("fix sizes", interface.fix_early_sizes, lambda r: r.holds_graph, ("dims",), limit=_NO_GRAPH),
    Step("keep a copy for --verify", content.keep_reference, when=lambda r: r.options.verify),
    Step(
        "keep a copy for --test-data", content.keep_reference, lambda r: r.writes_onnx, ("test_data",), limit=_ONLY_ONNX
    ),
    Step("keep a copy for --tune", training.prepare_tuning, options=("tune",)),
    # Changes in the dialect of the source.
    Step(
        "set the dropout rate",
        training.set_dropout,
        when=lambda r: (r.format.trainable or r.options.fine_tunes) and r.source is CNTK,
        options=("dropout",),
        limit="it applies only when a CNTK model is written as PyTorch, or tuned without SVD",
    ),
    Step("remember the stored weights", training.remember_weights, when=lambda r: r.format.trainable),
    Step("run the passes", content.run_passes, when=lambda r: r.passes, options=("passes",)),
    Step(
        "compress with SVD",
        content.compress,
        options=("svd", "svd_config", "svd_size"),
        also_consumes=("svd_align", "calibrate"),
    ),
    Step("mark the weights that are unchanged", training.mark_weights, when=lambda r: r.format.trainable),
    Step("tune", lambda work: training.tune(work, prepare), options=("tune",), also_consumes=("epochs",)),
    Step("run the pass Softmax", content.add_softmax, lambda r: r.holds_graph, ("softmax",), limit=_NO_GRAPH),
    # Into the dialect of the target.
    Step(
        "translate to onnx",
        content.translate_to_onnx,
        when=lambda r: r.exports,
        also_consumes=("ragged", "stateful", "sparse_as_ids"),
        limit="it applies only when ONNX or PyTorch is written from a source that is not ONNX",
    ),
    Step("translate to cntk", content.translate_to_cntk, when=lambda r: r.translates and r.target is CNTK),
    Step(
        "rename and fix what the translation added",
        interface.finish_translated,
        when=lambda r: r.translates and (r.options.rename or r.options.dims),
    ),
    # For the runtime. An ONNX file goes up first, so that the other steps have more operators to work with.
    Step("convert to opset {r.opset}", runtimes.set_opset, lambda r: r.raises_opset, also_consumes=("opset",)),
    Step(
        "store the shapes that --dim fixed",
        runtimes.store_shapes,
        when=lambda r: r.options.dims and r.makes_onnx,
    ),
    Step(
        "avoid what the runtimes lack or get wrong",
        runtimes.fit,
        when=lambda r: r.writes_onnx,
        options=("portable", "runtime"),
        limit=_ONLY_ONNX,
    ),
    Step(
        "convert to opset {r.opset}",
        runtimes.set_opset,
        when=lambda r: r.sets_opset_late,
        also_consumes=("opset",),
        limit=_ONLY_ONNX,
    ),
    Step("avoid what that opset brought in", runtimes.fit, lambda r: r.sets_opset_late and r.fits_runtimes),
    Step(
        "avoid what other runtimes get wrong",
        runtimes.avoid_wrong_answers,
        when=lambda r: r.makes_onnx and not (r.fits_runtimes or r.options.quantize),
    ),
    Step("convert to {r.options.dtype}", content.set_precision, options=("dtype",), also_consumes=("keep_io_types",)),
    Step(
        "adapt the element types to the target",
        content.set_precision,
        when=lambda r: not r.options.dtype and r.may_change_types,
    ),
    Step(
        "quantize",
        quantizing.quantize,
        when=lambda r: r.writes_onnx,
        options=("quantize",),
        also_consumes=("calibrate",),
        limit=_ONLY_ONNX,
    ),
    Step(
        "avoid what other runtimes get wrong",
        runtimes.avoid_wrong_answers,
        when=lambda r: r.writes_onnx and r.options.quantize and not r.fits_runtimes,
    ),
    # After the changes of opset and precision, which would alter its arithmetic.
    Step(
        "add the image preprocessing",
        interface.add_image_input,
        when=lambda r: r.target is ONNX and r.holds_graph,
        options=("image_input",),
        limit="it applies only when ONNX or PyTorch is written",
    ),
    Step(
        "look for image inputs",
        interface.note_image_inputs,
        when=lambda r: r.exports and r.holds_graph and not r.options.image_input,
    ),
    Step("look for what the runtimes cannot take", runtimes.check_fit, lambda r: r.fits_runtimes),
    Step("check the types", content.check_types, when=lambda r: r.target.require_types),
)

# A model is run as a format would get it that takes the prediction alone, in either dialect.
_TO_RUN = Format("a model to run")


def plan(model: Model, request: Request) -> list[Step]:
    """The steps that prepare the model for the format's writer. No steps means a literal rewrite."""
    steps = [step for step in STEPS if step.applies(request)]
    given, consumed = request.options.given, {name for step in steps for name in step.consumes}
    known = {"force", *VERIFY_OPTIONS, *writer_options(request.format), *consumed}
    if left_over := next((name for name in given if name not in known), None):
        raise _does_not_apply(left_over, request)
    is_new = request.translates or request.makes_onnx
    is_literal = request.format.literal and not is_new and consumed.isdisjoint(given)
    return [] if is_literal and _weight_types_fit(model, request.format) else steps


def prepare(
    model: Model, format: Format, options: Options, report: Report, mapper: Callable[[Path], memoryview] = map_file
) -> tuple[Model, Model | None]:
    """Run the plan, which changes the model. Return the model to write, and the one that --verify compares it with."""
    work = Work(model, _request(model, format, options), report, mapper)
    if format.dialect:
        require_graph(model)
    if options.weights is None:
        check_structure(model)
    steps = plan(model, work.request)
    report.plan = [step.name.format(r=work.request) for step in steps]
    for done, step in enumerate(steps):
        report.progress(report.plan[done], done, len(steps))
        step.run(work)
    return work.model, work.reference or (work.model.copy() if options.verify else None)


def prepare_to_run(model: Model, options: Options, report: Report) -> bool:
    """Make the model its prediction, with the inputs and outputs of its export. Return whether that took any step."""
    work = Work(model, _request(model, _TO_RUN, options), report, map_file)
    steps = [step for step in STEPS if step.before_running and step.applies(work.request)]
    for step in steps:
        step.run(work)
    return bool(steps)


def _request(model: Model, format: Format, options: Options) -> Request:
    return Request(dialect_of(model), model.format, model.opsets.get("", 0), format, options)


def _does_not_apply(option: str, request: Request) -> ConvertorError:
    limits = [step.limit for step in STEPS if option in step.consumes and step.limit]
    if option == "external_data":
        limits.append("the format {r.format.name} has no option external_data")
    return ConvertorError(": ".join([f"{flag_of(option)} does not apply here", *limits[:1]]).format(r=request))


def _weight_types_fit(model: Model, format: Format) -> bool:
    stored = {value.tensor.dtype for value in model.graph.parameters if value.tensor and value.tensor.dtype.is_float}
    return model.format == format.name or stored <= set(format.dtypes or stored)
