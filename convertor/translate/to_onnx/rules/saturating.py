"""Sigmoid and Tanh: ONNX's operators, or CNTK's formulas where a later node would magnify the runtime's error."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from convertor.dialects.cntk.operator import Operator
from convertor.dialects.cntk.operators import elementwise as cntk
from convertor.ir import Value
from convertor.translate.to_onnx.lowering import Lowering, lowers
from convertor.translate.to_onnx.operand import Operand
from convertor.translate.to_onnx.saturation import needs_formula


def _sigmoid(b: Lowering, x: Value) -> Value:
    return b.Reciprocal(b.Add(b.Exp(b.Neg(x)), 1))


def _stable_sigmoid(b: Lowering, x: Value) -> Value:
    positive = b.Greater(x, 0)
    decay = b.Exp(b.Where(positive, b.Neg(x), x))
    return b.Div(b.Where(positive, 1, decay), b.Add(decay, 1))


def _tanh(b: Lowering, x: Value) -> Value:
    """The formula is accurate near 1 and -1, and the operator near 0."""
    size = b.Abs(x)
    decay = b.Exp(b.Mul(size, -2))
    outer = b.Sub(1, b.Div(b.Add(decay, decay), b.Add(decay, 1)))
    return b.Where(b.Greater(size, 1), b.Where(b.Greater(x, 0), outer, b.Neg(outer)), b.Tanh(x))


_FORMS: dict[type[Operator], tuple[str, Callable[[Lowering, Value], Value]]] = {
    cntk.Sigmoid: ("Sigmoid", _sigmoid),
    cntk.StableSigmoid: ("Sigmoid", _stable_sigmoid),
    cntk.Tanh: ("Tanh", _tanh),
}


@lowers(*_FORMS)
def saturating(b: Lowering, op: Operator, x: Operand) -> Operand:
    plain, formula = _FORMS[type(op)]
    return b.elementwise(partial(formula, b) if needs_formula(op.node) else getattr(b, plain), x)
