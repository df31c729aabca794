"""Arithmetic, comparisons and logic. CNTK holds integers and booleans as floats."""

from __future__ import annotations

import math
import operator
from dataclasses import replace
from functools import reduce

import numpy as np

from convertor.core.errors import require
from convertor.dialects.onnx.types import dtype_of
from convertor.ir import DType, Tensor
from convertor.translate.to_cntk import guards
from convertor.translate.to_cntk.operand import Operand
from convertor.translate.to_cntk.translator import RULES, Translator

_SAME_NAME = ("Abs", "Acos", "Asin", "Asinh", "Atan", "Atanh", "Cosh", "Exp", "Floor", "Sin", "Sinh", "Tan")
_DIRECT = {
    **{op: op for op in _SAME_NAME},
    "Cos": "Cosine",
    "Neg": "Negate",
}
_TESTS = {
    "And": "ElementTimes",
    "Equal": "Equal",
    "Greater": "Greater",
    "GreaterOrEqual": "GreaterEqual",
    "Less": "Less",
    "LessOrEqual": "LessEqual",
    "Xor": "NotEqual",
}
# A constant factor must leave room for integers up to this one.
_SMALL_INTEGER = 64
_GUARDED = {"Log": guards.logarithm, "Reciprocal": guards.reciprocal, "Sqrt": guards.square_root}


def require_float(x: Operand) -> None:
    require(x.dtype.is_float, f"it rounds to {x.dtype}, and CNTK has only floats")


def check_counting(b: Translator, x: Operand) -> None:
    """Floats do not wrap around as small integers do, and count exactly only so far."""
    if not x.dtype.is_float:
        require(
            x.dtype in (DType.INT32, DType.INT64), f"its {x.dtype} results may wrap around, and CNTK has only floats"
        )
        held = b.common_dtype(x)
        b.report.note(f"integers are computed in {held}, which is exact up to 2^{np.finfo(held.numpy).nmant + 1}")


@RULES.on("Add", "Sub", doc="integers that are too large for CNTK's floats give NaN")
def add_or_subtract(b: Translator, x: Operand, y: Operand) -> Operand:
    check_counting(b, x)
    return exact_or_nan(b, x + y if b.node.op == "Add" else x - y, x, y)


def exact_or_nan(b: Translator, result: Operand, *terms: Operand) -> Operand:
    """NaN where an integer result, or one of its terms, may have been rounded."""
    if result.dtype.is_float:
        return result
    exact, (low, high, _) = _exact_integers(b, result), b.bounds_of(result)
    for x in (result, *terms):
        if _largest(b, x) > exact:
            result = b.where(b.apply("Less", b.apply("Abs", x), exact), result, math.nan)
            b.narrow(result, max(low, -exact), min(high, exact))
    return result


def _exact_integers(b: Translator, x: Operand) -> int:
    return int(2 ** (np.finfo(b.common_dtype(x).numpy).nmant + 1))


def _largest(b: Translator, x: Operand) -> float:
    low, high, _ = b.bounds_of(x)
    return max(-low, high)


@RULES.on(*_DIRECT)
def direct(b: Translator, *operands: Operand) -> Operand:
    check_counting(b, operands[0])
    return b.apply(_DIRECT[b.node.op], *operands)


@RULES.on("Mul", doc="a product of integers that is too large for CNTK's floats gives NaN")
def multiply(b: Translator, x: Operand, y: Operand) -> Operand:
    check_counting(b, x)
    product = x * y
    if not x.dtype.is_float and _largest(b, product) > (exact := _exact_integers(b, product)):
        # Such factors come from hash functions, which would be wrong for nearly every input.
        factor = max(abs(each.scalar or 0) for each in (x, y))
        require(
            factor * _SMALL_INTEGER <= exact,
            f"it multiplies integers by {factor:.0f}, and CNTK's floats are exact only up to {exact}",
        )
    return exact_or_nan(b, product)


@RULES.on(*_GUARDED)
def guarded(b: Translator, x: Operand) -> Operand:
    return _GUARDED[b.node.op](b, x)


@RULES.on("Pow", doc="floats only")
def power(b: Translator, x: Operand, y: Operand) -> Operand:
    require_float(x)
    return guards.power(b, x, converted(b, y, x.dtype))


@RULES.on("Div")
def divide(b: Translator, x: Operand, y: Operand) -> Operand:
    if not x.dtype.is_float:
        return _whole_quotient(b, x, y)
    if y.is_known and y.sizes is None and not y.trainable:
        divisor = y.array.astype(b.common_dtype(x).numpy)
        with np.errstate(all="ignore"):
            inverse = np.asarray(1 / divisor)
        if np.all(np.isfinite(inverse) | (divisor == 0)):
            return x * replace(y, source=Tensor(inverse), name=f"{y.name}/reciprocal")
    return guards.quotient(b, x, y)


def _whole_quotient(b: Translator, x: Operand, y: Operand) -> Operand:
    """`x / y`, rounded towards 0."""
    check_counting(b, x)
    top, bottom = b.apply("Abs", x), b.apply("Abs", y)
    # The reciprocal is rounded, so the estimate may be off by 1 either way.
    estimate = b.apply("Floor", top * b.apply("Reciprocal", bottom))
    rest = top - estimate * bottom
    correction = b.apply("GreaterEqual", rest, bottom) - b.apply("Less", rest, 0.0)
    return (estimate + correction) * (sign(b, x) * sign(b, y))


