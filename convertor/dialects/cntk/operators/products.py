"""Matrix and tensor products. CNTK puts the weights first, and `Times(W, x)` is NumPy's `x @ W`."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from convertor.core.errors import ConvertorError
from convertor.dialects.cntk.operator import Operator, built_in, require
from convertor.dialects.cntk.shapes import flat, may_equal, padded, result_type, size_of, text
from convertor.ir import Array, Shape, TensorType

SUM_OVER_TIME = -2


class Contraction(NamedTuple):
    """A product of weights `(*reduced, *out)` and an operand `(*mapped, *reduced)`, giving `(*mapped, *out)`."""

    mapped: Shape
    reduced: Shape
    out: Shape


@built_in
class Times(Operator):
    """A tensor product in which the weights' last `output_rank` axes survive."""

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
        """Where it sums over time, the operands are one sequence."""
        mapped, reduced, out = map(_fixed, self.contraction(weights.shape[1:], x.shape[1:]))
        declared = self.output_type.dims
        require(len(mapped + out) == len(declared), f"its free sizes turn out not to fit a result of {text(declared)}")
        result = _product(x, self.matrices(weights, math.prod(reduced)))
        if self.input_rank_to_map == SUM_OVER_TIME:
            result = result.sum(0, keepdims=True)
        return result.reshape(len(result), *mapped, *out)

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
    """`Times`, which CNTK computed in 16-bit integers. Here it is exact, and a warning says so."""

    bit_shifts: tuple[int, int] = (0, 0)


@built_in
class LookupTable(Operator):
    """Multiplies each of the vectors that lie end to end in a sample by the table, and joins the results."""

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
        return flat(_product(x, table))


@built_in
class KhatriRaoProduct(Operator):
    """The outer product of two samples, flat, with the index of the first running fastest."""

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
    depth = matrices.shape[1]
    if len(matrices) == 1:  # One large product is far faster than one for each row.
        result = x.reshape(-1, depth) @ matrices[0]
        return result.reshape(len(x), -1, matrices.shape[2])
    return np.matmul(x.reshape(len(x), -1, depth), matrices)
