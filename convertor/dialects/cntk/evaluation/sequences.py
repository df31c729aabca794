"""The kernels of the operators that work along time."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from convertor.core.errors import require
from convertor.dialects.cntk.evaluation.packing import Packed, with_rows
from convertor.dialects.cntk.operator import Operator
from convertor.dialects.cntk.operators import sequences as cntk
from convertor.dialects.cntk.operators.convolution import ConvolutionSequenceShape
from convertor.dialects.cntk.operators.recurrent import OptimizedRNNStack
from convertor.dialects.cntk.operators.windows import require_modest
from convertor.dialects.cntk.shapes import trimmed
from convertor.ir import Array


def state_rows(op: cntk.Delay, state: Packed | None, owners: Array, beyond: Array, shape: tuple[int, ...]) -> Array:
    """The initial state of a delay for the sequences `owners`. `beyond` counts steps past their edge, from 0."""
    if state is None:
        rows = np.array([op.initial_value])
    elif state.lengths is None:
        rows = state.rows if len(state.rows) == 1 else state.rows[owners]
    else:
        last = state.lengths[owners] - 1
        require((last >= 0).all(), "its initial state is an empty sequence")
        times = last - beyond if isinstance(op, cntk.PastValue) else beyond
        rows = state.rows[state.starts[owners] + np.clip(times, 0, last)]
    sample = rows.shape[rows.ndim - len(trimmed(rows.shape[1:])) :]
    rows = rows.reshape(len(rows), *(1,) * (len(shape) - len(sample)), *sample).astype(str(op.output_type.dtype))
    return np.broadcast_to(rows, np.broadcast_shapes(rows.shape, (len(owners), *shape)))


def _shift(op: cntk.Delay, x: Packed, state: Packed | None = None) -> Packed:
    owners, forward = x.owners, isinstance(op, cntk.PastValue)
    from_edge = x.times if forward else x.counts[owners] - 1 - x.times
    inside = from_edge >= op.steps
    result = np.empty(x.rows.shape, x.rows.dtype)
    result[inside] = x.rows[np.flatnonzero(inside) + (-op.steps if forward else op.steps)]
    result[~inside] = state_rows(op, state, owners[~inside], op.steps - 1 - from_edge[~inside], x.rows.shape[1:])
    return Packed(result, x.lengths)


def _where(op: cntk.Where, condition: Packed) -> Packed:
    require(np.isfinite(condition.rows).all(), "its condition is not finite")
    precision = np.promote_types(condition.rows.dtype, np.float32)
    wanted = condition.padded().reshape(len(condition.counts), -1).cumsum(1, dtype=np.float64)
    emitted = np.maximum.accumulate(np.ceil(wanted * (1 - float(np.finfo(precision).eps))).clip(0), axis=1)
    require_modest(int(emitted[:, -1].sum()), condition.rows.size)
    lengths = emitted[:, -1].astype(np.int64)
    require(lengths.all() if op.axis is None else lengths.any(), "its condition selects no step")
    repeats = np.diff(emitted, axis=1, prepend=0).astype(np.int64)
    # Not float16, which cannot count beyond 2048.
    indices = Packed(np.indices(repeats.shape)[1].ravel().repeat(repeats.ravel()).astype(precision), lengths)
    return Packed(indices.rows[indices.starts]) if op.axis is None else indices


def _packed_index(op: Operator, layout: Packed, indices: Packed) -> Packed:
    return indices


def _rows_at(indices: Packed, sequences: Packed) -> Array:
    times, owners = indices.rows.reshape(len(indices.rows)), indices.owners
    require(((times >= 0) & (times < sequences.counts[owners])).all(), "an index lies outside its sequence")
    return sequences.starts[owners] + times.astype(np.int64)


def _gather(op: Operator, indices: Packed, x: Packed) -> Packed:
    return Packed(x.rows[_rows_at(indices, x)], indices.lengths)


def _scatter(op: Operator, layout: Packed, indices: Packed, x: Packed) -> Packed:
    result = np.zeros((len(layout.rows), *x.rows.shape[1:]), x.rows.dtype)
    np.add.at(result, _rows_at(indices, layout), x.rows if indices.lengths is None else x.over(indices.lengths))
    return Packed(result, layout.lengths)


def _reconcile(op: Operator, x: Packed, layout: Packed) -> Packed:
    if layout.lengths is not None:
        return Packed(with_rows(x.over(layout.lengths), len(layout.rows)), layout.lengths)
    require(x.lengths is None or (x.lengths == 1).all(), "it takes the time axis from sequences of several steps")
    return Packed(with_rows(x.rows, len(layout.rows)))


def _unpack(op: cntk.UnpackSequence, x: Packed) -> tuple[Packed, Packed]:
    return Packed(x.padded(op.padding)), Packed(Packed(np.ones(len(x.rows), x.rows.dtype), x.lengths).padded())


def _cut(x: Packed, lengths: Array) -> Packed:
    width = x.rows.shape[1]
    require(lengths.any() and ((lengths >= 0) & (lengths <= width)).all(), f"a length lies outside 1 to {width}")
    return Packed.from_padded(x.rows, lengths.astype(np.int64, copy=False))


def _to_sequence(op: Operator, x: Packed, lengths: Packed | None = None) -> Packed:
    count, width = x.rows.shape[:2]
    return _cut(x, np.full(count, width) if lengths is None else np.trunc(with_rows(lengths.rows.reshape(-1), count)))


def _to_sequence_like(op: Operator, x: Packed, layout: Packed) -> Packed:
    return _cut(x, layout.counts)


def _convolved_lengths(op: ConvolutionSequenceShape, kernel: Packed, x: Packed) -> Packed:
    return Packed(np.maximum(op.output_length(x.counts), 0).astype(x.rows.dtype)[:, None])


def _rnn_stack(op: OptimizedRNNStack, weights: Packed, x: Packed) -> Packed:
    if not op.over_time:
        return Packed(op.evaluate(weights.rows, x.rows), x.lengths)
    return Packed.from_padded(op.on_padded(weights.rows, x.padded(), x.counts), x.counts)


KERNELS: dict[type[Operator], Callable[..., Any]] = {
    cntk.PastValue: _shift,
    cntk.FutureValue: _shift,
    cntk.Where: _where,
    cntk.PackedIndex: _packed_index,
    cntk.GatherPacked: _gather,
    cntk.ScatterPacked: _scatter,
    cntk.ReconcileDynamicAxis: _reconcile,
    cntk.UnpackSequence: _unpack,
    cntk.ToSequence: _to_sequence,
    cntk.ToSequenceLike: _to_sequence_like,
    OptimizedRNNStack: _rnn_stack,
    ConvolutionSequenceShape: _convolved_lengths,
}
