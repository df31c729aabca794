"""Counts the multiply-adds in the products and convolutions of a `cntk` model."""

from __future__ import annotations

from convertor.dialects.cntk.binding import declaration_of, operator_of
from convertor.dialects.cntk.operators.convolution import Convolution
from convertor.dialects.cntk.operators.products import LookupTable, Times
from convertor.dialects.cntk.operators.recurrent import GATE_COUNTS, OptimizedRNNStack
from convertor.dialects.cntk.shapes import size_of
from convertor.ir import Model, Node, Shape, downstream


def multiply_adds(model: Model) -> int | None:
    """For one sample, or a sequence of one step, of a typed prediction. None if free sizes decide it."""
    varying = set(downstream(model.graph.inputs))
    axes = {value.known_type.sequence for value in varying if value.known_type} - {None}
    total = 0
    for node in (node for node in model.graph.nodes if not varying.isdisjoint(node.results)):
        if declaration_of(node) is None or node.output.type is None:
            return None
        if not isinstance(count := size_of(tuple(1 if size in axes else size for size in _factors(node))), int):
            return None
        total += count
    return total


def _factors(node: Node) -> Shape:
    operator = operator_of(node)
    if not isinstance(operator, Times | LookupTable | Convolution | OptimizedRNNStack) or operator.layout_inputs:
        return (0,)
    (weights, x), result = (each.dims for each in operator.input_types), operator.output_type.dims
    if isinstance(operator, Times):
        return (*result, *operator.contraction(weights, x).reduced)
    if isinstance(operator, LookupTable):
        return (*result, weights[0])
    if isinstance(operator, Convolution):
        geometry = operator.geometry(weights, x)
        return (*geometry.positions, *geometry.kernel_shape)
    biases = 2 * GATE_COUNTS[operator.cell] * operator.hidden_size * operator.directions * operator.layers
    return (int(size_of(weights) or 0) - biases, 1 if operator.over_time else x[0])
