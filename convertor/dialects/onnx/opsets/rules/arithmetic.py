"""Elementwise operators, composed from older ones with the same results at infinity and NaN."""

from __future__ import annotations

import math
from functools import reduce

import numpy as np

from convertor.core.errors import require
from convertor.dialects.onnx.einsum import einsum_labels
from convertor.dialects.onnx.opsets.editor import Editor
from convertor.dialects.onnx.opsets.rules.ranges import flat_positions
from convertor.dialects.onnx.opsets.table import Result, down, up
from convertor.ir import DType, Node, Op, Value, match

_RECTIFIER = Op("Where", Op("Less", "x", "zero"), Op("Mul", "slope", "x", either_order=True), "x")


def _is_number(b: Editor, x: Value) -> Value:
    return b.Or(b.Less(x, 1), b.Greater(x, 0))


def _unless_nan(b: Editor, result: Value, operands: list[Value]) -> Value:
    for x in operands:
        array = b.facts.constant(x)
        if b.dtype(x).is_float and (array is None or np.isnan(array).any()):
            result = b.And(result, _is_number(b, x))
    return result


@down(12, "GreaterOrEqual LessOrEqual")
def compare_or_equal(b: Editor, node: Node) -> Result:
    opposite = b.Less if node.op == "GreaterOrEqual" else b.Greater
    return _unless_nan(b, b.Not(opposite(*node.operands)), node.operands)


@down(11, "Equal")
def equal_floats(b: Editor, node: Node) -> Result:
    if not b.dtype(node.operands[0]).is_float:
        return None
    return _unless_nan(b, b.Not(b.Or(b.Less(*node.operands), b.Greater(*node.operands))), node.operands)


@down(9, "IsNaN")
def is_nan(b: Editor, node: Node) -> Result:
    return b.Not(_is_number(b, node.operands[0]))


@down(10, "IsInf")
def is_infinite(b: Editor, node: Node) -> Result:
    x, signs = node.operands[0], {"detect_negative": -1, "detect_positive": 1}
    tests = [b.Equal(x, sign * math.inf) for name, sign in signs.items() if node.attributes.get(name, 1)]
    return reduce(b.Or, tests) if tests else b.Less(x, x)


@down(9, "Where")
def where(b: Editor, node: Node) -> Result:
    condition, x, y = node.operands
    dtype = b.dtype(x)
    if dtype is DType.BOOL:
        return b.Or(b.And(condition, x), b.And(b.Not(condition), y))
    if rectifier := _rectifier(b, node):
        return rectifier
    arrays = [b.facts.constant(each) for each in (x, y)]
    if dtype in (DType.INT32, DType.INT64) or all(each is not None and np.isfinite(each).all() for each in arrays):
        return b.Add(b.Mul(b.cast(condition, dtype), x), b.Mul(b.cast(b.Not(condition), dtype), y))
    # A product with 0 would not remove an infinity or a NaN, so each element is gathered from one side or the other.
    table = b.Concat(b.Reshape(x, [-1]), b.Reshape(y, [-1]), axis=0)
    return b.take(table, b.Where(condition, flat_positions(b, x), b.Add(flat_positions(b, y), b.Size(x))))


def _rectifier(b: Editor, node: Node) -> Value | None:
    if (found := match(_RECTIFIER, node.output)) is None:
        return None
    x, slope, zero = found["x"], found["slope"], b.facts.constant(found["zero"])
    if zero is None or zero.any() or b.dtype(x) is not DType.FLOAT32 or b.shape(node.output) != b.shape(x):
        return None
    number = b.facts.constant(slope)
    return b.LeakyRelu(x, alpha=number.item()) if number is not None and number.size == 1 else b.PRelu(x, slope)


