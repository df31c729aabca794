"""Elementwise operators, with CNTK's answers where they differ from IEEE's."""

from __future__ import annotations

from functools import partial

from convertor.dialects.cntk.operator import Operator
from convertor.dialects.cntk.operators import elementwise as cntk
from convertor.ir import DType, Value
from convertor.translate.to_onnx.lowering import Lowering, lowers
from convertor.translate.to_onnx.operand import Operand
from convertor.translate.to_onnx.saturation import needs_formula

_DIRECT: dict[type[Operator], str] = {
    cntk.Abs: "Abs",
    cntk.Acos: "Acos",
    cntk.Asin: "Asin",
    cntk.Asinh: "Asinh",
    cntk.Atan: "Atan",
    cntk.Atanh: "Atanh",
    cntk.Cosh: "Cosh",
    cntk.Cosine: "Cos",
    cntk.ElementTimes: "Mul",
    cntk.Exp: "Exp",
    cntk.ExponentialLinearUnit: "Elu",
    cntk.Floor: "Floor",
    cntk.Minus: "Sub",
    cntk.Negate: "Neg",
    cntk.Plus: "Add",
    cntk.RectifiedLinear: "Relu",
    cntk.Sin: "Sin",
    cntk.Sinh: "Sinh",
    cntk.Tan: "Tan",
}
_COMPARISONS: dict[type[Operator], str] = {
    cntk.Equal: "Equal",
    cntk.Greater: "Greater",
    cntk.GreaterEqual: "GreaterOrEqual",
    cntk.Less: "Less",
    cntk.LessEqual: "LessOrEqual",
}


@lowers(*_DIRECT)
def direct(b: Lowering, op: Operator, *operands: Operand) -> Operand:
    return b.elementwise(getattr(b, _DIRECT[type(op)]), *operands)


@lowers(*_COMPARISONS)
def compare(b: Lowering, op: Operator, left: Operand, right: Operand) -> Operand:
    return b.elementwise(lambda x, y: b.cast(b.node(_COMPARISONS[type(op)], x, y)[0], left.dtype), left, right)


@lowers(cntk.NotEqual)
def not_equal(b: Lowering, op: Operator, left: Operand, right: Operand) -> Operand:
    return b.elementwise(lambda x, y: b.cast(b.Not(b.Equal(x, y)), left.dtype), left, right)


@lowers(cntk.Pass, cntk.StopGradient, cntk.LabelsToGraph, cntk.Dropout)
def identity(b: Lowering, op: Operator, x: Operand) -> Operand:
    return x


def clipped_log(b: Lowering, x: Value) -> Value:
    # The threshold itself is 0 in float16.
    tiny = b.LessOrEqual(x, 0) if x.tensor_type.dtype is DType.FLOAT16 else b.Less(x, cntk.LOG_THRESHOLD)
    return b.Where(tiny, cntk.LOG_OF_NOTHING, b.Log(x))


@lowers(cntk.Log)
def log(b: Lowering, op: Operator, x: Operand) -> Operand:
    return b.elementwise(partial(clipped_log, b), x)


@lowers(cntk.Sqrt)
def sqrt(b: Lowering, op: Operator, x: Operand) -> Operand:
    return b.elementwise(lambda x: b.Sqrt(b.Where(b.Greater(x, 0), x, 0)), x)


@lowers(cntk.Reciprocal)
def reciprocal(b: Lowering, op: Operator, x: Operand) -> Operand:
    return b.elementwise(lambda x: b.Where(b.Equal(x, 0), 0, b.Reciprocal(x)), x)


@lowers(cntk.StraightThrough)
def straight_through(b: Lowering, op: Operator, x: Operand) -> Operand:
    return b.elementwise(lambda value: b.Where(b.Greater(value, 0), b.constant(1, x.dtype), -1), x)


@lowers(cntk.Pow)
def power(b: Lowering, op: Operator, base: Operand, exponent: Operand) -> Operand:
    if exponent.constant is not None and (exponent.constant >= 0).all():
        return b.elementwise(b.Pow, base, exponent)
    return b.elementwise(lambda x, y: b.Where(b.And(b.Equal(x, 0), b.Less(y, 0)), 0, b.Pow(x, y)), base, exponent)


