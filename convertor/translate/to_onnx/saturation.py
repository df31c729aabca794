"""Marks the sigmoids, tanhs and softmaxes whose small errors a later node would magnify.

ONNX Runtime approximates Sigmoid and Tanh, in its LSTM and GRU too, with an absolute error of about 2e-7: its Sigmoid
is 0 from -18 down, and both can exceed 1. Its Softmax gives 0 in place of subnormal numbers. Such an error is harmless
once a bias or an exponential hides it, but not under a logarithm, a division, an argmax or large factors.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from convertor.dialects.cntk.binding import traits_of
from convertor.dialects.cntk.loops import data_inputs
from convertor.dialects.cntk.operator import BUILT_IN
from convertor.ir import Graph, Node, Op, Value, match, upstream
from convertor.translate.to_onnx.gains import elements_of, gains, is_matrix_product, kind_of, selecting_inputs

_GAIN = "convertor.gain"
_MOST_FOR_A_SIGMOID = 10
# A loop is several times slower than ONNX's LSTM, where a formula costs little more than its Sigmoid.
_MOST_FOR_A_CELL = 100
# Adding a number below this does not hide an error of 2e-7.
_SMALL = 1e-3
# An error counts this much beside a number of size 1. In an output, which may be tiny, it counts in full.
_BESIDE_ONE = 0.01
_LONGEST_BRANCH = 2

# These turn a tiny input into a result of ordinary size, whose own rounding is as large as the error.
_ABSORBING = {
    *("Sigmoid", "StableSigmoid", "Exp", "Cosine", "Cosh", "LogPlus", "LogSum"),
    *("Softmax", "LogSoftmax", "CrossEntropyWithSoftmax"),
}
_LOGARITHMIC = {"Log", "Sqrt", "CrossEntropy", "Logistic", "TopK"}
"""One tiny element shows, but not a subnormal one."""
_SINGULAR = {"Reciprocal", "Floor", "Asin", "Acos", "Atanh", "Argmin", "MaxUnpooling", "PerDimMeanVarDeNormalization"}
_RANKING = {"Argmax", "Hardmax", "ClassificationError"}


def needs_formula(node: Node) -> bool:
    """Whether the runtime's own operator is not accurate enough for this marked sigmoid, tanh or softmax."""
    return bool(node.private.get(_GAIN, 0) > _MOST_FOR_A_SIGMOID)


def needs_loop(node: Node) -> bool:
    """Whether ONNX's LSTM, GRU or RNN is not accurate enough for this marked gate or cuDNN stack."""
    return traits_of(node).saturates and node.private.get(_GAIN, 0) > _MOST_FOR_A_CELL


def mark_magnified(graph: Graph) -> None:
    """Note on each such node of a typed, folded graph by how much later nodes multiply its error."""
    nodes = [node for node in graph.nodes if traits_of(node).saturates or node.op == "Softmax"]
    if not nodes:
        return
    logarithmic, ranked, compared = (_inputs_of(graph, kinds) for kinds in (_LOGARITHMIC, _RANKING, {"CosDistance"}))
    singular = [value for node in graph.nodes for value in _singular_inputs(node)]
    # A bias with some tiny elements hides the error from a node that looks at a whole vector, but not from the others.
    one_tiny = _sources(singular + logarithmic, lambda node: _bias(node).least >= _SMALL or _adds_up(node))
    all_tiny = _sources([*one_tiny, *ranked, *compared], _adds_bias)
    near_one = _sources(singular + logarithmic + ranked, lambda node: is_matrix_product(node) or node.op == "Tanh")
    subnormal = _sources(singular + [value for value in ranked if not _is_whole_softmax(value)], _adds_bias)
    gated = [node for node in nodes if _has_sigmoid(node) and node.output not in all_tiny]
    found = gains(graph, [node.output for node in gated], cache(_share_left))
    for node in nodes:
        exposed = all_tiny if _has_sigmoid(node) else subnormal if node.op == "Softmax" else near_one
        node.private[_GAIN] = math.inf if node.output in exposed else 0
    for node in gated:
        node.private[_GAIN] = found.get(node.output, 0)


def _has_sigmoid(node: Node) -> bool:
    return node.op in ("Sigmoid", "StableSigmoid") or node.attributes.get("cell") in ("lstm", "gru")


def _inputs_of(graph: Graph, kinds: set[str]) -> list[Value]:
    return [value for node in graph.nodes if kind_of(node) in kinds for value in node.operands]


def _singular_inputs(node: Node) -> Iterator[Value]:
    """The inputs in which any error may change the result by a leap. A plugin's operator may do anything."""
    if kind_of(node) in _SINGULAR or node.op not in BUILT_IN or (traits_of(node).compares and _can_flip(node)):
        yield from data_inputs(node)
    yield from filter(None, map(node.input, selecting_inputs(node)))


def _sources(values: Iterable[Value], hides: Callable[[Node], bool]) -> set[Value]:
    """The values whose errors reach these."""
    return upstream(values, lambda node: () if _absorbs(node) or hides(node) else data_inputs(node))


def _absorbs(node: Node) -> bool:
    return kind_of(node) in _ABSORBING or traits_of(node).compares


def _adds_up(node: Node) -> bool:
    return is_matrix_product(node) or kind_of(node) in ("Sum", "Mean", "SumColumnElements", "SumElements")


class _Bias(NamedTuple):
    """The least and the greatest size among its elements."""

    least: float
    greatest: float


def _bias(node: Node) -> _Bias:
    """A layer's bias. The 1 of `1 - x` is none: it may cancel and leave the error."""
    for term, other in (node.operands, node.operands[::-1]) if node.op in ("Plus", "Minus") else ():
        if (elements := elements_of(other)) is not None and term.producer:
            least, greatest = float(np.abs(elements).min()), float(np.abs(elements).max())
            if least < greatest or (is_matrix_product(term.producer) and greatest != 1):
                return _Bias(least, greatest)
    return _Bias(0, 0)


def _adds_bias(node: Node) -> bool:
    return _bias(node).greatest >= _SMALL


def _share_left(node: Node) -> float:
    size = 1 if _absorbs(node) else min(_bias(node).greatest, 1)
    return min(_BESIDE_ONE / size, 1) if size >= _SMALL else 0


def _is_whole_softmax(value: Value) -> bool:
    """The largest element of such a vector is never tiny."""
    return bool(match(Op("Softmax", "_"), value)) and sum(size != 1 for size in value.tensor_type.dims) == 1


def _can_flip(comparison: Node) -> bool:
    """False for an ordinary threshold, and inside a maximum or a leaky ReLU, whose branches meet where it flips."""
    if not traits_of(comparison).exact:
        return True
    constants = [np.abs(each) for value in comparison.operands if (each := elements_of(value)) is not None]
    if any(((each > _SMALL) & (each < 1 - _SMALL)).all() for each in constants):
        return False
    compared, at_zero = set(comparison.operands), any(not each.any() for each in constants)

    def meets(branch: Value) -> bool:
        """Whether the branch is a compared value, or is 0 where that is."""
        for _ in range(_LONGEST_BRANCH if at_zero else 0):
            node = branch.producer
            if branch not in compared and node and node.op in ("ElementTimes", "ExponentialLinearUnit"):
                branch = max(node.operands, key=lambda each: (each in compared, each.tensor is None))
        return branch in compared

    uses = comparison.output.uses
    return not uses or not all(node.op == "If" and at == 0 and all(map(meets, node.operands[1:])) for node, at in uses)
