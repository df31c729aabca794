"""Decides which ONNX initializers become trainable CNTK parameters, and keeps them so."""

from __future__ import annotations

import re

from convertor.dialects.cntk.training import LEARNING_RATE, training_setting
from convertor.dialects.onnx.inference import constant_of
from convertor.ir import Graph, Tensor, Value
from convertor.translate.to_cntk.limits import require_small_when_dense
from convertor.translate.to_cntk.operand import Operand
from convertor.translate.to_cntk.translator import Translator

_PYTORCH_KIND = "pkg.torch.export.graph_signature.InputSpec.kind"
_NAME_OF_WEIGHTS = re.compile(r"(weight|bias)$")
# Attention masks use -1e4, -1e9 or -inf; no trained weight is that large.
_MASK_VALUE = -1e4


def parameter_operand(value: Value, graph: Graph) -> Operand | None:
    tensor = constant_of(value, graph)
    if tensor is None:
        return None
    require_small_when_dense(value.tensor)
    return Operand(tensor, tensor.shape, tensor.dtype, name=value.label, trainable=_is_trainable(value, tensor))


def _is_trainable(value: Value, tensor: Tensor) -> bool:
    """ONNX does not say. Use the exporter's metadata if there is any, and otherwise the size and the name."""
    if not (tensor.dtype.is_float and tensor.size):
        return False
    elements = tensor.numpy()
    if not _MASK_VALUE < float(elements.min()) <= float(elements.max()) < float("inf"):
        return False
    if _PYTORCH_KIND in value.metadata:
        return value.metadata[_PYTORCH_KIND] == "PARAMETER"
    is_bias = any((use.node.op, use.position) in (("Gemm", 2), ("Conv", 2), ("ConvTranspose", 2)) for use in value.uses)
    guess = tensor.size > 1 or is_bias or _NAME_OF_WEIGHTS.search(value.name) is not None
    return training_setting(value, LEARNING_RATE, guess) > 0


def tie_transposed_weights(b: Translator) -> None:
    """Weights that are used both as they are and transposed, such as tied embeddings, stay one parameter."""
    for (tensor, shape, order), transposed in b.transposed.items():
        for dtype in (tensor.dtype, b.dtype):
            original, twin = b.weights.get((tensor, dtype)), b.weights.get((transposed, dtype))
            if original and twin and original.uses and twin.uses:
                value = b.add("TransposeDimensions", b.reshape(original, shape), permutation=order)
                b.graph.replace({twin: b.reshape(value, tuple(twin.tensor.shape if twin.tensor else ()))})
