"""Runs a step function along an axis: as a CNTK loop if the axis is a free time axis, and unrolled if it is fixed."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from convertor.dialects.cntk.operator import require
from convertor.ir import DType, Node, TensorType, Value, upstream
from convertor.translate.to_cntk.bounds import Bounds
from convertor.translate.to_cntk.broadcast import aligned
from convertor.translate.to_cntk.limits import FIX_THE_LENGTH, needs_fixed_length
from convertor.translate.to_cntk.operand import Dynamic, Operand, sample_shape
from convertor.translate.to_cntk.rules.rearranging import joined, sliced
from convertor.translate.to_cntk.rules.shapes import expanded
from convertor.translate.to_cntk.sizes import Length
from convertor.translate.to_cntk.steps import uniform_number
from convertor.translate.to_cntk.translator import Translator

Step = Callable[[list[Operand], list[Operand]], tuple[list[Operand], list[Operand]]]
"""Takes the states and one step of each input. Returns the new states and one step of each output."""
MOST_UNROLLED_STEPS = 1024


def run_steps(
    b: Translator, step: Step, states: Sequence[Operand], inputs: Sequence[Operand], *, backward: bool = False
) -> tuple[list[Operand], list[Operand]]:
    """The final states and the outputs. Inputs and outputs have their steps along axis 0, in the order of time."""
    times = [x.time_on(0) for x in inputs]
    if times[0] and all(times):
        return _loop(b, step, states, inputs, times[0].length, backward)
    if any(times):
        raise needs_fixed_length()
    count = inputs[0].shape[0]
    require({x.shape[0] for x in inputs} == {count}, "its inputs differ in their number of steps")
    hint = "export it with a free time axis, which becomes a loop"
    require(
        0 < count <= MOST_UNROLLED_STEPS,
        f"it has {count} fixed steps; at most {MOST_UNROLLED_STEPS} are unrolled",
        hint,
    )
    current, results = list(states), {}
    for index in range(count)[:: -1 if backward else 1]:
        current, results[index] = step(
            current, [sliced(b, x, {0: range(index, index + 1)}).squeezed(0) for x in inputs]
        )
    columns = zip(*(results[index] for index in range(count)), strict=True)
    return current, [joined(b, [x.unsqueezed(0) for x in column], 0) for column in columns]


def state_like(b: Translator, initial: Operand, like: Operand) -> Operand:
    """An initial state in the shape of the later ones, and on their dynamic axes."""
    (initial, _), dynamic = aligned(b, [initial, like])
    initial = expanded(b, initial, [1 if initial.dynamic_on(n) else size for n, size in enumerate(like.shape)])
    value = b.value(initial, sample_shape(like) or (1,))
    for each in dynamic:
        value = b.time.on(each.length, value)
    return Operand(value, like.shape, initial.dtype, dynamic)


def _loop(
    b: Translator, step: Step, initial: Sequence[Operand], inputs: Sequence[Operand], length: Length, backward: bool
) -> tuple[list[Operand], list[Operand]]:
    """In the body, an operand has no time axis although its CNTK value is a sequence."""
    b.time.require_outside_loop()
    require(not any(x.times for x in initial), "its state has a sequence axis", FIX_THE_LENGTH)
    require(not any(x.unpacked for x in inputs), "it works on two sequence axes at once", FIX_THE_LENGTH)
    steps = [x.with_source(b.time.on(length, b.value(x))).without_dynamic(x.dynamic[0]).squeezed(0) for x in inputs]
    masked = any(b.bounds_of(x).masked for x in (*initial, *inputs))
    delays = [_delay(b, x, length, backward, masked) for x in initial]
    b.time.loop = length
    try:
        states, outputs = step([before for _, before in delays], steps)
    finally:
        b.time.loop = None
    values = [_next_state(b, old, new, length) for old, new in zip(initial, states, strict=True)]
    for (delay, _), value in zip(delays, values, strict=True):
        b.close_loop(delay, value)
    finals = [
        x.with_source(b.time.end_step(value, last=not backward)) for x, value in zip(initial, values, strict=True)
    ]
    sequences = [x.with_source(b.time.on(length, b.value(x, unpacked=True))).unsqueezed(0) for x in outputs]
    return finals, [x.with_dynamic(Dynamic(0, length)) for x in sequences]


def _delay(b: Translator, initial: Operand, length: Length, backward: bool, masked: bool) -> tuple[Value, Operand]:
    """A delay node, whose input is connected once the body is built, and the state before each step."""
    shape, dtype, number = sample_shape(initial) or (1,), b.common_dtype(initial), uniform_number(b, initial)
    op, attributes = "FutureValue" if backward else "PastValue", {"shape": shape, "initial_value": float(number or 0)}
    delayed = b.graph.add(Node(op, [None], attributes=attributes, name=b.new_name(op))).output
    delayed.type = TensorType(dtype, shape, batch=True, sequence=b.time.layout(length).tensor_type.sequence)
    b.bounds[delayed] = Bounds(masked=masked)
    if number is not None:
        return delayed, initial.with_source(delayed)
    # A delay node can take its initial state as an input, but CNTK's v1 loader then gets some loops wrong.
    is_start = Operand(b.time.is_end(length, last=backward), (), DType.BOOL)
    return delayed, b.where(is_start, initial, initial.with_source(delayed))


def _next_state(b: Translator, old: Operand, new: Operand, length: Length) -> Value:
    (_, new), dynamic = aligned(b, [old, new])
    require((new.shape, dynamic) == (old.shape, old.dynamic), "its state changes shape from step to step")
    value, layout = b.value(new, sample_shape(old) or (1,), b.common_dtype(old)), b.time.layout(length)

    def on_the_axis(node: Node) -> list[Value]:
        return [each for each in node.operands if each.tensor_type.sequence == layout.tensor_type.sequence]

    if layout in upstream([value], on_the_axis):
        return value
    # CNTK takes a loop's length from a sequence that the loop reads.
    return b.plus(*b.time.together(value, b.time.zeros(length)))
