"""What the rules need to know of an ONNX value. A fact that is missing is a refusal."""

from __future__ import annotations

from convertor import ConvertorError, require
from convertor.ir import DType, Shape, Value

_TORCH_TYPES = {"float64", "float32", "float16", "bfloat16", "int64", "int32", "int16", "int8", "uint8", "bool"}


def torch_type(dtype: DType) -> str:
    require(dtype in _TORCH_TYPES, f"PyTorch cannot compute with {dtype}")
    return f"torch.{dtype}"


def dtype_of(value: Value) -> DType:
    if value.dtype is None:
        raise ConvertorError(f"{value.label!r} is not a tensor of a known type")
    return value.dtype


def dims(value: Value) -> Shape:
    if value.shape is None:
        raise ConvertorError(f"the rank of {value.label!r} is unknown")
    return value.shape


def rank(value: Value) -> int:
    return len(dims(value))


def least_rank(value: Value) -> int:
    """0 if the rank is unknown."""
    return value.rank or 0
