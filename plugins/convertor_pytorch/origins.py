"""Reads the stored tensors of an ONNX model, and decides which of them are trained."""

from __future__ import annotations

import numpy as np

from convertor.ir import Node, SparseTensor, Tensor, Value
from convertor_pytorch.stored import Origin

_LAYERS = {"BatchNormalization", "Conv", "ConvTranspose", "Gemm", "MatMul", "PRelu", "LayerNormalization"}
# For each operator, the first input that is a setting, a statistic or a starting value and not a weight.
_FIRST_SETTING = {
    **dict.fromkeys(("Expand", "Greater", "Less", "Equal", "Where"), 0),
    **dict.fromkeys(("Clip", "Div", "OneHot", "Pad", "Pow", "Resize", "Upsample"), 1),
    "BatchNormalization": 3,
}
_LARGEST_MASK = 1 << 22


def origin_of(value: Value) -> Origin | None:
    """The origin of an initializer, or of the output of a Constant node."""
    node = value.producer
    tensor = _constant(node) if node and node.op == "Constant" else value.tensor
    if tensor is None:
        return None
    if isinstance(tensor, SparseTensor):
        return Origin(Tensor(tensor.numpy()), value.name)
    stated = value.metadata.get("convertor.trained")
    trained = _looks_trained(value, tensor) if stated is None else stated == "true"
    return Origin(tensor, value.name, value.metadata.get("convertor.source", ""), trained and tensor.dtype.is_float)


def _constant(node: Node) -> Tensor | SparseTensor:
    ((name, content),) = node.attributes.items()
    if isinstance(content, Tensor | SparseTensor):
        return content
    return Tensor(np.array(content, np.float32 if "float" in name else np.int64 if "int" in name else object))


def _looks_trained(value: Value, tensor: Tensor) -> bool:
    """An ordinary ONNX file does not say what was trained."""
    readers = [node for node, position in value.uses if position < _FIRST_SETTING.get(node.op, position + 1)]
    if not tensor.dtype.is_float or not tensor.shape:
        return False
    if not readers:  # A learned token or first state is expanded too, but is not one number throughout.
        is_expanded = not value.producer and any(use.node.op == "Expand" for use in value.uses)
        return is_expanded and len(np.unique(tensor.numpy())) > 1
    if all(node.op == "InstanceNormalization" for node in readers):  # PyTorch exports ones and zeros if it has none.
        return not value.producer and not np.isin(tensor.numpy(), (0, 1)).all()
    if any(node.op in _LAYERS or _adds_a_bias(node) for node in readers):
        return tensor.size > _LARGEST_MASK or bool(np.isfinite(tensor.numpy()).all())
    is_start = all(node.op in ("LSTM", "GRU", "RNN") and value in node.inputs[5:7] for node in readers)
    if value.producer or tensor.size == 1 or (is_start and not tensor.numpy().any()):
        return False
    return tensor.size > _LARGEST_MASK or bool(np.isfinite(tensor.numpy()).all())


def _adds_a_bias(node: Node) -> bool:
    products = [value.producer for value in node.operands if value.producer and value.producer.op in _LAYERS]
    return node.op == "Add" and any(each.tensor for product in products for each in product.operands)
