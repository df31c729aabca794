"""A model's inputs and outputs as arrays, laid out as in the ONNX export."""

from __future__ import annotations

from dataclasses import dataclass

from convertor.dialects.cntk.shapes import text
from convertor.ir import DType, Shape, Value


@dataclass(frozen=True, eq=False)
class ArraySpec:
    """An input or output. `dtype` is None if it is not a tensor, and `shape` is None if its rank is unknown.

    `timed` says that axis 1 is known to be time. An input with `lengths_of` holds the sequence lengths of that input.
    """

    name: str
    value: Value
    dtype: DType | None
    shape: Shape | None
    timed: bool = False
    optional: bool = False
    lengths_of: str | None = None

    @property
    def dims(self) -> Shape:
        """The shape, or () if the rank is unknown."""
        return self.shape or ()

    @property
    def is_sparse(self) -> bool:
        return (type := self.value.known_type) is not None and type.sparse

    def sizes_from(self, axis: int) -> list[int]:
        """The sizes from this axis on, with 1 for each free size."""
        return [size if isinstance(size, int) else 1 for size in self.dims[axis:]]

    def __str__(self) -> str:
        form = f"{self.dtype or self.value.type} {'' if self.shape is None else text(self.shape)}".strip()
        return f"{self.name!r} ({form}{', optional' if self.optional else ''})"
