"""Computes elementwise nodes on constants, and on shapes that hold run-time sizes, during the translation."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from convertor.dialects.cntk.operator import require
from convertor.dialects.onnx.constants import ELEMENTWISE
from convertor.ir import Array, DType, Node
from convertor.translate.to_cntk import sizes
from convertor.translate.to_cntk.operand import Operand, known, moved, sizes_in
from convertor.translate.to_cntk.sizes import Size
from convertor.translate.to_cntk.translator import broadcast

# Enough for an attention mask of 2,048 steps.
_MOST_ELEMENTS = 2**22


def _divide(a: Array, b: Array) -> Array:
    if a.dtype.kind not in "iu":
        return a / b
    require(b.all(), "it divides an integer by 0")
    return np.asarray((a - np.fmod(a, b)) // b)


_FUNCTIONS: dict[str, Callable[..., Array]] = {
    **ELEMENTWISE,
    "Div": _divide,
    "Pow": lambda a, b: np.power(a, b, dtype=np.float64).astype(a.dtype),
}
_ON_SIZES: dict[str, Callable[[Size, Size], Size | None]] = {
    "Add": sizes.total,
    "Div": sizes.quotient,
    "Mul": sizes.product,
    "Sub": sizes.difference,
}
_COMPARISONS = ("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual")


def folded(node: Node, inputs: Sequence[Operand | None]) -> Operand | None:
    """The node's result, if it can be computed now."""
    operands = [x for x in inputs if x and x.is_known and not x.trainable]
    if node.op not in _FUNCTIONS or len(operands) < len(inputs) or any(node.attributes.values()):
        return None
    if math.prod(broadcast(*(x.shape for x in operands))) > _MOST_ELEMENTS:
        return None
    if any(x.sizes is not None for x in operands):
        return _on_sizes(node.op, operands)
    with np.errstate(all="ignore"):
        return known(_FUNCTIONS[node.op](*(x.array for x in operands)))


def _on_sizes(op: str, operands: list[Operand]) -> Operand | None:
    if op == "Where":
        return moved(lambda *choices: np.where(operands[0].array, *choices), *operands[1:])
    if op not in (*_ON_SIZES, *_COMPARISONS) or operands[0].dtype.is_float:
        return None
    a, b = (np.array(sizes_in(x), object).reshape(x.shape) for x in operands)
    results = np.asarray(np.frompyfunc(_ON_SIZES.get(op, sizes.order), 2, 1)(a, b), object)
    if any(each is None for each in results.flat):
        return None
    if op in _COMPARISONS:
        return known(_FUNCTIONS[op](results.astype(DType.INT64.numpy), 0))
    return known(results, operands[0].dtype)
