"""A delay outside any loop, which is a shift along time, and the initial state of any delay."""

from __future__ import annotations

from convertor.core.errors import ConvertorError
from convertor.dialects.cntk.operators import sequences as cntk
from convertor.dialects.cntk.operators.sequences import Delay, PastValue
from convertor.dialects.cntk.shapes import padded, text, trimmed
from convertor.ir import Shape, Value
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


def initial_state(b: Lowering, op: Delay, state: Operand | None) -> Operand:
    """The state in the delay's element type and rank. It is the second input, or else the attribute."""
    if state is None:
        state = b.operand(b.constant(op.initial_value, op.output_type.dtype), ())
    return b.viewed(b.converted(state, op.output_type), padded(trimmed(state.shape), len(op.output_type.dims)))


def outer_steps(b: Lowering, op: Delay, state: Operand) -> Value:
    """The steps read outside the sequence, earliest first. They broadcast to `[batch, steps, *sample]`."""
    if state.lead < 2:
        return b.shaped(state, state.shape, 2) if state.lead else b.shaped(state, trimmed(state.shape))
    ends, offsets = b.time[state.type.sequence].ends, b.time.count_to(op.steps)
    if isinstance(op, PastValue):
        steps = b.Max(b.Add(b.Sub(ends, op.steps), offsets), 0)
    else:
        steps = b.Min(offsets, b.Sub(ends, 1))
    return b.time.take(b.shaped(state, state.shape), steps)


def sample_sizes(b: Lowering, shape: Shape, peers: list[Operand]) -> list[Value | list[int]]:
    """The arguments of `b.sizes` for a shape. A free size is read at run time from one of the `peers` that has it."""
    parts: list[Value | list[int]] = []
    for size in shape:
        if isinstance(size, int):
            parts.append([size])
        elif size in b.time:
            parts.append(b.time[size].size)
        elif peer := next((each for each in peers if size and size in each.shape), None):
            parts.append(b.sample_size(peer, peer.shape.index(size)))
        elif peer := next((each for each in peers if each.shape == shape), None):
            parts.append(b.sample_size(peer, len(parts)))
        else:
            raise ConvertorError(f"its state, {text(shape)}, has a free size", "fix it with --dim")
    return parts
