"""Gives an ONNX model that was exported for a batch of one a batch axis of any size."""

from __future__ import annotations

from dataclasses import replace

from convertor.core.errors import ConvertorError
from convertor.core.report import Report
from convertor.dialects.onnx.fields import PRIVATE
from convertor.dialects.onnx.opsets import change_opset, finish, prepare
from convertor.dialects.onnx.opsets.editor import Editor, OpsetError
from convertor.dialects.onnx.opsets.table import LOWEST_OPSET
from convertor.dialects.onnx.simplifying import weights_as_constants
from convertor.ir import Model, Shape, TensorType, UniqueNames, Value
from convertor.passes.free_batch.checking import check_samples
from convertor.passes.free_batch.repairs import Repairs
from convertor.passes.free_batch.tracing import Tracer


def free_batch(model: Model, report: Report) -> None:
    """Change the model, then run it against the original, one sample at a time."""
    axes = _input_axes(model)
    if not axes:
        report.note("--free-batch changes nothing, since no input has a batch axis of size 1")
        return
    if model.opsets.get("", LOWEST_OPSET) < LOWEST_OPSET:
        report.note(f"--free-batch takes the model to opset {LOWEST_OPSET}, the first that ONNX Runtime runs")
        change_opset(model, LOWEST_OPSET, report)
    weights_as_constants(model.graph, report)
    prepare(model)
    original, tracer = model.copy(), Tracer(model, axes)
    editor = Editor(model, model.opsets[""])
    repairs = Repairs(editor, tracer, axes)
    name = UniqueNames(size for x in model.graph.inputs for size in x.shape or () if isinstance(size, str)).claim(
        "batch"
    )
    _forget_sizes(model, axes, name)
    try:
        repairs.apply()
    except OpsetError as error:
        raise ConvertorError(f"--free-batch needs opset {error.version}", f"add --opset {error.version}") from None
    finish(model)
    positions = [axes.get(value) for value in model.graph.inputs]
    found = check_samples(original, model, positions, [tracer.axis(value) for value in model.graph.outputs])
    for value, source, axis in zip(model.graph.outputs, original.graph.outputs, found, strict=True):
        if value not in axes and (shape := source.shape) is not None:
            value.type = replace(
                source.tensor_type, shape=_with(shape, axis, name if axis is not None and shape[axis] == 1 else None)
            )


def _input_axes(model: Model) -> dict[Value, int]:
    """The batch axis is the first, or the second where a sequence axis comes before it."""
    shapes = {value: shape for value in model.graph.inputs if value.tensor is None and (shape := value.shape)}
    time_first = {value for value in shapes if _feeds_recurrence(value) and shapes[value][1:2] == (1,)}
    axes = {}
    for value, shape in shapes.items():
        is_free = isinstance(shape[0], str) and "batch" in shape[0].lower()
        if value in time_first or (shape[0] != 1 and shape[1:2] == (1,) and not is_free and _may_be_time(model, shape)):
            axes[value] = 1
        elif shape[0] == 1:
            axes[value] = 0
    return axes


def _feeds_recurrence(value: Value) -> bool:
    """Recurrent operators take their sequences and their states with the batch second."""
    return any(node.op in ("GRU", "LSTM", "RNN") and not node.attributes.get("layout") for node, _ in value.uses)


def _may_be_time(model: Model, shape: Shape) -> bool:
    """`[N, 1, 28, 28]` that goes straight into a convolution is a free batch of grey images."""
    readers = [node.op for x in model.graph.inputs if x.shape == shape for node, _ in x.uses]
    return "Conv" not in readers


def _forget_sizes(model: Model, axes: dict[Value, int], name: str) -> None:
    """Keep only the ranks of inner values, since any of their stored sizes may include the batch."""
    for graph in model.graph.all_graphs():
        graph.private.pop(PRIVATE, None)
        for value in graph.values():
            is_given = value.tensor is not None or value in model.graph.inputs
            if isinstance(value.type, TensorType) and value.type.shape and (value in axes or not is_given):
                shape = _with(value.type.shape, axes[value], name) if value in axes else (None,) * len(value.type.shape)
                value.type = replace(value.type, shape=shape)
            if not is_given:
                value.private.pop(PRIVATE, None)


def _with(shape: Shape, axis: int | None, size: str | None) -> Shape:
    return tuple(size if position == axis else own for position, own in enumerate(shape))
