"""Element types and the types of values. Shapes are row-major, as in NumPy."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import StrEnum
from functools import cache, cached_property, lru_cache
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
Dim: TypeAlias = int | str | None
"""A size: fixed, symbolic (equal names are equal sizes) or unknown."""
Shape: TypeAlias = tuple[Dim, ...]

DEFAULT_SEQUENCE_AXIS = "time"


class DType(StrEnum):
    """An element type, named as NumPy or ml_dtypes names it."""

    FLOAT64 = "float64"
    FLOAT32 = "float32"
    FLOAT16 = "float16"
    BFLOAT16 = "bfloat16"
    FLOAT8_E4M3FN = "float8_e4m3fn"
    FLOAT8_E4M3FNUZ = "float8_e4m3fnuz"
    FLOAT8_E5M2 = "float8_e5m2"
    FLOAT8_E5M2FNUZ = "float8_e5m2fnuz"
    FLOAT8_E8M0FNU = "float8_e8m0fnu"
    FLOAT6_E2M3FN = "float6_e2m3fn"
    FLOAT6_E3M2FN = "float6_e3m2fn"
    FLOAT4_E2M1FN = "float4_e2m1fn"
    INT64 = "int64"
    INT32 = "int32"
    INT16 = "int16"
    INT8 = "int8"
    INT4 = "int4"
    INT2 = "int2"
    UINT64 = "uint64"
    UINT32 = "uint32"
    UINT16 = "uint16"
    UINT8 = "uint8"
    UINT4 = "uint4"
    UINT2 = "uint2"
    COMPLEX128 = "complex128"
    COMPLEX64 = "complex64"
    BOOL = "bool"
    STRING = "string"

    @classmethod
    def of(cls, dtype: np.dtype[Any]) -> DType:
        return _from_numpy(dtype)

    @property
    def numpy(self) -> np.dtype[Any]:
        return _to_numpy(self)

    @cached_property
    def bits(self) -> int:
        """The bits that an element takes in a file; 0 for strings."""
        if self is DType.STRING:
            return 0
        return _PACKED_BITS.get(self) or 8 * self.numpy.itemsize

    @cached_property
    def is_float(self) -> bool:
        return "float" in self


_PACKED_BITS = {
    DType.FLOAT6_E2M3FN: 6,
    DType.FLOAT6_E3M2FN: 6,
    DType.FLOAT4_E2M1FN: 4,
    DType.INT4: 4,
    DType.UINT4: 4,
    DType.INT2: 2,
    DType.UINT2: 2,
}


@cache
def _from_numpy(dtype: np.dtype[Any]) -> DType:
    return DType.STRING if dtype.kind in "OSU" else DType(dtype.name)


@cache
def _to_numpy(dtype: DType) -> np.dtype[Any]:
    if dtype is DType.STRING:
        return np.dtype(object)
    if hasattr(np, dtype.value):
        return np.dtype(dtype.value)
    import ml_dtypes

    scalar: type[np.generic] = getattr(ml_dtypes, dtype.value)
    return np.dtype(scalar)


@dataclass(frozen=True, slots=True)
class TensorType:
    """An element type, the shape of one sample, and the dynamic axes in front of it.

    The dynamic axes are none, the batch, or the batch and the sequence axis that `sequence` names. A dialect
    without that notion, such as ONNX, has the whole shape in `shape`. None is an unknown element type or rank.
    """

    dtype: DType | None
    shape: Shape | None
    batch: bool = field(default=False, kw_only=True)
    sequence: str | None = field(default=None, kw_only=True)
    sparse: bool = field(default=False, kw_only=True)
    denotation: str = field(default="", kw_only=True)
    axis_denotations: tuple[str, ...] = field(default=(), kw_only=True)

    def __post_init__(self) -> None:
        if self.sequence is not None and not self.batch:
            raise ValueError("a type with a sequence axis needs batch=True")

    @property
    def dims(self) -> Shape:
        """The shape, for code that has made sure of the rank."""
        if self.shape is None:
            raise ValueError("the rank is unknown")
        return self.shape

    def __str__(self) -> str:
        axes = ["batch"] * self.batch + ([] if self.sequence is None else [self.sequence])
        axes += ["..."] if self.shape is None else ["?" if size is None else str(size) for size in self.shape]
        return f"{'sparse ' * self.sparse}{self.dtype or 'unknown'}[{', '.join(axes)}]"


@lru_cache(4096)
def dense_type(
    dtype: DType | None, shape: Shape | None, batch: bool = False, sequence: str | None = None
) -> TensorType:
    """A shared `TensorType`. A network has few distinct types, and finding one is much faster than making it."""
    sizes = shape and tuple(size if isinstance(size, str | None) else int(size) for size in shape)
    return TensorType(dtype, sizes, batch=bool(batch), sequence=sequence)


@dataclass(frozen=True, slots=True)
class SequenceType:
    """A list of values. It has nothing to do with a tensor's sequence axis."""

    element: Type | None
    denotation: str = field(default="", kw_only=True)

    def __str__(self) -> str:
        return f"sequence<{self.element}>"


@dataclass(frozen=True, slots=True)
class OptionalType:
    element: Type | None
    denotation: str = field(default="", kw_only=True)

    def __str__(self) -> str:
        return f"optional<{self.element}>"


@dataclass(frozen=True, slots=True)
class MapType:
    key: DType
    value: Type | None
    denotation: str = field(default="", kw_only=True)

    def __str__(self) -> str:
        return f"map<{self.key}, {self.value}>"


@dataclass(frozen=True, slots=True)
class OpaqueType:
    domain: str
    name: str
    denotation: str = field(default="", kw_only=True)

    def __str__(self) -> str:
        return f"opaque<{self.domain}, {self.name}>"


Type: TypeAlias = TensorType | SequenceType | OptionalType | MapType | OpaqueType
