"""The weights of an LSTM, GRU or RNN node as blocks of the model's own parameters, a block for each gate."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from convertor.dialects.onnx.builder import Builder
from convertor.ir import Array, DType, Value
from convertor.translate.to_onnx.training.weights import Weight


class Block(NamedTuple):
    """A rectangle of a weight that is seen as rows of `row_length` elements. `offset` is its first element's index."""

    weight: Weight
    offset: int
    shape: tuple[int, int]
    row_length: int
    transposed: bool
    negated: bool


def blocks_of(positions: Array, weights: Sequence[Weight]) -> list[Block] | None:
    """One gate's matrix of positions as blocks side by side; None if it is anything else."""
    owners = [bisect_right(weights, abs(position), key=lambda weight: weight.start) - 1 for position in positions[0]]
    if min(owners) < 0:
        return None
    starts = [0, *(np.flatnonzero(np.diff(owners)) + 1)]
    parts = zip(starts, np.split(positions, starts[1:], axis=1), strict=True)
    blocks = [block for start, part in parts if (block := _block(part, weights[owners[start]]))]
    return blocks if len(blocks) == len(starts) else None


def _block(positions: Array, weight: Weight) -> Block | None:
    negated = bool(positions[0, 0] < 0)
    indices = (-positions if negated else positions) - weight.start
    for transposed in (False, True):
        matrix = indices.T if transposed else indices
        (rows, columns), offset = matrix.shape, int(matrix[0, 0])
        row_length = int(matrix[1, 0]) - offset if rows > 1 else columns
        if row_length < columns or matrix[-1, -1] >= weight.tensor.size:
            continue
        is_rectangle = weight.tensor.size % row_length == 0 and offset % row_length + columns <= row_length
        expected = offset + row_length * np.arange(rows)[:, None] + np.arange(columns)
        if (row_length == columns or is_rectangle) and np.array_equal(matrix, expected):
            return Block(weight, offset, (rows, columns), row_length, transposed, negated)
    return None


def assemble(b: Builder, positions: Array, size: int, dtype: DType, lowered: Mapping[Weight, Value]) -> Value:
    """W, R or B of a node with `size` hidden units, from its positions: `[directions, gates * size, ...]`."""
    weights = list(lowered)

    def gate(matrix: Array) -> Value:
        if not matrix.any():
            return b.constant(np.zeros(matrix.shape), dtype)
        blocks = blocks_of(matrix, weights)
        assert blocks is not None
        return b.Concat(*(b.cast(_cut(b, block, lowered[block.weight]), dtype) for block in blocks), axis=1)

    gates = positions.reshape(len(positions), -1, size, positions.shape[2] if positions.ndim == 3 else 1)
    directions = [b.Unsqueeze(b.Concat(*map(gate, matrices), axis=0), [0]) for matrices in gates]
    joined = b.Concat(*directions, axis=0)
    return joined if positions.ndim == 3 else b.Squeeze(joined, [2])


def _cut(b: Builder, block: Block, weight: Value) -> Value:
    rows, columns = block.shape
    if block.row_length == columns:
        run = b.Slice(b.Reshape(weight, [-1]), [block.offset], [block.offset + rows * columns])
        matrix = b.Reshape(run, block.shape)
    else:
        top, left = divmod(block.offset, block.row_length)
        matrix = b.Slice(b.Reshape(weight, [-1, block.row_length]), [top, left], [top + rows, left + columns])
    matrix = b.Transpose(matrix, perm=[1, 0]) if block.transposed else matrix
    return b.Neg(matrix) if block.negated else matrix
