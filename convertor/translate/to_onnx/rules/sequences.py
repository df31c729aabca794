"""Operators that move a value to other dynamic axes."""

from __future__ import annotations

from dataclasses import replace

from convertor.dialects.cntk.operator import Operator
from convertor.dialects.cntk.operators import sequences as cntk
from convertor.dialects.cntk.operators.convolution import ConvolutionSequenceShape
from convertor.ir import DType, Value
from convertor.translate.to_onnx.lowering import Lowering, lowers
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
    while source and source.op in ("Reshape", "Pass", "StopGradient"):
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
