"""Exact arithmetic on small constants, above all on shapes, which may hold the batch size."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np

from convertor.dialects.cntk.operator import require
from convertor.ir import Array, Node
from convertor.translate.to_cntk.operand import Operand, known, moved
from convertor.translate.to_cntk.translator import broadcast

_MOST_ELEMENTS = 4096


def _divide(a: Array, b: Array) -> Array:
    if a.dtype.kind not in "iu":
        return a / b
    require(b.all(), "it divides an integer by 0")
    return np.asarray((a - np.fmod(a, b)) // b)


_FUNCTIONS: dict[str, Callable[..., Array]] = {
    "Abs": np.abs,
    "Add": np.add,
    "And": np.logical_and,
    "Ceil": np.ceil,
    "Div": _divide,
    "Equal": np.equal,
    "Floor": np.floor,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Max": lambda *arrays: reduce(np.maximum, arrays),
    "Min": lambda *arrays: reduce(np.minimum, arrays),
    "Mod": np.mod,
    "Mul": np.multiply,
    "Neg": np.negative,
    "Not": np.logical_not,
    "Or": np.logical_or,
    "Pow": lambda a, b: np.power(a, b, dtype=np.float64).astype(a.dtype),
    "Reciprocal": np.reciprocal,
    "Sqrt": np.sqrt,
    "Sub": np.subtract,
    "Where": np.where,
}


def folded(node: Node, inputs: Sequence[Operand | None]) -> Operand | None:
    """The node's result, if it can be computed now."""
    operands = [x for x in inputs if x and x.is_known]
    if node.op not in _FUNCTIONS or len(operands) < len(inputs) or any(node.attributes.values()):
        return None
    if math.prod(broadcast(*(x.shape for x in operands))) > _MOST_ELEMENTS:
        return None
    if any(x.batch_powers is not None for x in operands) and (result := _with_batch_size(node.op, operands)):
        return result
    with np.errstate(all="ignore"):
        return known(_FUNCTIONS[node.op](*(x.array for x in operands)))


def _with_batch_size(op: str, operands: list[Operand]) -> Operand | None:
    if op == "Where":
        return moved(lambda *choices: np.where(operands[0].array, *choices), *operands[1:])
    if len(operands) != 2:
        return None
    a, b, m, n = np.broadcast_arrays(*(x.factors for x in operands), *(x.powers for x in operands))
    if op == "Mul":
        return known(a * b, (m + n) * (a * b != 0))
    if op == "Div" and b.all() and np.all((m >= n) & ((m == 0) | (a % b == 0))):
        return known(_divide(a, b), m - n)
    if op in ("Add", "Sub") and np.all((m == n) | (a == 0) | (b == 0)):
        total = _FUNCTIONS[op](a, b)
        return known(total, np.maximum(m, n) * (total != 0))
    if op == "Equal" and np.all((m == n) | (np.sign(a) != np.sign(b))):
        return known(a == b)
    return None
