"""The functions for which CNTK and IEEE arithmetic differ at 0, below 0 or at infinity. See `bounds`."""

from __future__ import annotations

import math

import numpy as np

from convertor.dialects.cntk.operators.elementwise import LOG_THRESHOLD
from convertor.ir import DType
from convertor.translate.to_cntk.operand import Operand
from convertor.translate.to_cntk.translator import Translator


def relu(b: Translator, x: Operand) -> Operand:
    """CNTK's node gives NaN for -inf."""
    if b.bounds_of(x).low > -math.inf:
        return b.apply("RectifiedLinear", x)
    result = b.where(b.apply("Less", x, 0.0), 0.0, x)
    b.narrow(result, low=0)
    return result


def square_root(b: Translator, x: Operand) -> Operand:
    """CNTK's node gives 0 for negative numbers."""
    root = b.apply("Sqrt", x)
    return root if b.bounds_of(x).low >= 0 else b.where(b.apply("GreaterEqual", x, 0.0), root, math.nan)


def logarithm(b: Translator, x: Operand) -> Operand:
    """CNTK's node gives -85.1 for everything below 1e-37."""
    low = b.bounds_of(x).low
    if low >= LOG_THRESHOLD:
        return b.apply("Log", x)
    # Square roots lift every positive number above the threshold.
    root, halvings = x, 4 if b.common_dtype(x) is DType.FLOAT64 else 1
    for _ in range(halvings):
        root = b.apply("Sqrt", root)
    small = b.where(x, b.apply("Log", root) * 2**halvings, -math.inf)
    small = small if low >= 0 else b.where(b.apply("Less", x, 0.0), math.nan, small)
    return b.where(b.apply("LessEqual", x, 2 * LOG_THRESHOLD), small, b.apply("Log", x))


def _least_size(b: Translator, x: Operand) -> float:
    low, high, _ = b.bounds_of(x)
    return max(low, -high, 0)


def reciprocal(b: Translator, x: Operand) -> Operand:
    """CNTK's node gives 0 for 0."""
    inverse = b.apply("Reciprocal", x)
    return inverse if _least_size(b, x) else b.where(x, inverse, math.inf)


def quotient(b: Translator, x: Operand, y: Operand) -> Operand:
    """CNTK has no division, and the reciprocal of a subnormal number overflows."""
    info = np.finfo(b.common_dtype(x, y).numpy)
    if _least_size(b, y) < info.smallest_normal:
        is_tiny = b.apply("Less", b.apply("Abs", y), float(info.smallest_normal))
        scale = b.apply("If", is_tiny, 2.0**info.nmant, 1.0)
        x, y = x * scale, y * scale
    return x * reciprocal(b, y)


def power(b: Translator, x: Operand, y: Operand) -> Operand:
    """CNTK's node gives 0 for 0 to a negative power, and NaN for -inf to a fractional one."""
    if y.scalar == 2 and y.rank <= x.rank:
        return x * x
    result = b.apply("Pow", x, y)
    if b.bounds_of(x).low == -math.inf and not (y.scalar is not None and y.scalar.is_integer()):
        is_fraction = b.apply("NotEqual", y, b.apply("Floor", y))
        is_special = b.apply("Equal", x, -math.inf) * is_fraction
        result = b.where(is_special, b.apply("If", b.apply("Less", y, 0.0), 0.0, math.inf), result)
    if b.bounds_of(y).low < 0 and not _least_size(b, x):
        result = b.where(b.apply("Equal", x, 0.0) * b.apply("Less", y, 0.0), math.inf, result)
    return result
