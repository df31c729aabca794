"""Activation functions."""

from __future__ import annotations

import math

import numpy as np

from convertor.dialects.cntk.operator import require
from convertor.translate.to_cntk.operand import Operand, known
from convertor.translate.to_cntk.rules.elementwise import extreme
from convertor.translate.to_cntk.table import translates
from convertor.translate.to_cntk.translator import Translator


def scaled(b: Translator, x: Operand, factor: float) -> Operand:
    return x if factor == 1 else b.apply("ElementTimes", x, factor)


def _where_negative(b: Translator, x: Operand, negative: Operand) -> Operand:
    return b.apply("If", b.apply("Less", x, 0.0), negative, x)


@translates("Relu")
def relu(b: Translator, x: Operand) -> Operand:
    return b.apply("RectifiedLinear", x)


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


@translates("Gelu", limits='only with approximate="tanh"')
def gelu(b: Translator, x: Operand, *, approximate: str = "none") -> Operand:
    require(approximate == "tanh", "CNTK has no error function", 'the form with approximate="tanh" is translated')
    cubic = b.apply("Plus", x, scaled(b, b.apply("ElementTimes", x, b.apply("ElementTimes", x, x)), 0.044715))
    return b.apply("ElementTimes", x, sigmoid(b, scaled(b, cubic, math.sqrt(8 / math.pi))))


@translates("Clip")
def clip(b: Translator, x: Operand, min: Operand | float | None = None, max: Operand | float | None = None) -> Operand:
    low, high = (known(np.array(bound)) if isinstance(bound, int | float) else bound for bound in (min, max))
    if low and high and low.scalar is not None and high.scalar is not None and low.scalar <= high.scalar:
        return b.apply("Clip", low, high, x, dtype=x.dtype)
    x = extreme(b, "Greater", x, low) if low else x
    return extreme(b, "Less", x, high) if high else x