@lowers(cntk.LogPlus)
def log_plus(b: Lowering, op: Operator, left: Operand, right: Operand) -> Operand:
    if left.dtype is DType.FLOAT64:  # No Softplus kernel has that precision.
        return b.elementwise(lambda x, y: b.Add(b.Max(x, y), _log1p(b, b.Exp(_gap(b, x, y)))), left, right)
    if 0 in (left.scalar, right.scalar):
        return b.elementwise(b.Softplus, left if right.scalar == 0 else right)
    return b.elementwise(lambda x, y: b.Add(b.Max(x, y), b.Softplus(_gap(b, x, y))), left, right)


def _log1p(b: Lowering, x: Value) -> Value:
    """`log(1 + x)` for x from 0 to 1. The second term restores the digits of x that the sum rounds away."""
    total = b.Add(x, 1)
    return b.Add(b.Log(total), b.Div(b.Sub(x, b.Sub(total, 1)), total))


def _gap(b: Lowering, x: Value, y: Value) -> Value:
    return b.Neg(b.Abs(b.Sub(x, y)))


@lowers(cntk.If)
def select(b: Lowering, op: Operator, *operands: Operand) -> Operand:
    return b.elementwise(lambda condition, x, y: b.Where(b.cast(condition, DType.BOOL), x, y), *operands)


@lowers(cntk.Clip)
def clip(b: Lowering, op: Operator, low: Operand, high: Operand, x: Operand) -> Operand:
    if low.scalar is not None and high.scalar is not None and low.scalar <= high.scalar:
        if x.dtype is DType.FLOAT64:  # ONNX Runtime fails to load a float64 Clip that follows a Relu.
            return b.elementwise(lambda x: b.Min(b.Max(x, low.scalar), high.scalar), x)
        return b.elementwise(lambda x: b.Clip(x, low.scalar, high.scalar), x)
    return b.elementwise(
        lambda low, high, x: b.Where(b.Less(x, low), low, b.Where(b.Greater(x, high), high, x)), low, high, x
    )


@lowers(cntk.Cast)
def cast(b: Lowering, op: cntk.Cast, x: Operand) -> Operand:
    return b.converted(x, op.output_type)


@lowers(cntk.ConstantOp)
def fill(b: Lowering, op: cntk.ConstantOp, like: Operand) -> Value:
    return b.filled(b.full_shape(like), op.value, like.dtype)


@lowers(cntk.Sigmoid, when=needs_formula)
def exact_sigmoid(b: Lowering, op: Operator, x: Operand) -> Operand:
    return b.elementwise(lambda x: b.Reciprocal(b.Add(b.Exp(b.Neg(x)), 1)), x)


@lowers(cntk.StableSigmoid, when=needs_formula)
def exact_stable_sigmoid(b: Lowering, op: Operator, x: Operand) -> Operand:
    def formula(x: Value) -> Value:
        positive = b.Greater(x, 0)
        decay = b.Exp(b.Where(positive, b.Neg(x), x))
        return b.Div(b.Where(positive, 1, decay), b.Add(decay, 1))

    return b.elementwise(formula, x)


@lowers(cntk.Tanh, when=needs_formula)
def exact_tanh(b: Lowering, op: Operator, x: Operand) -> Operand:
    """The formula is accurate near 1 and -1, and the operator near 0."""

    def formula(x: Value) -> Value:
        size = b.Abs(x)
        decay = b.Exp(b.Mul(size, -2))
        outer = b.Sub(1, b.Div(b.Add(decay, decay), b.Add(decay, 1)))
        return b.Where(b.Greater(size, 1), b.Where(b.Greater(x, 0), outer, b.Neg(outer)), b.Tanh(x))

    return b.elementwise(formula, x)


@lowers(cntk.Sigmoid, cntk.StableSigmoid, cntk.Tanh)
def saturating(b: Lowering, op: Operator, x: Operand) -> Operand:
    return b.elementwise(b.Tanh if isinstance(op, cntk.Tanh) else b.Sigmoid, x)
