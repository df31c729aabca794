"""What the rules need to know of an ONNX node and its values. A fact that is missing is a refusal."""

from __future__ import annotations

from convertor import ConvertorError
from convertor.ir import DType, Node, Shape, TensorType, Value

_TORCH_TYPES = {"float64", "float32", "float16", "bfloat16", "int64", "int32", "int16", "int8", "uint8", "bool"}


def require(condition: object, reason: str) -> None:
    if not condition:
        raise ConvertorError(reason)


def torch_type(dtype: DType) -> str:
    require(dtype in _TORCH_TYPES, f"PyTorch cannot compute with {dtype}")
    return f"torch.{dtype}"


def dtype_of(value: Value) -> DType:
    if not isinstance(value.type, TensorType) or value.type.dtype is None:
        raise ConvertorError(f"{value.label!r} is not a tensor of a known type")
    return value.type.dtype


def known_dims(value: Value) -> Shape | None:
    return value.type.shape if isinstance(value.type, TensorType) else None


def dims(value: Value) -> Shape:
    if (shape := known_dims(value)) is None:
        raise ConvertorError(f"the rank of {value.label!r} is unknown")
    return shape


def rank(value: Value) -> int:
    return len(dims(value))


def least_rank(value: Value) -> int:
    """0 if the rank is unknown."""
    return len(known_dims(value) or ())


def made_by(value: Value, op: str) -> Node | None:
    return value.producer if value.producer and value.producer.op == op else None


def optional(node: Node, position: int) -> Value | None:
    return node.inputs[position] if position < len(node.inputs) else None
