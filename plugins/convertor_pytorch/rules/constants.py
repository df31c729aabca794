"""Computes ahead what depends only on constants, and keeps arithmetic on sizes in Python ints."""

from __future__ import annotations

import numpy as np

from convertor.ir import DType, Node
from convertor.onnx import evaluate
from convertor_pytorch.stored import Stored
from convertor_pytorch.translator import MOST_SIZES, Size, Sizes, Symbol, Translator, rule
from convertor_pytorch.values import dtype_of

_PYTHON = {
    "Add": "{} + {}",
    "Div": "{} // {}",
    "Max": "max({}, {})",
    "Min": "min({}, {})",
    "Mod": "{} % {}",
    "Mul": "{} * {}",
    "Sub": "{} - {}",
}
_NEUTRAL = {"Add": 0, "Sub": 0, "Mul": 1, "Div": 1}


@rule(*_PYTHON, "Cast", "CastLike", "Equal", "Neg", "Not", "Reciprocal", "Sqrt", "Where")
def of_constants(t: Translator, node: Node) -> Symbol | None:
    operands = node.operands[:1] if node.op == "CastLike" else node.operands
    stored = [each for value in operands if (each := t.stored(value)) and each.size <= MOST_SIZES]
    if len(stored) < len(operands) or any(each.trained for each in stored):
        return None
    # What stays in the source file should stay a member, where the user can see and change it.
    if any(each.size > 1 and each.dtype.is_float and each.origins[0].key for each in stored):
        return None
    like = [np.empty(0, dtype_of(value).numpy) for value in node.operands[len(stored) :]]
    result = evaluate(node, [*(each.array() for each in stored), *like])
    return None if result is None else Stored.constant(result)


@rule(*_PYTHON, "Cast", "Equal", "Where")
def of_sizes(t: Translator, node: Node) -> list[Symbol] | None:
    sizes = [symbol for value in node.operands if isinstance(symbol := t.symbol(value), Sizes)]
    if node.op in ("Equal", "Where") and len(sizes) == 2 and len(sizes[0].items) == len(sizes[1].items):
        return _chosen(t, node, *sizes)
    if len(sizes) != len(node.operands) or dtype_of(node.output) is not DType.INT64:
        return None
    if node.op == "Cast":
        return [sizes[0]]
    if node.op not in _PYTHON or len(sizes) != 2 or node.attributes.get("fmod"):
        return None
    left, right = (each.items for each in sizes)
    left, right = left * (len(right) if len(left) == 1 else 1), right * (len(left) if len(right) == 1 else 1)
    items = tuple(_computed(node.op, a, b) for a, b in zip(left, right, strict=True))
    return [Sizes(items, all(each.scalar for each in sizes))]


def _chosen(t: Translator, node: Node, left: Sizes, right: Sizes) -> list[Symbol] | None:
    """PyTorch exports `expand(n, -1)` as a comparison of the sizes with -1, and a choice by that."""
    pairs, shape = list(zip(left.items, right.items, strict=True)), () if left.scalar and right.scalar else (-1,)
    if node.op == "Equal":
        is_decided = all(b == -1 and (isinstance(a, int) or _is_not_negative(a)) for a, b in pairs)
        return [Stored.constant(np.array([a == b for a, b in pairs], bool).reshape(shape))] if is_decided else None
    flags = t.constant(node.operands[0])
    if flags is None or flags.shape != (len(pairs),):
        return None
    return [Sizes(tuple(a if flag else b for flag, (a, b) in zip(flags, pairs, strict=True)))]


def _computed(op: str, left: Size, right: Size) -> Size:
    if right == _NEUTRAL.get(op):
        return left
    if op == "Div" and not all(_is_not_negative(each) for each in (left, right)):
        return f"int(({left}) / ({right}))"  # ONNX rounds towards zero.
    return _PYTHON[op].format(f"({left})", f"({right})")


def _is_not_negative(size: Size) -> bool:
    """An `int(` may read any number from a tensor."""
    return size >= 0 if isinstance(size, int) else "-" not in size and "int(" not in size and ".shape[" in size
