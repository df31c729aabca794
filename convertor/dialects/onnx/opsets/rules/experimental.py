"""The experimental operators that ONNX 1.5 removed. Files from CNTK and Core ML still hold them."""

from __future__ import annotations

from convertor.core.errors import require
from convertor.dialects.onnx.builder import SLICE_END
from convertor.dialects.onnx.opsets.editor import Editor
from convertor.dialects.onnx.opsets.rules.ranges import along
from convertor.dialects.onnx.opsets.table import EXPERIMENTAL, Result, up
from convertor.dialects.onnx.types import dtype_of
from convertor.ir import Node


@up(EXPERIMENTAL, "ImageScaler Scale")
def scale(b: Editor, node: Node) -> Result:
    x, bias = node.operands[0], node.attributes.get("bias")
    scaled = b.Mul(x, node.attributes.get("scale", 1.0))
    return b.Add(scaled, along(b, b.constant(bias, b.dtype(x)), 2)) if bias else scaled


@up(EXPERIMENTAL, "Affine")
def affine(b: Editor, node: Node) -> Result:
    return b.Add(b.Mul(node.inputs[0], node.attributes.get("alpha", 1.0)), node.attributes.get("beta", 0.0))


@up(EXPERIMENTAL, "ParametricSoftplus ScaledTanh")
def scaled_activation(b: Editor, node: Node) -> Result:
    function = b.Tanh if node.op == "ScaledTanh" else b.Softplus
    return b.Mul(function(b.Mul(node.inputs[0], node.attributes.get("beta", 1.0))), node.attributes.get("alpha", 1.0))


@up(EXPERIMENTAL, "ThresholdedRelu")
def thresholded(b: Editor, node: Node) -> Result:
    return b.ThresholdedRelu(node.inputs[0], **node.attributes)


@up(EXPERIMENTAL, "ConstantFill")
def fill(b: Editor, node: Node) -> Result:
    settings, x = node.attributes, node.input(0)
    sizes = settings.get("shape", ()) if x is None else x if settings.get("input_as_shape") else b.Shape(x)
    number = b.constant(settings.get("value", 0), dtype_of(settings.get("dtype", 1)))
    return b.Expand(number, b.sizes(sizes, settings.get("extra_shape", ())))


@up(EXPERIMENTAL, "Crop")
def crop(b: Editor, node: Node) -> Result:
    border, size = node.attributes.get("border", ()), node.attributes.get("scale")
    require(len(border) == 4 and len(size or (0, 0)) == 2, "its border or scale has the wrong length")
    left, top, right, bottom = border
    ends = [top + size[0], left + size[1]] if size else [-bottom or SLICE_END, -right or SLICE_END]
    return b.Slice(node.inputs[0], [top, left], ends, [2, 3])


@up(EXPERIMENTAL, "DynamicSlice")
def dynamic_slice(b: Editor, node: Node) -> Result:
    return b.Slice(*node.inputs[:3], node.input(3))


@up(EXPERIMENTAL, "MeanVarianceNormalization")
def normalize(b: Editor, node: Node) -> Result:
    x, settings = node.operands[0], node.attributes
    axes = settings.get("axes") or [0, *range(1 if settings.get("across_channels") else 2, b.rank(x))]
    centred = b.Sub(x, b.ReduceMean(x, axes))
    if not settings.get("normalize_variance", 1):
        return centred
    return b.Div(centred, b.Add(b.Sqrt(b.ReduceMean(b.Mul(centred, centred), axes)), 1e-9))
