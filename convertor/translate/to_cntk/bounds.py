"""The range of each CNTK value, which decides where a node needs a guard.

CNTK and ONNX disagree at the edges: CNTK's ReLU gives NaN for -inf, its Log gives -85.1 for 0, and so on. The rules
add guard nodes only where such a number can occur. Inputs may be infinite. Sums and products of finite numbers are
taken to be finite, and so are products with weights, unless the graph itself brings in an infinity, as a mask does.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from convertor.dialects.cntk.binding import traits_of
from convertor.dialects.cntk.loops import data_inputs
from convertor.ir import DType, Node, Tensor, Value

_LARGEST = sys.float_info.max
# Beyond this, Exp overflows or underflows in float16.
_LARGEST_EXPONENT = 9


class Bounds(NamedTuple):
    """NaN is not tracked."""

    low: float = -math.inf
    high: float = math.inf
    masked: bool = False
    """Whether the value depends on an infinite constant."""

    @property
    def is_finite(self) -> bool:
        return math.isfinite(self.low) and math.isfinite(self.high)


FINITE = Bounds(-_LARGEST, _LARGEST)
_COMPARISONS = ("Equal", "NotEqual", "Less", "LessEqual", "Greater", "GreaterEqual")
_FIXED = {
    **dict.fromkeys((*_COMPARISONS, "Sigmoid", "StableSigmoid", "Softmax", "Hardmax", "OneHot"), Bounds(0, 1)),
    **dict.fromkeys(("Tanh", "Sin", "Cosine"), Bounds(-1, 1)),
}
_WITH_WEIGHTS = ("BatchNormalization", "Convolution", "Times")
_FILL_ATTRIBUTES = {
    "FutureValue": "initial_value",
    "Padding": "value",
    "PastValue": "initial_value",
    "UnpackSequence": "padding",
}


def _product(a: Bounds, b: Bounds) -> list[float]:
    return [x * y if x and y else 0 for x in a[:2] for y in b[:2]]


def _size(x: Bounds) -> list[float]:
    return [max(x.low, -x.high, 0), max(-x.low, x.high)]


_RULES: dict[str, Callable[..., Iterable[float]]] = {
    "Plus": lambda a, b: (a.low + b.low, a.high + b.high),
    "Minus": lambda a, b: (a.low - b.high, a.high - b.low),
    "ElementTimes": _product,
    "Negate": lambda x: (-x.low, -x.high),
    "Abs": _size,
    "Floor": lambda x: np.floor(x[:2]),
    "Sqrt": lambda x: (math.sqrt(max(each, 0)) for each in x[:2]),
    "RectifiedLinear": lambda x: (max(each, 0) for each in x[:2]),
    "ExponentialLinearUnit": lambda x: (-1, max(x.high, 0)),
    "LogPlus": lambda a, b: (max(a.low, b.low), max(a.high, b.high) + 1),
    "Log": lambda x: (-86, max(x.high, 0)),
    "Clip": lambda low, high, x: (min(low.low, high.low), min(max(low.high, x.high), max(low.high, high.high))),
    # The first input of these only selects.
    "If": lambda _, a, b: (*a[:2], *b[:2]),
    "Gather": lambda _, table: table[:2],
    "GatherPacked": lambda _, x: x[:2],
}


class BoundsTable:
    """Call `infer` for each new node. A value that was never entered may be anything."""

    def __init__(self) -> None:
        self._bounds: dict[Value, Bounds] = {}

    def __getitem__(self, value: Value) -> Bounds:
        if value not in self._bounds and value.dense is not None:
            self._bounds[value] = bounds_of_tensor(value.dense)
        return self._bounds.get(value, Bounds())

    def __setitem__(self, value: Value, bounds: Bounds) -> None:
        self._bounds[value] = bounds

    def infer(self, node: Node) -> None:
        inputs = [self[value] for value in data_inputs(node)]
        if node.op in _FILL_ATTRIBUTES:
            fill = node.attributes.get(_FILL_ATTRIBUTES[node.op], 0.0)
            inputs.append(Bounds(fill, fill, math.isinf(fill)))
        result = _FIXED.get(node.op) or _bounds_of(node, inputs)
        self[node.output] = result._replace(masked=not result.is_finite and any(each.masked for each in inputs))


def bounds_of_tensor(tensor: Tensor) -> Bounds:
    if not tensor.size or tensor.dtype is DType.STRING:
        return Bounds()
    elements = tensor.numpy()
    low, high = float(np.fmin.reduce(elements, None)), float(np.fmax.reduce(elements, None))
    if math.isnan(float(elements.min())):  # A constant with NaN must not look like a single number.
        low, high = float(np.fmin(low, 0)), float(np.fmax(high, 1))
    return Bounds(low, high, math.isinf(low) or math.isinf(high))


def _bounds_of(node: Node, inputs: list[Bounds]) -> Bounds:
    reduction = node.attributes.get("reduction")
    if node.op in _WITH_WEIGHTS:
        return Bounds() if any(each.masked for each in inputs) else FINITE
    copies = traits_of(node).moves_elements and node.op not in _RULES
    if copies or node.op in ("Cast", "Pooling") or reduction in ("Max", "Min", "Mean"):
        return Bounds(min(each.low for each in inputs), max(each.high for each in inputs))
    if node.op == "Exp":
        low, high = inputs[0][:2]
        least = math.exp(min(low, 0)) if low > -_LARGEST_EXPONENT else 0
        return Bounds(least, math.exp(max(high, 0)) if high < _LARGEST_EXPONENT else math.inf)
    if node.op == "Reciprocal":
        low, high = inputs[0][:2]
        return Bounds(0, 1 / low) if low > 0 else Bounds()
    if reduction == "Sum":
        low, high = inputs[0][:2]
        ends = [-math.inf if low < 0 else low, math.inf if high > 0 else high]
    elif node.op == "ElementTimes" and node.inputs[0] is node.inputs[1]:
        ends = [each * each for each in _size(inputs[0])]
    elif node.op in _RULES:
        ends = [*map(float, _RULES[node.op](*inputs))]
    else:
        return Bounds()
    if any(map(math.isnan, ends)):
        return Bounds()
    limit = _LARGEST if all(each.is_finite for each in inputs) else math.inf
    return Bounds(max(min(ends), -limit), min(max(ends), limit))
