"""Recognizes the formulas that a model spells out in several nodes, and that one function can replace."""

from __future__ import annotations

from convertor.ir import DType, Node, OneOf, Op, Value
from convertor_pytorch.translator import Translator, rule
from convertor_pytorch.values import dtype_of, least_rank


def softplus_text(t: Translator, x: Value, beta: str = "") -> str:
    # PyTorch's default threshold is exact only to float32.
    return f"F.softplus({t.tensor(x)}{beta}{', threshold=40' * (dtype_of(x) is DType.FLOAT64)})"


@rule("Mul")
def stabilizer(t: Translator, node: Node) -> str | None:
    """CNTK's softplus with a steepness: softplus(beta * x) / beta."""
    steeper = Op("Mul", "beta", "x")
    found = t.match(Op("Mul", "inverse", Op("Softplus", steeper), either_order=True), result := node.output)
    if not found:
        return None
    factor, x = sorted((found["beta"], found["x"]), key=lambda value: t.number(value) is None)
    beta, inverse = t.number(factor), t.number(found["inverse"])
    if beta is None or inverse is None or beta <= 0 or float(beta) * float(inverse) != 1:
        return None
    # Numbers of shape [1] may have given the result axes of size 1.
    is_only_scaling = all(each.op == "Mul" and least_rank(each.output) > 1 for each in result.readers)
    may_lose_its_axis = is_only_scaling and least_rank(result) == 1 and result not in t.outputs
    if least_rank(result) != least_rank(x) and not may_lose_its_axis:
        return None
    return t.emit(softplus_text(t, x, f", beta={float(beta):.9g}"), "scale")


@rule("Mul")
def softmax(t: Translator, node: Node) -> str | None:
    """CNTK's attention has e * (1 / sum(e)), with e = exp(x - max(x)). That sum needs no guard against 0."""
    powers = Op("Exp", Op("Sub", "x", Op("ReduceMax", "x", "_", others=True)), name="powers")
    total = Op("ReduceSum", "powers", "_", name="total", others=True)
    guarded = Op("Where", Op("Equal", total, 0), "_", "total")
    if not (found := t.match(Op("Mul", powers, Op("Reciprocal", OneOf(total, guarded))), node.output)):
        return None
    reductions = [found.node("ReduceMax"), found.node("ReduceSum")]
    first, second = (t.setting(each, "axes") for each in reductions)
    if first != second or len(first) != 1 or not all(each.attributes.get("keepdims", 1) for each in reductions):
        return None
    return t.emit(f"F.softmax({t.tensor(found['x'])}, dim={first[0]})", "weights")


@rule("Less")
def step_mask(t: Translator, node: Node) -> str | None:
    """The comparison of 0, 1, ... with a column of lengths."""
    positions, ends = Op("Range", "_", "_", "_", name="positions"), Op("Unsqueeze", "lengths", [1])
    found = t.match(Op("Less", positions, ends), node.output)
    if not found or found["lengths"].rank != 1 or not (size := t.shapes.get(t.tensor(found["positions"]))):
        return None
    return t.emit(f"step_mask({t.tensor(found['lengths'])}, {size[0]})", "mask")
