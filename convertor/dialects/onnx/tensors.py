"""Tensors, to and from their messages. The data of a large one stays outside its message."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping

import numpy as np
from onnx import SparseTensorProto, TensorProto, numpy_helper

from convertor.core.errors import ConvertorError
from convertor.dialects.onnx.fields import PRIVATE, read_entries, text
from convertor.dialects.onnx.types import code_of, dtype_of
from convertor.ir import DType, SparseTensor, Tensor

ExternalData = Callable[[Mapping[str, str], int], memoryview]
"""Finds a tensor's bytes, given its `external_data` entries and the number of bytes that it needs."""

_INLINE_BYTES = 1024
# Shape inference, ONNX Runtime's too, reads vectors of integers, and fails on those that are external.
_INLINE_INDEX_BYTES = 1 << 26
_MAX_RANK = 64  # NumPy's


def read_tensor(message: TensorProto, external: ExternalData) -> Tensor:
    try:
        tensor = _read_elements(message, external)
    except ValueError as error:
        raise ConvertorError(f"tensor {message.name!r}: {error}") from error
    except ConvertorError as error:
        error.message = f"tensor {message.name!r}: {error.message}"
        raise
    if message.name or message.doc_string or message.metadata_props:
        rest = tensor.private[PRIVATE] = TensorProto(metadata_props=message.metadata_props)
        for field in ("name", "doc_string"):
            if content := getattr(message, field):
                setattr(rest, field, text(content))
    return tensor


def _read_elements(message: TensorProto, external: ExternalData) -> Tensor:
    dtype, shape = dtype_of(message.data_type), _read_shape(message)
    if message.HasField("segment"):
        raise ConvertorError("it is one segment of a larger tensor, which is not supported")
    if dtype is DType.STRING:
        return Tensor(np.array(list(message.string_data), object).reshape(shape))
    size = (math.prod(shape) * dtype.bits + 7) // 8
    if message.data_location == TensorProto.EXTERNAL:
        return Tensor.from_buffer(dtype, shape, external(read_entries(message.external_data), size))
    if message.HasField("raw_data"):
        return Tensor.from_buffer(dtype, shape, message.raw_data)
    if dtype.bits in (2, 4):  # Each number of the field is a byte of packed elements.
        return Tensor.from_buffer(dtype, shape, np.array(message.int32_data, np.int32).astype(np.uint8).data)
    return Tensor(numpy_helper.to_array(message))


def _read_shape(message: TensorProto | SparseTensorProto) -> tuple[int, ...]:
    shape = tuple(message.dims)
    if len(shape) > _MAX_RANK or min(shape, default=0) < 0 or math.prod(filter(None, shape)) >= 1 << 58:
        raise ConvertorError(f"{list(shape[:_MAX_RANK])} is no possible shape")
    return shape


def read_sparse_tensor(message: SparseTensorProto, external: ExternalData) -> SparseTensor:
    values = read_tensor(message.values, external)
    if message.HasField("indices"):
        return SparseTensor(values, read_tensor(message.indices, external), _read_shape(message))
    return SparseTensor(values, Tensor(np.zeros(0, np.int64)), _read_shape(message))


def write_tensor(tensor: Tensor, message: TensorProto, left_out: dict[str, Tensor] | None = None) -> None:
    """Fill in the message. A large tensor becomes external data and is added to `left_out`, if that is given."""
    if PRIVATE in tensor.private:
        message.MergeFrom(tensor.private[PRIVATE])
    message.data_type = code_of(tensor.dtype)
    message.dims.extend(tensor.shape)
    if tensor.dtype is DType.STRING:
        message.string_data.extend(each.encode() if isinstance(each, str) else each for each in tensor.numpy().flat)
    elif left_out is not None and _is_large(tensor):
        # ONNX's checker takes a location that starts with # for data in memory, and looks for no file.
        location = f"#{len(left_out)}"
        left_out[location] = tensor
        message.data_location = TensorProto.EXTERNAL
        message.external_data.add(key="location", value=location)
    else:
        message.raw_data = bytes(tensor.buffer())


def _is_large(tensor: Tensor) -> bool:
    indexes = tensor.dtype in (DType.INT32, DType.INT64) and len(tensor.shape) <= 1
    return tensor.nbytes > (_INLINE_INDEX_BYTES if indexes else _INLINE_BYTES)


def write_sparse_tensor(tensor: SparseTensor, message: SparseTensorProto) -> None:
    write_tensor(tensor.values, message.values)
    write_tensor(tensor.indices, message.indices)
    message.dims.extend(tensor.shape)
