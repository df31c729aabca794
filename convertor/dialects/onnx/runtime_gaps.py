"""The kernels that ONNX Runtime's CPU provider lacks, as of version 1.32."""

from __future__ import annotations

import math

from convertor.core.report import Report
from convertor.dialects.onnx.types import code_of
from convertor.dialects.precision import float_of, is_cast
from convertor.ir import DType, Model, Node, downstream

_NEVER_FLOAT64 = """Acos Acosh Asin Asinh Atan Atanh Attention AveragePool Col2Im Conv ConvTranspose Cosh Det Elu Erf
    GeGLU Gelu GlobalAveragePool GlobalLpPool GlobalMaxPool GroupNormalization GRU Hardmax HardSigmoid HardSwish
    InstanceNormalization LeakyRelu LpPool LRN LSTM MaxRoiPool MaxUnpool Mean MeanVarianceNormalization MelWeightMatrix
    Mish Multinomial NonZero OneHot PRelu Resize RNN Selu Sinh Softplus Softsign Tan ThresholdedRelu Upsample"""
_FLOAT64_FROM_OPSET = {"Clip": 12, "GridSample": 20, "Max": 8, "MaxPool": 8, "Min": 8}
NO_FLOAT64 = dict.fromkeys(_NEVER_FLOAT64.split(), math.inf) | _FLOAT64_FROM_OPSET
# ONNX Runtime casts around other float16 nodes by itself.
_NO_FLOAT16 = {
    *("BlackmanWindow", "HammingWindow", "HannWindow", "MelWeightMatrix"),
    *("EyeLike", "RandomNormal", "RandomUniform"),
    *("MeanVarianceNormalization", "Mish", "Softplus"),  # It would expand these into formulas that overflow.
}
_DROPPED_AT_OPSET = {"MaxRoiPool": 22, "RandomNormalLike": 22, "RandomUniformLike": 22}


def without_kernel(node: Node, opset: int) -> frozenset[DType]:
    """The types in which the node cannot run."""
    reduces = node.op in ("ScatterElements", "ScatterND") and node.attributes.get("reduction", "none") != "none"
    lacking = {DType.FLOAT64: opset < NO_FLOAT64.get(node.op, 0), DType.FLOAT16: reduces or node.op in _NO_FLOAT16}
    return frozenset(dtype for dtype, lacks in lacking.items() if lacks)


def may_lack_kernels(model: Model) -> bool:
    """Whether float64 or float16 can reach an operator that cannot run in it. This needs no type inference."""
    graphs, opset = list(model.graph.all_graphs()), model.opsets.get("", 0)
    nodes = [node for graph in graphs for node in graph.nodes]
    leaves = [value for graph in graphs for value in (*graph.inputs, *graph.parameters, *graph.outputs)]
    if any(float_of(value.type) is DType.FLOAT16 for value in leaves) and any(
        DType.FLOAT16 in without_kernel(node, opset) for node in nodes
    ):
        return True
    if not any(node.op in NO_FLOAT64 for node in nodes):
        return False
    sources = [value for value in leaves if float_of(value.type) is DType.FLOAT64]
    sources += [value for node in nodes if _makes_float64(node) for value in node.results]
    returned = {value for graph in graphs[1:] for value in graph.outputs}
    reached = downstream(sources, lambda node, _: not is_cast(node) and node.op not in ("Shape", "Size"))
    return any(value in returned or any(node.op in NO_FLOAT64 for node in value.readers) for value in reached)


def _makes_float64(node: Node) -> bool:
    stated = node.attributes.get("to", node.attributes.get("dtype"))
    return stated == code_of(DType.FLOAT64) or getattr(node.attributes.get("value"), "dtype", None) is DType.FLOAT64


def warn_of_dropped_operators(model: Model, report: Report) -> None:
    for node in model.graph.all_nodes():
        if not node.domain and model.opsets.get("", 0) >= _DROPPED_AT_OPSET.get(node.op, math.inf):
            report.warn(
                f"ONNX Runtime has {node.op} only below opset {_DROPPED_AT_OPSET[node.op]}; use a lower --opset"
            )
