"""The initial state of a delay: its result where it would read before the start or after the end of a sequence."""

from __future__ import annotations

from convertor.core.errors import ConvertorError
from convertor.dialects.cntk.operators.sequences import Delay, PastValue
from convertor.dialects.cntk.shapes import padded, text, trimmed
from convertor.ir import Shape, Value
from convertor.translate.to_onnx.lowering import Lowering
from convertor.translate.to_onnx.operand import Operand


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
