"""The linear layers of an `onnx` model. New nodes are valid at the model's own opset."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from onnx import TensorProto

from convertor.dialects.layers import Layer, LinearLayers
from convertor.dialects.onnx.inference import constant_of
from convertor.ir import Array, Graph, Node, Tensor, Value

_FLOAT_CODES = (TensorProto.DOUBLE, TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BFLOAT16)
_GEMM_BIAS_IS_OPTIONAL = 11
_RESHAPE_TAKES_AN_INPUT = 5


class OnnxLayers(LinearLayers):
    def layer(self, node: Node, position: int, shape: tuple[int, ...]) -> Layer | None:
        if node.domain or position > 1 or len(node.inputs) < 2 or None in node.inputs[:2] or len(shape) < 2:
            return None
        on_the_left = position == 0
        if node.op == "MatMul" and math.prod(shape[:-2]) == 1:
            return Layer.of_matrix(node, position, shape, transposed=on_the_left, trailing=on_the_left)
        if node.op == "Gemm" and len(shape) == 2:
            swapped = [bool(node.attributes.get(flag)) != on_the_left for flag in ("transA", "transB")]
            return Layer.of_matrix(node, position, shape, transposed=swapped[position], trailing=swapped[1 - position])
        if node.op == "Conv" and position == 1 and set(shape[2:]) == {1} and node.attributes.get("group", 1) == 1:
            return Layer.of_kernel(node, position, shape)
        return None

    def split(self, graph: Graph, layer: Layer, first: Value, second: Value, name: str) -> None:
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
        try:
            return None if node.domain else self._rearranged(node, array)
        except (ValueError, TypeError, IndexError):  # The node is faulty, which the writer's check will say.
            return None

    def _rearranged(self, node: Node, array: Array) -> Array | None:
        settings = node.attributes
        match node.op:
            case "Identity":
                return array
            case "Cast" if settings.get("to") in _FLOAT_CODES:
                return array
            case "Transpose":
                return array.transpose(settings.get("perm"))
            case "Flatten":
                return array.reshape(math.prod(array.shape[: settings.get("axis", 1)]), -1)
            case "Reshape" if sizes := self._integers(node, "shape"):
                return array.reshape([size or array.shape[axis] for axis, size in enumerate(sizes)])
            case "Unsqueeze" if axes := self._integers(node, "axes"):
                return np.expand_dims(array, axes)
            case "Squeeze" if (axes := self._integers(node, "axes")) is not None:
                return array.squeeze(axes or None)
        return None

    def _integers(self, node: Node, attribute: str) -> tuple[int, ...] | None:
        """The integers in an attribute or, in later opsets, in the second input. None if they are computed."""
        if len(node.operands) < 2:
            return tuple(node.attributes.get(attribute, ()))
        tensor = constant_of(node.operands[1], self.model.graph)
        return None if tensor is None else tuple(tensor.numpy().tolist())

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
        return {value: tensor for value in values if (tensor := constant_of(value, graph)) is not None}


def _add(graph: Graph, op: str, *inputs: Value, **attributes: Any) -> Value:
    return graph.add(Node(op, inputs, attributes=attributes, name=f"{inputs[0].label}.{op}")).output