@down(8, "Max Mean Min Sum")
def without_broadcasting(b: Editor, node: Node) -> Result:
    operands, shapes = node.operands, {each.shape for each in node.operands}
    if len(shapes) == 1 and (shape := shapes.pop()) is not None and None not in shape:
        return None
    if node.op in ("Mean", "Sum"):
        return b.Div(reduce(b.Add, operands), len(operands)) if node.op == "Mean" else reduce(b.Add, operands)
    if b.dtype(operands[0]) in (DType.INT32, DType.UINT32, DType.INT64, DType.FLOAT64):
        return None  # These types are composed from comparisons later.
    x, bound = operands[0], b.facts.constant(operands[-1])
    if len(operands) == 2 and bound is not None and not bound.ndim and bound.dtype.kind == "f":
        limits = {"min": -math.inf, "max": math.inf, "min" if node.op == "Max" else "max": bound.item()}
        return b.native("Clip", x, **limits)
    full = b.Shape(reduce(b.Add, operands))
    node.inputs = [b.Expand(each, full) for each in operands]
    return None


@down(11, "Clip")
def clip_bounds_to_attributes(b: Editor, node: Node) -> Result:
    x = node.operands[0]
    bounds = {name: value for position, name in ((1, "min"), (2, "max")) if (value := node.input(position))}
    numbers = {name: array.item() for name, value in bounds.items() if (array := b.facts.constant(value)) is not None}
    in_order = numbers.get("min", -math.inf) <= numbers.get("max", math.inf)
    if len(numbers) == len(bounds) and in_order and b.dtype(x) in (DType.FLOAT32, DType.FLOAT16):
        node.inputs, node.attributes = [x], numbers
        return None
    return _clip_by_extremes(b, node)


@down(12, "Clip")
def clip_integers(b: Editor, node: Node) -> Result:
    return None if b.dtype(node.operands[0]).is_float else _clip_by_extremes(b, node)


def _clip_by_extremes(b: Editor, node: Node) -> Value:
    x, low, high = node.operands[0], node.input(1), node.input(2)
    x = b.Max(x, low) if low else x
    return b.Min(x, high) if high else x


@up(11, "Clip")
def clip_bounds_to_inputs(b: Editor, node: Node) -> Result:
    x, bounds = node.operands[0], [node.attributes.pop(name, None) for name in ("min", "max")]
    with np.errstate(over="ignore"):
        node.inputs = [x, *(None if bound is None else b.constant(bound, b.dtype(x)) for bound in bounds)]
    return None


@down(28, "Mod")
def floored_float_remainder(b: Editor, node: Node) -> Result:
    require(node.attributes.get("fmod") or not b.dtype(node.operands[0]).is_float, "it floors a quotient of floats")
    return None


@down(10, "Mod")
def remainder(b: Editor, node: Node) -> Result:
    x, y = node.operands
    require(not b.dtype(x).is_float, "it works on floats")
    rest = b.Sub(x, b.Mul(b.Div(x, y), y))
    if node.attributes.get("fmod"):
        return rest
    wrong_sign = b.And(b.Xor(b.Less(rest, 0), b.Less(y, 0)), b.Not(b.Equal(rest, 0)))
    return b.Add(rest, b.Mul(b.cast(wrong_sign, b.dtype(y)), y))


@down(13, "Ceil")
def ceiling_as_count(b: Editor, node: Node) -> Result:
    """The runtimes of these opsets have no float64 Ceil, and where it only makes an integer, none is needed."""
    x, readers = node.operands[0], node.output.readers
    counts = all(each.op == "Cast" and b.dtype(each.output) is DType.INT64 for each in readers)
    if b.dtype(x) is not DType.FLOAT64 or not counts or node.output in b.roots:
        return None
    whole = b.cast(b.cast(x, DType.INT64), DType.FLOAT64)
    return b.Add(whole, b.cast(b.Greater(x, whole), DType.FLOAT64))


@down(11, "Round")
def round_to_even(b: Editor, node: Node) -> Result:
    x = node.operands[0]
    below = b.Floor(x)
    excess, half = b.Sub(x, below), b.Mul(below, 0.5)
    tie_goes_up = b.And(b.Equal(excess, 0.5), b.Greater(half, b.Floor(half)))
    return b.Add(below, b.cast(b.Or(b.Greater(excess, 0.5), tie_goes_up), b.dtype(x)))


@down(9, "Sign")
def sign(b: Editor, node: Node) -> Result:
    x = node.operands[0]
    return b.Sub(b.cast(b.Greater(x, 0), b.dtype(x)), b.cast(b.Less(x, 0), b.dtype(x)))


