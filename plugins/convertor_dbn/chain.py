"""Checks that a graph is a single chain of nodes, and groups them into affine layers."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from convertor import ConvertorError, Report
from convertor.ir import Array, Node, Op, Value, match
from convertor_dbn.dataflow import (
    Dataflow,
    is_identity,
    is_op,
    node_error,
    operator,
    require_float32,
    shape_of,
    size_of,
)
from convertor_dbn.network import PRIVATE, Activation, StoredLayer

_PRODUCTS = ("Times", "TransposeTimes")
_ARITHMETIC = ("ElementTimes", "Minus", "Negate", "Plus")
_WIDEST_LAYER = 2**24
# Operators that scale and shift each element, with the position of their data input.
_NORMALIZERS = {
    "BatchNormalization": 0,
    "DiagTimes": 1,
    "PerDimMeanVarDeNormalization": 0,
    "PerDimMeanVarNormalization": 0,
}
_ACTIVATIONS = {
    "LogPlus": Activation.SOFTPLUS,
    "RectifiedLinear": Activation.RELU,
    "Sigmoid": Activation.SIGMOID,
    "StableSigmoid": Activation.SIGMOID,
}


class Scaling(NamedTuple):
    """x * scale + offset, element by element, in float64. `node` is the first node that contributes to it."""

    scale: Array
    offset: Array
    node: Node

    def then(self, other: Scaling) -> Scaling:
        return Scaling(self.scale * other.scale, self.offset * other.scale + other.offset, self.node)


@dataclass
class Affine:
    """activation(x @ weights + bias). `stored` is the original layer, if the model came from a DBN file."""

    weights: Array
    bias: Array
    stored: StoredLayer | None = None
    activation: Activation = Activation.NONE

    def absorb_input(self, scaling: Scaling, report: Report) -> None:
        self._become(scaling.scale[:, None] * self.weights, scaling.offset @ self.weights + self.bias, scaling, report)

    def absorb_output(self, scaling: Scaling, report: Report) -> None:
        if (scaling.scale == 1).all():
            self.bias = np.where(self.bias == 0, scaling.offset, self.bias + scaling.offset).astype(np.float32)
        else:
            self._become(self.weights * scaling.scale, self.bias * scaling.scale + scaling.offset, scaling, report)

    def _become(self, weights: Array, bias: Array, scaling: Scaling, report: Report) -> None:
        self.weights, self.bias = weights.astype(np.float32), bias.astype(np.float32)
        if not (np.isfinite(self.weights).all() and np.isfinite(self.bias).all()):
            raise node_error(scaling.node, "folding it into the adjacent layer gives weights that are not finite")
        report.note(f"folded {scaling.node.label!r} into the weights and bias of the adjacent layer")


class Chain(NamedTuple):
    input: Value
    normalization: Scaling | None
    layers: list[Affine]


def find_chain(end: Value, flow: Dataflow, report: Report) -> Chain:
    start, path = _path_to(end, flow)
    require_float32(start)
    for node in path:
        _check(node, flow)
    if not any(is_op(node, *_PRODUCTS) for node in path):
        raise ConvertorError(f"{end.label!r} is computed without a weight matrix, and DBN needs at least one layer")

    layers: list[Affine] = []
    normalization: Scaling | None = None
    pending: Scaling | None = None
    for node in path:
        is_open = bool(layers) and layers[-1].activation is Activation.NONE
        if node.op in _PRODUCTS:
            factors = _factors(node, flow)
            if not layers:
                normalization = pending
            elif pending:
                factors[0].absorb_input(pending, report)
            layers += factors
            pending = None
        elif node.op in _ACTIVATIONS:
            if not is_open:
                raise node_error(node, "it follows no weight matrix")
            layers[-1].activation = _activation(node, layers[-1], flow)
        elif not is_identity(node):
            scaling = _scaling(node, flow)
            if is_open:
                layers[-1].absorb_output(scaling, report)
            elif (scaling.scale != 1).any() or scaling.offset.any():
                pending = pending.then(scaling) if pending else scaling
    if pending:
        raise node_error(pending.node, "it changes the last activation, and there is no later layer to fold it into")
    return Chain(start, normalization, layers)


def _path_to(end: Value, flow: Dataflow) -> tuple[Value, list[Node]]:
    """The input, and the nodes that lead from it to `end`."""
    if end not in flow.variables:
        raise ConvertorError(f"the output {end.label!r} depends on no input")
    path, value = [], end
    while node := value.producer:
        sources = flow.variable_operands(node)
        if len(sources) > 1:
            raise node_error(node, f"it joins {sources[0].label!r} and {sources[1].label!r}, so the graph is no chain")
        path.append(node)
        value = sources[0]
    return value, path[::-1]


def _check(node: Node, flow: Dataflow) -> None:
    """The checks that need only operators and types, not the values of the weights."""
    for value in node.operands:
        if value.type is None:
            flow.array(value)  # Raises an error that names the faulty constant node.
    operator(node)
    (x,) = flow.variable_operands(node)
    if not (is_op(node, *_PRODUCTS, *_ARITHMETIC, *_NORMALIZERS, *_ACTIVATIONS) or is_identity(node)):
        final = is_op(node, "Softmax", "LogSoftmax")
        raise node_error(node, "a softmax can only end the network" if final else "the format has no such operation")
    require_float32(node.output)
    if node.op in _PRODUCTS:
        weights = next(value for value in node.operands if value is not x)
        over_time = node.output.tensor_type.sequence != x.tensor_type.sequence
        if over_time or size_of(weights) != size_of(x) * size_of(node.output):
            raise node_error(node, "it does not multiply each whole sample by one matrix")
    elif size_of(node.output) != size_of(x):
        raise node_error(node, f"it repeats its input, from {x.type} to {node.output.type}")
    elif node.op in _NORMALIZERS and node.operands[_NORMALIZERS[node.op]] is not x:
        raise node_error(node, "it takes its statistics from the input")


def _factors(node: Node, flow: Dataflow) -> list[Affine]:
    """One layer for a plain matrix; one per factor for a product of matrices, which CNTK's SVD produces."""
    (x,) = flow.variable_operands(node)
    weights = next(value for value in node.operands if value is not x)
    if node.op == "TransposeTimes" or weights is node.operands[1]:
        matrices = [flow.array(weights).reshape(-1, size_of(x)).T]
    else:
        matrices, pending, split = [], [weights], set()
        while pending:
            value = pending.pop()
            if value not in split and (factors := _matrix_factors(value)):
                split.add(value)
                pending += factors
            else:
                matrices.append(flow.array(value))
        if len(matrices) == 1 or (len(matrices[0]), matrices[-1].shape[1]) != (size_of(x), size_of(node.output)):
            matrices = [flow.array(weights).reshape(size_of(x), -1)]
    layers = [Affine(matrix, np.zeros(matrix.shape[1], np.float32)) for matrix in matrices]
    layers[-1].stored = node.private.get(PRIVATE)
    for layer in layers:
        inputs, outputs = layer.weights.shape
        if outputs == 1 < inputs and not (layer.stored and layer.stored.weights.shape == (inputs, 1)):
            raise node_error(node, "it has one output, and CNTK's reader would take its matrix for one with one input")
    return layers


