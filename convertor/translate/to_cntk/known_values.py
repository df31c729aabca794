"""Computes elementwise nodes on constants, and on shapes that hold run-time sizes, during the translation."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from convertor.core.errors import require
from convertor.dialects.onnx.constants import evaluate
from convertor.dialects.onnx.operators import traits_of
from convertor.ir import Node
from convertor.translate.to_cntk import sizes
from convertor.translate.to_cntk.limits import require_small_constant
from convertor.translate.to_cntk.operand import Operand, known, moved, sizes_in
from convertor.translate.to_cntk.sizes import Size
from convertor.translate.to_cntk.translator import broadcast

# Enough for an attention mask of 2,048 steps.
_MOST_ELEMENTS = 2**22
_ON_SIZES: dict[str, Callable[[Size, Size], Size | None]] = {
    "Add": sizes.total,
    "Div": sizes.quotient,
    "Mul": sizes.product,
    "Sub": sizes.difference,
}


def folded(node: Node, inputs: Sequence[Operand | None]) -> Operand | None:
    """The node's result, if it can be computed now."""
    operands = [x for x in inputs if x and x.is_known and not x.trainable]
    traits = traits_of(node)
    # The rules for casts and copies compute nothing, and keep the constant's name.
    if not traits.elementwise or traits.keeps_order or node.op in ("Cast", "CastLike") or len(operands) < len(inputs):
        return None
    if any(x.sizes is not None for x in operands):
        return _on_sizes(node, operands)
    if node.op in ("Div", "Mod") and not operands[1].dtype.is_float:
        require(operands[1].array.all(), "it divides an integer by 0")
    result = evaluate(node, [x.array for x in operands], _MOST_ELEMENTS)
    return None if result is None else known(result)


def _on_sizes(node: Node, operands: list[Operand]) -> Operand | None:
    require_small_constant(math.prod(broadcast(*(x.shape for x in operands))))
    if node.op == "Where":
        return moved(lambda *choices: np.where(operands[0].array, *choices), *operands[1:])
    compares = traits_of(node).compares
    if not (compares or node.op in _ON_SIZES) or operands[0].dtype.is_float:
        return None
    a, b = (np.array(sizes_in(x), object).reshape(x.shape) for x in operands)
    results = np.asarray(np.frompyfunc(sizes.order if compares else _ON_SIZES[node.op], 2, 1)(a, b), object)
    if any(each is None for each in results.flat):
        return None
    if compares:  # The results are the signs of the differences.
        return folded(node, [known(results.astype(np.int64)), known(np.zeros((), np.int64))])
    return known(results, operands[0].dtype)
