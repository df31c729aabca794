"""Activation functions."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial

from convertor.core.errors import require
from convertor.ir import DType
from convertor.translate.to_cntk import guards
from convertor.translate.to_cntk.operand import Operand
from convertor.translate.to_cntk.rules.elementwise import converted, extreme, require_float, widened
from convertor.translate.to_cntk.translator import RULES, Translator

# A minimax fit: erf(x) is tanh(c[0]·x + c[1]·x³ + ...). The polynomial keeps growing, so large inputs give ±1.
_ATANH_OF_ERF = (1.12837888, 0.102775195, -2.06906887e-4, -6.07487412e-4, 8.36080404e-5, -5.14035614e-6, 1.20440309e-7)
_ERF_TERMS = 96
_ERF_ACCURACY = "with an error below 1e-6"


def scaled(b: Translator, x: Operand, factor: float) -> Operand:
    return x if factor == 1 else x * factor


def _where_negative(b: Translator, x: Operand, negative: Operand) -> Operand:
    return b.apply("If", b.apply("Less", x, 0.0), negative, x)


@RULES.on("Relu")
def relu(b: Translator, x: Operand) -> Operand:
    return guards.relu(b, x)


@RULES.on("Sigmoid")
def sigmoid(b: Translator, x: Operand) -> Operand:
    return b.apply("Sigmoid", x)


@RULES.on("Tanh")
def tanh(b: Translator, x: Operand) -> Operand:
    return b.apply("Tanh", x)


@RULES.on("LeakyRelu")
def leaky_relu(b: Translator, x: Operand, *, alpha: float = 0.01) -> Operand:
    return _where_negative(b, x, scaled(b, x, alpha))


@RULES.on("PRelu")
def parametric_relu(b: Translator, x: Operand, slope: Operand) -> Operand:
    return _where_negative(b, x, x * slope)


@RULES.on("ThresholdedRelu")
def thresholded_relu(b: Translator, x: Operand, *, alpha: float = 1.0) -> Operand:
    return b.apply("If", b.apply("Greater", x, alpha), x, 0.0)


@RULES.on("Elu")
def elu(b: Translator, x: Operand, *, alpha: float = 1.0) -> Operand:
    result = b.apply("ExponentialLinearUnit", x)
    return result if alpha == 1 else _where_negative(b, x, scaled(b, result, alpha))


@RULES.on("Selu")
def selu(b: Translator, x: Operand, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323) -> Operand:
    return scaled(b, elu(b, x, alpha=alpha), gamma)


@RULES.on("Celu")
def celu(b: Translator, x: Operand, *, alpha: float = 1.0) -> Operand:
    require(alpha > 0, f"its alpha is {alpha}")
    return scaled(b, elu(b, scaled(b, x, 1 / alpha)), alpha)


@RULES.on("HardSigmoid")
def hard_sigmoid(b: Translator, x: Operand, *, alpha: float = 0.2, beta: float = 0.5) -> Operand:
    return b.apply("Clip", 0.0, 1.0, scaled(b, x, alpha) + beta)


@RULES.on("HardSwish")
def hard_swish(b: Translator, x: Operand) -> Operand:
    return x * hard_sigmoid(b, x, alpha=1 / 6)


@RULES.on("Swish")
def swish(b: Translator, x: Operand, *, alpha: float = 1.0) -> Operand:
    return x * sigmoid(b, scaled(b, x, alpha))


@RULES.on("Softplus")
def softplus(b: Translator, x: Operand) -> Operand:
    return b.apply("LogPlus", x, 0.0)


@RULES.on("Mish")
def mish(b: Translator, x: Operand) -> Operand:
    return x * b.apply("Tanh", softplus(b, x))


@RULES.on("Softsign")
def softsign(b: Translator, x: Operand) -> Operand:
    return x * b.apply("Reciprocal", b.apply("Abs", x) + 1.0)


@RULES.on("Shrink")
def shrink(b: Translator, x: Operand, *, bias: float = 0.0, lambd: float = 0.5) -> Operand:
    above = b.where(b.apply("Greater", x, lambd), x - bias, 0.0)
    return b.where(b.apply("Less", x, -lambd), x + bias, above)


def _odd_polynomial(b: Translator, x: Operand, coefficients: Sequence[float]) -> Operand:
    """`c[0]·x + c[1]·x³ + ...`"""
    square = x * x
    total = scaled(b, square, coefficients[-1])
    for coefficient in coefficients[-2:0:-1]:
        total = (total + coefficient) * square
    return (total + coefficients[0]) * x


def _approximate_erf(b: Translator, x: Operand, formula: Callable[[Operand], Operand]) -> Operand:
    b.report.note(f"CNTK has no error function, so Erf and Gelu are approximated, {_ERF_ACCURACY}")
    return converted(b, formula(widened(b, x)), x.dtype)  # The last coefficient is too small for float16.


def _erf_series(b: Translator, x: Operand) -> Operand:
    """Exact in float64, where erf(6) rounds to 1: `2/√π · exp(-x²) · x · (1 + 2x²/3 · (1 + 2x²/5 · (...)))`."""
    x = b.apply("Clip", -6.0, 6.0, x)
    square = x * x
    total: Operand | float = 1.0
    for term in range(_ERF_TERMS, 0, -1):
        total = 1.0 + square * (2 / (2 * term + 1)) * total
    return b.apply("Exp", -square) * total * x * (2 / math.sqrt(math.pi))


@RULES.on("Erf", doc=f"approximated, {_ERF_ACCURACY} unless in float64")
def error_function(b: Translator, x: Operand) -> Operand:
    require_float(x)
    if x.dtype is DType.FLOAT64:
        return _erf_series(b, x)
    return _approximate_erf(b, x, lambda x: b.apply("Tanh", _odd_polynomial(b, x, _ATANH_OF_ERF)))


@RULES.on("Gelu", doc="as Erf")
def gelu(b: Translator, x: Operand, *, approximate: str = "none") -> Operand:
    def gated(coefficients: Sequence[float], x: Operand) -> Operand:  # (1 + tanh(u)) / 2 is sigmoid(2u).
        return x * sigmoid(b, _odd_polynomial(b, x, [2 * each for each in coefficients]))

    if approximate == "tanh":
        return gated([math.sqrt(2 / math.pi) * each for each in (1, 0.044715)], x)
    if x.dtype is DType.FLOAT64:
        return x * (0.5 + 0.5 * _erf_series(b, x * math.sqrt(0.5)))
    return _approximate_erf(b, x, partial(gated, [each * 0.5 ** (n + 0.5) for n, each in enumerate(_ATANH_OF_ERF)]))


@RULES.on("Clip")
def clip(b: Translator, x: Operand, low: Operand | None = None, high: Operand | None = None) -> Operand:
    if low and high and low.scalar is not None and high.scalar is not None and low.scalar <= high.scalar:
        result = b.apply("Clip", low, high, x, dtype=x.dtype)
        b.narrow(result, low.scalar, high.scalar)
        return result
    x = extreme(b, "Greater", x, low) if low else x
    return extreme(b, "Less", x, high) if high else x
