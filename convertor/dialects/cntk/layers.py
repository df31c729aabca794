"""The linear layers of a `cntk` model."""

from __future__ import annotations

import math

from convertor.dialects.cntk.binding import declaration_of, operator_of
from convertor.dialects.cntk.inference import add_node, infer_types
from convertor.dialects.cntk.operators.convolution import Convolution
from convertor.dialects.cntk.operators.elementwise import Cast, Identity
from convertor.dialects.cntk.operators.products import LookupTable, Times, TransposeTimes
from convertor.dialects.cntk.operators.rearranging import Reshape, Squeeze, TransposeDimensions
from convertor.dialects.layers import RANK, Layer, LinearLayers
from convertor.ir import Array, Graph, Model, Node, Value


class CntkLayers(LinearLayers):
    def __init__(self, model: Model) -> None:
        super().__init__(model)
        infer_types(model.graph)

    def layer(self, node: Node, position: int, shape: tuple[int, ...]) -> Layer | None:
        declaration = declaration_of(node)
        if declaration not in (Times, TransposeTimes, LookupTable, Convolution) or node.output.type is None:
            return None
        operator = operator_of(node)
        if isinstance(operator, Times):
            return _from_the_left(operator, shape) if position else _product(operator, shape)
        if position:
            return None
        return _pointwise(operator, shape) if isinstance(operator, Convolution) else Layer.of_matrix(node, 0, shape)

    def split(self, graph: Graph, layer: Layer, first: Value, second: Value, name: str) -> None:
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
        declaration = declaration_of(node)
        if declaration is None or node.output.type is None:
            return None
        if declaration is Cast:
            return array
        if issubclass(declaration, Identity | Reshape | Squeeze | TransposeDimensions):
            moved = operator_of(node).evaluate(array[None])
            assert not isinstance(moved, tuple)
            return moved[0]
        return None

    def reshape(self, graph: Graph, value: Value, shape: tuple[int, ...]) -> Value:
        return add_node(graph, "Reshape", value, name=f"{value.label}.reshaped", shape=shape)

    def transpose(self, graph: Graph, matrix: Value) -> Value:
        return add_node(graph, "TransposeDimensions", matrix, name=f"{matrix.label}.T", axes=(-1, -2))

    def cast_like(self, graph: Graph, value: Value, cast: Node) -> Value:
        return add_node(graph, "Cast", value, name=f"{value.label}.cast", **cast.attributes)


def _product(operator: Times, shape: tuple[int, ...]) -> Layer | None:
    if isinstance(operator, TransposeTimes):
        return Layer.of_matrix(operator.node, 0, shape, transposed=True) if len(shape) == 2 else None
    split = max(len(shape) - operator.output_rank, 0)
    reduced, out = shape[:split], shape[split:]
    return Layer(operator.node, 0, math.prod(reduced), math.prod(out), ((*reduced, RANK), (RANK, *out)))


def _from_the_left(operator: Times, shape: tuple[int, ...]) -> Layer | None:
    """`W @ x`: the parameter stands where CNTK expects the data."""
    split = len(operator.contraction(operator.input_types[0].dims, shape).mapped)
    out, reduced = shape[:split], shape[split:]
    trailing = 0 if isinstance(operator, TransposeTimes) else operator.output_rank
    return Layer(operator.node, 1, math.prod(reduced), math.prod(out), ((RANK, *reduced), (*out, RANK)), True, trailing)


def _pointwise(operator: Convolution, shape: tuple[int, ...]) -> Layer | None:
    geometry = operator.geometry(shape, operator.input_types[1].dims)
    maps, _, *window = geometry.kernel_shape
    plain = geometry.has_channel_axis and geometry.groups == 1 and geometry.maps[0] == maps and not operator.transpose
    return Layer.of_kernel(operator.node, 0, geometry.kernel_shape) if plain and math.prod(window) == 1 else None
