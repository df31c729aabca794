"""Operators that move elements."""

from __future__ import annotations

import numpy as np

from convertor.dialects.cntk.operator import Operator
from convertor.dialects.cntk.operators import rearranging as cntk
from convertor.dialects.cntk.operators.crop import Crop
from convertor.dialects.cntk.shapes import BATCH, axis_index, padded
from convertor.ir import Shape, Value
from convertor.translate.to_onnx.lowering import SLICE_END, Lowering, lowers
from convertor.translate.to_onnx.operand import Operand, free_count

_BEFORE_START = np.iinfo(np.int64).min


@lowers(cntk.Reshape)
def reshape(b: Lowering, op: cntk.Reshape, x: Operand) -> Operand | Value:
    if free_count(op.output_type.dims) < 2:
        return x
    x = b.viewed(x, padded(x.shape, -min(op.start, op.stop) - 1))
    start, stop = (axis_index(gap, len(x.shape) + 1) for gap in (op.start, op.stop))
    kept = [b.sample_size(x, axis) for axis in range(stop, len(x.shape))]
    return b.Reshape(x, b.sizes([0] * (x.lead + start), op.shape, *kept))


@lowers(cntk.Squeeze)
def squeeze(b: Lowering, op: Operator, x: Operand) -> Operand:
    return x


@lowers(cntk.TransposeDimensions)
def transpose(b: Lowering, op: cntk.TransposeDimensions, x: Operand) -> Operand | Value:
    order = op.order(len(x.shape))
    shape = padded(x.shape, len(order))
    moving = [axis for axis in order if shape[axis] != 1]
    if moving == sorted(moving):
        return x
    return b.transpose(b.shaped(x, shape), [*range(x.lead), *(x.lead + axis for axis in order)])


@lowers(cntk.Slice)
def slice_(b: Lowering, op: cntk.Slice, x: Operand) -> Operand | Value:
    ranges = op.ranges(len(x.shape))
    if not ranges:
        return x
    starts, stops, steps = zip(*(_onnx_range(*bounds) for bounds in ranges.values()), strict=True)
    return b.Slice(x, starts, stops, [x.lead + axis for axis in ranges], *([steps] if set(steps) != {1} else []))


def _onnx_range(begin: int, end: int, stride: int) -> tuple[int, int, int]:
    if stride > 0:
        return begin, end or SLICE_END, stride
    return end - 1, begin - 1 if begin else _BEFORE_START, stride


@lowers(cntk.RowStack)
def concatenate(b: Lowering, op: cntk.RowStack, *operands: Operand) -> Operand | Value:
    if len(operands) == 1:
        return operands[0]
    axis, shapes = op.piece_shapes([each.shape for each in operands])
    operands = tuple(b.viewed(each, padded(each.shape, len(shapes[0]))) for each in operands)
    main = max(operands, key=lambda each: (each.lead, each.value.tensor is None))
    pieces = list(zip(operands, shapes, strict=True))
    # Constant zeros at either end become a Pad, which more runtimes support with a free batch size.
    zeros = [0, 0]
    for side, end in enumerate((0, -1)):
        while pieces[end][0] is not main and _is_zero(pieces[end][0]) and isinstance(size := pieces[end][1][axis], int):
            zeros[side] += size
            pieces.pop(end)
    values = [_expanded(b, each, shape, main, operands, axis) for each, shape in pieces]
    joined = b.Concat(*values, axis=main.lead + axis) if len(values) > 1 else values[0]
    return (
        _pad(b, joined, main.lead + len(shapes[0]), {main.lead + axis: (zeros[0], zeros[1])}) if any(zeros) else joined
    )


def _is_zero(x: Operand) -> bool:
    return x.constant is not None and not x.constant.any()


def _expanded(b: Lowering, x: Operand, shape: Shape, main: Operand, peers: tuple[Operand, ...], axis: int) -> Value:
    value = b.shaped(x, x.shape, main.lead if x.lead else 0)
    grown = [index != axis and x.shape[index] == 1 and size != 1 for index, size in enumerate(shape)]
    if x.lead == main.lead and not any(grown):
        return value
    sizes = [
        b.sample_size(next(each for each in peers if each.shape[index] != 1), index) if grows else [1]
        for index, grows in enumerate(grown)
    ]
    return b.Expand(value, b.sizes(b.dynamic_sizes(main) if x.lead < main.lead else [], *sizes))


def _pad(
    b: Lowering,
    x: Value | Operand,
    rank: int,
    widths: dict[int, tuple[int, int]],
    *fill: float,
    mode: str | None = None,
) -> Value:
    return b.Pad(x, [widths.get(axis, (0, 0))[side] for side in (0, 1) for axis in range(rank)], *fill, mode=mode)


@lowers(cntk.Padding)
def pad(b: Lowering, op: cntk.Padding, x: Operand) -> Operand | Value:
    widths = {x.lead + axis: pair for axis, pair in enumerate(zip(op.head, op.foot, strict=True)) if any(pair)}
    if not widths:
        return x
    if op.mode == "constant":
        return _pad(b, x, x.lead + len(x.shape), widths, *([op.value] if op.value else []))
    if op.mode == "reflect":
        return _pad(b, x, x.lead + len(x.shape), widths, mode="reflect")
    value = b.shaped(x, x.shape)
    for axis, (head, foot) in widths.items():  # ONNX has no mirror that repeats the edge.
        before = [b.Slice(value, [head - 1], [_BEFORE_START], [axis], [-1])] if head else []
        after = [b.Slice(value, [-1], [-foot - 1], [axis], [-1])] if foot else []
        value = b.Concat(*before, value, *after, axis=axis)
    return value


@lowers(cntk.RowRepeat)
def repeat(b: Lowering, op: cntk.RowRepeat, x: Operand) -> Value:
    shape = padded(x.shape, 1)
    return b.Tile(b.shaped(x, shape), [1] * x.lead + [op.count] + [1] * (len(shape) - 1))


@lowers(cntk.UnpackBatchAxis)
def unpack_batch(b: Lowering, op: Operator, x: Operand) -> Operand:
    return b.operand(b.shaped(x, x.shape), (BATCH, *x.shape))


@lowers(cntk.ToBatchAxisNode)
def to_batch(b: Lowering, op: Operator, x: Operand) -> Value:
    # Other rules assume that a constant has no dynamic axes, so this one goes through an Identity.
    return b.shaped(x, x.shape) if x.constant is None else b.Identity(x)


@lowers(Crop)
def crop(b: Lowering, op: Crop, x: Operand, reference: Operand, *ancestors: Operand) -> Value:
    corner = list(op.corner(x.shape, reference.shape))
    fixed_ends = [
        start + size for start, size in zip(corner, reference.shape[-2:], strict=True) if isinstance(size, int)
    ]
    ends = fixed_ends if len(fixed_ends) == 2 else b.Add(b.Shape(reference, start=-2), corner)
    rank = x.lead + len(x.shape)
    return b.Slice(x, corner, ends, [rank - 2, rank - 1])  # OpenCV 4 fails on axes that count from the end.
