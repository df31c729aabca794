"""Statistics of weights, taken a chunk at a time."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from convertor.ir import Array, DType, SparseTensor, Tensor

_CHUNK = 1 << 16


class Extent(NamedTuple):
    """The least and the greatest of a tensor's finite elements."""

    low: float
    high: float

    @property
    def magnitude(self) -> float:
        return max(-self.low, self.high)


class Loss(NamedTuple):
    """What rounding does to a tensor. `error` is the largest, relative to the tensor's largest magnitude."""

    error: float
    zeroed: int


@cache
def can_represent(wide: DType, narrow: DType) -> bool:
    """Whether the type `wide` represents every value of the type `narrow` exactly."""
    if wide is narrow or wide.bits <= narrow.bits:
        return wide is narrow
    return wide.bits >= 32 or wide is DType.BFLOAT16 or (wide.bits == 16 and narrow is not DType.FLOAT8_E8M0FNU)


def converted(tensor: Tensor | SparseTensor, dtype: DType) -> Tensor | SparseTensor:
    return tensor.astype(dtype) if isinstance(tensor, Tensor) else replace(tensor, values=tensor.values.astype(dtype))


def extent_of(tensor: Tensor | SparseTensor) -> Extent:
    low, high = np.inf, -np.inf
    for chunk in _chunks(tensor):
        finite = np.isfinite(chunk)
        numbers = chunk if finite.all() else chunk[finite]
        low, high = min(low, float(numbers.min(initial=np.inf))), max(high, float(numbers.max(initial=-np.inf)))
    return Extent(low, high) if low <= high else Extent(0.0, 0.0)


def loss_of(tensor: Tensor | SparseTensor, dtype: DType) -> Loss:
    error = magnitude = 0.0
    zeroed = 0
    with np.errstate(all="ignore"):
        for chunk in _chunks(tensor):
            rounded, finite = chunk.astype(dtype.numpy).astype(chunk.dtype), np.isfinite(chunk)
            error = max(error, float(np.abs(rounded - chunk).max(initial=0, where=finite)))
            magnitude = max(magnitude, float(np.abs(chunk).max(initial=0, where=finite)))
            zeroed += int(np.count_nonzero(chunk) - np.count_nonzero(rounded))
    return Loss(error and error / magnitude, zeroed)


def rounding_error(tensor: Tensor | SparseTensor, dtype: DType, offset: float) -> float:
    """The largest error of an element, relative to that element plus `offset`."""
    with np.errstate(all="ignore"):
        errors = (np.abs((chunk.astype(dtype.numpy) - chunk) / (chunk + offset)) for chunk in _chunks(tensor))
        return max((float(each.max(initial=0, where=~np.isnan(each))) for each in errors), default=0.0)


def _chunks(tensor: Tensor | SparseTensor) -> Iterator[Array]:
    array = (tensor if isinstance(tensor, Tensor) else tensor.values).numpy()
    wide = np.float64 if tensor.dtype is DType.FLOAT64 else np.float32
    for chunk in np.nditer(array, ["external_loop", "buffered", "zerosize_ok"], buffersize=_CHUNK):
        yield np.asarray(chunk, wide)
