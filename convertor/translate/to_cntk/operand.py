"""An ONNX value as the translation holds it."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from convertor.core.errors import ConvertorError
from convertor.dialects.cntk.operator import require
from convertor.dialects.cntk.shapes import MOST_AXES
from convertor.ir import Array, DType, SparseTensor, Tensor, Value

Sizes = tuple[int, ...]
_Entry = TypeVar("_Entry")
_CELL_LIMIT = 2**31
_LARGEST_MADE_CONSTANT = 2**24
_MOST_ZEROS_PER_VALUE = 2**10


@dataclass(frozen=True, slots=True, eq=False)
class Operand:
    """An ONNX value of element type `dtype`, which has `shape` when the batch is one sample.

    `source` has the elements in their order, but maybe in another shape: a reshape costs a node only once an operator
    needs it. Along `batch_axis`, the samples follow each other. A model made for a batch of exactly 1 has no such
    axis, since all of it works on one sample.
    """

    source: Value | Tensor
    shape: Sizes
    dtype: DType
    batch_axis: int | None = None
    name: str = ""
    batch_powers: Array | None = None
    """For sizes, as Shape gives them: each element is still to be multiplied by the batch size to this power."""

    def __post_init__(self) -> None:
        require_addressable(self.shape)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_known(self) -> bool:
        return isinstance(self.source, Tensor)

    @property
    def per_sample(self) -> bool:
        return isinstance(self.source, Value) and self.source.tensor_type.batch

    @property
    def factors(self) -> Array:
        """The elements at a batch of one sample."""
        if not isinstance(self.source, Tensor):
            raise ConvertorError(f"{self.name!r} is computed from the inputs, but CNTK needs a constant there")
        return self.source.numpy().reshape(self.shape)

    @property
    def powers(self) -> Array:
        return np.zeros(self.shape, np.int64) if self.batch_powers is None else self.batch_powers.reshape(self.shape)

    @property
    def array(self) -> Array:
        self.require_no_batch_size()
        return self.factors

    @property
    def scalar(self) -> float | None:
        """The number, if this is a constant with one element."""
        return float(self.array.item()) if self.is_known and self.size == 1 else None

    @property
    def number(self) -> float:
        """The number of a constant that must have one element."""
        require(self.size == 1, f"it needs one number, but has {self.size}")
        number: float = self.array.item()
        return number

    def require_no_batch_size(self) -> None:
        require(self.batch_powers is None, "it computes with the batch size", "fix that size with --dim")

    def axis(self, axis: int) -> int:
        require(-self.rank <= axis < self.rank, f"axis {axis} is out of range for rank {self.rank}")
        return axis % self.rank

    def sample_axis(self, axis: int) -> int:
        """The index of an axis, which must not be the batch's."""
        require_apart(self.axis(axis) != self.batch_axis)
        return self.axis(axis)

    def viewed(self, shape: Sequence[int], batch_axis: int | None) -> Operand:
        return replace(self, shape=tuple(shape), batch_axis=batch_axis)

    def with_rank(self, rank: int) -> Operand:
        added = max(0, rank - self.rank)
        return self.viewed((1,) * added + self.shape, None if self.batch_axis is None else self.batch_axis + added)

    def regrouped(self, start: int, stop: int, sizes: Sequence[int]) -> Operand:
        """With `sizes` in place of the axes from `start` to `stop`, among which the batch's must not be."""
        axis = self.batch_axis
        if axis is not None and axis >= start:
            require_apart(axis >= stop)
            axis += len(sizes) - (stop - start)
        return self.viewed((*self.shape[:start], *sizes, *self.shape[stop:]), axis)


@dataclass(frozen=True, slots=True)
class Frame:
    """Which ONNX axes make up the CNTK sample of a node: all but `hidden`, which has size 1."""

    hidden: int | None

    @classmethod
    def of(cls, *operands: Operand, busy: Sequence[int] = ()) -> Frame:
        """The frame for operands of one rank, and a node that works along the `busy` axes."""
        axis = next((x.batch_axis for x in operands if x.batch_axis is not None), 0)
        idle = axis not in busy and all(x.shape[axis : axis + 1] == (1,) for x in operands)
        return cls(axis if idle and any(x.per_sample for x in operands) else None)

    def sample(self, entries: Sequence[_Entry]) -> tuple[_Entry, ...]:
        return tuple(entry for axis, entry in enumerate(entries) if axis != self.hidden)

    def axis(self, axis: int, rank: int) -> int:
        """An ONNX axis as the sample's, counted from the end."""
        return axis - rank + (self.hidden is not None and axis < self.hidden)


def known(array: Array, powers: Array | None = None) -> Operand:
    tensor = Tensor(np.asarray(array))
    powers = np.asarray(powers) if powers is not None and np.any(powers) else None
    return Operand(tensor, tensor.shape, tensor.dtype, batch_powers=powers)


def moved(move: Callable[..., Array], *operands: Operand) -> Operand:
    """Rearrange constants, which may hold the batch size."""
    symbolic = any(x.batch_powers is not None for x in operands)
    return known(move(*(x.factors for x in operands)), move(*(x.powers for x in operands)) if symbolic else None)


def integers(given: Operand | Sequence[int]) -> list[int]:
    """A list that is an attribute in old opsets, and an input in new ones."""
    return [int(each) for each in (given.array.flat if isinstance(given, Operand) else given)]


def sizes_in(shape: Operand) -> tuple[list[int], int | None]:
    """The sizes that a shape tensor holds for one sample, and the axis that grows with the batch."""
    powers = shape.powers.ravel()
    require_apart(powers.sum() <= 1)
    return [int(size) for size in shape.factors.flat], int(powers.argmax()) if powers.any() else None


def mixing() -> ConvertorError:
    hint = "the first axis of each input is taken for the batch; a model for a batch of exactly 1 has no such limit"
    return ConvertorError("it mixes the samples of a batch, which CNTK keeps apart", hint)


def require_apart(condition: object) -> None:
    if not condition:
        raise mixing()


def require_modest(count: int, stored: int = 0) -> None:
    """Keep a damaged size from filling the memory. `stored` elements of the constant are accounted for by the file."""
    if count > _LARGEST_MADE_CONSTANT + stored:
        raise ConvertorError(f"it would take a constant of {count} elements; the limit is {_LARGEST_MADE_CONSTANT}")


def require_modest_when_dense(content: object) -> None:
    if isinstance(content, SparseTensor):
        require_modest(math.prod(content.shape), _MOST_ZEROS_PER_VALUE * content.values.size)


def require_addressable(shape: Sequence[int]) -> None:
    require(len(shape) <= MOST_AXES, f"it has a value with {len(shape)} axes; the limit is {MOST_AXES}")
    if min(shape, default=0) < 0 or math.prod(shape) >= _CELL_LIMIT:
        raise ConvertorError(f"CNTK cannot hold a value of shape {list(shape)}")
