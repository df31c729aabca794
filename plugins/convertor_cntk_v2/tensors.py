"""Tensors as a v2 file stores them. Those that are read stay views of the file."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from convertor import ConvertorError
from convertor.ir import Array, DType, Tensor
from convertor_cntk_v2.encoder import varint
from convertor_cntk_v2.wire import StoredArray

ELEMENT_TYPES = {1: DType.FLOAT32, 2: DType.FLOAT64, 4: DType.FLOAT16, 5: DType.INT8, 6: DType.INT16}
TYPE_CODES = {dtype: code for code, dtype in ELEMENT_TYPES.items()}
_STORED_BYTES = {DType.FLOAT32: 4, DType.FLOAT64: 8, DType.FLOAT16: 4, DType.INT8: 1}
_LARGEST_SIZE = 2**48
_CHUNK = 1 << 22


class TensorSource:
    """Makes the tensors of one file. In a framed file they lie back to back in `trailer`, so ask in file order."""

    def __init__(self, trailer: memoryview | None) -> None:
        self._trailer = trailer

    def take(self, stored: StoredArray, owner: str) -> Tensor:
        if self._trailer is None:
            return inline_tensor(stored, owner)
        dtype = _checked_type(stored, owner)
        if dtype is DType.INT16:
            raise ConvertorError(f"{owner}: CNTK saved only half of each int16 tensor in files over 2 GB")
        size = math.prod(stored.shape) * _STORED_BYTES[dtype]
        if size > len(self._trailer):
            raise ConvertorError(f"{owner} needs {size} bytes, but {len(self._trailer)} remain; is the file truncated?")
        elements, self._trailer = self._trailer[:size], self._trailer[size:]
        if dtype is DType.FLOAT16:  # The upper two bytes of each element are junk.
            return Tensor.lazy(dtype, stored.shape, lambda: np.frombuffer(elements, "<f2")[::2].copy())
        return Tensor.from_buffer(dtype, stored.shape, elements)

    def finish(self) -> None:
        if self._trailer:
            raise ConvertorError(f"its last {len(self._trailer)} bytes belong to no parameter; the file is damaged")


def inline_tensor(stored: StoredArray, owner: str) -> Tensor:
    """The tensor whose elements are in its own message."""
    dtype, shape, elements = _checked_type(stored, owner), stored.shape, stored.elements
    if dtype is DType.INT16:
        fits = _holds_varints(elements, math.prod(shape))
    else:
        fits = len(elements) == math.prod(shape) * _STORED_BYTES[dtype]
    if not fits:
        raise ConvertorError(f"{owner}: {len(elements)} bytes do not hold {dtype}{list(shape)}; the file is damaged")
    if dtype is DType.INT16:
        return Tensor.lazy(dtype, shape, lambda: _zigzag_varints(elements))
    if dtype is DType.FLOAT16:  # Stored widened.
        return Tensor.from_buffer(DType.FLOAT32, shape, elements).astype(dtype)
    return Tensor.from_buffer(dtype, shape, elements)


def stored_length(tensor: Tensor) -> int:
    """The number of bytes in `stored_elements`."""
    if tensor.dtype is DType.INT16:
        return sum(map(len, stored_elements(tensor, False)))
    return tensor.size * _STORED_BYTES[tensor.dtype]


def stored_elements(tensor: Tensor, is_framed: bool) -> Iterator[bytes | memoryview]:
    """The tensor's elements as they go into a file, in pieces."""
    if tensor.dtype not in (DType.FLOAT16, DType.INT16):
        yield tensor.buffer()
        return
    if is_framed and tensor.dtype is DType.INT16:
        raise ConvertorError("CNTK cannot load int16 tensors from a file over 2 GB")
    elements = tensor.numpy().reshape(-1)
    for start in range(0, len(elements), _CHUNK):
        chunk = elements[start : start + _CHUNK]
        if tensor.dtype is DType.INT16:
            yield b"".join(varint(number << 1 ^ number >> 15) for number in chunk.tolist())
        else:
            yield (chunk.view("<u2").astype("<u4") if is_framed else chunk.astype("<f4")).tobytes()


def _checked_type(stored: StoredArray, owner: str) -> DType:
    if stored.storage:
        raise ConvertorError(f"{owner}: its tensor is sparse, and the format has no place for the indices")
    if stored.element_type not in ELEMENT_TYPES:
        raise ConvertorError(f"{owner}: its tensor has the unknown element type {stored.element_type}")
    if min(stored.shape, default=0) < 0 or math.prod(filter(None, stored.shape)) > _LARGEST_SIZE:
        raise ConvertorError(f"{owner}: its tensor cannot have the shape {list(stored.shape)}")
    return ELEMENT_TYPES[stored.element_type]


def _holds_varints(elements: memoryview, count: int) -> bool:
    ends = np.frombuffer(elements, np.uint8) < 0x80
    return int(np.count_nonzero(ends)) == count and bool(ends[-1:].all())


def _zigzag_varints(elements: memoryview) -> Array:
    data = np.frombuffer(elements, np.uint8)
    ends = np.flatnonzero(data < 0x80)
    lengths = np.diff(ends, prepend=-1)
    numbers = np.zeros(len(ends), np.int32)
    for place in range(3):  # 16 bits take at most three bytes.
        reach = lengths > place
        numbers[reach] |= (data[(ends - lengths + 1)[reach] + place] & 0x7F).astype(np.int32) << 7 * place
    return ((numbers >> 1) ^ -(numbers & 1)).astype(np.int16)
