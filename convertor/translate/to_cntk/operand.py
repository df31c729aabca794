"""An ONNX value during the translation: its CNTK value, its ONNX shape, and where batch and time lie in that shape."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import numpy as np

from convertor.core.errors import ConvertorError, require
from convertor.ir import Array, DType, Tensor, Value
from convertor.translate.to_cntk.limits import (
    FIX_THE_LENGTH,
    needs_fixed_length,
    require_addressable,
    require_separate_samples,
)
from convertor.translate.to_cntk.sizes import BATCH, Length, Product, Size, factor_of

if TYPE_CHECKING:
    from convertor.translate.to_cntk.translator import Translator

TRANSLATOR: ContextVar[Translator] = ContextVar("translator")
"""The translator whose rule is running. `+ - *` on operands add their nodes through it."""
Sizes = tuple[int, ...]
_Entry = TypeVar("_Entry")


class Dynamic(NamedTuple):
    """The batch or a sequence axis, as a factor of the ONNX axis `axis`.

    A CNTK value has only one sequence axis. A second one, as in attention scores, is `unpacked`: it is the first
    axis of the sample, with a free size.
    """

    axis: int
    length: Length
    unpacked: bool = False
    outer: int = 1
    """How much of the axis's fixed size varies more slowly: 6 for the batch in `[6 * batch]`."""


@dataclass(frozen=True, slots=True, eq=False)
class Operand:
    """An ONNX value of element type `dtype`, which has `shape` for one sample and one time step.

    `dynamic` lists the batch and sequence factors of the axes, slowest first. So `[time, batch * 2, 8]` has the
    shape `(1, 2, 8)`, with time on axis 0 and the batch on axis 1. In a model for a batch of exactly 1 there is no
    batch factor, since the whole model works on one sample.

    `source` has the elements in the right order, but maybe in another shape: a Reshape node is added only when an
    operator needs it. `+ - *` broadcast as in ONNX, and give the element type of the first operand.
    """

    source: Value | Tensor
    shape: Sizes
    dtype: DType
    dynamic: tuple[Dynamic, ...] = ()
    name: str = ""
    trainable: bool = False
    """Whether a tensor holds weights, which CNTK should be able to train further."""
    learning_rate: float = 1
    """The multiplier of a trainable tensor."""
    sizes: Array | None = None
    """For a shape that holds run-time sizes: its elements, as `Size` objects."""
    sample_strides: tuple[Size, ...] = ()
    """For indices built on `Range(batch size)`: see `sample_indices`."""

    __array_ufunc__ = None  # NumPy's numbers then leave `number * operand` to this class.

    def __post_init__(self) -> None:
        require_addressable(self.shape)

    def __add__(self, other: Operand | float) -> Operand:
        return TRANSLATOR.get().apply("Plus", self, other)

    def __radd__(self, other: float) -> Operand:
        return TRANSLATOR.get().apply("Plus", other, self)

    def __sub__(self, other: Operand | float) -> Operand:
        return TRANSLATOR.get().apply("Minus", self, other)

    def __rsub__(self, other: float) -> Operand:
        return TRANSLATOR.get().apply("Minus", other, self)

    def __mul__(self, other: Operand | float) -> Operand:
        return TRANSLATOR.get().apply("ElementTimes", self, other)

    def __rmul__(self, other: float) -> Operand:
        return TRANSLATOR.get().apply("ElementTimes", other, self)

    def __neg__(self) -> Operand:
        return TRANSLATOR.get().apply("Negate", self)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_known(self) -> bool:
        """Whether it is a constant or a shape, and so needs no node."""
        return isinstance(self.source, Tensor)

    @property
    def per_sample(self) -> bool:
        return isinstance(self.source, Value) and self.source.tensor_type.batch

    @property
    def batch_axis(self) -> int | None:
        return next((each.axis for each in self.dynamic if each.length == BATCH), None)

    @property
    def times(self) -> list[Dynamic]:
        return [each for each in self.dynamic if each.length != BATCH]

    @property
    def unpacked(self) -> Dynamic | None:
        return next((each for each in self.dynamic if each.unpacked), None)

    @property
    def elements(self) -> Array:
        """The numbers of a constant, or the `Size` objects of a shape."""
        if not isinstance(self.source, Tensor):
            raise ConvertorError(f"{self.name!r} is computed from the inputs, but CNTK needs a constant there")
        return (self.source.numpy() if self.sizes is None else self.sizes).reshape(self.shape)

    @property
    def array(self) -> Array:
        require(self.sizes is None, f"{self.name!r} holds a free size, but CNTK needs a constant there", FIX_THE_LENGTH)
        return self.elements

    @property
    def scalar(self) -> float | None:
        """The number, if this is a constant with one element that training does not change."""
        is_number = self.is_known and self.size == 1 and self.sizes is None and not self.trainable
        return float(self.array.item()) if is_number else None

    @property
    def number(self) -> float:
        """The number of a constant that must have one element."""
        require(self.size == 1, f"it needs one number, but has {self.size}")
        number: float = self.array.item()
        return number

    def axis(self, axis: int) -> int:
        require(-self.rank <= axis < self.rank, f"axis {axis} is out of range for rank {self.rank}")
        return axis % self.rank

    def dynamic_on(self, *axes: int) -> tuple[Dynamic, ...]:
        return tuple(each for each in self.dynamic if each.axis in axes)

    def time_on(self, axis: int) -> Dynamic | None:
        """The sequence axis that ONNX axis `axis` is; None if that has a fixed size. Any other axis is refused."""
        found = self.dynamic_on(self.axis(axis))
        require_separate_samples(self.axis(axis) != self.batch_axis)
        if found and (len(found) > 1 or self.shape[axis] > 1):
            raise needs_fixed_length()
        return found[0] if found else None

    def fixed_axis(self, axis: int) -> int:
        """The index of an axis, which must have a fixed size."""
        if self.time_on(axis):
            raise needs_fixed_length()
        return self.axis(axis)

    def viewed(self, shape: Sequence[int], dynamic: Iterable[Dynamic]) -> Operand:
        """The same elements in another shape."""
        return replace(self, shape=tuple(shape), dynamic=tuple(sorted(dynamic, key=lambda each: each.axis)))

    def with_source(self, source: Value, shape: Sequence[int] | None = None, dtype: DType | None = None) -> Operand:
        """The result of a node that keeps the dynamic axes where they are."""
        return Operand(source, self.shape if shape is None else tuple(shape), dtype or self.dtype, self.dynamic)

    def with_rank(self, rank: int) -> Operand:
        return self.unsqueezed(0, max(0, rank - self.rank))

    def regrouped(self, start: int, stop: int, sizes: Sequence[int]) -> Operand:
        """With `sizes` in place of the axes from `start` to `stop`, which must be fixed."""
        for axis in range(start, stop):
            self.fixed_axis(axis)
        shift = len(sizes) - (stop - start)
        dynamic = [each._replace(axis=each.axis + shift * (each.axis >= stop)) for each in self.dynamic]
        return self.viewed((*self.shape[:start], *sizes, *self.shape[stop:]), dynamic)

    def unsqueezed(self, axis: int, count: int = 1) -> Operand:
        return self.regrouped(axis, axis, [1] * count) if count else self

    def squeezed(self, axis: int) -> Operand:
        return self.regrouped(axis, axis + 1, [])

    def with_dynamic(self, added: Dynamic) -> Operand:
        """For a source that has gained a dynamic axis."""
        return self.viewed(self.shape, (added, *self.dynamic))

    def without_dynamic(self, removed: Dynamic) -> Operand:
        return self.viewed(self.shape, (each for each in self.dynamic if each != removed))


