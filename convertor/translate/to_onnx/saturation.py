"""Finds the values whose small errors a later node would magnify.

ONNX Runtime approximates Sigmoid and Tanh with an absolute error of about 2e-7: its Sigmoid is 0 from -18 down, and
both can exceed 1. That is harmless in an ordinary layer, but not under a logarithm, a division or an argmax.
Its Softmax is accurate, but gives 0 in place of subnormal numbers.
"""

from __future__ import annotations

from enum import Flag, auto

import numpy as np

from convertor.dialects.cntk.binding import declaration_of
from convertor.ir import Array, Node, Tensor, Value, upstream


class Exposure(Flag):
    """The situations in which a small absolute error in a value changes a later result noticeably."""

    NONE = 0
    ONE_TINY = auto()
    """Any one element is near 0, as for `log(x)`."""
    ALL_TINY = auto()
    """Many elements are near 0 together, as for `log(sum(x))`."""
    SCALED = auto()
    """An element near 0 is multiplied by a number that may be huge."""
    NEAR_ONE = auto()
    """An element is near 1 or -1, as for `log(1 - x)`."""
    SUBNORMAL = auto()
    """Even an element below 1e-38 must not become 0, as for `1 / x`."""


_TINY = Exposure.ONE_TINY | Exposure.ALL_TINY
_AT_ZERO = Exposure.ONE_TINY | Exposure.SUBNORMAL
_EITHER_END = _AT_ZERO | Exposure.NEAR_ONE
_RANKED = Exposure.ALL_TINY | Exposure.NEAR_ONE
_SIGMOIDS = ("Sigmoid", "StableSigmoid")

# What an operator, or a reduction, exposes of its inputs.
_EXPOSES = {
    **dict.fromkeys(("Log", "Sqrt", "CrossEntropy"), Exposure.ONE_TINY),
    **dict.fromkeys(("Reciprocal", "Pow", "StraightThrough"), _AT_ZERO),
    **dict.fromkeys(("Logistic", "TopK"), Exposure.ONE_TINY | Exposure.NEAR_ONE),
    **dict.fromkeys(("Floor", "Argmin", "MaxUnpooling", "OneHot", "Where"), _EITHER_END),
    **dict.fromkeys(("Argmax", "Hardmax", "ClassificationError"), _RANKED),
    **dict.fromkeys(("Asin", "Acos", "Atanh"), Exposure.NEAR_ONE),
    "CosDistance": Exposure.ALL_TINY,
}
_EXPOSED_INPUTS = {("If", 0), ("Gather", 0), ("ToSequence", 1), ("PerDimMeanVarDeNormalization", 2)}
_COMPARISONS = {"Equal", "NotEqual", "Less", "LessEqual", "Greater", "GreaterEqual"}
# These turn a tiny input into a result of ordinary size, whose own rounding is as large as the error.
_ABSORBING = {
    *_SIGMOIDS,
    *("Exp", "Cosine", "Cosh", "LogPlus", "LogSum", "Softmax", "LogSoftmax", "CrossEntropyWithSoftmax"),
    *("OptimizedRNNStack", "convertor::Cell", "ConstantOp"),
}
_MATRIX_PRODUCTS = {"Times", "TransposeTimes", "QuantizedTimes", "LookupTable", "Convolution"}
_PRODUCTS = {*_MATRIX_PRODUCTS, "ElementTimes", "DiagTimes", "KhatriRaoProduct", "PerDimMeanVarNormalization"}
_SUMS = {*_MATRIX_PRODUCTS, "Sum", "Mean", "Pooling", "SumColumnElements", "SumElements"}
_NEVER_NEGATIVE = {*_SIGMOIDS, "Abs", "RectifiedLinear"}
_KEEPING_ZERO = {"ElementTimes", "ExponentialLinearUnit"}
_UNBOUNDED = {"Exp", "Reciprocal", "Pow", "Sinh", "Cosh"}
# Their results are taken to be of ordinary size, whatever they read.
_BOUNDING = {*_SIGMOIDS, *_COMPARISONS, *_MATRIX_PRODUCTS, "Tanh", "Softmax", "Log", "Sin", "Cosine"}
# Adding a number below this does not hide an error of 2e-7.
_SMALL = 1e-3
_LARGE_FACTOR = 100
_SAMPLED = 4096
_LONGEST_BRANCH = 2


