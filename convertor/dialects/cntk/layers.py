"""The linear layers, batch normalizations and softmax of a `cntk` model."""

from __future__ import annotations

import math

import numpy as np

from convertor.core.report import Report
from convertor.dialects.cntk.binding import declaration_of, operator_of, traits_of
from convertor.dialects.cntk.inference import add_node, infer_types
from convertor.dialects.cntk.operators.convolution import Convolution
from convertor.dialects.cntk.operators.elementwise import Cast
from convertor.dialects.cntk.operators.products import LookupTable, Times, TransposeTimes
from convertor.dialects.cntk.operators.rearranging import TransposeDimensions
from convertor.dialects.cntk.shapes import size_of, trimmed
from convertor.dialects.layers import RANK, BatchNorms, LinearLayer, LinearLayers, NormalizedLayer
from convertor.ir import Array, Graph, Model, Node, Tensor, Value


class CntkLayers(LinearLayers):
    def __init__(self, model: Model) -> None:
        super().__init__(model)
        infer_types(model.graph)

    def layer(self, node: Node, position: int, shape: tuple[int, ...]) -> LinearLayer | None:
        declaration = declaration_of(node)
        if declaration not in (Times, TransposeTimes, LookupTable, Convolution) or node.output.type is None:
            return None
        operator = operator_of(node)
        if isinstance(operator, Times):
            return _from_the_left(operator, shape) if position else _product(operator, shape)
        if position:
            return None
        return (
            _pointwise(operator, shape) if isinstance(operator, Convolution) else LinearLayer.of_matrix(node, 0, shape)
        )

    def split(self, graph: Graph, layer: LinearLayer, first: Value, second: Value, name: str) -> None:
        node, settings = layer.node, dict(layer.node.attributes)
        if node.op == "Convolution":
            rank, ones = first.tensor_type.dims[0], (1,) * layer.trailing
            window = settings.get("window") or node.operands[0].tensor_type.dims[-1 - layer.trailing :]
            settings |= {"window": window, "maps": (rank,)}
            node.attributes = {"window": (rank, *ones), "maps": (layer.outputs,), "strides": (rank, *ones)}
        elif layer.position == 0:
            settings.pop("output_rank", None)
        inner = add_node(graph, node.op, *layer.operands(first, layer.x), name=name, **settings)
        if layer.position:
            node.op = "Times"  # A TransposeTimes transposes the data here, and the new node has already done that.
        node.inputs = layer.operands(second, inner)

    def rearranged(self, node: Node, array: Array) -> Array | None:
        traits = traits_of(node)
        if node.output.type is None or not (traits.keeps_order or traits in (Cast, TransposeDimensions)):
            return None
        return array if traits is Cast else np.asarray(operator_of(node).evaluate(array[None]))[0, ...]

    def reshape(self, graph: Graph, value: Value, shape: tuple[int, ...]) -> Value:
        return add_node(graph, "Reshape", value, name=f"{value.label}.reshaped", shape=shape)

    def transpose(self, graph: Graph, matrix: Value) -> Value:
        return add_node(graph, "TransposeDimensions", matrix, name=f"{matrix.label}.T", axes=(-1, -2))

    def cast_like(self, graph: Graph, value: Value, cast: Node) -> Value:
        return add_node(graph, "Cast", value, name=f"{value.label}.cast", **cast.attributes)


def _product(operator: Times, shape: tuple[int, ...]) -> LinearLayer | None:
    if isinstance(operator, TransposeTimes):
        return LinearLayer.of_matrix(operator.node, 0, shape, transposed=True) if len(shape) == 2 else None
    split = max(len(shape) - operator.output_rank, 0)
    reduced, out = shape[:split], shape[split:]
    return LinearLayer(operator.node, 0, math.prod(reduced), math.prod(out), ((*reduced, RANK), (RANK, *out)))


