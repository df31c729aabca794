"""Tensors that are known while converting: the model's own, and slices, transposes and joins of those.

Each remembers where its elements came from, so that weights can be shared, and put back after training.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from convertor.ir import Array, DType, Piece, Tensor


@dataclass(frozen=True, eq=False)
class Initializer:
    """A tensor of the ONNX model. `key` names it in the source file, and is empty if it is not in that file.

    It is trained at `multiplier` times the learning rate.
    """

    tensor: Tensor
    name: str = ""
    key: str = ""
    trained: bool = False
    multiplier: float = 1.0


@dataclass(frozen=True)
class Stored:
    shape: tuple[int, ...]
    dtype: DType
    pieces: tuple[tuple[Initializer, Piece], ...]

    @classmethod
    def whole(cls, origin: Initializer) -> Stored:
        shape, size = origin.tensor.shape, origin.tensor.size
        piece = Piece(
            parameter=origin.key, size=size, corner=(0,) * len(shape), shape=shape, offset=0, strides=_strides(shape)
        )
        return cls(shape, origin.tensor.dtype, ((origin, piece),))

    @classmethod
    def constant(cls, array: Array) -> Stored:
        return cls.whole(Initializer(Tensor(array)))

    @classmethod
    def joined(cls, parts: Sequence[Stored], axis: int) -> Stored:
        pieces, start = [], 0
        for part in parts:
            for origin, piece in part.pieces:
                pieces.append((origin, replace(piece, corner=_with(piece.corner, axis, piece.corner[axis] + start))))
            start += part.shape[axis]
        return cls(_with(parts[0].shape, axis, start), parts[0].dtype, tuple(pieces))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def origins(self) -> list[Initializer]:
        return list(dict.fromkeys(origin for origin, _ in self.pieces))

    @property
    def trained(self) -> bool:
        return any(origin.trained for origin in self.origins)

    @property
    def multiplier(self) -> float:
        """All pieces have the same, since `conflicts` keeps the others apart."""
        return next((origin.multiplier for origin in self.origins if origin.trained), 1.0)

    @property
    def is_zero(self) -> bool:
        """Whether it is a constant with nothing but zeros."""
        return not self.trained and not self.array().any()

    def array(self) -> Array:
        result = np.empty(self.shape, self.dtype.numpy)
        for origin, piece in self.pieces if self.size else ():
            elements = piece.in_parameter(origin.tensor.numpy())
            if piece.shape == self.shape and not piece.negated:
                return elements
            piece.in_tensor(result)[...] = -elements if piece.negated else elements
        return result

    def negated(self) -> Stored:
        pieces = tuple((origin, replace(piece, negated=not piece.negated)) for origin, piece in self.pieces)
        return replace(self, pieces=pieces)

    def transposed(self, order: Sequence[int] = (1, 0)) -> Stored:
        return self._with_axes(order)

    def sliced(self, axis: int, start: int, stop: int) -> Stored:
        pieces = []
        for origin, piece in self.pieces:
            corner = piece.corner[axis]
            first, last = max(start, corner), min(stop, corner + piece.shape[axis])
            if first < last:
                kept = replace(
                    piece,
                    corner=_with(piece.corner, axis, first - start),
                    shape=_with(piece.shape, axis, last - first),
                    offset=piece.offset + (first - corner) * piece.strides[axis],
                )
                pieces.append((origin, kept))
        return Stored(_with(self.shape, axis, max(stop - start, 0)), self.dtype, tuple(pieces))

    def row(self, index: int, axis: int = 0) -> Stored:
        others = [each for each in range(len(self.shape)) if each != axis]
        return self.sliced(axis, index, index + 1)._with_axes(others)

    def reshaped(self, shape: Sequence[int]) -> Stored | None:
        """None if the pieces would not be blocks in that shape."""
        shape, long_axes = tuple(shape), [axis for axis, size in enumerate(self.shape) if size != 1]
        if [self.shape[axis] for axis in long_axes] == [size for size in shape if size != 1]:
            remaining = iter(long_axes)
            return self._with_axes([None if size == 1 else next(remaining) for size in shape])
        if len(self.pieces) != 1:
            return None
        (origin, piece), dense = self.pieces[0], _strides(self.shape)
        if any(piece.strides[axis] != dense[axis] for axis in long_axes):
            return None
        piece = replace(piece, corner=(0,) * len(shape), shape=shape, strides=_strides(shape))
        return Stored(shape, self.dtype, ((origin, piece),))

    def _with_axes(self, axes: Sequence[int | None]) -> Stored:
        """The given axes, with a new one of size 1 for each None. Those left out must have size 1."""

        def picked(numbers: tuple[int, ...], new: int) -> tuple[int, ...]:
            return tuple(new if axis is None else numbers[axis] for axis in axes)

        pieces = (
            (origin, replace(p, corner=picked(p.corner, 0), shape=picked(p.shape, 1), strides=picked(p.strides, 1)))
            for origin, p in self.pieces
        )
        return Stored(picked(self.shape, 1), self.dtype, tuple(pieces))


def conflicts(tensors: Iterable[Stored]) -> set[Initializer]:
    """The weights that would train differently as these tensors: stored twice, or mixed with other rates."""
    found: set[Initializer] = set()
    pieces: dict[Initializer, list[Piece]] = defaultdict(list)
    for tensor in tensors:
        if len({(origin.trained, origin.multiplier, bool(origin.key)) for origin in tensor.origins}) > 1:
            found.update(origin for origin in tensor.origins if origin.trained or origin.key)
        for origin, piece in tensor.pieces:
            if origin.trained or origin.key:
                pieces[origin].append(piece)
    return found | {origin for origin, each in pieces.items() if len(each) > 1 and _overlap(each)}


def _overlap(pieces: list[Piece]) -> bool:
    covered = np.zeros(pieces[0].size, bool)
    for piece in pieces:
        place = piece.in_parameter(covered)
        if place.any():
            return True
        place[...] = True
    return False


def _strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def _with(numbers: tuple[int, ...], axis: int, number: int) -> tuple[int, ...]:
    return (*numbers[:axis], number, *numbers[axis + 1 :])