@RULES.on("Mod", doc="integers only")
def remainder(b: Translator, x: Operand, y: Operand, *, fmod: int = 0) -> Operand:
    require(not x.dtype.is_float, "CNTK has no exact remainder of floats")
    rest = x - _whole_quotient(b, x, y) * y
    return rest if fmod else b.where(b.apply("Less", rest * y, 0.0), rest + y, rest)


@RULES.on("Sum", "Mean")
def total(b: Translator, *operands: Operand) -> Operand:
    result = reduce(operator.add, operands)
    return result if b.node.op == "Sum" else result * (1 / len(operands))


def extreme(b: Translator, test: str, x: Operand, y: Operand) -> Operand:
    """The larger operand if `test` is "Greater", and the smaller if it is "Less"."""
    if test == "Greater" and y.scalar == 0 and y.rank <= x.rank:
        return guards.relu(b, x)
    result = b.apply("If", b.apply(test, y, x), y, x, dtype=x.dtype)
    choose, first, second = max if test == "Greater" else min, b.bounds_of(x), b.bounds_of(y)
    b.narrow(result, choose(first.low, second.low), choose(first.high, second.high))
    return result


@RULES.on("Max", "Min")
def extremes(b: Translator, x: Operand, *others: Operand) -> Operand:
    for y in others:
        x = extreme(b, "Greater" if b.node.op == "Max" else "Less", x, y)
        if y.dtype.is_float and not (y.is_known and y.sizes is None and not np.isnan(y.array).any()):
            low, high, _ = b.bounds_of(x)
            x = b.where(is_nan(b, y), y, x)  # A comparison passes NaN on only from the first operand.
            b.narrow(x, low, high)
    return x


@RULES.on("Ceil")
def ceiling(b: Translator, x: Operand) -> Operand:
    return -b.apply("Floor", -x)


@RULES.on("Round")
def round_to_even(b: Translator, x: Operand) -> Operand:
    below = b.apply("Floor", x)
    half, rest = below * 0.5, x - below
    is_odd = b.apply("NotEqual", half, b.apply("Floor", half))
    return below + b.apply("If", b.apply("Equal", rest, 0.5), is_odd, b.apply("Greater", rest, 0.5))


@RULES.on("Sign")
def sign(b: Translator, x: Operand) -> Operand:
    return b.apply("Greater", x, 0.0) - b.apply("Less", x, 0.0)


@RULES.on(*_TESTS)
def test(b: Translator, x: Operand, y: Operand) -> Operand:
    return b.apply(_TESTS[b.node.op], x, y, dtype=DType.BOOL)


@RULES.on("Or")
def either(b: Translator, x: Operand, y: Operand) -> Operand:
    return b.apply("Greater", x + y, 0.0)


@RULES.on("Not")
def negation(b: Translator, x: Operand) -> Operand:
    return b.apply("Equal", x, 0.0)


@RULES.on("IsNaN")
def is_nan(b: Translator, x: Operand) -> Operand:
    return b.apply("NotEqual", x, x, dtype=DType.BOOL)


@RULES.on("IsInf")
def is_infinite(b: Translator, x: Operand, *, detect_negative: int = 1, detect_positive: int = 1) -> Operand:
    if detect_negative and detect_positive:
        return b.apply("Equal", b.apply("Abs", x), math.inf, dtype=DType.BOOL)
    wanted = math.inf if detect_positive else -math.inf if detect_negative else math.nan
    return b.apply("Equal", x, wanted, dtype=DType.BOOL)


@RULES.on("Where")
def where(b: Translator, condition: Operand, x: Operand, y: Operand) -> Operand:
    return b.where(condition, x, y)


@RULES.on("Cast", doc="no strings or 8-bit floats; no integer to a type that it may not fit")
def cast(b: Translator, x: Operand, *, to: int, saturate: int = 1, round_mode: str = "up") -> Operand:
    return converted(b, x, dtype_of(to))


@RULES.on("CastLike", doc="as Cast")
def cast_like(b: Translator, x: Operand, like: Operand, *, saturate: int = 1, round_mode: str = "up") -> Operand:
    return converted(b, x, like.dtype)


def converted(b: Translator, x: Operand, dtype: DType) -> Operand:
    if dtype is x.dtype:
        return x
    held = b.cntk_dtype(dtype)
    if dtype not in (DType.INT32, DType.INT64, DType.FLOAT32, DType.FLOAT64):
        x = b.computed(x)
    if isinstance(x.source, Tensor):
        require(x.dtype is not DType.STRING, "CNTK has no strings")
        return replace(x, source=x.source.astype(dtype), dtype=dtype, trainable=x.trainable and dtype.is_float)
    if dtype is DType.BOOL:
        return b.apply("NotEqual", x, 0.0, dtype=dtype)
    if dtype.is_float:
        return replace(b.stored_as(x, held), dtype=dtype)
    if x.dtype.is_float:
        require(dtype.bits >= 8, f"CNTK cannot round to {dtype}")
        if x.source.producer is None or x.source.producer.op != "Floor":
            x = b.apply("If", b.apply("Less", x, 0.0), ceiling(b, x), b.apply("Floor", x))
    else:
        fits = dtype in (DType.INT32, DType.INT64) or np.can_cast(x.dtype.numpy, dtype.numpy)
        require(fits, f"{x.dtype} may wrap around in {dtype}, and CNTK has only floats")
    return replace(x, dtype=dtype)


def widened(b: Translator, x: Operand) -> Operand:
    """`x` in at least float32, since squares and long sums overflow in float16."""
    return converted(b, x, DType.FLOAT32) if x.dtype is DType.FLOAT16 else x