@down(9, "Cosh")
def hyperbolic_cosine(b: Editor, node: Node) -> Result:
    root = b.Exp(b.Mul(b.Abs(node.operands[0]), 0.5))  # Its square is halved before it can overflow.
    larger = b.Mul(b.Mul(root, 0.5), root)
    return b.Add(larger, b.Div(0.25, larger))


@down(9, "Sinh")
def hyperbolic_sine(b: Editor, node: Node) -> Result:
    return b.Mul(b.Tanh(node.operands[0]), b.Cosh(node.operands[0]))  # A difference of exponentials cancels near 0.


@down(9, "Acosh Asinh Atanh")
def inverse_hyperbolic(b: Editor, node: Node) -> Result:
    x = node.operands[0]
    size = b.Abs(x)
    if node.op == "Atanh":
        result = b.Mul(_log_of_one_plus(b, b.Div(b.Add(size, size), b.Sub(1, size))), 0.5)
    elif node.op == "Asinh":
        inverse = b.Reciprocal(size)
        result = _log_of_one_plus(
            b, b.Add(size, b.Div(size, b.Add(inverse, b.Sqrt(b.Add(b.Mul(inverse, inverse), 1)))))
        )
    else:
        return b.Log(b.Add(x, b.Mul(b.Sqrt(b.Sub(x, 1)), b.Sqrt(b.Add(x, 1)))))
    return b.Mul(result, b.Sign(x))


@down(29, "Log1p")
def log_of_one_plus(b: Editor, node: Node) -> Result:
    return _log_of_one_plus(b, node.operands[0])


def _log_of_one_plus(b: Editor, x: Value) -> Value:
    """The second term puts back what rounding 1 + x lost."""
    total = b.Add(x, 1)
    small = b.Min(b.Max(x, -0.5), 1)
    rounded = b.Add(small, 1)
    return b.Add(b.Log(total), b.Div(b.Sub(small, b.Sub(rounded, 1)), rounded))


@down(12, "Einsum")
def einsum_by_products(b: Editor, node: Node) -> Result:
    """MatMul sums over one label, and the others are its stack. So no size has to be known."""
    terms, wanted = einsum_labels(node.attributes["equation"], [b.rank(x) for x in node.operands])
    x, ours = node.operands[0], terms[0]
    for count, (y, theirs) in enumerate(zip(node.operands[1:], terms[1:], strict=True), 2):
        needed = wanted + "".join(terms[count:])
        sizes, others = dict(zip(ours, b.shape(x), strict=True)), dict(zip(theirs, b.shape(y), strict=True))
        shared = [each for each in ours if each in theirs and (sizes[each] == 1) == (others[each] == 1)]
        inner = "".join(each for each in shared if each not in needed)[-1:]
        row = "".join(each for each in ours if each not in theirs)[-1:]
        column = "".join(each for each in theirs if each not in ours)[-1:]
        stack = "".join(each for each in dict.fromkeys(ours + theirs) if each not in (row, inner, column))
        left, right = _arranged(b, x, ours, [*stack, row, inner]), _arranged(b, y, theirs, [*stack, inner, column])
        x, ours = b.MatMul(left, right), stack + row + column
        if spare := [axis for axis, label in enumerate((row, column), len(stack)) if not label]:
            x = b.Squeeze(x, spare)
    if summed := [axis for axis, label in enumerate(ours) if label not in wanted]:
        x = b.ReduceSum(x, summed, keepdims=0)
    return _arranged(b, x, "".join(label for label in ours if label in wanted), list(wanted))


def _arranged(b: Editor, x: Value, labels: str, wanted: list[str]) -> Value:
    """`x` with its axes in the order of `wanted`, and with size 1 for the labels that it lacks."""
    axes = {label: axis for axis, label in enumerate(labels)}
    x = b.transpose(x, [axes[label] for label in wanted if label in axes])
    lacking = [axis for axis, label in enumerate(wanted) if label not in axes]
    return b.Unsqueeze(x, lacking) if lacking else x