class Exposures:
    """A backward data-flow analysis of a `cntk` graph, on demand. It takes linear time over all queries together."""

    def __init__(self) -> None:
        self._known: dict[Value, Exposure] = {}
        self._huge: dict[Value, bool] = {}

    def of(self, value: Value) -> Exposure:
        if value not in self._known:
            self._propagate(self._reached_from(value))
        return self._known[value]

    def needs_formula(self, node: Node) -> bool:
        """Whether the node is a sigmoid, tanh or softmax for which the runtime's operator is not accurate enough."""
        if node.op == "Softmax":
            return Exposure.SUBNORMAL in self.of(node.output)
        if node.op in _SIGMOIDS:
            return bool(self.of(node.output))
        return node.op == "Tanh" and Exposure.NEAR_ONE in self.of(node.output)

    def forbids_fusing(self, node: Node) -> bool:
        """Whether a single saturated unit of this node would make ONNX's LSTM, GRU or RNN visibly wrong."""
        fatal = Exposure.ONE_TINY if node.op in _SIGMOIDS else Exposure.NEAR_ONE
        return node.op in (*_SIGMOIDS, "Tanh") and fatal in self.of(node.output)

    def _reached_from(self, start: Value) -> list[Value]:
        self._known[start] = Exposure.NONE
        reached = [start]
        for value in reached:
            for result in (each for reader, _ in value.uses if not _absorbs(reader) for each in reader.results):
                if result not in self._known:
                    self._known[result] = Exposure.NONE
                    reached.append(result)
        return reached

    def _propagate(self, values: list[Value]) -> None:
        """Each node is visited once, and again for each flag that its results gain."""
        fresh = set(values)
        pending = list(dict.fromkeys(reader for value in values for reader, _ in value.uses if not _absorbs(reader)))
        while pending:
            node, later = pending.pop(), Exposure.NONE
            for result in node.results:
                later |= self._known.get(result, Exposure.NONE)
            for position, value in enumerate(node.operands):
                if value not in fresh:
                    continue
                found = _of_input(node, position, later)
                if self._has_large_factor(node, position):
                    found |= Exposure.SCALED
                if found not in self._known[value]:
                    self._known[value] |= found
                    if value.producer and not _absorbs(value.producer):
                        pending.append(value.producer)

    def _has_large_factor(self, node: Node, position: int) -> bool:
        if node.op == "BatchNormalization":
            return _normalization_magnifies(node)
        factors = (value for index, value in enumerate(node.operands) if index != position)
        return node.op in _PRODUCTS and any(map(self._may_be_huge, factors))

    def _may_be_huge(self, factor: Value) -> bool:
        """Whether it is a large constant, or comes from an exponential or the like with nothing to bound it."""
        if (constant := _constant(factor)) is not None:
            return bool(np.abs(constant).max() >= _LARGE_FACTOR)
        known = self._huge
        sources = upstream([factor], lambda node: () if node.op in _BOUNDING or node.output in known else node.operands)
        is_huge = any(known.get(each, _is_unbounded(each)) for each in sources)
        known |= dict.fromkeys([factor] if is_huge else sources, is_huge)
        return is_huge


def _kind(node: Node | None) -> str:
    return "" if node is None else str(node.attributes.get("reduction", node.op))


def _is_unbounded(value: Value) -> bool:
    return _kind(value.producer) in _UNBOUNDED and value.tensor_type.batch


def _absorbs(node: Node) -> bool:
    return _kind(node) in _ABSORBING or (node.op in _COMPARISONS and not _can_flip(node))


