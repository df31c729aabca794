"""Crop."""

from __future__ import annotations

from convertor.dialects.cntk.operators import crop as cntk
from convertor.ir import Value
from convertor.translate.to_onnx.lowering import Lowering, lowers
from convertor.translate.to_onnx.operand import Operand


@lowers(cntk.Crop)
def crop(b: Lowering, op: cntk.Crop, x: Operand, reference: Operand, *ancestors: Operand) -> Value:
    corner = list(op.corner(x.shape, reference.shape))
    fixed_ends = [
        start + size for start, size in zip(corner, reference.shape[-2:], strict=True) if isinstance(size, int)
    ]
    ends = fixed_ends if len(fixed_ends) == 2 else b.Add(b.Shape(reference, start=-2), corner)
    rank = x.lead + len(x.shape)
    return b.Slice(x, corner, ends, [rank - 2, rank - 1])  # OpenCV 4 fails on axes that count from the end.
