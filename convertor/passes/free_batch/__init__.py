"""Gives an ONNX model that was exported for one batch size a batch axis of any size."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from convertor.core.errors import ConvertorError
from convertor.core.report import Report
from convertor.dialects.onnx.fields import PRIVATE
from convertor.dialects.onnx.opsets import change_opset, finish, prepare
from convertor.dialects.onnx.opsets.editor import OpsetError
from convertor.dialects.onnx.opsets.table import LOWEST_OPSET
from convertor.dialects.onnx.simplifying import weights_as_constants
from convertor.ir import Model, Shape, UniqueNames, Value
from convertor.passes.free_batch.batch import Batch, OutputAxis, possible_batches
from convertor.passes.free_batch.repairs import repair
from convertor.passes.free_batch.sample_loop import FIRST_WITH_SCAN, loop_over_samples
from convertor.passes.free_batch.squeezes import keep_squeezed_batch
from convertor.passes.free_batch.tracing import Tracer

Check = Callable[[Model, Model, Batch, Sequence[int | None]], list[OutputAxis | None]]
"""Takes the source, the freed model, the batch, and each output's batch axis where it is known. Refuses unless each
sample gets the source's result."""


def free_batch(model: Model, report: Report, check: Check) -> Model:
    """A model for any batch size, that has passed the `check`."""
    source = model.copy()
    if source.opsets.setdefault("", LOWEST_OPSET) < LOWEST_OPSET:
        source = _raised(source, LOWEST_OPSET, report)
    notes = Report()
    weights_as_constants(source.graph, notes)
    prepare(source)
    batches = possible_batches(source)
    if not batches:
        raise ConvertorError("--free-batch finds no input with a batch axis", "leave out the flag")
    errors: list[ConvertorError] = []
    for batch in batches:
        if _takes_any_batch(source, batch, check):
            report.note("--free-batch changes nothing, since the model takes any batch size already")
            return model
        try:
            freed = _repaired(source, batch, report, check)
            break
        except ConvertorError as error:
            errors.append(error)
    else:
        freed = _looped(source, batches[0], report, check, errors[0])
    for note in notes.notes:
        report.note(note)
    return freed


def _takes_any_batch(model: Model, batch: Batch, check: Check) -> bool:
    dims = [x.tensor_type.dims[axis] for x, axis in batch.inputs_of(model).items()]
    if batch.size == 1 and not any(isinstance(dim, int) and dim > 0 for dim in dims):
        with suppress(ConvertorError):
            return bool(check(model, model, batch, [None] * len(model.graph.outputs)))
    return False


def _repaired(source: Model, batch: Batch, report: Report, check: Check) -> Model:
    model = source.copy()
    try:
        tracer = Tracer(model, batch)
        if keep_squeezed_batch(model, tracer):
            tracer = Tracer(model, batch)
        name = _declare_inputs(model, batch)
        repair(model, tracer)
    except OpsetError as error:
        raised = Report()
        model = _repaired(_raised(source, error.version, raised), batch, report, check)
        report.note(raised.notes[-1])
        return model
    finish(model)
    found = check(source, model, batch, [tracer.axis(value) for value in model.graph.outputs])
    _declare_outputs(model, source, found, name)
    return model


def _looped(source: Model, batch: Batch, report: Report, check: Check, error: ConvertorError) -> Model:
    """The last resort. A model that is meant to mix its samples is refused, although a loop would run it."""
    tracer = Tracer(source, batch)
    if batch.size > 1 or tracer.mixes_samples or not all(value.dtype for value in source.graph.outputs):
        raise error
    notes = Report()
    model = _raised(source, FIRST_WITH_SCAN, notes) if source.opsets[""] < FIRST_WITH_SCAN else source.copy()
    axes = loop_over_samples(model, batch, [tracer.axis(value) for value in source.graph.outputs])
    name = _declare_inputs(model, batch, inner=False)
    finish(model)
    try:
        _declare_outputs(model, source, check(source, model, batch, axes), name)
    except ConvertorError:
        raise error from None
    for note in (*notes.notes, "the batch size is built into the nodes, so a Scan runs one sample after another"):
        report.note(note)
    return model


def _raised(model: Model, opset: int, report: Report) -> Model:
    model = model.copy()
    change_opset(model, opset, report)
    report.note(f"--free-batch works on this model at opset {opset}")
    return model


def _declare_inputs(model: Model, batch: Batch, *, inner: bool = True) -> str:
    """Name the batch axes. With `inner`, keep only the ranks of other values, since any size may include the batch."""
    root, axes = model.graph, batch.inputs_of(model)
    others = (dim for x in root.inputs for at, dim in enumerate(x.shape or ()) if at != axes.get(x))
    name = UniqueNames(dim for dim in others if isinstance(dim, str)).claim("batch")
    for x, axis in axes.items():
        _set_shape(x, x.tensor_type.dims, axis, name)
    for graph in root.all_graphs():
        graph.private.pop(PRIVATE, None)
        for value in graph.values() if inner else ():
            if value.tensor is None and value not in root.inputs:
                value.private.pop(PRIVATE, None)
                if value.shape:
                    value.type = replace(value.tensor_type, shape=(None,) * len(value.shape))
    return name


def _declare_outputs(model: Model, source: Model, found: list[OutputAxis | None], name: str) -> None:
    for value, old, place in zip(model.graph.outputs, source.graph.outputs, found, strict=True):
        if value in model.graph.inputs or old.shape is None:
            continue
        value.type = old.type
        if place is not None:
            _set_shape(value, (None,) * place.is_new + old.shape, place.axis, name if place.is_alone else None)


def _set_shape(value: Value, shape: Shape, axis: int, size: str | None) -> None:
    value.type = replace(value.tensor_type, shape=(*shape[:axis], size, *shape[axis + 1 :]))
