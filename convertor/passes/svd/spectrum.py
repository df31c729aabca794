"""Computes an SVD from the smaller Gram matrix, or with LAPACK's SVD where that is not precise enough."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from convertor.ir import Array

_BLOCK_ELEMENTS = 1 << 23
# Rounding moves each eigenvalue of a Gram matrix by less than this share of the largest.
_ROUNDING = 16 * float(np.finfo(np.float64).eps)
# The squared error must be this many times its rounding error, to be within 0.1% of the optimum.
_MARGIN = 1000


class Spectrum:
    """The singular `values` of a matrix, largest first, in units of its largest element.

    Squaring the matrix loses the values below about 1e-8 of the largest. Whenever those could change an answer, the
    decomposition is done again without squaring. With `vectors=False` it gives only values and ranks, but faster.
    """

    def __init__(self, matrix: Array, *, vectors: bool = True) -> None:
        self._wide = matrix.shape[0] < matrix.shape[1]
        self._tall = matrix.T if self._wide else matrix
        self._unit = max(float(matrix.max()), -float(matrix.min())) or 1.0
        gram = np.zeros((min(matrix.shape),) * 2)
        for block in self._blocks():
            gram += block.T @ block
        squares, basis = np.linalg.eigh(gram) if vectors else (np.linalg.eigvalsh(gram), gram[:0, :0])
        self.values: Array = np.sqrt(np.maximum(squares[::-1], 0))
        self._basis: Array = basis[:, ::-1]
        self._rounding = _ROUNDING * float(self.values[0]) ** 2

    def _blocks(self) -> Iterator[Array]:
        step = max(_BLOCK_ELEMENTS // self._tall.shape[1], 1)
        for start in range(0, len(self._tall), step):
            block = self._tall[start : start + step].astype(np.float64)
            block /= self._unit
            yield block

    def _decompose_without_squaring(self) -> None:
        triangle = np.empty((0, self._tall.shape[1]))
        for block in self._blocks():
            triangle = np.asarray(np.linalg.qr(np.vstack([triangle, block]), mode="r"))
        _, self.values, rows = np.linalg.svd(triangle)
        self._basis, self._rounding = rows.T, 0.0

    def rank_for(self, ratio: float, alignment: int) -> int:
        """CNTK's rule: the fewest values that sum to more than `ratio` of them all, rounded up."""

        def rank(shift: float) -> int:
            sums = np.cumsum(self.values)
            count = int(np.searchsorted(sums, ratio * sums[-1] + shift, side="right")) + 1 if sums[-1] else 1
            return min(-(-count // alignment) * alignment, len(sums))

        squares = self.values**2
        uncertainty = float(
            (np.sqrt(squares + self._rounding) - np.sqrt(np.maximum(squares - self._rounding, 0))).sum()
        )
        if rank(-uncertainty) != rank(uncertainty):
            self._decompose_without_squaring()
        return rank(0)

    def losses(self) -> Array:
        """The squared relative error at each rank from 0 to full."""
        tails = np.append(np.cumsum(self.values[::-1] ** 2)[::-1], 0)
        return tails / (tails[0] or 1)

    def factors(self, rank: int) -> tuple[Array, Array]:
        """`[rows, rank]` and `[rank, columns]`, each with the square roots of the singular values."""
        if (self.values[rank:] ** 2).sum() < _MARGIN * self._rounding * (len(self.values) - rank):
            self._decompose_without_squaring()
        basis, roots = self._basis[:, :rank], np.sqrt(self.values[:rank])
        # LAPACK's builds differ in the signs that they choose.
        basis = basis * np.sign(basis[np.abs(basis).argmax(0), np.arange(rank)])
        significant = self.values[:rank] > _ROUNDING / 16 * self.values[0]
        inverse = np.divide(np.sqrt(self._unit), roots, out=np.zeros(rank), where=significant)
        long = np.vstack([block @ (basis * inverse) for block in self._blocks()])
        short = basis * (roots * np.sqrt(self._unit))
        return (short, long.T) if self._wide else (long, short.T)


def projected(matrix: Array, directions: Array) -> tuple[Array, Array]:
    """The factors of the matrix with its outputs confined to the span of the rows of `directions`."""
    basis = np.linalg.qr(directions.T)[0]
    first, second = Spectrum(matrix.astype(np.float64) @ basis).factors(len(directions))
    return first, second @ basis.T
