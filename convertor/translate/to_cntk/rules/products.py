"""Matrix products. `Times(W, x)` is `x @ W`."""

from __future__ import annotations

import math

from convertor.dialects.cntk.operator import require
from convertor.translate.to_cntk.operand import Frame, Operand
from convertor.translate.to_cntk.rules.activations import scaled
from convertor.translate.to_cntk.rules.elementwise import check_counting, require_float
from convertor.translate.to_cntk.rules.rearranging import transpose
from convertor.translate.to_cntk.rules.reductions import reduced
from convertor.translate.to_cntk.table import translates
from convertor.translate.to_cntk.translator import Translator


@translates("Gemm", limits="floats only")
def gemm(
    b: Translator,
    x: Operand,
    weights: Operand,
    bias: Operand | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Operand:
    require_float(x)
    product = matmul(b, _flipped(b, x) if transA and x.rank > 1 else x, _flipped(b, weights) if transB else weights)
    product = scaled(b, product, alpha)
    return b.apply("Plus", product, scaled(b, bias, beta)) if bias and beta else product


@translates("MatMul", limits="two stacks of matrices are multiplied element by element, which takes more memory")
def matmul(b: Translator, left: Operand, right: Operand) -> Operand:
    check_counting(b, left)
    result = _stacked(b, left.with_rank(2), right.regrouped(1, 1, [1]) if right.rank == 1 else right)
    if left.rank == 1:
        result = result.regrouped(result.rank - 2, result.rank - 1, [])
    return result.regrouped(result.rank - 1, result.rank, []) if right.rank == 1 else result


def _flipped(b: Translator, x: Operand) -> Operand:
    return transpose(b, x, perm=(*range(x.rank - 2), x.rank - 1, x.rank - 2))


def _stacked(b: Translator, left: Operand, right: Operand) -> Operand:
    rank = max(left.rank, right.rank)
    left, right = left.with_rank(rank), right.with_rank(rank)
    left.sample_axis(-1)
    right.sample_axis(-2)
    require(left.shape[-1] == right.shape[-2], f"it multiplies {left.shape[-1]} columns by {right.shape[-2]} rows")
    if math.prod(right.shape[:-2]) == 1 and (right.batch_axis is None or _same_stacks(left, right)):
        return _times(b, left, right)
    if math.prod(left.shape[:-2]) == 1 and left.batch_axis is None:
        return _flipped(b, _times(b, _flipped(b, right), _flipped(b, left)))
    terms = b.apply("ElementTimes", left.regrouped(rank, rank, [1]), right.regrouped(rank - 2, rank - 2, [1]))
    return reduced(b, "Sum", terms, [rank - 1], keep=False)


def _same_stacks(left: Operand, right: Operand) -> bool:
    """Whether each sample has one matrix on the right, and what belongs to it on the left."""
    axis = right.batch_axis
    return axis is not None and axis < right.rank - 2 and left.batch_axis in (axis, None) and left.shape[axis] == 1


def _times(b: Translator, x: Operand, matrix: Operand) -> Operand:
    held, frame = b.held_in(x, matrix), Frame.of(x, busy=[x.rank - 1])
    product = b.add("Times", b.value(matrix, matrix.shape[-2:], held), b.value(x, frame.sample(x.shape), held))
    batch_axis = matrix.batch_axis if x.batch_axis is None else x.batch_axis
    return Operand(product, (*x.shape[:-1], matrix.shape[-1]), x.dtype, batch_axis)
