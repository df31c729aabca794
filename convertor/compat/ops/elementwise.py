"""Operators that work element by element."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from convertor.cntk import Builder, Term
from convertor.compat.functions import Function
from convertor.compat.ops.applying import formula, primitive
from convertor.ir import Value


def _unary(op: str) -> Callable[..., Function]:
    return lambda x, name="": primitive(op, [x], name)


def _binary(op: str) -> Callable[..., Function]:
    return lambda left, right, name="": primitive(op, [left, right], name)


def _of_terms(op_name: str, operands: list[Any], name: str, build: Callable[..., Any]) -> Function:
    return formula(op_name, operands, name, lambda b, *values: build(b, *map(b.term, values)))


def _unary_formula(op_name: str, build: Callable[[Builder, Term], Any]) -> Callable[..., Function]:
    return lambda x, name="": _of_terms(op_name, [x], name, build)


def _binary_formula(op_name: str, build: Callable[[Builder, Term, Term], Any]) -> Callable[..., Function]:
    return lambda left, right, name="": _of_terms(op_name, [left, right], name, build)


def _folding(pair: Callable[..., Function]) -> Callable[..., Function]:
    """Takes any number of operands."""

    def apply(left: Any, right: Any, *more: Any, name: str = "") -> Function:
        if more and isinstance(more[-1], str):
            more, name = more[:-1], more[-1]
        *first, last = left, right, *more
        return pair(reduce(pair, first), last, name)

    return apply


abs, negate, floor, exp, log = map(_unary, ["Abs", "Negate", "Floor", "Exp", "Log"])
sqrt, reciprocal, sigmoid, relu = map(_unary, ["Sqrt", "Reciprocal", "StableSigmoid", "RectifiedLinear"])
sin, cos, tan, asin, acos, atan = map(_unary, ["Sin", "Cosine", "Tan", "Asin", "Acos", "Atan"])
sinh, cosh, tanh, asinh, atanh = map(_unary, ["Sinh", "Cosh", "Tanh", "Asinh", "Atanh"])
minus, equal, not_equal, less = map(_binary, ["Minus", "Equal", "NotEqual", "Less"])
less_equal, greater, greater_equal = map(_binary, ["LessEqual", "Greater", "GreaterEqual"])
plus, element_times, log_add_exp = (_folding(_binary(op)) for op in ("Plus", "ElementTimes", "LogPlus"))

square = _unary_formula("ElementTimes", lambda b, x: x * x)
round = _unary_formula("Floor", lambda b, x: b.apply("Floor", x + 0.5))
element_not = _unary_formula("Not", lambda b, x: b.apply("LessEqual", x, 0))
element_divide = _binary_formula("ElementDivide", lambda b, x, y: x / y)
element_max = _folding(_binary_formula("ElementMax", lambda b, x, y: b.choose("Greater", x, y, x, y)))
element_min = _folding(_binary_formula("ElementMin", lambda b, x, y: b.choose("Less", x, y, x, y)))
element_and = _binary_formula("And", lambda b, x, y: b.apply("Greater", x, 0) * b.apply("Greater", y, 0))
element_or = _binary_formula(
    "Or", lambda b, x, y: b.add("Greater", b.apply("Greater", x, 0) + b.apply("Greater", y, 0), 0)
)
element_xor = _binary_formula(
    "Xor", lambda b, x, y: b.add("NotEqual", b.apply("Greater", x, 0), b.apply("Greater", y, 0))
)


def ceil(arg: Any, name: str = "") -> Function:
    return negate(floor(minus(0, arg)), name)


def pow(base: Any, exponent: Any, name: str = "") -> Function:
    return primitive("Pow", [base, exponent], name)


def sum(*operands: Any, name: str = "") -> Function:
    return _of_terms("Sum", _listed(operands), name, lambda b, *terms: reduce(Term.__add__, terms))


def mean(*operands: Any, name: str = "") -> Function:
    return _of_terms("Mean", _listed(operands), name, lambda b, *terms: reduce(Term.__add__, terms) / len(terms))


def _listed(operands: tuple[Any, ...]) -> list[Any]:
    return list(operands[0] if len(operands) == 1 and isinstance(operands[0], list | tuple) else operands)


def clip(x: Any, min_value: Any, max_value: Any, name: str = "") -> Function:
    return primitive("Clip", [min_value, max_value, x], name)


def element_select(flag: Any, value_if_true: Any, value_if_false: Any, name: str = "") -> Function:
    return primitive("If", [flag, value_if_true, value_if_false], name)


def _scaled_elu(b: Builder, x: Term, alpha: float) -> Value:
    return b.choose("Less", x, 0, alpha * b.apply("ExponentialLinearUnit", x), x)


def elu(x: Any, alpha: float = 1.0, name: str = "") -> Function:
    return _of_terms("ELU", [x], name, lambda b, x: _scaled_elu(b, x, alpha))


def selu(x: Any, scale: float = 1.0507009873554805, alpha: float = 1.6732632423543772, name: str = "") -> Function:
    return _of_terms("SELU", [x], name, lambda b, x: b.times(scale, _scaled_elu(b, x, alpha)))


def leaky_relu(x: Any, alpha: float = 0.01, name: str = "") -> Function:
    return _of_terms("LeakyReLU", [x], name, lambda b, x: b.choose("Less", x, 0, alpha * x, x))


def param_relu(alpha: Any, x: Any, name: str = "") -> Function:
    return _of_terms("PReLU", [alpha, x], name, lambda b, alpha, x: b.choose("Less", x, 0, alpha * x, x))


def softplus(x: Any, steepness: float = 1, name: str = "") -> Function:
    return _of_terms("Softplus", [x], name, lambda b, x: b.apply("LogPlus", x * steepness, 0) / steepness)


def softsign(x: Any, steepness: float = 1, name: str = "") -> Function:
    """CNTK ignores the steepness."""
    return _of_terms("Softsign", [x], name, lambda b, x: x / (b.apply("Abs", x) + 1))


def hard_sigmoid(x: Any, alpha: float, beta: float, name: str = "") -> Function:
    return _of_terms("HardSigmoid", [x], name, lambda b, x: b.add("Clip", 0, 1, x * alpha + beta))


def ones_like(x: Any, name: str = "") -> Function:
    return primitive("ConstantOp", [x], name, value=1.0)


def zeros_like(x: Any, name: str = "") -> Function:
    return primitive("ConstantOp", [x], name, value=0.0)


def stop_gradient(input: Any, name: str = "") -> Function:
    return primitive("StopGradient", [input], name)


def dropout(x: Any, dropout_rate: float = 0.0, seed: Any = None, name: str = "") -> Function:
    return primitive("Dropout", [x], name)


def cast(node_input: Any, dtype: Any, name: str = "") -> Function:
    return primitive("Cast", [node_input], name, dtype=np.dtype(dtype).name)


def per_dim_mean_variance_normalize(operand: Any, mean: Any, inv_stddev: Any, name: str = "") -> Function:
    operands = [operand, mean, inv_stddev]
    return _of_terms("PerDimMeanVarianceNormalize", operands, name, lambda b, x, mean, scale: (x - mean) * scale)


def image_scaler(x: Any, scalar: float, biases: Any, name: str = "") -> Function:
    shifts = np.reshape(biases, (-1, 1, 1))
    return _of_terms("ImageScaler", [x], name, lambda b, x: x * scalar + b.constant(shifts))
