"""Products. CNTK's column-major weights are already the right-hand side of a MatMul."""

from __future__ import annotations

from convertor.dialects.cntk.operator import Operator
from convertor.dialects.cntk.operators import products as cntk
from convertor.dialects.cntk.shapes import size_of, trimmed
from convertor.ir import Shape, Value
from convertor.translate.to_onnx.lowering import Lowering, lowers
from convertor.translate.to_onnx.operand import Operand, free_count


@lowers(cntk.Times, cntk.TransposeTimes, cntk.QuantizedTimes)
def times(b: Lowering, op: cntk.Times, weights: Operand, x: Operand) -> Operand:
    mapped, reduced, out = op.contraction(weights.shape, x.shape)
    depth, width = size_of(reduced), size_of(out)
    transposed = isinstance(op, cntk.TransposeTimes)
    matrix_shape = (width, depth) if transposed else (depth, width)
    # Leading axes of size 1 are mostly those of v1's column vectors, which the value does not really have.
    rows = mapped if x.stored == x.shape else trimmed(mapped)
    if weights.lead:  # A product for each sample, where a vector must not be taken for a matrix.
        rows = (size_of(mapped),)
    lead = max(weights.lead, x.lead) if weights.lead else 0
    left = b.shaped(x, (*rows, depth), lead if x.lead else 0)
    matrix = b.shaped(weights, matrix_shape, lead)
    if transposed and not weights.lead and x.lead + len(rows) == 1:
        product = b.Gemm(left, matrix, transB=1)
    else:
        product = b.MatMul(left, b.transpose(matrix, [*range(lead), lead + 1, lead]) if transposed else matrix)
    result = b.operand(product, (*rows, width), x, weights)
    if free_count(mapped + out) != free_count(result.stored):
        result = b.operand(_unflatten(b, result, x, weights, mapped), mapped + out, result)
    if op.input_rank_to_map == cntk.SUM_OVER_TIME:
        return Operand(b.ReduceSum(b.time.masked(result, 0).value, [1], keepdims=0), op.output_type, 1, result.stored)
    return result


def _unflatten(b: Lowering, product: Operand, x: Operand, weights: Operand, mapped: Shape) -> Value:
    """Give back the free sizes that were merged for the product."""
    out_rank = len(weights.shape) - (len(x.shape) - len(mapped))
    sizes = [b.sample_size(x, axis) for axis in range(len(mapped))]
    sizes += [b.sample_size(weights, axis) for axis in range(-out_rank, 0)]
    return b.Reshape(product.value, b.sizes([0] * product.lead, *sizes))


@lowers(cntk.LookupTable)
def lookup(b: Lowering, op: cntk.LookupTable, table: Operand, x: Operand) -> Operand:
    words, width = table.shape
    size = size_of(x.shape)
    blocks = trimmed((size // words,)) if isinstance(size, int) and isinstance(words, int) else (None,)
    return b.operand(b.MatMul(b.shaped(x, (*blocks, words)), table), (*blocks, width), x)


@lowers(cntk.KhatriRaoProduct)
def outer_product(b: Lowering, op: Operator, fast: Operand, slow: Operand) -> Operand:
    return b.elementwise(b.Mul, b.viewed(slow, (size_of(slow.shape), 1)), b.viewed(fast, (size_of(fast.shape),)))


@lowers(cntk.DiagTimes)
def diagonal_product(b: Lowering, op: Operator, diagonal: Operand, x: Operand) -> Operand:
    return b.elementwise(b.Mul, x, b.viewed(diagonal, x.shape))
