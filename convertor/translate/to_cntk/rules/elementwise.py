"""Arithmetic, comparisons and logic. Integers and truth values are held as floats."""

from __future__ import annotations

from dataclasses import replace
from functools import partial, reduce

import numpy as np

from convertor.core.errors import ConvertorError
from convertor.dialects.cntk.operator import require
from convertor.dialects.onnx.types import dtype_of
from convertor.ir import DType, Tensor, Value
from convertor.translate.to_cntk.operand import Frame, Operand
from convertor.translate.to_cntk.table import translates
from convertor.translate.to_cntk.translator import Translator

_SAME_NAME = ("Abs", "Acos", "Asin", "Asinh", "Atan", "Atanh", "Cosh", "Exp", "Floor", "Sin", "Sinh", "Tan", "Tanh")
_DIRECT = {
    **{op: op for op in _SAME_NAME},
    "Add": "Plus",
    "Cos": "Cosine",
    "Mul": "ElementTimes",
    "Neg": "Negate",
    "Sub": "Minus",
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
_FINITE = "a finite number where ONNX gives NaN or infinity"


def require_float(x: Operand) -> None:
    require(x.dtype.is_float, f"it rounds to {x.dtype}, and CNTK has only floats")


def check_counting(b: Translator, x: Operand) -> None:
    """Floats do not wrap around as small integers do, and count exactly only so far."""
    if not x.dtype.is_float:
        require(
            x.dtype in (DType.INT32, DType.INT64), f"its {x.dtype} results may wrap around, and CNTK has only floats"
        )
        held = b.held_in(x)
        b.report.note(f"integers are computed in {held}, which is exact up to 2^{np.finfo(held.numpy).nmant + 1}")


def note_finite(b: Translator) -> None:
    b.report.note(f"CNTK's logarithm, square root, division and power give {_FINITE}; it takes log(x < 1e-37) as -85.1")


@translates(*_DIRECT)
def direct(b: Translator, *operands: Operand) -> Operand:
    check_counting(b, operands[0])
    return b.apply(_DIRECT[b.node.op], *operands)


@translates("Log", "Sqrt", "Reciprocal", limits=_FINITE)
def guarded(b: Translator, x: Operand) -> Operand:
    note_finite(b)
    return b.apply(b.node.op, x)


@translates("Pow", limits=f"floats only; {_FINITE}")
def power(b: Translator, x: Operand, y: Operand) -> Operand:
    require_float(x)
    if not (y.is_known and np.all(y.array >= 0)):
        note_finite(b)
    return b.apply("Pow", x, converted(b, y, x.dtype))


@translates("Div", limits="floats only; a product with the reciprocal, and 0 where a computed divisor is 0")
def divide(b: Translator, x: Operand, y: Operand) -> Operand:
    require_float(x)
    if isinstance(y.source, Value):
        note_finite(b)
        return b.apply("ElementTimes", x, b.apply("Reciprocal", y))
    divisor = y.array.astype(b.held_in(x).numpy)
    with np.errstate(all="ignore"):
        inverse = np.asarray(1 / divisor)
    require(np.all(np.isfinite(inverse) | ~(abs(divisor) > 0)), "the reciprocal of its divisor overflows")
    return b.apply("ElementTimes", x, replace(y, source=Tensor(inverse), name=f"{y.name}/reciprocal"))


@translates("Mod", limits="on constants and shapes only")
def remainder(b: Translator, x: Operand, y: Operand, *, fmod: int = 0) -> Operand:
    raise ConvertorError("CNTK has no remainder")


@translates("Sum", "Mean")
def total(b: Translator, *operands: Operand) -> Operand:
    result = reduce(partial(b.apply, "Plus"), operands)
    return result if b.node.op == "Sum" else b.apply("ElementTimes", result, 1 / len(operands))


def extreme(b: Translator, test: str, x: Operand, y: Operand) -> Operand:
    """The operand that passes the `test`, "Greater" or "Less", against the other."""
    if test == "Greater" and y.scalar == 0 and y.rank <= x.rank:
        return b.apply("RectifiedLinear", x)
    return b.apply("If", b.apply(test, y, x), y, x, dtype=x.dtype)


@translates("Max", "Min", limits="NaN is passed on only from the first input")
def extremes(b: Translator, *operands: Operand) -> Operand:
    return reduce(partial(extreme, b, "Greater" if b.node.op == "Max" else "Less"), operands)


@translates("Ceil")
def ceiling(b: Translator, x: Operand) -> Operand:
    return b.apply("Negate", b.apply("Floor", b.apply("Negate", x)))


@translates("Round")
def round_to_even(b: Translator, x: Operand) -> Operand:
    below = b.apply("Floor", x)
    half, rest = b.apply("ElementTimes", below, 0.5), b.apply("Minus", x, below)
    is_odd = b.apply("NotEqual", half, b.apply("Floor", half))
    return b.apply("Plus", below, b.apply("If", b.apply("Equal", rest, 0.5), is_odd, b.apply("Greater", rest, 0.5)))


@translates("Sign")
def sign(b: Translator, x: Operand) -> Operand:
    return b.apply("Minus", b.apply("Greater", x, 0.0), b.apply("Less", x, 0.0))


@translates(*_TESTS)
def test(b: Translator, x: Operand, y: Operand) -> Operand:
    return b.apply(_TESTS[b.node.op], x, y, dtype=DType.BOOL)


@translates("Or")
def either(b: Translator, x: Operand, y: Operand) -> Operand:
    return b.apply("Greater", b.apply("Plus", x, y), 0.0)


@translates("Not")
def negation(b: Translator, x: Operand) -> Operand:
    return b.apply("Equal", x, 0.0)


@translates("Where")
def where(b: Translator, condition: Operand, x: Operand, y: Operand) -> Operand:
    # A truth value fits any element type, so the choices decide.
    return b.apply("If", _held_in(b, condition, b.held_in(x, y)), x, y, dtype=x.dtype)


def _held_in(b: Translator, x: Operand, held: DType) -> Operand:
    if isinstance(x.source, Tensor):
        return x
    same = x.source.tensor_type.dtype is held
    return x if same else replace(x, source=b.value(x, Frame.of(x).sample(x.shape), held))


@translates("Cast", limits="no strings or 8-bit floats; no integer to a type that it may not fit")
def cast(b: Translator, x: Operand, *, to: int, saturate: int = 1, round_mode: str = "up") -> Operand:
    return converted(b, x, dtype_of(to))


@translates("CastLike", limits="as Cast")
def cast_like(b: Translator, x: Operand, like: Operand, *, saturate: int = 1, round_mode: str = "up") -> Operand:
    return converted(b, x, like.dtype)


def converted(b: Translator, x: Operand, dtype: DType) -> Operand:
    if dtype is x.dtype:
        return x
    held = b.holder(dtype)
    if isinstance(x.source, Tensor):
        require(x.dtype is not DType.STRING, "CNTK has no strings")
        if dtype not in (DType.INT32, DType.INT64):
            x.require_no_batch_size()
        return replace(x, source=x.source.astype(dtype), dtype=dtype)
    if dtype is DType.BOOL:
        return b.apply("NotEqual", x, 0.0, dtype=dtype)
    if dtype.is_float:
        return replace(_held_in(b, x, held), dtype=dtype)
    if x.dtype.is_float:
        require(dtype.bits >= 8, f"CNTK cannot round to {dtype}")
        if x.source.producer is None or x.source.producer.op != "Floor":
            x = b.apply("If", b.apply("Less", x, 0.0), ceiling(b, x), b.apply("Floor", x))
    else:
        fits = dtype in (DType.INT32, DType.INT64) or np.can_cast(x.dtype.numpy, dtype.numpy)
        require(fits, f"{x.dtype} may wrap around in {dtype}, and CNTK has only floats")
    return replace(x, dtype=dtype)
