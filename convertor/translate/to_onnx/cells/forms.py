"""A canonical form for the arithmetic of a cell, so that equal formulas match however they were written.

A `Form` is a flattened sample as a bias plus a sum of terms. A term is a linear map of an elementwise product of
atoms, and an atom is a value that is not taken apart further, such as a state or the result of a sigmoid.
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from convertor.ir import Array

_MOST_TERMS = 32
_LARGEST_SPREAD = 1 << 26


class NotPlainError(Exception):
    """The reason why a loop is not an LSTM, GRU or RNN."""


def expect(condition: object, reason: str) -> None:
    if not condition:
        raise NotPlainError(reason)


@dataclass(frozen=True, eq=False)
class Pick:
    """A map that needs no matrix: element j is `scale[j] * source[index[j]]`, from a source of size `sources`."""

    sources: int
    index: Array
    scale: Array

    @classmethod
    def identity(cls, size: int) -> Pick:
        return cls(size, np.arange(size), np.ones(size, np.float32))

    @property
    def is_diagonal(self) -> bool:
        return np.array_equal(self.index, np.arange(self.sources))


Map: TypeAlias = Pick | Array
"""An array is a matrix `[source, result]`."""
Product: TypeAlias = frozenset[Hashable]
"""The elementwise product of some atoms."""


class Form(NamedTuple):
    terms: dict[Product, Map]
    bias: Array

    @classmethod
    def of(cls, atom: Hashable, size: int) -> Form:
        return cls({frozenset([atom]): Pick.identity(size)}, np.zeros(size, np.float32))

    @property
    def size(self) -> int:
        return len(self.bias)

    @property
    def is_elementwise(self) -> bool:
        return all(diagonal_of(each) is not None for each in self.terms.values())

    def plus(self, other: Form) -> Form:
        terms = dict(self.terms)
        for product, map in other.terms.items():
            terms[product] = _sum(terms[product], map) if product in terms else map
        expect(len(terms) <= _MOST_TERMS, "it sums too many terms")
        return Form(terms, self.bias + other.bias)

    def scaled(self, factors: Array | float) -> Form:
        terms = {
            product: Pick(map.sources, map.index, map.scale * factors) if isinstance(map, Pick) else map * factors
            for product, map in self.terms.items()
        }
        return Form(terms, self.bias * factors)

    def taken(self, index: Array) -> Form:
        """The elements at `index`, and zeros where that is -1."""
        if np.array_equal(index, np.arange(self.size)):
            return self
        terms = {
            product: Pick(map.sources, map.index[index], map.scale[index]) if isinstance(map, Pick) else map[:, index]
            for product, map in self.terms.items()
        }
        form = Form(terms, self.bias[index])
        return form.scaled(index >= 0) if index.min() < 0 else form

    def times_matrix(self, matrix: Array) -> Form:
        terms: dict[Product, Map] = {}
        for product, map in self.terms.items():
            if not isinstance(map, Pick):  # Multiplying the two would undo an SVD compression.
                raise NotPlainError("it multiplies by two matrices in a row")
            terms[product] = _compose(map, matrix)
        return Form(terms, self.bias @ matrix)

    def times(self, other: Form) -> Form:
        """The elementwise product of two elementwise forms, multiplied out."""
        result = Form({}, self.bias * other.bias)
        for form, factors in ((self, other.bias), (other, self.bias)):
            if factors.any():
                result = result.plus(Form(form.terms, np.zeros_like(factors)).scaled(factors))
        for left, left_map in self.terms.items():
            for right, right_map in other.terms.items():
                expect(left.isdisjoint(right), "it squares a value")
                assert isinstance(left_map, Pick) and isinstance(right_map, Pick)
                map = Pick(self.size, left_map.index, left_map.scale * right_map.scale)
                result = result.plus(Form({left | right: map}, np.zeros_like(self.bias)))
        return result


def diagonal_of(map: Map) -> Array | None:
    return map.scale if isinstance(map, Pick) and map.is_diagonal else None


def matrix_of(map: Map) -> Array:
    if not isinstance(map, Pick):
        return map
    matrix = _zeros(map.sources, len(map.index))
    matrix[map.index, np.arange(len(map.index))] = map.scale
    return matrix


def _zeros(rows: int, columns: int) -> Array:
    expect(rows * columns <= _LARGEST_SPREAD, "its weights would grow too large")
    return np.zeros((rows, columns), np.float32)


def _sum(a: Map, b: Map) -> Map:
    if isinstance(a, Pick) and isinstance(b, Pick) and ((a.index == b.index) | (a.scale == 0) | (b.scale == 0)).all():
        return Pick(a.sources, np.where(a.scale == 0, b.index, a.index), a.scale + b.scale)
    return matrix_of(a) + matrix_of(b)


def _compose(pick: Pick, matrix: Array) -> Array:
    if pick.is_diagonal:
        return matrix if (pick.scale == 1).all() else pick.scale[:, None] * matrix
    live = np.flatnonzero(pick.scale)
    result, rows = _zeros(pick.sources, matrix.shape[1]), pick.scale[live, None] * matrix[live]
    if len(np.unique(pick.index[live])) == len(live):
        result[pick.index[live]] = rows
    else:
        np.add.at(result, pick.index[live], rows)
    return result
