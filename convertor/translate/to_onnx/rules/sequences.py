"""Operators that move a value to other dynamic axes, pick steps of a sequence, or put them back."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from convertor.core.errors import require
from convertor.dialects.cntk.binding import operator_of
from convertor.dialects.cntk.operator import Operator
from convertor.dialects.cntk.operators import sequences as cntk
from convertor.dialects.cntk.operators.convolution import ConvolutionSequenceShape
from convertor.dialects.cntk.shapes import size_of
from convertor.dialects.onnx.operators import data_inputs, traits_of
from convertor.ir import DType, Graph, Node, Op, TensorType, Value, match, upstream
from convertor.translate.to_onnx.lowering import SLICE_END, Lowering, lowers
from convertor.translate.to_onnx.operand import Operand
from convertor.translate.to_onnx.time_axes import uncast


@lowers(cntk.ReconcileDynamicAxis)
def reconcile(b: Lowering, op: Operator, x: Operand, layout: Operand) -> Operand:
    if x.lead > layout.lead:  # A sequence of one step.
        return replace(x, value=b.Squeeze(x.value, [1]), lead=1)
    if x.lead == layout.lead and (x.lead < 2 or x.type.sequence == layout.type.sequence):
        return x
    spread: Value = b.shaped(x, x.shape, layout.lead if x.lead else 0)
    return b.operand(b.Expand(spread, b.sizes(b.dynamic_sizes(layout), [1] * len(x.shape))), x.shape, layout)


@lowers(cntk.UnpackSequence)
def unpack(b: Lowering, op: cntk.UnpackSequence, x: Operand) -> tuple[Operand, Value]:
    mask = b.time[x.type.sequence].mask
    return (
        Operand(b.time.masked(x, op.padding).value, x.type, 1, (x.type.sequence, *x.stored)),
        b.cast(mask, x.dtype) if mask else b.filled(b.dynamic_sizes(x), 1, x.dtype),
    )


@lowers(cntk.ToSequence)
def to_sequence(b: Lowering, op: cntk.ToSequence, x: Operand, lengths: Operand | None = None) -> Value:
    value = b.shaped(x, x.shape)
    if lengths is None or _fill_their_axis(b, op):
        return value
    counts = uncast(lengths.value) if not lengths.stored else None
    counts = counts or b.cast(b.shaped(lengths, ()), DType.INT64)
    counts = b.Min(b.Expand(counts, b.dynamic_sizes(x)) if not lengths.lead else counts, b.sample_size(x, 0))
    value = b.Slice(value, [0], b.time.longest(counts), [1])
    b.time.define(op.axis, value, counts)
    return value


def _fill_their_axis(b: Lowering, op: cntk.ToSequence) -> bool:
    """Whether the lengths are those of equally long sequences after a convolution."""
    source = op.node.operands[1].producer
    while source and operator_of(source).keeps_order:
        source = source.operands[0].producer
    if source is None or source.op != ConvolutionSequenceShape.op:
        return False
    return b.time[source.operands[1].tensor_type.sequence].lengths is None


@lowers(cntk.ToSequenceLike)
def to_sequence_like(b: Lowering, op: Operator, x: Operand, layout: Operand) -> Value:
    value = b.shaped(x, x.shape)
    if x.shape[0] == layout.type.sequence:
        return value
    # Unlike a Slice, this fails on too few steps.
    return b.Gather(value, b.time[layout.type.sequence].positions, axis=1)


@lowers(ConvolutionSequenceShape)
def convolved_lengths(b: Lowering, op: ConvolutionSequenceShape, kernel: Operand, x: Operand) -> Operand:
    slide = op.time_slide
    reach = b.Add(b.Squeeze(b.time[x.type.sequence].ends, [1]), slide.total_padding - slide.extent + slide.stride)
    return Operand(b.cast(b.Div(b.Max(reach, 0), slide.stride), x.dtype), op.output_type, 1, ())


@lowers(cntk.SequenceSlice)
def slice_steps(b: Lowering, op: cntk.SequenceSlice, x: Operand) -> Operand:
    lengths = b.time.lengths(x)
    if op.axis is None or (op.begin, op.end) in ((0, 1), (-1, None)):
        step = _single_step(b, x, op.begin)
        return replace(x, value=step, lead=1) if op.axis is None else replace(x, value=b.Unsqueeze(step, [1]))
    if lengths is None:
        return replace(x, value=b.Slice(x.value, [op.begin], [op.end or SLICE_END], [1]))

    def position(index: int) -> Value:
        return b.Min(lengths, index) if index >= 0 else b.Max(b.Add(lengths, index), 0)

    begin = position(op.begin)
    kept = b.Max(b.Sub(position(op.end) if op.end else lengths, begin), 0)
    steps = b.Add(b.Unsqueeze(begin, [1]), b.time.count_to(b.time.longest(kept)))
    result = b.time.take(x.value, b.Min(steps, b.Sub(b.time[x.type.sequence].size, 1)))
    b.time.define(op.axis, result, kept)
    return replace(x, value=result)


def _single_step(b: Lowering, x: Operand, index: int) -> Value:
    lengths = b.time.lengths(x)
    step = b.time.take(x.value, b.Add(lengths, index)) if lengths and index < 0 else b.Gather(x.value, index, axis=1)
    if b.stream is None or index < 0:
        return step
    slot = b.stream.open(step, x.stored, x.dtype)  # The first step of the sequence, not of each chunk.
    slot.close(slot.value)
    return slot.value


@lowers(cntk.Where)
def where(b: Lowering, op: cntk.Where, condition: Operand) -> Value:
    require(condition.lead == 2, "its condition is no sequence")
    axis = b.time[condition.type.sequence]
    counts = b.cast(b.shaped(b.time.masked(condition, 0), ()), DType.FLOAT64)
    # CNTK allows for rounding, so that 3 × 1/3 gives one step. float16's margin would lose a step in a thousand.
    margin = 1 - float(np.finfo(np.promote_types(condition.dtype.numpy, np.float32)).eps)
    emitted = b.cast(b.Ceil(b.Mul(b.CumSum(counts, 1), margin)), DType.INT64)
    if not _never_negative(condition.value):
        emitted = _running_maximum(b, emitted)
    lengths = b.Gather(emitted, -1, axis=1)
    size = b.time.longest(lengths)
    # Output j is the number of input steps whose running count is at most j: the cumulative sum of a histogram.
    empty = b.filled(b.sizes(axis.batch, b.Add(size, 1)), 0, DType.INT64)
    histogram = b.ScatterElements(
        empty, emitted, b.Expand(np.array(1, np.int64), b.Shape(emitted)), axis=1, reduction="add"
    )
    indices = b.Min(b.Slice(b.CumSum(histogram, 1), [0], [-1], [1]), b.Sub(axis.size, 1))
    if op.axis is None:
        return b.cast(b.Gather(indices, 0, axis=1), condition.dtype)
    b.time.define(op.axis, indices, lengths)
    return b.cast(indices, condition.dtype)


def _never_negative(condition: Value) -> bool:
    return all(_sources(value.producer) or _is_not_negative(value) for value in upstream([condition], _sources))


def _sources(node: Node | None) -> list[Value]:
    """The inputs that a node's elements are copied from, if that is all it does."""
    return data_inputs(node) if node and (traits_of(node).moves_elements or node.op == "Cast") else []


