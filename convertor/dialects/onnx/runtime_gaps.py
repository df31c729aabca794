"""Works around the kernels that ONNX Runtime's CPU provider lacks."""

from __future__ import annotations

from convertor.dialects.onnx.builder import Builder
from convertor.errors import listing
from convertor.ir import DType, Graph, Model, Node, TensorType, Value
from convertor.report import Report

_NO_FLOAT64 = {
    *("Conv", "ConvTranspose", "AveragePool", "GlobalAveragePool", "GlobalMaxPool", "MaxUnpool", "MaxRoiPool", "LRN"),
    *("LSTM", "GRU", "RNN", "Hardmax", "OneHot", "Elu", "LeakyRelu", "Softplus"),
    *("Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Asinh", "Atanh"),
}
_DROPPED_AT_OPSET = {"MaxRoiPool": 22}


def bridge_runtime_gaps(model: Model, report: Report) -> None:
    """Compute in float32 where there is no float64 kernel. The values must know their element types."""
    narrowed = []
    for graph in list(model.graph.all_graphs()):
        for node in list(graph.nodes):
            if node.domain:
                continue
            if node.op in _NO_FLOAT64 and any(map(_is_float64, node.operands)):
                _compute_in_float32(graph, node)
                narrowed.append(f"{node.label!r} ({node.op})")
            if model.opsets.get("", 0) >= _DROPPED_AT_OPSET.get(node.op, float("inf")):
                report.warn(
                    f"ONNX Runtime has {node.op} only below opset {_DROPPED_AT_OPSET[node.op]}; use a lower --opset"
                )
    if narrowed:
        report.warn(f"computed in float32, since ONNX Runtime has no float64 kernel: {listing(narrowed)}")


def _is_float64(value: Value | None) -> bool:
    return value is not None and isinstance(value.type, TensorType) and value.type.dtype is DType.FLOAT64


def _compute_in_float32(graph: Graph, node: Node) -> None:
    b = Builder(graph)
    b.scope = node.label
    # Casts, not narrowed weights: the file keeps every bit.
    node.inputs = [b.Cast(value, to=DType.FLOAT32) if _is_float64(value) else value for value in node.inputs]
    wide = node.outputs
    node.outputs = [
        Value(f"{node.label}/float32", TensorType(DType.FLOAT32, None)) if _is_float64(value) else value
        for value in wide
    ]
    for narrow, value in zip(node.outputs, wide, strict=True):
        if narrow is not value and (cast := b.Cast(narrow, to=DType.FLOAT64).producer):
            cast.outputs = [value]
