"""Recognizes the formulas that a model spells out in several nodes, and that one function can replace."""

from __future__ import annotations

from itertools import permutations

from convertor.ir import DType, Node, Value
from convertor_pytorch.translator import Translator
from convertor_pytorch.values import dtype_of, least_rank, made_by


def as_one_function(t: Translator, node: Node) -> str | None:
    """The variable for the formula that ends in this node, if it is a known one."""
    for op, role, recognize in (("Mul", "scale", _stabilizer), ("Mul", "weights", _softmax), ("Less", "mask", _mask)):
        if node.op == op and (text := recognize(t, node)):
            return t.emit(text, role)
    return None


def softplus_text(t: Translator, x: Value, beta: str = "") -> str:
    # PyTorch's default threshold is exact only to float32.
    return f"F.softplus({t.tensor(x)}{beta}{', threshold=40' * (dtype_of(x) is DType.FLOAT64)})"


def _stabilizer(t: Translator, product: Node) -> str | None:
    """CNTK's softplus with a steepness: softplus(beta * x) / beta."""
    inverse, inner = _factor(t, product)
    if (softplus := made_by(inner, "Softplus")) is None:
        return None
    beta, x = _factor(t, made_by(softplus.operands[0], "Mul"))
    if beta is None or inverse is None or beta <= 0 or beta * inverse != 1:
        return None
    # Numbers of shape [1] may have given the result axes of size 1.
    result = product.output
    is_only_scaling = all(use.node.op == "Mul" and least_rank(use.node.output) > 1 for use in result.uses)
    may_lose_its_axis = is_only_scaling and least_rank(result) == 1 and result not in t.graph.outputs
    return (
        softplus_text(t, x, f", beta={beta:.9g}") if least_rank(result) == least_rank(x) or may_lose_its_axis else None
    )


def _factor(t: Translator, product: Node | None) -> tuple[float | None, Value]:
    """The constant factor of a product, and the other one."""
    for factor, other in permutations(product.operands, 2) if product else ():
        if (number := t.number(factor)) is not None:
            return float(number), other
    return None, Value()


def _softmax(t: Translator, product: Node) -> str | None:
    """CNTK's attention has e * (1 / sum(e)), with e = exp(x - max(x))."""
    powers, inverse = product.operands
    power, division = made_by(powers, "Exp"), made_by(inverse, "Reciprocal")
    shift = power and made_by(power.operands[0], "Sub")
    if not shift or not division:
        return None
    x, largest = shift.operands
    axis = _reduced_axis(t, largest, "ReduceMax", x)
    if axis is None or axis != _reduced_axis(t, _unguarded(t, division.operands[0]), "ReduceSum", powers):
        return None
    return f"F.softmax({t.tensor(x)}, dim={axis})"


def _reduced_axis(t: Translator, value: Value, op: str, source: Value) -> int | None:
    node = made_by(value, op)
    if node is None or node.operands[0] is not source or not node.attributes.get("keepdims", 1):
        return None
    axes = t.setting(node, "axes", 1) or []
    return axes[0] if len(axes) == 1 else None


def _unguarded(t: Translator, value: Value) -> Value:
    """The x of where(x == 0, inf, x). A sum of exponentials that includes exp(0) needs no such guard."""
    guard = made_by(value, "Where")
    test = guard and made_by(guard.operands[0], "Equal")
    is_guard = guard and test and test.operands[0] is guard.operands[2] and t.number(test.operands[1]) == 0
    return guard.operands[2] if guard and is_guard else value


def _mask(t: Translator, less: Node) -> str | None:
    """The comparison of 0, 1, ... with a column of lengths."""
    positions, ends = less.operands
    column = made_by(ends, "Unsqueeze")
    if not made_by(positions, "Range") or not column or least_rank(ends) != 2 or t.setting(column, "axes", 1) != [1]:
        return None
    size = t.shapes.get(t.tensor(positions))
    return f"step_mask({t.tensor(column.operands[0])}, {size[0]})" if size else None
