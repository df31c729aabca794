"""Losses and metrics: a term for each element or sample, summed over the minibatch."""

from __future__ import annotations

from convertor.dialects.cntk.operator import Operator
from convertor.dialects.cntk.operators import criteria as cntk
from convertor.dialects.cntk.shapes import size_of
from convertor.ir import DType, Value
from convertor.translate.to_onnx.lowering import Lowering, lowers
from convertor.translate.to_onnx.operand import Operand
from convertor.translate.to_onnx.rules.elementwise import clipped_log


def _total(b: Lowering, terms: Operand) -> Value:
    return b.ReduceSum(b.time.masked(terms, 0).value, keepdims=0)


def _vectors(b: Lowering, *operands: Operand) -> list[Operand]:
    """The operands, each with its sample flattened."""
    return [b.operand(b.shaped(x, (size_of(x.shape),)), (size_of(x.shape),), x) for x in operands]


@lowers(cntk.SumElements)
def sum_all(b: Lowering, op: Operator, x: Operand) -> Value:
    return _total(b, x)


@lowers(cntk.MatrixL1Reg)
def l1_norm(b: Lowering, op: Operator, x: Operand) -> Value:
    return _total(b, b.elementwise(b.Abs, x))


@lowers(cntk.MatrixL2Reg)
def l2_norm(b: Lowering, op: Operator, x: Operand) -> Value:
    return b.Sqrt(_total(b, b.elementwise(b.Mul, x, x)))


@lowers(cntk.SquareError)
def square_error(b: Lowering, op: Operator, labels: Operand, prediction: Operand) -> Value:
    errors = b.elementwise(b.Sub, *_vectors(b, labels, prediction))
    return _total(b, b.elementwise(b.Mul, errors, errors))


@lowers(cntk.CrossEntropy)
def cross_entropy(b: Lowering, op: Operator, *operands: Operand) -> Value:
    return b.Neg(_total(b, b.elementwise(lambda y, p: b.Mul(y, clipped_log(b, p)), *_vectors(b, *operands))))


@lowers(cntk.CrossEntropyWithSoftmax)
def cross_entropy_with_softmax(b: Lowering, op: Operator, *operands: Operand) -> Value:
    return b.Neg(_total(b, b.elementwise(lambda y, z: b.Mul(y, b.LogSoftmax(z)), *_vectors(b, *operands))))


@lowers(cntk.Logistic)
def logistic(b: Lowering, op: Operator, *operands: Operand) -> Value:
    def likelihood(y: Value, p: Value, weight: Value | None = None) -> Value:
        log = clipped_log(b, b.Add(b.Mul(y, p), b.Mul(b.Sub(1, y), b.Sub(1, p))))
        return log if weight is None else b.Mul(log, weight)

    operands = tuple(_vectors(b, *operands))
    terms = b.elementwise(likelihood, *operands)
    loss = b.Neg(_total(b, terms))
    if len(operands) == 2:
        return loss
    one_per_sample = b.operand(b.Expand(b.constant(1, terms.dtype), b.sizes(b.dynamic_sizes(terms))), (), terms)
    return b.Mul(loss, b.Div(_total(b, one_per_sample), _total(b, operands[2])))


@lowers(cntk.ClassificationError)
def misses(b: Lowering, op: Operator, labels: Operand, prediction: Operand, top: Operand | None = None) -> Value:
    y, z = b.broadcast(*_vectors(b, labels, prediction))
    _, best = b.node("TopK", z, [1] if top is None else b.cast(b.shaped(top, (1,)), DType.INT64), outputs=2)
    hits = b.ReduceSum(b.cast(b.Equal(best, b.ArgMax(y, axis=-1)), prediction.dtype), [-1])
    return _total(b, b.operand(b.Sub(1, hits), (1,), labels, prediction))