@dataclass(frozen=True, slots=True)
class SampleAxes:
    """The ONNX axes that make up the CNTK sample of a node: all but the `hidden` ones, which have size 1."""

    hidden: frozenset[int]

    @classmethod
    def of(cls, *operands: Operand, needed: Sequence[int] = ()) -> SampleAxes:
        """For operands of equal rank, and a node that works along the `needed` axes."""
        axes = {each.axis for x in operands for each in x.dynamic}
        if any(x.per_sample for x in operands) and all(x.batch_axis is None for x in operands):
            axes.add(0)
        return cls(frozenset(n for n in axes if n not in needed and all(x.shape[n : n + 1] == (1,) for x in operands)))

    def select(self, entries: Sequence[_Entry]) -> tuple[_Entry, ...]:
        """Of a list with an entry for each ONNX axis, such as a shape, those that belong to the sample."""
        return tuple(entry for axis, entry in enumerate(entries) if axis not in self.hidden)

    def axis(self, axis: int, rank: int) -> int:
        """An ONNX axis as an axis of the sample, counted from the end."""
        return axis - rank + sum(axis < each for each in self.hidden)


def sample_shape(x: Operand) -> Sizes:
    return SampleAxes.of(x).select(x.shape)


def known(array: Array, dtype: DType = DType.INT64) -> Operand:
    """A constant; or, from an array of `Size` objects, a shape of element type `dtype`."""
    array = np.asarray(array)
    if array.dtype != object or dtype is DType.STRING:
        tensor = Tensor(array)
        return Operand(tensor, tensor.shape, tensor.dtype)
    factors = np.array([factor_of(each) for each in array.flat], dtype.numpy).reshape(array.shape)
    is_free = any(isinstance(each, Product) for each in array.flat)
    return Operand(Tensor(factors), array.shape, dtype, sizes=array if is_free else None)


def moved(move: Callable[..., Array], *operands: Operand) -> Operand:
    """Rearrange constants or shapes with a NumPy function. Weights stay weights, and keep their name."""
    result = known(move(*(x.elements for x in operands)), operands[0].dtype)
    weights = [x for x in operands if x.trainable]
    return in_place_of(weights[0], result) if weights else result


def in_place_of(x: Operand, elements: Operand) -> Operand:
    """`elements`, named and trained as `x` is."""
    return replace(elements, name=x.name, trainable=x.trainable, learning_rate=x.learning_rate)


def integers(given: Operand) -> list[int]:
    return [int(each) for each in given.array.flat]


def sizes_in(given: Operand) -> list[Size]:
    """Like `integers`, for a list that may hold run-time sizes."""
    require(
        given.is_known,
        f"the sizes in {given.name!r} depend on the inputs in a way that CNTK cannot follow",
        FIX_THE_LENGTH,
    )
    return [each if isinstance(each, Product) else int(each) for each in given.elements.flat]
