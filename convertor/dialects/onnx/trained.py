"""Guesses which stored tensors of an ONNX model were trained. The format itself does not say."""

from __future__ import annotations

import re

import numpy as np

from convertor.core.errors import ConvertorError
from convertor.dialects.onnx.cell import RECURRENT
from convertor.dialects.onnx.operators import data_inputs, traits_of
from convertor.ir import Array, Node, Tensor, Value, downstream

TRAINED = "convertor.trained"
"""The metadata of a stored value that settles the question: "true" or "false"."""

_LEARNING_RATE = "cntk.learning_rate"
_PYTORCH_KIND = "pkg.torch.export.graph_signature.InputSpec.kind"
_NAME_OF_WEIGHTS = re.compile(r"(weight|bias)$")
_NAME_OF_BUFFER = re.compile(r"(^|[./_])(mask|mean|std|var|variance|inv_freq|pe|(cos|sin)_cached)$")

# The positions at which layers take their weights.
_WEIGHTS = {
    **dict.fromkeys(("Conv", "ConvTranspose", "Einsum", "Gemm", "MatMul"), (0, 1, 2)),
    **dict.fromkeys(("BatchNormalization", "GroupNormalization", "LayerNormalization"), (1, 2)),
    **dict.fromkeys(("PRelu", "RMSNormalization"), (1,)),
    **dict.fromkeys(RECURRENT, (1, 2, 3, 7)),
}
# For each operator, the first input that is a setting or a statistic.
_FIRST_SETTING = {
    **dict.fromkeys(("OneHot", "Range", "Where"), 0),
    **dict.fromkeys(("CastLike", "Clip", "Div", "Dropout", "GridSample", "Pad", "Pow", "Resize", "Sub"), 1),
    **dict.fromkeys(("DequantizeLinear", "QuantizeLinear", "RotaryEmbedding", "Upsample"), 1),
    **dict.fromkeys(("Attention", "BatchNormalization"), 3),
}
# Attention masks use -1e4, -1e9 or -inf.
_MASK_VALUE = -1e4
_MOST_INSPECTED = 1 << 20


def looks_trained(value: Value, tensor: Tensor) -> bool:
    """Go by the exporter's metadata if there is any, and otherwise by the readers, the numbers and the name."""
    if not (tensor.dtype.is_float and tensor.size):
        return False
    if (stated := _stated(value)) is not None:
        return stated
    views = downstream([value], _is_view)
    uses = [use for view in views for use in view.uses if not _is_view(*use)]
    if uses and all(_is_setting(*use) for use in uses):
        return False
    if any(_is_start_state(*use) for use in uses) and not (_NAME_OF_WEIGHTS.search(value.name) or _varies(tensor)):
        return False
    if any(position in _WEIGHTS.get(node.op, ()) for node, position in uses):
        return tensor.size > _MOST_INSPECTED or bool(np.isfinite(tensor.numpy()).all())
    elements = tensor.numpy().flat[:_MOST_INSPECTED].astype(np.float64)
    if _is_mask(elements) or _NAME_OF_BUFFER.search(value.name):
        return False
    if _NAME_OF_WEIGHTS.search(value.name) or (tensor.shape and any(_adds_a_bias(node) for node, _ in uses)):
        return True
    if value.producer or tensor.size == 1:  # Exporters write the numbers of a formula as Constant nodes.
        return False
    is_expanded = any(view.producer and view.producer.op == "Expand" for view in views)
    if is_expanded or (uses and all(node.op in ("InstanceNormalization", *RECURRENT) for node, _ in uses)):
        return _varies(tensor)
    return True


def _varies(tensor: Tensor) -> bool:
    """Where nothing was learned, exporters put in all zeros or all ones."""
    elements = tensor.numpy().flat[:_MOST_INSPECTED]
    return bool(np.any(elements != elements[0]))


def _is_start_state(node: Node, position: int) -> bool:
    """In a loop that the exporter unrolled, the first step multiplies the state by stored weights."""
    if node.op in ("Gemm", "MatMul"):
        return position == 0 and _is_stored(node.operands[1])
    return node.op == "Loop" and position > 1


def _stated(value: Value) -> bool | None:
    if TRAINED in value.metadata:
        return value.metadata[TRAINED] == "true"
    if _PYTORCH_KIND in value.metadata:
        return value.metadata[_PYTORCH_KIND] == "PARAMETER"
    try:
        return float(value.metadata[_LEARNING_RATE]) > 0 if _LEARNING_RATE in value.metadata else None
    except ValueError:
        raise ConvertorError(f"{value.label!r}: its metadata {_LEARNING_RATE!r} is not a number") from None


def _is_view(node: Node, position: int) -> bool:
    """Whether the node passes on the elements of that input alone."""
    passes_on = node.op == "Cast" or (traits_of(node).moves_elements and len(data_inputs(node)) == 1)
    return passes_on and position == 0


def _is_setting(node: Node, position: int) -> bool:
    traits = traits_of(node)
    return traits.compares or traits.reads_only_type or position >= _FIRST_SETTING.get(node.op, position + 1)


def _is_mask(elements: Array) -> bool:
    """Whether the numbers are too large for weights, or are zeros and one other number."""
    if not _MASK_VALUE < elements.min() <= elements.max() < np.inf:
        return True
    others = elements[elements != 0]
    return 0 < len(others) < len(elements) and not np.ptp(others)


def _adds_a_bias(node: Node) -> bool:
    layers = [value.producer for value in node.operands if value.producer and value.producer.op in _WEIGHTS]
    return node.op == "Add" and any(_is_stored(each) for layer in layers for each in layer.operands)


def _is_stored(value: Value) -> bool:
    while value.producer and _is_view(value.producer, 0):
        value = value.producer.operands[0]
    return value.tensor is not None or (value.producer is not None and value.producer.op == "Constant")
