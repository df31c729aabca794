"""Activation functions."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from convertor.dialects.cntk.operator import require
from convertor.ir import DType
from convertor.translate.to_cntk import guards
from convertor.translate.to_cntk.operand import Operand, known
from convertor.translate.to_cntk.rules.elementwise import converted, extreme, require_float
from convertor.translate.to_cntk.table import translates
from convertor.translate.to_cntk.translator import Translator

# A minimax fit: erf(x) is tanh(c[0]·x + c[1]·x³ + ...). The polynomial keeps growing, so large inputs give ±1.
_ATANH_OF_ERF = (1.12837888, 0.102775195, -2.06906887e-4, -6.07487412e-4, 8.36080404e-5, -5.14035614e-6, 1.20440309e-7)
_ERF_ACCURACY = "with an error below 1e-6"


def scaled(b: Translator, x: Operand, factor: float) -> Operand:
    return x if factor == 1 else b.apply("ElementTimes", x, factor)


def _where_negative(b: Translator, x: Operand, negative: Operand) -> Operand:
    return b.apply("If", b.apply("Less", x, 0.0), negative, x)


@translates("Relu")
def relu(b: Translator, x: Operand) -> Operand:
    return guards.relu(b, x)


@translates("Sigmoid")
def sigmoid(b: Translator, x: Operand) -> Operand:
    return b.apply("Sigmoid", x)


@translates("LeakyRelu")
def leaky_relu(b: Translator, x: Operand, *, alpha: float = 0.01) -> Operand:
    return _where_negative(b, x, scaled(b, x, alpha))


@translates("PRelu")
def parametric_relu(b: Translator, x: Operand, slope: Operand) -> Operand:
    return _where_negative(b, x, b.apply("ElementTimes", x, slope))


@translates("ThresholdedRelu")
def thresholded_relu(b: Translator, x: Operand, *, alpha: float = 1.0) -> Operand:
    return b.apply("If", b.apply("Greater", x, alpha), x, 0.0)


@translates("Elu")
def elu(b: Translator, x: Operand, *, alpha: float = 1.0) -> Operand:
    result = b.apply("ExponentialLinearUnit", x)
    return result if alpha == 1 else _where_negative(b, x, scaled(b, result, alpha))


@translates("Selu")
def selu(b: Translator, x: Operand, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323) -> Operand:
    return scaled(b, elu(b, x, alpha=alpha), gamma)


@translates("Celu")
def celu(b: Translator, x: Operand, *, alpha: float = 1.0) -> Operand:
    require(alpha > 0, f"its alpha is {alpha}")
    return scaled(b, elu(b, scaled(b, x, 1 / alpha)), alpha)


@translates("HardSigmoid")
def hard_sigmoid(b: Translator, x: Operand, *, alpha: float = 0.2, beta: float = 0.5) -> Operand:
    return b.apply("Clip", 0.0, 1.0, b.apply("Plus", scaled(b, x, alpha), beta))


@translates("HardSwish")
def hard_swish(b: Translator, x: Operand) -> Operand:
    return b.apply("ElementTimes", x, hard_sigmoid(b, x, alpha=1 / 6))


@translates("Swish")
def swish(b: Translator, x: Operand, *, alpha: float = 1.0) -> Operand:
    return b.apply("ElementTimes", x, sigmoid(b, scaled(b, x, alpha)))


@translates("Softplus")
def softplus(b: Translator, x: Operand) -> Operand:
    return b.apply("LogPlus", x, 0.0)


@translates("Mish")
def mish(b: Translator, x: Operand) -> Operand:
    return b.apply("ElementTimes", x, b.apply("Tanh", softplus(b, x)))


@translates("Softsign")
def softsign(b: Translator, x: Operand) -> Operand:
    return b.apply("ElementTimes", x, b.apply("Reciprocal", b.apply("Plus", b.apply("Abs", x), 1.0)))


@translates("Shrink")
def shrink(b: Translator, x: Operand, *, bias: float = 0.0, lambd: float = 0.5) -> Operand:
    above = b.where(b.apply("Greater", x, lambd), b.apply("Minus", x, bias), 0.0)
    return b.where(b.apply("Less", x, -lambd), b.apply("Plus", x, bias), above)


def _odd_polynomial(b: Translator, x: Operand, coefficients: Sequence[float]) -> Operand:
    """`c[0]·x + c[1]·x³ + ...`"""
    square = b.apply("ElementTimes", x, x)
    total = scaled(b, square, coefficients[-1])
    for coefficient in coefficients[-2:0:-1]:
        total = b.apply("ElementTimes", b.apply("Plus", total, coefficient), square)
    return b.apply("ElementTimes", b.apply("Plus", total, coefficients[0]), x)


def _approximate_erf(b: Translator, x: Operand, formula: Callable[[Operand], Operand]) -> Operand:
    b.report.note(f"CNTK has no error function, so Erf and Gelu are approximated, {_ERF_ACCURACY}")
    wide = converted(b, x, DType.FLOAT32) if x.dtype is DType.FLOAT16 else x  # The last coefficient is too small.
    return converted(b, formula(wide), x.dtype)


@translates("Erf", limits=f"approximated, {_ERF_ACCURACY}")
def error_function(b: Translator, x: Operand) -> Operand:
    require_float(x)
    return _approximate_erf(b, x, lambda x: b.apply("Tanh", _odd_polynomial(b, x, _ATANH_OF_ERF)))


@translates("Gelu", limits="as Erf")
def gelu(b: Translator, x: Operand, *, approximate: str = "none") -> Operand:
    def gated(coefficients: Sequence[float], x: Operand) -> Operand:  # (1 + tanh(u)) / 2 is sigmoid(2u).
        return b.apply("ElementTimes", x, sigmoid(b, _odd_polynomial(b, x, [2 * each for each in coefficients])))

    if approximate == "tanh":
        return gated([math.sqrt(2 / math.pi) * each for each in (1, 0.044715)], x)
    return _approximate_erf(b, x, partial(gated, [each * 0.5 ** (n + 0.5) for n, each in enumerate(_ATANH_OF_ERF)]))


@translates("Clip")
def clip(b: Translator, x: Operand, min: Operand | float | None = None, max: Operand | float | None = None) -> Operand:
    low, high = (known(np.array(bound)) if isinstance(bound, int | float) else bound for bound in (min, max))
    if low and high and low.scalar is not None and high.scalar is not None and low.scalar <= high.scalar:
        result = b.apply("Clip", low, high, x, dtype=x.dtype)
        b.narrow(result, low.scalar, high.scalar)
        return result
    x = extreme(b, "Greater", x, low) if low else x
    return extreme(b, "Less", x, high) if high else x