def _from_the_left(operator: Times, shape: tuple[int, ...]) -> LinearLayer | None:
    """`W @ x`: the parameter stands where CNTK expects the data."""
    split = len(operator.contraction(operator.input_types[0].dims, shape).mapped)
    out, reduced = shape[:split], shape[split:]
    trailing = 0 if isinstance(operator, TransposeTimes) else operator.output_rank
    return LinearLayer(
        operator.node, 1, math.prod(reduced), math.prod(out), ((RANK, *reduced), (*out, RANK)), True, trailing
    )


def _pointwise(operator: Convolution, shape: tuple[int, ...]) -> LinearLayer | None:
    geometry = operator.geometry(shape, operator.input_types[1].dims)
    maps, _, *window = geometry.kernel_shape
    plain = geometry.has_channel_axis and geometry.groups == 1 and geometry.maps[0] == maps and not operator.transpose
    return LinearLayer.of_kernel(operator.node, 0, geometry.kernel_shape) if plain and math.prod(window) == 1 else None


class CntkBatchNorms(BatchNorms):
    def __init__(self, model: Model, report: Report) -> None:
        super().__init__(model, report)
        infer_types(model.graph)

    def stored(self, value: Value) -> Tensor | None:
        return value.dense

    def epsilon(self, norm: Node) -> float:
        return float(norm.attributes["epsilon"])

    def find(self, graph: Graph, norm: Node, channels: int) -> NormalizedLayer | None:
        layer, add, bias = self.before_bias(graph, norm.operands[0], "Plus")
        if layer is None or layer.op not in ("Convolution", "LookupTable", "Times") or norm.output.type is None:
            return None
        weights, result = self.stored(layer.operands[0]), norm.output.tensor_type
        sample = trimmed(result.dims)
        if not weights or weights.dtype is not result.dtype or trimmed(layer.output.tensor_type.dims) != sample:
            return None
        if size_of(sample) == channels:
            per_channel = tuple(size for size in result.dims if isinstance(size, int))
        elif sample[0] == channels:
            per_channel = (1,) * (len(result.dims) - len(sample)) + (channels,) + (1,) * (len(sample) - 1)
        else:
            return None
        layout = _layout(layer, weights, channels)
        return layout and NormalizedLayer(layer, 0, weights, layout, (channels, 1), per_channel, bias, add)

    def add_bias(self, graph: Graph, found: NormalizedLayer, bias: Value, output: Value) -> None:
        graph.add(Node("Plus", [found.layer.output, bias], [output], name=output.name))


def _layout(layer: Node, weights: Tensor, channels: int) -> tuple[int, int, int] | None:
    """The weights as `[before, channels, after]`, if each of them serves one channel only."""
    operator, x = operator_of(layer), layer.operands[1].tensor_type.dims
    if isinstance(operator, Convolution):
        geometry = operator.geometry(weights.shape, x)
        if not operator.transpose:
            return (1, channels, -1) if geometry.maps[0] == geometry.kernel_shape[0] == channels else None
        is_plain = geometry.has_channel_axis and geometry.groups == 1 and geometry.channels == channels
        return (geometry.kernel_shape[0], channels, -1) if is_plain else None
    inputs, outputs = size_of(x), size_of(layer.output.tensor_type.dims)
    is_dense = isinstance(inputs, int) and isinstance(outputs, int) and inputs * outputs == weights.size
    return (int(inputs or 0), channels, -1) if is_dense else None


def add_softmax(model: Model, scores: Value, axis: int) -> Value:
    """A softmax along any axis. CNTK's own Softmax node always works on the whole sample."""
    graph, type = model.graph, scores.tensor_type
    if type.batch and all(size == 1 for index, size in enumerate(type.dims) if index != axis):
        return add_node(graph, "Softmax", scores)
    name = f"{scores.label}/softmax"
    total = add_node(graph, "ReduceElements", scores, name=f"{name}/total", reduction="LogSum", axes=(axis,))
    return add_node(graph, "Exp", add_node(graph, "Minus", scores, total, name=f"{name}/log"))