def _is_not_negative(value: Value) -> bool:
    node = value.producer
    if value.dense:
        return bool((value.dense.numpy() >= 0).all())
    is_zero = bool(match(Op("Sub", "x", "x"), value))
    return is_zero or value.dtype is DType.BOOL or (node is not None and traits_of(node).never_negative)


def _running_maximum(b: Lowering, counts: Value) -> Value:
    """A negative count does not remove steps that were already emitted; it only delays the next ones."""
    column = TensorType(DType.INT64, (None,))
    body = Graph(name=f"{b.scope}/step", inputs=[Value("most", column), Value("count", column)])
    with b.inside(body):
        most = b.Max(*body.inputs)
        body.outputs = [most, b.Identity(most)]
    for value in body.outputs:
        value.type = column
    zeros = b.filled(b.Shape(counts, end=1), 0, DType.INT64)
    _, maxima = b.node("Scan", zeros, b.transpose(counts, [1, 0]), outputs=2, body=body, num_scan_inputs=1)
    return b.transpose(maxima, [1, 0])


@lowers(cntk.PackedIndex)
def packed_index(b: Lowering, op: Operator, layout: Operand, indices: Operand) -> Operand:
    return indices


@lowers(cntk.GatherPacked)
def gather(b: Lowering, op: Operator, indices: Operand, x: Operand) -> Operand:
    require(x.lead == 2, "its second input is no sequence")
    return replace(x, value=b.time.take(x.value, _steps(b, indices)), lead=indices.lead)


@lowers(cntk.ScatterPacked)
def scatter(b: Lowering, op: Operator, layout: Operand, indices: Operand, x: Operand) -> Value:
    require(layout.lead == 2, "its first input is no sequence")
    axis = b.time[layout.type.sequence]
    steps = _steps(b, indices)
    steps = b.time.spread(steps, indices.lead, 2 - indices.lead + len(x.shape))
    wide = DType.FLOAT32 if x.dtype is DType.FLOAT16 else x.dtype  # ONNX Runtime cannot add float16 here.
    updates = b.cast(b.shaped(x, x.shape, 2), wide)
    if indices.lead == 2 and (mask := b.time[indices.type.sequence].mask):
        updates = b.Where(b.time.spread(mask, 2, len(x.shape)), updates, 0)
    sample = [b.sample_size(x, index) for index in range(len(x.shape))]
    zeros = b.filled(b.sizes(axis.batch, axis.size, *sample), 0, wide)
    return b.cast(
        b.ScatterElements(zeros, b.Expand(steps, b.Shape(updates)), updates, axis=1, reduction="add"), x.dtype
    )


def _steps(b: Lowering, indices: Operand) -> Value:
    require(indices.lead and size_of(indices.shape) == 1, "its indices are not one number for each step")
    if not indices.stored and (exact := uncast(indices.value)):
        return exact
    return b.cast(b.shaped(b.time.masked(indices, 0), ()), DType.INT64)
