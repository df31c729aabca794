"""Arithmetic that a runtime lacks or gets wrong, in other operators."""

from __future__ import annotations

from convertor.dialects.onnx.opsets.editor import Editor
from convertor.dialects.onnx.opsets.rules.layers import softmax_of_later_axes
from convertor.dialects.onnx.opsets.table import Result
from convertor.dialects.onnx.plain_forms import SOFTPLUS_LIMIT
from convertor.dialects.onnx.types import dtype_of
from convertor.ir import DType, Node

# What a reduction in two stages applies first and second, where that is not the operator itself both times.
_STAGES = {"ReduceLogSum": ("ReduceSum", "ReduceLogSum"), "ReduceSumSquare": ("ReduceSumSquare", "ReduceSum")}


def bound_softplus(b: Editor, node: Node) -> Result:
    x = node.operands[0]
    return b.Max(x, b.Softplus(b.Min(x, SOFTPLUS_LIMIT)))


def odd_asinh(b: Editor, node: Node) -> Result:
    x = node.operands[0]
    return b.Mul(b.Sign(x), b.Asinh(b.Abs(x)))


def stable_log_softmax(b: Editor, node: Node) -> Result:
    """The logarithm of a Softmax is minus infinity once a probability rounds to 0."""
    x = node.operands[0]
    axis = b.axis(node.attributes.get("axis", -1 if b.opset >= 13 else 1), x)
    axes = [axis] if b.opset >= 13 else list(range(axis, b.rank(x)))
    shifted = b.Sub(x, b.ReduceMax(x, axes))
    return b.Sub(shifted, b.Log(b.ReduceSum(b.Exp(shifted), axes)))


def stable_softplus(b: Editor, node: Node) -> Result:
    x = node.operands[0]
    return b.Add(b.Relu(x), b.Log(b.Add(b.Exp(b.Neg(b.Abs(x))), 1)))


def stable_log_sum_exp(b: Editor, node: Node) -> Result:
    x, axes = node.operands[0], b.facts.argument(node, "axes", ())
    if not b.dtype(x).is_float or (not axes and node.attributes.get("noop_with_empty_axes")):
        return None
    axes, keep = axes or list(range(b.rank(x))), node.attributes.get("keepdims", 1)
    limit = 65504 if b.dtype(x) is DType.FLOAT16 else 3.4e38
    largest = b.Clip(b.ReduceMax(x, axes), -limit, limit)  # Infinity minus itself would be NaN.
    total = b.Add(b.ReduceLogSum(b.Exp(b.Sub(x, largest)), axes), largest)
    return total if keep else b.ReduceSum(total, axes, keepdims=0)


def by_plain_sum(b: Editor, node: Node) -> Result:
    x, op = node.operands[0], node.op
    if not b.dtype(x).is_float:
        return None
    terms = x if op == "ReduceLogSum" else b.Abs(x) if op == "ReduceL1" else b.Mul(x, x)
    keep, axes = node.attributes.get("keepdims", 1), b.facts.argument(node, "axes", ())
    if not axes and node.attributes.get("noop_with_empty_axes"):
        return None
    total = b.ReduceSum(terms, axes or list(range(b.rank(x))), keepdims=keep)
    return b.Log(total) if op == "ReduceLogSum" else b.Sqrt(total) if op == "ReduceL2" else total


def in_stages(b: Editor, node: Node) -> Result:
    """Reduce the last two axes, and then the others."""
    x, keep = node.operands[0], node.attributes.get("keepdims", 1)
    every_axis = () if node.attributes.get("noop_with_empty_axes") else range(len(x.shape or ()))
    axes = sorted(b.axis(axis, x) for axis in b.facts.argument(node, "axes", ()) or every_axis)
    if len(axes) < 3 or not b.dtype(x).is_float:  # A mean of integers would round twice.
        return None
    first, second = _STAGES.get(node.op, (node.op, node.op))
    return b.node(second, b.node(first, x, axes[-2:], keepdims=keep)[0], axes[:-2], keepdims=keep)


def along_one_axis(b: Editor, node: Node) -> Result:
    return softmax_of_later_axes(b, node)


def truncate_first(b: Editor, node: Node) -> Result:
    x = node.operands[0]
    if not b.dtype(x).is_float:
        return None
    if dtype_of(node.attributes["to"]) is DType.BOOL:
        return b.Less(b.cast(b.Equal(x, 0), DType.FLOAT32), 0.5)
    if b.dtype(x) is DType.FLOAT64 and b.opset < 13:  # The runtimes of these opsets have no float64 Floor or Relu.
        return None
    node.inputs = [b.Floor(b.Sub(b.Relu(x), b.Floor(b.Relu(b.Neg(x)))))]
    return None


def logic_by_arithmetic(b: Editor, node: Node) -> Result:
    x, y = (b.cast(each, DType.FLOAT32) for each in node.operands)
    if node.op == "Xor":
        return b.Greater(b.Abs(b.Sub(x, y)), 0.5)
    return b.Greater(b.Add(x, y), 1.5 if node.op == "And" else 0.5)


def slope_by_product(b: Editor, node: Node) -> Result:
    x, slope = node.operands
    return b.Sub(b.Relu(x), b.Mul(b.Relu(b.Neg(x)), slope))
