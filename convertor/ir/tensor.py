"""Constant data. A tensor is immutable, and stays a view of its file until something computes on it."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from convertor.ir.types import Array, DType, TensorType, dense_type


class Tensor:
    """An array with an element type and a shape, made from a NumPy array without copying it."""

    __slots__ = ("_load", "_packed", "dtype", "private", "shape")

    def __init__(self, array: Array) -> None:
        view = np.asarray(array).view()
        view.flags.writeable = False
        self._fill(DType.of(view.dtype), view.shape, lambda: view)

    def _fill(self, dtype: DType, shape: tuple[int, ...], load: Callable[[], Array]) -> None:
        self.dtype = dtype
        self.shape = tuple(shape)
        self.private: dict[str, Any] = {}
        self._load = load
        self._packed: memoryview | None = None

    @classmethod
    def lazy(cls, dtype: DType, shape: tuple[int, ...], load: Callable[[], Array]) -> Tensor:
        """A tensor that calls `load` whenever its elements are needed, and so holds no memory in between."""
        tensor = cls.__new__(cls)
        tensor._fill(dtype, shape, load)
        return tensor

    @classmethod
    def from_buffer(cls, dtype: DType, shape: tuple[int, ...], buffer: memoryview | bytes) -> Tensor:
        """A view of little-endian, row-major elements. Those below 8 bits are packed, lowest bits first."""
        data, count = memoryview(buffer), math.prod(shape)
        tensor = cls.lazy(dtype, shape, lambda: _unpack(data, dtype, count))
        if dtype is DType.STRING or data.nbytes != tensor.nbytes:
            raise ValueError(f"{data.nbytes} bytes do not hold {tensor.type}")
        tensor._packed = data
        return tensor

    @property
    def type(self) -> TensorType:
        return dense_type(self.dtype, self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        if not (bits := self.dtype.bits):  # Strings
            return sum(map(len, self.numpy().flat))
        return (math.prod(self.shape) * bits + 7) // 8

    def numpy(self) -> Array:
        """The elements, not to be written to. Strings are `bytes` objects."""
        return self._load().reshape(self.shape)

    def buffer(self) -> memoryview:
        """The elements as `from_buffer` takes them; a copy only if they are stored in another layout."""
        if self._packed is not None:
            return self._packed
        elements = np.ascontiguousarray(self.numpy(), self.dtype.numpy).reshape(-1).view(np.uint8)
        if self.dtype.bits < 8:
            bits = np.unpackbits(elements[:, None], axis=1, count=self.dtype.bits, bitorder="little")
            elements = np.packbits(bits, bitorder="little")
        return elements.data

    def reshape(self, shape: tuple[int, ...]) -> Tensor:
        if math.prod(shape) != self.size:
            raise ValueError(f"cannot reshape {self.shape} to {shape}")
        tensor = Tensor.lazy(self.dtype, shape, self._load)
        tensor._packed = self._packed
        return tensor

    def astype(self, dtype: DType) -> Tensor:
        if dtype is self.dtype:
            return self

        def converted() -> Array:
            with np.errstate(all="ignore"):  # What is out of range becomes infinite, as in any runtime's cast.
                return self._load().astype(dtype.numpy)

        return Tensor.lazy(dtype, self.shape, converted)

    def to_dense(self) -> Tensor:
        """Itself, for code that may hold a `SparseTensor` instead."""
        return self

    def __repr__(self) -> str:
        return f"Tensor({self.type})"


def _unpack(data: memoryview, dtype: DType, count: int) -> Array:
    if dtype.bits >= 8:
        return np.frombuffer(data, dtype.numpy)
    bits = np.unpackbits(np.frombuffer(data, np.uint8), count=count * dtype.bits, bitorder="little")
    return np.packbits(bits.reshape(count, dtype.bits), axis=1, bitorder="little").view(dtype.numpy)


@dataclass(frozen=True, slots=True, eq=False)
class SparseTensor:
    """The nonzero `values` of an array, and their `indices`: flat ones, or a row of coordinates for each."""

    values: Tensor
    indices: Tensor
    shape: tuple[int, ...]

    @property
    def dtype(self) -> DType:
        return self.values.dtype

    @property
    def type(self) -> TensorType:
        return TensorType(self.dtype, self.shape, sparse=True)

    @property
    def nbytes(self) -> int:
        return self.values.nbytes + self.indices.nbytes

    def numpy(self) -> Array:
        """The dense array."""
        dense, indices = np.zeros(self.shape, self.dtype.numpy), self.indices.numpy()
        dense.flat[indices if indices.ndim == 1 else np.ravel_multi_index(indices.T, self.shape)] = self.values.numpy()
        return dense

    def to_dense(self) -> Tensor:
        """The dense tensor, whose elements are computed when they are needed."""
        return Tensor.lazy(self.dtype, self.shape, self.numpy)
