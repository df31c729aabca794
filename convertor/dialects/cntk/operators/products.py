"""Matrix and tensor products. CNTK puts the weights first, and `Times(W, x)` is NumPy's `x @ W`."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from convertor.core.errors import ConvertorError, require
from convertor.dialects.cntk.operator import Operator, built_in
from convertor.dialects.cntk.shapes import flat, may_equal, padded, result_type, size_of, text
from convertor.ir import Array, Shape, TensorType

SUM_OVER_TIME = -2
MATRIX_PRODUCTS = ("Times", "TransposeTimes", "LookupTable")
_BLOCK_ELEMENTS = 2**17


class Contraction(NamedTuple):
    """A product of weights `(*reduced, *out)` and an operand `(*mapped, *reduced)`, giving `(*mapped, *out)`."""

    mapped: Shape
    reduced: Shape
    out: Shape


@built_in
class Times(Operator):
    """A tensor product that keeps the last `output_rank` axes of the weights, and sums over their other axes."""

    sums = True
    output_rank: int = 1
    input_rank_to_map: int = -1
    """-2 sums the products over time. Other values only guided CNTK in choosing the shape of the weights."""

    def __post_init__(self) -> None:
        require(self.output_rank >= 0, f"its output rank is {self.output_rank}")

    def contraction(self, weights: Shape, x: Shape) -> Contraction:
        require(self.output_rank <= max(len(weights), 1), f"{text(weights)} has no {self.output_rank} output axes")
        split = max(len(weights) - self.output_rank, 0)
        reduced, out = weights[:split], weights[split:]
        x = padded(x, split)
        if all(map(may_equal, reduced, x[len(x) - split :])):
            pairs = zip(reduced, x[len(x) - split :], strict=True)
            reduced = tuple(theirs if isinstance(theirs, int) else own for own, theirs in pairs)
            return Contraction(x[: len(x) - split], reduced, out)
        if split == 1:  # A v1 matrix may take several axes at once, as after a convolution.
            for start in reversed(range(len(x))):
                if size_of(x[start:]) == reduced[0]:
                    return Contraction(x[:start], reduced, out)
        raise ConvertorError(f"weights of shape {text(weights)} do not fit an operand of shape {text(x)}")

    def infer(self, weights: TensorType, x: TensorType) -> TensorType:
        mapped, _, out = self.contraction(weights.dims, x.dims)
        if self.input_rank_to_map == SUM_OVER_TIME:
            require(weights.sequence and x.sequence, "it sums over time, but an operand is no sequence")
            return TensorType(x.dtype, mapped + out, batch=True)
        return result_type(mapped + out, x, weights)

    def evaluate(self, weights: Array, x: Array) -> Array:
        """If it sums over time, it is called once for each sequence."""
        depth, shape = self._sizes(weights.shape[1:], x.shape[1:])
        matrices = self.matrices(weights, depth)
        result = _lookup(x, matrices) if self._has_sparse_input else _product(x, matrices)
        if self.input_rank_to_map == SUM_OVER_TIME:
            result = result.reshape(-1, *shape).sum(0)
        return result.reshape(-1, *shape)

    @cached_property
    def _has_sparse_input(self) -> bool:
        return self.input_types[1].sparse

    @cached_property
    def _sizes(self) -> Callable[[Shape, Shape], tuple[int, list[int]]]:
        """The number of terms in each sum, and the shape of the result. A loop asks for them at every step."""

        @lru_cache(16)
        def sizes(weights: Shape, x: Shape) -> tuple[int, list[int]]:
            mapped, reduced, out = map(_fixed, self.contraction(weights, x))
            declared = self.output_type.dims
            require(len(mapped + out) == len(declared), f"its free sizes do not fit a result of {text(declared)}")
            return math.prod(reduced), mapped + out

        return sizes

    def matrices(self, weights: Array, depth: int) -> Array:
        return weights.reshape(len(weights), depth, -1)


@built_in
class TransposeTimes(Times):
    """`x @ W.T`, where a vector W counts as one row."""

    def contraction(self, weights: Shape, x: Shape) -> Contraction:
        require(len(weights) <= 2 and self.output_rank == 1, f"it cannot transpose weights of shape {text(weights)}")
        return super().contraction(padded(weights, 2)[::-1], x)

    def matrices(self, weights: Array, depth: int) -> Array:
        return weights.reshape(len(weights), -1, depth).swapaxes(1, 2)


@built_in
class QuantizedTimes(Times):
    """`Times`, which CNTK computed in 16-bit integers. Here it is exact, so a bit shift above 1 is refused."""

    bit_shifts: tuple[int, int] = (0, 0)


@built_in
class LookupTable(Operator):
    """Splits a sample into vectors, multiplies each by the table, and concatenates the results."""

    def infer(self, table: TensorType, x: TensorType) -> TensorType:
        require(len(table.dims) == 2 and not table.batch, "its table is not a matrix of parameters")
        (words, width), size = table.dims, size_of(x.dims)
        if (
            not (isinstance(words, int) and isinstance(width, int) and isinstance(size, int))
            or not words
            or size % words
        ):
            raise ConvertorError(f"a table of shape {text(table.dims)} does not fit an input of shape {text(x.dims)}")
        return result_type((size // words * width,), x)

    def evaluate(self, table: Array, x: Array) -> Array:
        return _product(x, table).reshape(len(x), -1)


@built_in
class KhatriRaoProduct(Operator):
    """The outer product of two samples, flattened: `outer(b, a).ravel()`."""

    def infer(self, a: TensorType, b: TensorType) -> TensorType:
        return result_type((size_of(a.dims + b.dims),), a, b)

    def evaluate(self, a: Array, b: Array) -> Array:
        return flat(flat(b)[:, :, None] * flat(a)[:, None, :])


@built_in
class DiagTimes(Operator):
    """Multiplies each sample by a diagonal matrix, given as its diagonal."""

    def infer(self, diagonal: TensorType, x: TensorType) -> TensorType:
        fits = size_of(diagonal.dims) == size_of(x.dims) is not None
        require(fits, f"a diagonal of shape {text(diagonal.dims)} does not fit {text(x.dims)}")
        return result_type(x.dims, x, diagonal)

    def evaluate(self, diagonal: Array, x: Array) -> Array:
        return diagonal.reshape(len(diagonal), *x.shape[1:]) * x


def _fixed(shape: Shape) -> list[int]:
    return [size for size in shape if isinstance(size, int)]


def _product(x: Array, matrices: Array) -> Array:
    """The elements of `x @ matrices` in their order, in any shape."""
    count, depth, _ = matrices.shape
    if count > 1:
        return np.matmul(x.reshape(len(x), -1, depth), matrices)
    x, matrix = x.reshape(-1, depth), matrices[0]  # One large product is far faster than one for each row.
    return np.dot(x, matrix) if matrix.flags.aligned else _product_by_blocks(x, matrix)


def _lookup(x: Array, matrices: Array) -> Array:
    """The same product, which picks rows of the matrix if `x` turns out to be one-hot."""
    rows, columns = np.divmod(np.flatnonzero(x != 0), matrices.shape[1])
    if len(matrices) > 1 or not np.array_equal(rows, np.arange(x.size // matrices.shape[1])):
        return _product(x, matrices)
    return matrices[0][columns] * x.reshape(len(rows), -1)[rows, columns, None]


def _product_by_blocks(x: Array, matrix: Array) -> Array:
    """BLAS needs an aligned copy of the matrix, which is made a block at a time to save memory."""
    by_rows = matrix.strides[0] >= matrix.strides[1]
    lines, width = matrix.shape if by_rows else matrix.shape[::-1]
    size = max(1, _BLOCK_ELEMENTS // width, min(len(x), 1024))
    blocks = [slice(start, start + size) for start in range(0, lines, size)]
    if not by_rows:
        return np.concatenate([x @ matrix[:, block].copy("K") for block in blocks], 1)
    total = np.zeros((len(x), width), x.dtype)
    for block in blocks:
        total += x[:, block] @ matrix[block].copy()
    return total
