"""Elementwise functions that CNTK cannot load, from those that it can."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from convertor.ir import DType, Value
from convertor.dialects.cntk.builder import Builder, rewrites, shape_of

_MOST_FACTORS = 64


@rewrites("Cast")
def _cast(b: Builder, op: Any, x: Value) -> Value:
    """The whole file has one precision by now, so all that is left of a cast is its rounding."""
    own, narrow = np.finfo(b.dtype.numpy), np.finfo(op.dtype)
    if narrow.bits >= own.bits:
        return x
    # Veltkamp's splitting rounds to fewer digits. Adding a large number does so where the spacing is fixed.
    spread = b.times(x, 2.0 ** (own.nmant - narrow.nmant) + 1)
    normal = b.minus(spread, b.minus(spread, x))
    large = 1.5 * 2.0**own.nmant * float(narrow.smallest_subnormal)
    size = b.emit("Abs", x)
    rounded = b.choose("Less", size, float(narrow.smallest_normal), b.minus(b.plus(x, large), large), normal)
    overflow = float(narrow.max) + 2.0 ** (narrow.maxexp - narrow.nmant - 2)
    return b.choose("GreaterEqual", size, overflow, b.times(x, math.inf), rounded)


@rewrites("ConstantOp")
def _constant_like(b: Builder, op: Any, like: Value) -> Value:
    filled = b.filled(shape_of(like), op.value)
    return b.emit("ReconcileDynamicAxis", filled, like) if like.tensor_type.batch else filled


@rewrites("StraightThrough")
def _straight_through(b: Builder, op: Any, x: Value) -> Value:
    return b.choose("Greater", x, 0, 1, -1)


@rewrites("ExponentialLinearUnit")
def _elu(b: Builder, op: Any, x: Value) -> Value:
    return b.choose("Less", x, 0, b.minus(b.emit("Exp", x), 1), x)


@rewrites("Tan")
def _tan(b: Builder, op: Any, x: Value) -> Value:
    return b.divide(b.emit("Sin", x), b.emit("Cosine", x))


def _hypotenuse(b: Builder, x: Value) -> Value:
    return b.emit("Sqrt", b.plus(b.times(x, x), 1))


def _signed_like(b: Builder, x: Value, magnitude: Value) -> Value:
    return b.choose("Less", x, 0, b.emit("Negate", magnitude), magnitude)


@rewrites("Atan")
def _atan(b: Builder, op: Any, x: Value) -> Value:
    """The arcsine loses digits near 1, so a steep angle is taken from its complement."""
    size = b.emit("Abs", x)
    is_steep = b.emit("Greater", size, 1)
    slope = b.emit("If", is_steep, b.emit("Reciprocal", size), size)
    angle = b.emit("Asin", b.divide(slope, _hypotenuse(b, slope)))
    return _signed_like(b, x, b.emit("If", is_steep, b.minus(math.pi / 2, angle), angle))


@rewrites("Asinh")
def _asinh(b: Builder, op: Any, x: Value) -> Value:
    size = b.emit("Abs", x)
    rough = b.emit("Log", b.plus(size, _hypotenuse(b, size)))
    # A Newton step gives back the digits that the logarithm loses near 1.
    near = b.minus(rough, b.divide(b.minus(b.emit("Sinh", rough), size), b.emit("Cosh", rough)))
    far = b.plus(b.emit("Log", size), math.log(2))
    return _signed_like(b, x, b.choose("Greater", size, np.finfo(b.dtype.numpy).eps ** -0.5, far, near))


@rewrites("Atanh")
def _atanh(b: Builder, op: Any, x: Value) -> Value:
    room = b.times(b.minus(1, x), b.plus(1, x))
    inside = b.rewritten("Asinh", b.divide(x, b.emit("Sqrt", room)))
    return b.choose("Greater", room, 0, inside, b.choose("Equal", room, 0, b.times(x, math.inf), math.nan))


@rewrites("Pow")
def _power(b: Builder, op: Any, x: Value, exponent: Value) -> Value:
    known = exponent.tensor.numpy() if exponent.tensor and math.prod(exponent.tensor.shape) == 1 else None
    if known is not None and (count := float(known.item())).is_integer() and 0 < abs(count) <= _MOST_FACTORS:
        return _product(b, x if count > 0 else b.emit("Reciprocal", x), int(abs(count)))
    # Log gives up below 1e-37. Square roots lift every positive number above that.
    root, halvings = b.emit("Abs", x), 4 if b.dtype is DType.FLOAT64 else 1
    for _ in range(halvings):
        root = b.emit("Sqrt", root)
    size = b.emit("Exp", b.times(b.times(b.emit("Log", root), 2**halvings), exponent))
    parity = b.minus(exponent, b.times(b.emit("Floor", b.times(exponent, 0.5)), 2))
    sign = b.choose("Equal", b.emit("Floor", exponent), exponent, b.minus(1, b.times(parity, 2)), math.nan)
    signed = b.choose("Greater", x, 0, size, b.choose("Less", x, 0, b.times(sign, size), x))
    return b.choose("Equal", exponent, 0, 1, signed)


def _product(b: Builder, x: Value, count: int) -> Value:
    if count == 1:
        return x
    half = _product(b, x, count // 2)
    square = b.times(half, half)
    return b.times(square, x) if count % 2 else square
