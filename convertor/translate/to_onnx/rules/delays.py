"""A delay outside any loop: a shift along time."""

from __future__ import annotations

from convertor.core.errors import ConvertorError
from convertor.dialects.cntk.operators import sequences as cntk
from convertor.ir import Value
from convertor.translate.to_onnx.initial_states import initial_state, outer_steps
from convertor.translate.to_onnx.lowering import SLICE_END, Lowering, lowers
from convertor.translate.to_onnx.operand import Operand


@lowers(cntk.PastValue)
def past(b: Lowering, op: cntk.Delay, x: Operand, state: Operand | None = None) -> Value:
    state = _checked_state(b, op, x, state)
    if b.stream is None:
        return b.Slice(_extended(b, op, x, state), [0], [-op.steps], [1])
    slot = b.stream.open(outer_steps(b, op, state), (op.steps, *x.shape), x.dtype)
    joined = b.Concat(slot.value, x, axis=1)
    if b.time.lengths(x) is None:
        slot.close(b.Slice(joined, [-op.steps], [SLICE_END], [1]))
    else:
        slot.close(b.time.take(joined, b.Add(b.time[x.type.sequence].ends, b.time.count_to(op.steps))))
    return b.Slice(joined, [0], [-op.steps], [1])


@lowers(cntk.FutureValue)
def future(b: Lowering, op: cntk.Delay, x: Operand, state: Operand | None = None) -> Value:
    state = _checked_state(b, op, x, state)
    axis = b.time[x.type.sequence]
    if axis.lengths is None:
        return b.Slice(_extended(b, op, x, state), [op.steps], [SLICE_END], [1])
    shifted = b.Slice(_padded(b, x, 0, op.steps, 0), [op.steps], [SLICE_END], [1])
    overshoot = b.Sub(b.Add(axis.positions, op.steps), axis.ends)
    after = outer_steps(b, op, state)
    if state.lead == 2:
        after = b.time.take(after, b.Clip(overshoot, 0, op.steps - 1))
    return b.Where(b.time.spread(b.Less(overshoot, 0), 2, len(x.shape)), shifted, after)


def _checked_state(b: Lowering, op: cntk.Delay, x: Operand, state: Operand | None) -> Operand:
    if x.lead < 2:
        raise ConvertorError("its input is no sequence")
    return initial_state(b, op, state)


def _extended(b: Lowering, op: cntk.Delay, x: Operand, state: Operand) -> Value:
    """`x` with the state's steps before it, for PastValue, or after it."""
    in_front = isinstance(op, cntk.PastValue)
    if state.scalar is not None:
        return _padded(b, x, op.steps * in_front, op.steps * (not in_front), state.scalar)
    sample = [b.sample_size(x, axis) for axis in range(len(x.shape))]
    steps = b.Expand(outer_steps(b, op, state), b.sizes(b.time[x.type.sequence].batch, [op.steps], *sample))
    return b.Concat(steps, x, axis=1) if in_front else b.Concat(x, steps, axis=1)


def _padded(b: Lowering, x: Operand, before: int, after: int, fill: float) -> Value:
    rest = [0] * len(x.shape)
    return b.Pad(x, [0, before, *rest, 0, after, *rest], *([fill] if fill else []))
