"""Softmax, Gemm, normalization, dropout and other layers whose definition changed."""

from __future__ import annotations

import numpy as np

from convertor.core.errors import require
from convertor.dialects.onnx.opsets.editor import Editor
from convertor.dialects.onnx.opsets.rules.legacy import is_per_channel
from convertor.dialects.onnx.opsets.table import Result, down, up
from convertor.dialects.onnx.types import dtype_of
from convertor.ir import DType, Node

_SOFTMAXES = "Hardmax LogSoftmax Softmax"


@down(13, _SOFTMAXES)
def softmax_of_last_axis(b: Editor, node: Node) -> Result:
    """Before opset 13, the axis and all those after it count as one."""
    x, axis = node.operands[0], node.attributes.get("axis", -1)
    if axis == -1 or set(b.shape(x)[b.axis(axis, x) + 1 :]) <= {1}:
        node.attributes["axis"] = axis
        return None
    order = list(range(b.rank(x)))
    order[axis], order[-1] = order[-1], order[axis]
    return b.transpose(b.node(node.op, b.transpose(x, order), axis=-1)[0], order)


@up(13, _SOFTMAXES)
def softmax_of_later_axes(b: Editor, node: Node) -> Result:
    x, axis = node.operands[0], node.attributes.setdefault("axis", 1)
    if axis == -1:
        return None
    if x.rank is None:
        return b.Reshape(b.node(node.op, b.Flatten(x, axis=axis), axis=-1)[0], b.Shape(x))
    axis = b.axis(axis, x)
    longer = [each for each, size in enumerate(b.shape(x)) if each >= axis and size != 1]
    if len(longer) < 2:
        node.attributes["axis"] = longer[0] if longer else axis
        return None
    sizes = b.shape(x)[axis:]
    shape = [*[0] * axis, *sizes] if all(isinstance(size, int) for size in sizes) else b.Shape(x)
    return b.Reshape(b.node(node.op, b.Reshape(x, [0] * axis + [-1]), axis=-1)[0], shape)


@down(29, "Gemm")
def gemm_of_any_rank(b: Editor, node: Node) -> Result:
    (x, y, *bias), settings, rank = node.operands, node.attributes, b.rank(node.operands[0])
    if rank == 2:
        return None
    if settings.get("transA") and rank > 1:
        x = b.transpose(x, [*range(rank - 2), rank - 1, rank - 2])
    product = b.MatMul(x, b.transpose(y, [1, 0]) if settings.get("transB") else y)
    alpha, beta = settings.get("alpha", 1), settings.get("beta", 1)
    require(b.dtype(x).is_float or (alpha, beta) == (1, 1), "it scales integers")
    product = product if alpha == 1 else b.Mul(product, alpha)
    return b.Add(product, bias[0] if beta == 1 else b.Mul(bias[0], beta)) if bias and beta else product


@down(11, "Gemm")
def gemm_with_bias(b: Editor, node: Node) -> Result:
    if node.input(2) is None:
        node.inputs = [*node.inputs[:2], b.constant([0], b.dtype(node.operands[0]))]
    return None


@up(9, "BatchNormalization")
def batch_norm_per_element(b: Editor, node: Node) -> Result:
    x, scale, bias, mean, variance = node.operands
    if node.attributes.pop("spatial", 1) or is_per_channel(b, scale, x):
        return None
    require(len(node.results) == 1, "it is in training mode")
    sample = b.Shape(x, start=1)
    scale, bias, mean, variance = (b.Reshape(each, sample) for each in (scale, bias, mean, variance))
    deviation = b.Sqrt(b.Add(variance, node.attributes.get("epsilon", 1e-5)))
    return b.Add(b.Mul(b.Sub(x, mean), b.Div(scale, deviation)), bias)


@down(14, "BatchNormalization")
@up(14, "BatchNormalization")
def batch_norm_for_inference(b: Editor, node: Node) -> Result:
    require(len(node.results) == 1 and not node.attributes.get("training_mode"), "it is in training mode")
    node.outputs = node.results
    return None


