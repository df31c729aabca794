"""Plans the steps between reading a model and writing it, and runs them. Only this file knows their order."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from convertor.conversion.steps import Request, Step, Work, content, images, interface, runtimes, target, training
from convertor.core.errors import ConvertorError
from convertor.core.files import map_file
from convertor.core.formats import Format
from convertor.core.options import VERIFY_OPTIONS, Options, flag_of
from convertor.core.report import Report
from convertor.core.settings import writer_options
from convertor.ir import Model

_ORDER = (
    content.weights,
    interface.select,
    interface.rename,
    runtimes.free_batch,
    interface.sizes,
    content.keep_reference,
    training.remember_weights,
    content.passes,
    content.svd,
    content.softmax,
    training.mark_weights,
    target.translate,
    interface.translated_interface,
    runtimes.raise_opset,
    runtimes.fixed_shapes,
    runtimes.portable,
    runtimes.opset,
    target.precision,
    images.image_input,
    target.type_check,
)

# Why an option can be left over, for the error message.
_REASONS = {
    ("ragged", "stateful", "sparse_as_ids"): "it applies only when a CNTK model becomes ONNX",
    ("image_input",): "it applies only when ONNX or PyTorch is written",
    ("rename", "dims", "softmax"): "the format {format} holds no graph",
    ("free_batch",): "it repairs ONNX files; the batch of a CNTK model is free already",
    ("opset", "portable", "external_data"): "it applies only when ONNX is written",
}


def plan(model: Model, format: Format, options: Options) -> list[Step]:
    """The steps that prepare the model for the format's writer. No steps means a literal rewrite."""
    request = Request(model, format, options)
    steps = [step for planner in _ORDER for step in planner(request)]
    consumed = {"force", *VERIFY_OPTIONS, *writer_options(format), *(name for step in steps for name in step.consumes)}
    if left_over := next((name for name in options.given if name not in consumed), None):
        reason = next((f": {why}" for names, why in _REASONS.items() if left_over in names), "")
        raise ConvertorError(f"{flag_of(left_over)} does not apply here{reason.format(format=format.name)}")
    return [] if format.literal and all(step.routine for step in steps) else steps


def prepare(
    model: Model, format: Format, options: Options, report: Report, mapper: Callable[[Path], memoryview] = map_file
) -> tuple[Model, Model | None]:
    """Run the plan, which changes the model. Return the model to write, and the one that --verify compares it with."""
    steps, work = plan(model, format, options), Work(model, report, mapper)
    report.plan = [step.description for step in steps]
    for done, step in enumerate(steps):
        report.progress(step.description, done, len(steps))
        step.run(work)
    return work.model, work.reference or (work.model.copy() if options.verify else None)
