"""The batch normalizations of an `onnx` model."""

from __future__ import annotations

import numpy as np

from convertor.core.report import Report
from convertor.dialects.batch_norm import BatchNorms, NormalizedLayer
from convertor.dialects.onnx.inference import constant_of, infer_types
from convertor.dialects.onnx.simplifying import weights_as_constants
from convertor.ir import Graph, Model, Node, Tensor, Value

_FIRST_WITH_BROADCASTING = 7


class OnnxBatchNorms(BatchNorms):
    def __init__(self, model: Model, report: Report) -> None:
        super().__init__(model, report)
        weights_as_constants(model.graph, report)
        infer_types(model)

    def stored(self, value: Value) -> Tensor | None:
        return constant_of(value, self.model.graph)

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
        spread = (channels,) + (1,) * (len(shape) - 2)
        if len(layer.operands) > 2:
            if not (own := self.stored(layer.operands[2])):
                return None
            bias = bias + (
                own.numpy() * np.float64(settings.get("beta", 1)) if layer.op == "Gemm" else own.numpy().reshape(spread)
            )
        layout: tuple[int, ...]
        if layer.op == "ConvTranspose":
            groups = settings.get("group", 1)
            layout, scaled = (groups, weights.shape[0] // groups, channels // groups, -1), (groups, 1, -1, 1)
            return NormalizedLayer(layer, 1, weights, layout, scaled, spread, bias, add)
        if layer.op == "MatMul" and len(shape) != 2:
            return None
        layout = (1, channels, -1) if layer.op == "Conv" or settings.get("transB") else (-1, channels, 1)
        return NormalizedLayer(layer, 1, weights, layout, (channels, 1), spread, bias, add)

    def add_bias(self, graph: Graph, found: NormalizedLayer, bias: Value, output: Value) -> None:
        layer = found.layer
        assert isinstance(bias.tensor, Tensor)
        if bias.tensor.size != found.output_channels[0]:  # It differs from place to place.
            layer.inputs = layer.inputs[:2] if layer.op != "Gemm" else layer.inputs
            layer.attributes |= {"beta": 0.0} if layer.op == "Gemm" else {}
            graph.add(Node("Add", [layer.output, bias], [output], name=output.name))
            return
        bias.tensor = bias.tensor.reshape((bias.tensor.size,))
        bias.type = bias.tensor.type
        layer.attributes.pop("beta", None)
        layer.op = "Gemm" if layer.op == "MatMul" else layer.op
        layer.inputs, layer.outputs = [*layer.inputs[:2], bias], [output]
