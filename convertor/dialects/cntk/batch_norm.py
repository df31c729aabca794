"""The batch normalizations of a `cntk` model."""

from __future__ import annotations

from convertor.core.report import Report
from convertor.dialects.batch_norm import BatchNorms, NormalizedLayer
from convertor.dialects.cntk.binding import operator_of
from convertor.dialects.cntk.inference import infer_types
from convertor.dialects.cntk.operators.convolution import Convolution
from convertor.dialects.cntk.shapes import size_of, trimmed
from convertor.ir import Graph, Model, Node, Tensor, Value


class CntkBatchNorms(BatchNorms):
    def __init__(self, model: Model, report: Report) -> None:
        super().__init__(model, report)
        infer_types(model.graph)

    def stored(self, value: Value) -> Tensor | None:
        return value.tensor if isinstance(value.tensor, Tensor) else None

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
            spread = tuple(size for size in result.dims if isinstance(size, int))
        elif sample[0] == channels:
            spread = (1,) * (len(result.dims) - len(sample)) + (channels,) + (1,) * (len(sample) - 1)
        else:
            return None
        layout = _layout(layer, weights, channels)
        return layout and NormalizedLayer(layer, 0, weights, layout, (channels, 1), spread, bias, add)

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
