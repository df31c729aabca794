"""Estimates by how much the later nodes of a `cntk` graph multiply a small error in a value."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable

import numpy as np

from convertor.dialects.cntk.binding import traits_of
from convertor.dialects.cntk.loops import is_delay, loops_of, step_order
from convertor.dialects.cntk.operators.products import MATRIX_PRODUCTS
from convertor.dialects.cntk.shapes import size_of
from convertor.ir import Array, Graph, Node, Op, Value, components, downstream, match, sorted_nodes, upstream
from convertor.ir.walk import is_cycle

_SAMPLED = 4096
_PRODUCTS = {"ElementTimes", "DiagTimes", "KhatriRaoProduct"}
_BOUNDED = {"Softmax", "Hardmax", "OneHot", "Sin", "Cosine", "Atan", "CosDistance"}
_KEEPING_SIZE = {"Plus", "Minus", "Negate", "Abs", "RectifiedLinear", "Cast", "Mean", "Max", "Min", "ScatterPacked"}


def kind_of(node: Node) -> str:
    """The operator, or which reduction it is."""
    return str(node.attributes.get("reduction", node.op))


def is_matrix_product(node: Node) -> bool:
    return node.op in (*MATRIX_PRODUCTS, "QuantizedTimes", "Convolution")


def selecting_inputs(node: Node) -> tuple[int, ...]:
    """The positions of the inputs that choose among elements: indices, or the condition of an If."""
    return (0,) if node.op == "If" else traits_of(node).index_inputs


def elements_of(value: Value) -> Array | None:
    """The elements of a constant."""
    if value.producer and value.producer.op == "ConstantOp":
        return np.array([value.producer.attributes["value"]])
    return value.dense.numpy() if value.dense and value.dense.size else None


def gains(graph: Graph, sources: Iterable[Value], hides: Callable[[Node], float]) -> dict[Value, float]:
    """For the sources, the largest product of the factors on any path to an output or to a node that hides errors.

    `hides` gives the share of an error that still counts at such a node, and 0 for any other.
    """
    reached = set(downstream(sources, lambda node, position: not hides(node)))
    nodes = list(dict.fromkeys(reader for value in graph.values() if value in reached for reader in value.readers))
    sizes = _sizes(graph, [value for node in nodes if _multiplies(node) for value in node.operands])
    factors = {
        node: [(value, _factor(node, at, sizes)) for at, value in enumerate(node.operands) if value in reached]
        for node in nodes
    }
    found = dict.fromkeys(graph.outputs, 1.0)

    def sweep(order: list[Node]) -> bool:
        before = [found.get(node.output) for node in order]
        for node in reversed(order):
            later = hides(node) or max(found.get(value, 0) for value in node.results)
            for value, factor in factors[node] if later else ():
                found[value] = max(found.get(value, 0), later * factor)
        return before != [found.get(node.output) for node in order]

    def reads(node: Node) -> list[Value]:
        return [] if hides(node) else node.operands

    for node in filter(hides, nodes):
        sweep([node])
    for component in reversed(components(nodes, reads)):
        if not is_cycle(component, reads):
            sweep(component)
            continue
        order = step_order(component)
        sweep(order)
        sweep(order)
        # A cell is taken to be stable. In any other loop, what still grows has no bound.
        is_cell = any(node.op == "Tanh" or is_matrix_product(node) for node in order)
        if not is_cell and all(sweep(order) for _ in filter(is_delay, order)):
            found |= dict.fromkeys((node.output for node in order), math.inf)
            sweep(order)
    return found


def _multiplies(node: Node) -> bool:
    return node.op in _PRODUCTS or is_matrix_product(node)


def _factor(node: Node, position: int, sizes: dict[Value, float]) -> float:
    operands = node.operands
    if position in traits_of(node).layout_inputs:
        return 0
    if _multiplies(node):
        other = operands[1 - position]
        return max(sizes[other], _sum_of_weights(node) if position and is_matrix_product(node) else 0)
    if node.op == "PerDimMeanVarNormalization":
        return _peak(operands[2])
    if node.op == "BatchNormalization":
        scale, variance = elements_of(operands[1]), elements_of(operands[4])
        if scale is None or variance is None:
            return math.inf
        with np.errstate(all="ignore"):
            return float(np.max(np.abs(scale.ravel()) / np.sqrt(np.abs(variance.ravel()) + node.attributes["epsilon"])))
    return _ratio(operands[0], node.output) if kind_of(node) in ("Sum", "SumColumnElements") else 1


def _sum_of_weights(product: Node) -> float:
    """The errors of saturated units are alike, so they add up. This is a typical sum of the weights of one result."""
    weights = product.operands[0]
    if (elements := elements_of(weights)) is None:
        return 0
    terms = elements[0].size if product.op == "Convolution" else _ratio(weights, product.output)
    sample = elements.flat[:: elements.size // _SAMPLED | 1].astype(np.float64)
    return float(abs(sample.mean()) * terms + sample.std() * math.sqrt(terms))


def _ratio(many: Value, few: Value) -> float:
    a, b = (size_of(value.tensor_type.dims) for value in (many, few))
    return max(a / b, 1) if isinstance(a, int) and isinstance(b, int) else 1


def _peak(value: Value) -> float:
    elements = elements_of(value)
    return math.inf if elements is None else max(float(elements.max()), -float(elements.min()))


def _sizes(graph: Graph, factors: list[Value]) -> dict[Value, float]:
    """The largest size that each factor may have. An input may have any; a loop's state is taken to be ordinary."""
    looped = {node for loop in loops_of(graph) for node in loop}

    def is_ordinary(node: Node) -> bool:
        traits = traits_of(node)
        if node in looped and (is_delay(node) or is_matrix_product(node) or node.op == "RectifiedLinear"):
            return True
        is_bounded = node.op in _BOUNDED or traits.saturates or (traits.compares and traits.exact)
        return is_bounded or _is_part_of_softmax(node)

    def parts(node: Node) -> list[Value]:
        traits = traits_of(node)
        if is_ordinary(node) or not (traits.moves_elements or kind_of(node) in _KEEPING_SIZE or node.op in _PRODUCTS):
            return []
        unread = {*traits.layout_inputs, *selecting_inputs(node)}
        return [value for position, value in enumerate(node.operands) if position not in unread]

    values = upstream(factors, parts)
    sizes = {value: 1 if value.producer and is_ordinary(value.producer) else _peak(value) for value in values}
    for node in sorted_nodes((node for node in graph.nodes if not values.isdisjoint(node.results)), parts):
        if own := [sizes[value] for value in parts(node)]:
            sizes |= dict.fromkeys(node.results, math.prod(filter(None, own)) if node.op in _PRODUCTS else max(own))
    return sizes


def _is_part_of_softmax(node: Node) -> bool:
    """`exp(x - max(x))` and 1 over its sum are at most 1. Attention spells its softmax out in that way."""
    if node.op == "Reciprocal" and (total := _source(node.operands[0])) and kind_of(total) == "Sum":
        node = _source(total.operands[0]) or node
    shifted = match(Op("Exp", Op("Minus", "_", "peak")), node.output)
    return bool(shifted and (peak := _source(shifted["peak"])) and kind_of(peak) in ("Max", "LogSum"))


def _source(value: Value) -> Node | None:
    """The node that computes the elements, before any that only reshape or broadcast them."""
    while (node := value.producer) and (
        traits_of(node).keeps_order or node.op in ("ReconcileDynamicAxis", "UnpackSequence")
    ):
        value = node.operands[0]
    return node