def _of_input(node: Node, position: int, later: Exposure) -> Exposure:
    """The exposure of an input, given that of the node's results."""
    declaration = declaration_of(node)
    if declaration and position in declaration.layout_inputs:
        return Exposure.NONE
    kind = _kind(node)
    if kind in _COMPARISONS or (kind, position) in _EXPOSED_INPUTS:
        return _EITHER_END
    if kind == "Pow" and position == 0 and (exponent := _constant(node.operands[1])) is not None:
        return later if (exponent >= 1).all() else later | _AT_ZERO
    if _EXPOSES.get(kind) == _RANKED and not _is_whole_softmax(node.operands[position]):
        return _RANKED | Exposure.SUBNORMAL
    if kind in _EXPOSES:
        return _EXPOSES[kind]
    if kind in ("Plus", "Minus") and later:
        return _through_sum(node.operands[position], _constant(node.operands[1 - position]), later, adds=kind == "Plus")
    if kind in _SUMS and Exposure.ONE_TINY in later:
        later = later & ~Exposure.ONE_TINY | Exposure.ALL_TINY
    if kind in _MATRIX_PRODUCTS or kind == "Tanh":
        later &= ~Exposure.NEAR_ONE
    return later


def _is_whole_softmax(value: Value) -> bool:
    """The largest element of such a vector is never tiny."""
    return _kind(value.producer) == "Softmax" and sum(size != 1 for size in value.tensor_type.dims) == 1


def _through_sum(term: Value, constant: Array | None, later: Exposure, *, adds: bool) -> Exposure:
    """A layer's bias hides the error, but a constant such as the 1 in `1 - x` may cancel and leave only the error."""
    if constant is None:
        return later
    sizes = np.abs(constant)
    if sizes.max() < _SMALL:
        return later
    source, is_uniform = _kind(term.producer), sizes.min() == sizes.max()
    if source in _NEVER_NEGATIVE and adds and constant.min() >= _SMALL:
        return later & ~(_TINY | _AT_ZERO)
    is_bias = source in _MATRIX_PRODUCTS or (source in ("Plus", "Reshape") and not is_uniform)
    if is_bias and (sizes != 1).any():
        return later & Exposure.ONE_TINY if sizes.min() < _SMALL else Exposure.NONE
    return later | Exposure.NEAR_ONE if later & _TINY else later


def _normalization_magnifies(node: Node) -> bool:
    scale, variance = _constant(node.operands[1]), _constant(node.operands[4])
    if scale is None or variance is None:
        return False
    deviation = np.sqrt(np.abs(variance) + node.attributes["epsilon"])
    # A unit that never varied in training has a factor of about 300 in an ordinary layer.
    return scale.size == deviation.size and bool((np.abs(scale) >= 10 * _LARGE_FACTOR * deviation).any())


def _can_flip(comparison: Node) -> bool:
    """False for an ordinary threshold, and inside a maximum or a leaky ReLU, whose branches meet where it flips."""
    constants = [each for value in comparison.operands if (each := _constant(value)) is not None]
    if any(((np.abs(each) > _SMALL) & (np.abs(each) < 1 - _SMALL)).all() for each in constants):
        return False
    compared, at_zero = set(comparison.operands), any(not each.any() for each in constants)

    def meets(branch: Value) -> bool:
        """Whether the branch is a compared value, or is 0 where that is."""
        for _ in range(_LONGEST_BRANCH if at_zero else 0):
            if branch not in compared and branch.producer and branch.producer.op in _KEEPING_ZERO:
                branch = max(branch.producer.operands, key=lambda each: (each in compared, each.tensor is None))
        return branch in compared

    uses = comparison.output.uses
    return not uses or not all(node.op == "If" and at == 0 and all(map(meets, node.operands[1:])) for node, at in uses)


def _constant(value: Value) -> Array | None:
    """The elements of a constant, flat; of a large one only a sample, so that weights are not read in full."""
    if value.producer and value.producer.op == "ConstantOp":
        return np.array([value.producer.attributes["value"]])
    if not isinstance(value.tensor, Tensor) or not value.tensor.size:
        return None
    return value.tensor.numpy().reshape(-1)[:: value.tensor.size // _SAMPLED | 1].astype(np.float64)
