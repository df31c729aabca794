"""Scan, Loop, If and CumSum. Steps along a free time axis become a CNTK loop, and fixed ones are unrolled."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from convertor.core.errors import require
from convertor.dialects.cntk.builder import with_size
from convertor.dialects.onnx.scan import Scan, ScanInput, ScanOutput
from convertor.ir import DType, Graph, Node, TensorType, Value, upstream
from convertor.ir.walk import reads
from convertor.translate.to_cntk.bounds import Bounds
from convertor.translate.to_cntk.broadcast import aligned, unpack
from convertor.translate.to_cntk.limits import FIX_THE_LENGTH, needs_fixed_length
from convertor.translate.to_cntk.nodes import translate_subgraph
from convertor.translate.to_cntk.operand import Dynamic, Operand, known, sample_shape
from convertor.translate.to_cntk.rules.elementwise import check_counting
from convertor.translate.to_cntk.rules.products import matmul
from convertor.translate.to_cntk.rules.rearranging import joined, move_axis, sliced
from convertor.translate.to_cntk.rules.shapes import expanded
from convertor.translate.to_cntk.sizes import BATCH, Length
from convertor.translate.to_cntk.steps import reverse_steps, uniform_number
from convertor.translate.to_cntk.translator import RULES, Translator

Step = Callable[[list[Operand], list[Operand]], tuple[list[Operand], list[Operand]]]
"""Takes the states and one step of each input. Returns the new states and one step of each output."""
MOST_UNROLLED_STEPS = 1024
_LARGEST_TRIANGLE = 2048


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


@RULES.on("If", doc="a condition that depends only on constants and fixed sizes")
def branch(b: Translator, condition: Operand, *, then_branch: Graph, else_branch: Graph) -> list[Operand]:
    require(condition.is_known, "its condition depends on the inputs, and CNTK has no branches", FIX_THE_LENGTH)
    return translate_subgraph(b, then_branch if condition.number else else_branch, {})


def _reversed(b: Translator, x: Operand) -> Operand:
    time = x.time_on(0)
    return reverse_steps(b, x, time) if time else sliced(b, x, {0: range(x.shape[0])[::-1]})


@RULES.on("Scan", doc="a fixed length is unrolled, up to 1,024 steps")
def scan(b: Translator, *_: Operand, **__: Any) -> list[Operand]:
    parts = Scan.of(b.node)
    body, count, backward = parts.body, len(parts.states), parts.inputs[0].backward

    def in_running_order(x: Operand, own: ScanInput | ScanOutput) -> Operand:
        return x if own.backward == backward else _reversed(b, x)

    inputs = [in_running_order(move_axis(b, b.operands[each.whole], each.axis, 0), each) for each in parts.inputs]
    # A step of a loop sees the whole of a sequence from outside, which CNTK can give it only unpacked.
    outer = reads(b.node)[len(b.node.operands) :] if inputs[0].time_on(0) else []
    whole = {value: unpack(b, b.operands[value]) for value in outer if b.operands[value].times}

    def step(states: list[Operand], steps: list[Operand]) -> tuple[list[Operand], list[Operand]]:
        results = translate_subgraph(b, body, whole | dict(zip(body.inputs, states + steps, strict=True)))
        return results[:count], results[count:]

    states = [_with_batch_axis(b, b.operands[each.start], inputs[0]) for each in parts.states]
    finals, stacks = run_steps(b, step, states, inputs, backward=backward)
    outputs = zip(stacks, parts.outputs, strict=True)
    return finals + [move_axis(b, in_running_order(x, each), 0, each.axis) for x, each in outputs]


@RULES.on("Loop", doc="unrolled, if constants and fixed sizes decide when it ends; up to 1,024 steps")
def counted_loop(
    b: Translator, limit: Operand | None = None, condition: Operand | None = None, *starts: Operand, body: Graph
) -> list[Operand]:
    def number(x: Operand) -> float:
        require(x.is_known and x.sizes is None, "its number of steps depends on the inputs", FIX_THE_LENGTH)
        return x.number

    count, states, steps = len(Scan.of_loop(b.node).states), list(starts), list[list[Operand]]()
    while (limit is None or len(steps) < number(limit)) and (condition is None or number(condition)):
        require(len(steps) < MOST_UNROLLED_STEPS, f"it has over {MOST_UNROLLED_STEPS} steps, which are not unrolled")
        inputs = [known(np.array(len(steps), np.int64)), known(np.array(True)), *states]
        goes_on, *results = translate_subgraph(b, body, dict(zip(body.inputs, inputs, strict=True)))
        condition, states = condition and goes_on, results[:count]
        steps.append(results[count:])
    require(steps, "it takes no step")
    return states + [joined(b, [x.unsqueezed(0) for x in column], 0) for column in zip(*steps, strict=True)]


def _with_batch_axis(b: Translator, state: Operand, scanned: Operand) -> Operand:
    """A constant state for a fixed batch does not show its batch axis. Take the one that the steps have."""
    axis = (scanned.batch_axis or 0) - 1
    if state.dynamic or axis < 0 or state.shape[axis : axis + 1] != (b.batch_size,):
        return state
    return state_like(b, state, scanned.viewed(with_size(state.shape, axis, 1), [Dynamic(axis, BATCH)]))


@RULES.on("CumSum")
def running_sum(b: Translator, x: Operand, axis: Operand, *, exclusive: int = 0, reverse: int = 0) -> Operand:
    check_counting(b, x)
    along = x.axis(int(axis.number))
    size = x.shape[along]
    is_finite = b.bounds_of(x).is_finite or not x.dtype.is_float  # The zeros of a matrix would spread an infinity.
    if not x.time_on(along) and is_finite and size <= _LARGEST_TRIANGLE:
        triangle = np.tri(size, k=-exclusive, dtype=np.float32)
        sums = matmul(b, move_axis(b, x, along, -1), known(triangle if reverse else triangle.T))
        return move_axis(b, sums, -1, along)

    def step(states: list[Operand], steps: list[Operand]) -> tuple[list[Operand], list[Operand]]:
        total = [steps[0] + states[0]]
        return total, states if exclusive else total

    x = move_axis(b, b.computed(x), along, 0)
    first = x.viewed(x.shape[1:], (each._replace(axis=each.axis - 1) for each in x.dynamic if each.axis))
    zeros = state_like(b, known(np.zeros((), b.common_dtype(x).numpy)), first)
    return move_axis(b, run_steps(b, step, [zeros], [x], backward=bool(reverse))[1][0], 0, along)