def _matrix_factors(value: Value) -> list[Value]:
    """U and V, if the value is the product of those two matrices."""
    found = match(
        Op("Times", "u", "v", others=True, where=lambda node: node.attributes.get("output_rank", 1) == 1), value
    )
    if not found:
        return []
    u, v = shape_of(found["u"]), shape_of(found["v"])
    return [found["u"], found["v"]] if len(u) == len(v) == 2 and u[0] == v[1] else []


def _activation(node: Node, layer: Affine, flow: Dataflow) -> Activation:
    activation = _ACTIVATIONS[node.op]
    if any(flow.array(value).any() for value in node.operands if value not in flow.variables):
        raise node_error(node, "the format has no such operation")
    if activation is not Activation.SIGMOID and not (layer.stored and layer.stored.activation is activation):
        raise node_error(
            node, "DBN's activation is the sigmoid, and CNTK's reader would take this one for a sigmoid too"
        )
    return activation


def _scaling(node: Node, flow: Dataflow) -> Scaling:
    (x,), shape = flow.variable_operands(node), shape_of(node.output)
    if size_of(x) > _WIDEST_LAYER:
        raise node_error(node, f"it works on {size_of(x)} values, and a layer has at most {_WIDEST_LAYER}")
    ones, zeros = np.ones(size_of(x)), np.zeros(size_of(x))
    if node.op == "Negate":
        return Scaling(-ones, zeros, node)
    if node.op in _NORMALIZERS:
        probes = np.stack([zeros, ones]).reshape(2, *shape_of(x))
        arrays = [probes if value is x else flow.array(value).astype(np.float64)[None] for value in node.operands]
        at_zero, at_one = operator(node).evaluate(*arrays).reshape(2, -1)
        return Scaling(at_one - at_zero, at_zero, node)
    other = next(value for value in node.operands if value is not x)
    constant = np.broadcast_to(flow.array(other), shape).reshape(-1).astype(np.float64)
    if node.op == "ElementTimes":
        return Scaling(constant, zeros, node)
    if node.op == "Plus":
        return Scaling(ones, constant, node)
    return Scaling(ones, -constant, node) if node.operands[0] is x else Scaling(-ones, constant, node)