@down(17, "LayerNormalization")
def layer_norm(b: Editor, node: Node) -> Result:
    """ONNX's own function takes the variance as a difference of means, which cancels for inputs far from 0."""
    x, scale, *bias = node.operands
    axes = list(range(b.axis(node.attributes.get("axis", -1), x), b.rank(x)))
    stash = dtype_of(node.attributes.get("stash_type", 1))
    wide = b.cast(x, DType.FLOAT64 if b.dtype(x) is DType.FLOAT64 else stash)
    mean = b.ReduceMean(wide, axes)
    centred = b.Sub(wide, mean)
    deviation = b.Sqrt(b.Add(b.ReduceMean(b.Mul(centred, centred), axes), node.attributes.get("epsilon", 1e-5)))
    result = b.Mul(b.cast(b.Div(centred, deviation), b.dtype(x)), scale)
    return [b.Add(result, *bias) if bias else result, b.cast(mean, stash), b.cast(b.Reciprocal(deviation), stash)]


@up(21, "GroupNormalization")
def scale_for_each_channel(b: Editor, node: Node) -> Result:
    x, groups = node.operands[0], node.attributes["num_groups"]
    shape = b.vector(groups, b.Div(b.size(x, 1), groups))
    node.inputs = [x, *(b.Reshape(b.Expand(b.Unsqueeze(each, [1]), shape), [-1]) for each in node.operands[1:])]
    return None


@down(12, "Dropout")
def dropout_for_inference(b: Editor, node: Node) -> Result:
    require(not b.facts.argument(node, "training_mode", False), "it is in training mode")
    if _has_mask(b, node):  # Outside training it is all ones, which older runtimes do not write.
        return [node.inputs[0], b.Expand(np.array(True), b.Shape(node.inputs[0]))]
    ratio = (given := node.input(1)) and b.facts.stored(given)
    node.inputs = node.inputs[:1]
    node.attributes = {"ratio": float(ratio.numpy().item())} if ratio else {}
    return None


@up(12, "Dropout")
def dropout_ratio_to_input(b: Editor, node: Node) -> Result:
    node.inputs = [node.inputs[0], b.constant(np.float32(node.attributes.pop("ratio", 0.5)))]
    return None


@down(10, "Dropout")
@up(10, "Dropout")
def dropout_without_mask(b: Editor, node: Node) -> Result:
    require(not _has_mask(b, node), "its mask changed its element type")
    node.outputs = node.outputs[:1]
    return None


def _has_mask(b: Editor, node: Node) -> bool:
    return any(value and (value.uses or value in b.roots) for value in node.outputs[1:])


@up(13, "MeanVarianceNormalization")
@up(29, "MeanVarianceNormalization")
def state_axes(b: Editor, node: Node) -> Result:
    node.attributes.setdefault("axes", (0, 2, 3))  # ONNX's shape inference fails on the default.
    return None


@up(24, "Attention")
@up(25, "Attention")
def attention_as_it_is(b: Editor, node: Node) -> Result:
    """These versions only added to it. Going down, the function that defines it also serves for what they added."""
    return None


@down(11, "TopK")
def largest_only(b: Editor, node: Node) -> Result:
    x = node.operands[0]
    node.attributes.pop("sorted", None)
    node.attributes["axis"] = axis = b.axis(node.attributes.get("axis", -1), x)
    if node.attributes.get("largest", 1):
        return None
    require(b.dtype(x).is_float, "it finds the smallest integers")
    values, indices = b.node("TopK", b.Neg(x), node.inputs[1], outputs=2, axis=axis)
    return [b.Neg(values), indices]


@down(11, "DepthToSpace")
def pixel_shuffle(b: Editor, node: Node) -> Result:
    if node.attributes.get("mode", "DCR") == "DCR":
        return None
    x, block = node.operands[0], node.attributes["blocksize"]
    split = b.Reshape(x, b.vector(0, -1, block * block, b.size(x, 2), b.size(x, 3)))
    return b.DepthToSpace(b.Reshape(b.transpose(split, [0, 2, 1, 3, 4]), b.Shape(x)), blocksize=block)


@down(10, "ThresholdedRelu")
def thresholded(b: Editor, node: Node) -> Result:
    x = node.operands[0]
    return b.Where(b.Greater(x, node.attributes.get("alpha", 1.0)), x, 0)
