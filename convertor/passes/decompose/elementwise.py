"""Elementwise functions that CNTK cannot load from a v1 file."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from convertor.dialects.cntk.builder import Operand, Term, shape_of
from convertor.ir import DType, Value
from convertor.passes.decompose.composer import Composer, rules

_MOST_FACTORS = 64


@rules.on("Cast")
def _cast(b: Composer, op: Any, x: Value) -> Value:
    """A v1 file has one element type, so a cast to a narrower type becomes arithmetic that rounds in the same way."""
    own, narrow = np.finfo(b.dtype.numpy), np.finfo(op.dtype)
    if narrow.bits >= own.bits:
        return x
    # Veltkamp's splitting rounds normal numbers. Subnormal ones are rounded by adding and subtracting a large number.
    spread = b.term(x) * (2.0 ** (own.nmant - narrow.nmant) + 1)
    normal = spread - (spread - x)
    large = 1.5 * 2.0**own.nmant * float(narrow.smallest_subnormal)
    size = b.add("Abs", x)
    rounded = b.choose("Less", size, float(narrow.smallest_normal), b.term(x) + large - large, normal)
    overflow = float(narrow.max) + 2.0 ** (narrow.maxexp - narrow.nmant - 2)
    return b.choose("GreaterEqual", size, overflow, b.times(x, math.inf), rounded)


@rules.on("ConstantOp")
def _constant_like(b: Composer, op: Any, like: Value) -> Value:
    filled = b.filled(shape_of(like), op.value)
    return b.add("ReconcileDynamicAxis", filled, like) if like.tensor_type.batch else filled


@rules.on("StraightThrough")
def _straight_through(b: Composer, op: Any, x: Value) -> Value:
    return b.choose("Greater", x, 0, 1, -1)


@rules.on("ExponentialLinearUnit")
def _elu(b: Composer, op: Any, x: Value) -> Value:
    return b.choose("Less", x, 0, b.apply("Exp", x) - 1, x)


@rules.on("Tan")
def _tan(b: Composer, op: Any, x: Value) -> Term:
    return b.apply("Sin", x) / b.apply("Cosine", x)


def _hypotenuse(b: Composer, x: Term) -> Term:
    return b.apply("Sqrt", x * x + 1)


def _signed_like(b: Composer, x: Value, magnitude: Operand) -> Value:
    return b.choose("Less", x, 0, -b.term(magnitude), magnitude)


@rules.on("Atan")
def _atan(b: Composer, op: Any, x: Value) -> Value:
    """Asin is inaccurate near 1, so for |x| > 1 this computes pi/2 - atan(1/|x|)."""
    size = b.add("Abs", x)
    is_steep = b.add("Greater", size, 1)
    slope = b.apply("If", is_steep, b.add("Reciprocal", size), size)
    angle = b.apply("Asin", slope / _hypotenuse(b, slope))
    return _signed_like(b, x, b.add("If", is_steep, math.pi / 2 - angle, angle))


@rules.on("Asinh")
def _asinh(b: Composer, op: Any, x: Value) -> Value:
    size = b.apply("Abs", x)
    rough = b.apply("Log", size + _hypotenuse(b, size))
    # The logarithm is inaccurate near 1. One Newton step corrects that.
    near = rough - (b.apply("Sinh", rough) - size) / b.apply("Cosh", rough)
    far = b.apply("Log", size) + math.log(2)
    return _signed_like(b, x, b.choose("Greater", size, np.finfo(b.dtype.numpy).eps ** -0.5, far, near))


@rules.on("Atanh")
def _atanh(b: Composer, op: Any, x: Value) -> Value:
    room = (1 - b.term(x)) * (1 + b.term(x))
    inside = b.add_decomposed("Asinh", x / b.apply("Sqrt", room))
    return b.choose("Greater", room, 0, inside, b.choose("Equal", room, 0, b.times(x, math.inf), math.nan))


@rules.on("Pow")
def _power(b: Composer, op: Any, x: Value, exponent: Value) -> Value:
    known = exponent.tensor.numpy() if exponent.tensor and math.prod(exponent.tensor.shape) == 1 else None
    if known is not None and (count := float(known.item())).is_integer() and 0 < abs(count) <= _MOST_FACTORS:
        return _product(b, x if count > 0 else b.add("Reciprocal", x), int(abs(count)))
    # CNTK's Log is constant below 1e-37. Square roots bring every positive number above that.
    root, halvings = b.add("Abs", x), 4 if b.dtype is DType.FLOAT64 else 1
    for _ in range(halvings):
        root = b.add("Sqrt", root)
    size = b.apply("Exp", b.apply("Log", root) * 2**halvings * exponent)
    parity = exponent - b.apply("Floor", b.times(exponent, 0.5)) * 2
    # The NaN is a branch of its own, since a product with it would make every gradient NaN.
    negative = b.choose("Equal", b.add("Floor", exponent), exponent, (1 - parity * 2) * size, math.nan)
    signed = b.choose("Greater", x, 0, size, b.choose("Less", x, 0, negative, x))
    return b.choose("Equal", exponent, 0, 1, signed)


def _product(b: Composer, x: Value, count: int) -> Value:
    if count == 1:
        return x
    half = _product(b, x, count // 2)
    square = b.times(half, half)
    return b.times(square, x) if count % 2 else square
