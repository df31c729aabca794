"""Operators that OpenCV 4 lacks, or computes in a way that overflows."""

from __future__ import annotations

from convertor.ir import DType, Node
from convertor.passes.opset.editor import Editor
from convertor.passes.opset.table import Result


def stable_softplus(b: Editor, node: Node) -> Result:
    x = node.operands[0]
    return b.Add(b.Relu(x), b.Log(b.Add(b.Exp(b.Neg(b.Abs(x))), 1)))


def stable_log_sum_exp(b: Editor, node: Node) -> Result:
    x, axes = node.operands[0], b.argument(node, 1, "axes", ())
    if not b.dtype(x).is_float or (not axes and node.attributes.get("noop_with_empty_axes")):
        return None
    axes, keep = axes or list(range(b.rank(x))), node.attributes.get("keepdims", 1)
    limit = 65504 if b.dtype(x) is DType.FLOAT16 else 3.4e38
    largest = b.Min(b.Max(b.ReduceMax(x, axes), -limit), limit)  # Infinity minus itself would be NaN.
    total = b.Add(b.Log(b.ReduceSum(b.Exp(b.Sub(x, largest)), axes)), largest)
    return total if keep else b.ReduceSum(total, axes, keepdims=0)
