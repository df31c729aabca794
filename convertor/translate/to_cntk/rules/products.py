"""Matrix products. `Times(W, x)` is `x @ W`."""

from __future__ import annotations

import math

from convertor.core.errors import require
from convertor.dialects.onnx.einsum import einsum_labels
from convertor.ir import Value
from convertor.translate.to_cntk import sizes
from convertor.translate.to_cntk.broadcast import aligned, on_fixed_batch
from convertor.translate.to_cntk.limits import require_separate_samples
from convertor.translate.to_cntk.operand import Operand, SampleAxes
from convertor.translate.to_cntk.rules.activations import scaled
from convertor.translate.to_cntk.rules.elementwise import check_counting, exact_or_nan, require_float
from convertor.translate.to_cntk.rules.rearranging import joined, transpose, unstacked
from convertor.translate.to_cntk.rules.reductions import reduced
from convertor.translate.to_cntk.rules.shapes import reshaped
from convertor.translate.to_cntk.translator import RULES, Translator, broadcast

# Up to this many terms, one elementwise product and a sum are cheaper than a Times node for each matrix of a stack.
_MOST_TERMS = 2**16
_MOST_MATRICES = 256


@RULES.on("Gemm", doc="floats only")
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
    return product + scaled(b, bias, beta) if bias and beta else product


@RULES.on("MatMul")
def matmul(b: Translator, left: Operand, right: Operand) -> Operand:
    check_counting(b, left)
    if left.rank == right.rank == 2 and right.is_known:
        left = on_fixed_batch(b, left)
    result = _stacked(b, left.with_rank(2), right.regrouped(1, 1, [1]) if right.rank == 1 else right)
    result = exact_or_nan(b, result)
    if left.rank == 1:
        result = result.regrouped(result.rank - 2, result.rank - 1, [])
    return result.regrouped(result.rank - 1, result.rank, []) if right.rank == 1 else result


def _flipped(b: Translator, x: Operand) -> Operand:
    return transpose(b, x, perm=(*range(x.rank - 2), x.rank - 1, x.rank - 2))


def _stacked(b: Translator, left: Operand, right: Operand) -> Operand:
    rank = max(left.rank, right.rank)
    left, right = left.with_rank(rank), right.with_rank(rank)
    require_separate_samples(left.batch_axis != rank - 1 and right.batch_axis != rank - 2)
    if not (left.dynamic_on(rank - 1) or right.dynamic_on(rank - 2)):
        require(left.shape[-1] == right.shape[-2], f"it multiplies {left.shape[-1]} columns by {right.shape[-2]} rows")
    # Both as [..., rows, inner, columns].
    (x, y), dynamic = aligned(b, [left.unsqueezed(rank), right.unsqueezed(rank - 2)])
    # CNTK's Times multiplies the sums of a vector and of a column that varies by sample.
    is_dot_product = right.per_sample and left.shape[-2] == right.shape[-1] == 1
    if not (is_dot_product or any(each.axis == rank - 1 or each.unpacked for each in dynamic)):
        result = Operand(x.source, broadcast(x.shape, y.shape), left.dtype, dynamic).squeezed(rank - 1)
        left, right = x.squeezed(rank), y.squeezed(rank - 2)
        if _is_one_matrix(right, left, rank - 1):
            return result.with_source(_times(b, left, right))
        if _is_one_matrix(left, right, rank - 2):
            return _flipped(b, _stacked(b, _flipped(b, right), _flipped(b, left)))
        matrices = math.prod(right.shape[:-2])
        if 1 < matrices <= _MOST_MATRICES and result.size * left.shape[-1] > _MOST_TERMS:
            axis = next(axis for axis, size in enumerate(right.shape) if size > 1)
            lefts = unstacked(b, left, axis) if left.shape[axis] > 1 else [left] * right.shape[axis]
            return joined(b, [_stacked(b, *pair) for pair in zip(lefts, unstacked(b, right, axis), strict=True)], axis)
    return reduced(b, "Sum", x * y, [rank - 1], keep=False)


def _is_one_matrix(matrix: Operand, other: Operand, outer_axis: int) -> bool:
    """Whether each sample or step has a single matrix, whose outer axis is fixed."""
    stack = [each.axis for each in matrix.dynamic]
    return math.prod(matrix.shape[:-2]) == 1 and all(axis != outer_axis and other.shape[axis] == 1 for axis in stack)


def _times(b: Translator, x: Operand, matrix: Operand) -> Value:
    dtype, sample = b.common_dtype(x, matrix), SampleAxes.of(x, needed=[x.rank - 1])
    inputs = b.value(matrix, matrix.shape[-2:], dtype), b.value(x, sample.select(x.shape), dtype)
    return b.add("Times", *b.time.together(*inputs))


@RULES.on("Einsum", doc="no index twice in one operand")
def einsum(b: Translator, *operands: Operand, equation: str) -> Operand:
    check_counting(b, operands[0])
    terms, wanted = einsum_labels(equation, [x.rank for x in operands])
    x, labels = operands[0], terms[0]
    for count, (y, others) in enumerate(zip(operands[1:], terms[1:], strict=True), 2):
        x, labels = _contracted(b, x, labels, y, others, {*wanted, *"".join(terms[count:])})
    summed = [axis for axis, label in enumerate(labels) if label not in wanted]
    x = reduced(b, "Sum", x, summed, keep=False) if summed else x
    return _arranged(b, x, "".join(label for label in labels if label in wanted), wanted)


def _arranged(b: Translator, x: Operand, labels: str, wanted: str) -> Operand:
    """`x` with its axes in the order of `wanted`, and with size 1 for the labels that it lacks."""
    x = transpose(b, x, perm=[labels.index(label) for label in wanted if label in labels])
    for axis, label in enumerate(wanted):
        x = x if label in labels else x.unsqueezed(axis)
    return x


def _contracted(b: Translator, x: Operand, ours: str, y: Operand, theirs: str, kept: set[str]) -> tuple[Operand, str]:
    """One matrix product, over the shared labels that nothing else needs."""
    x_sizes, y_sizes = (dict(zip(*pair, strict=True)) for pair in ((ours, b.full_shape(x)), (theirs, b.full_shape(y))))
    shared = [label for label in ours if label not in kept and x_sizes[label] == y_sizes.get(label)]
    inner = "".join(sorted(shared, key=lambda label: isinstance(x_sizes[label], int)))
    columns = "".join(label for axis, label in enumerate(theirs) if label not in ours and not y.dynamic_on(axis))
    stack = "".join(label for label in dict.fromkeys(ours + theirs) if label not in inner + columns)
    x, y = _arranged(b, x, ours, stack + inner), _arranged(b, y, theirs, stack + inner + columns)
    depth, widths = sizes.product(*(x_sizes[label] for label in inner)), y.shape[len(stack + inner) :]
    left = reshaped(b, x, [*b.full_shape(x)[: len(stack)], 1, depth])
    right = reshaped(b, y, [*b.full_shape(y)[: len(stack)], depth, math.prod(widths)])
    return _stacked(b, left, right).regrouped(len(stack), len(stack) + 2, widths), stack + columns
