"""The linear layers, batch normalizations and softmax of an `onnx` model. New nodes are valid at its own opset."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from onnx import TensorProto

from convertor.core.errors import ConvertorError
from convertor.core.report import Report
from convertor.dialects.layers import BatchNorms, LinearLayer, LinearLayers, NormalizedLayer
from convertor.dialects.onnx.constants import evaluate
from convertor.dialects.onnx.facts import Facts
from convertor.dialects.onnx.inference import infer_types
from convertor.dialects.onnx.operators import traits_of
from convertor.dialects.onnx.simplifying import weights_as_constants
from convertor.ir import Array, Graph, Model, Node, Tensor, Value

_FIRST_WITH_BROADCASTING = 7
_FLOAT_CODES = (TensorProto.DOUBLE, TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BFLOAT16)
_GEMM_BIAS_IS_OPTIONAL = 11
_RESHAPE_TAKES_AN_INPUT = 5


class OnnxLayers(LinearLayers):
    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self._facts = Facts(model)

    def layer(self, node: Node, position: int, shape: tuple[int, ...]) -> LinearLayer | None:
        if node.domain or position > 1 or len(node.inputs) < 2 or None in node.inputs[:2] or len(shape) < 2:
            return None
        on_the_left = position == 0
        if node.op == "MatMul" and math.prod(shape[:-2]) == 1:
            return LinearLayer.of_matrix(node, position, shape, transposed=on_the_left, trailing=on_the_left)
        if node.op == "Gemm" and len(shape) == 2:
            swapped = [bool(node.attributes.get(flag)) != on_the_left for flag in ("transA", "transB")]
            return LinearLayer.of_matrix(
                node, position, shape, transposed=swapped[position], trailing=swapped[1 - position]
            )
        if node.op == "Conv" and position == 1 and set(shape[2:]) == {1} and node.attributes.get("group", 1) == 1:
            return LinearLayer.of_kernel(node, position, shape)
        return None

    def split(self, graph: Graph, layer: LinearLayer, first: Value, second: Value, name: str) -> None:
        node, inputs, settings = layer.node, layer.operands(first, layer.x), dict(layer.node.attributes)
        op = node.op
        if op == "Conv":
            node.attributes = {"kernel_shape": (1,) * layer.trailing}
        elif op == "Gemm":
            settings = {flag: settings[flag] for flag in ("transA", "transB") if flag in settings}
            node.attributes.pop("transA" if layer.position else "transB", None)
            if self.model.opsets[""] < _GEMM_BIAS_IS_OPTIONAL:
                swapped = [settings.get(flag) for flag in ("transA", "transB")]
                inputs = [
                    self.transpose(graph, each) if swap else each for each, swap in zip(inputs, swapped, strict=True)
                ]
                op, settings = "MatMul", {}
        inner = graph.add(Node(op, inputs, attributes=settings, name=name)).output
        node.inputs = [*layer.operands(second, inner), *node.inputs[2:]]

    def rearranged(self, node: Node, array: Array) -> Array | None:
        if node.op == "Cast" and not node.domain:
            return array if node.attributes.get("to") in _FLOAT_CODES else None
        settings = [self._facts.stored(value) for value in node.operands[1:]]
        if not (traits_of(node).keeps_order or node.op == "Transpose") or None in settings:
            return None
        return evaluate(node, [array, *(each.numpy() for each in settings if each)])

    def reshape(self, graph: Graph, value: Value, shape: tuple[int, ...]) -> Value:
        if self.model.opsets[""] < _RESHAPE_TAKES_AN_INPUT:
            return _add(graph, "Reshape", value, shape=shape)
        sizes = graph.add_parameter(f"{value.label}.shape", Tensor(np.array(shape, np.int64)))
        return _add(graph, "Reshape", value, sizes)

    def transpose(self, graph: Graph, matrix: Value) -> Value:
        return _add(graph, "Transpose", matrix, perm=(1, 0))

    def cast_like(self, graph: Graph, value: Value, cast: Node) -> Value:
        return _add(graph, "Cast", value, **cast.attributes)

    def constant_nodes(self) -> dict[Value, Tensor]:
        graph = self.model.graph
        values = [value for node in graph.all_nodes() if node.op == "Constant" for value in node.results]
        return {value: tensor for value in values if (tensor := self._facts.stored(value)) is not None}


def _add(graph: Graph, op: str, *inputs: Value, **attributes: Any) -> Value:
    return graph.add(Node(op, inputs, attributes=attributes, name=f"{inputs[0].label}.{op}")).output


class OnnxBatchNorms(BatchNorms):
    def __init__(self, model: Model, report: Report) -> None:
        super().__init__(model, report)
        weights_as_constants(model.graph, report)
        infer_types(model)
        self._facts = Facts(model)

    def stored(self, value: Value) -> Tensor | None:
        return self._facts.stored(value)

    def epsilon(self, norm: Node) -> float:
        return float(norm.attributes.get("epsilon", 1e-5))

    def find(self, graph: Graph, norm: Node, channels: int) -> NormalizedLayer | None:
        layer, add, bias = self.before_bias(graph, norm.operands[0], "Add")
        if layer is None or layer.op not in ("Conv", "ConvTranspose", "Gemm", "MatMul"):
            return None
        weights, shape, settings = self.stored(layer.operands[1]), layer.output.shape, layer.attributes
        is_training = len(norm.results) > 1 or norm.attributes.get("training_mode")
        if not weights or not shape or is_training or self.model.opsets[""] < _FIRST_WITH_BROADCASTING:
            return None
        if len(shape) != len(weights.shape) or shape[1:2] != (channels,) or norm.operands[0].shape != shape:
            return None
        per_channel = (channels,) + (1,) * (len(shape) - 2)
        if len(layer.operands) > 2:
            if not (own := self.stored(layer.operands[2])):
                return None
            bias = bias + (
                own.numpy() * np.float64(settings.get("beta", 1))
                if layer.op == "Gemm"
                else own.numpy().reshape(per_channel)
            )
        layout: tuple[int, ...]
        if layer.op == "ConvTranspose":
            groups = settings.get("group", 1)
            layout, scaled = (groups, weights.shape[0] // groups, channels // groups, -1), (groups, 1, -1, 1)
            return NormalizedLayer(layer, 1, weights, layout, scaled, per_channel, bias, add)
        if layer.op == "MatMul" and len(shape) != 2:
            return None
        layout = (1, channels, -1) if layer.op == "Conv" or settings.get("transB") else (-1, channels, 1)
        return NormalizedLayer(layer, 1, weights, layout, (channels, 1), per_channel, bias, add)

    def add_bias(self, graph: Graph, found: NormalizedLayer, bias: Value, output: Value) -> None:
        layer = found.layer
        assert bias.dense is not None
        if bias.dense.size != found.output_channels[0]:  # It differs from place to place.
            layer.inputs = layer.inputs[:2] if layer.op != "Gemm" else layer.inputs
            layer.attributes |= {"beta": 0.0} if layer.op == "Gemm" else {}
            graph.add(Node("Add", [layer.output, bias], [output], name=output.name))
            return
        bias.tensor = bias.dense.reshape((bias.dense.size,))
        bias.type = bias.tensor.type
        layer.attributes.pop("beta", None)
        layer.op = "Gemm" if layer.op == "MatMul" else layer.op
        layer.inputs, layer.outputs = [*layer.inputs[:2], bias], [output]


def add_softmax(model: Model, scores: Value, axis: int) -> Value:
    if model.opsets.get("", 13) < 13 and any(size != 1 for size in scores.tensor_type.dims[axis + 1 :]):
        raise ConvertorError("before opset 13, Softmax works only along the last axis")
    return model.graph.add(Node("Softmax", [scores], [Value(type=scores.type)], {"axis": axis})).output
