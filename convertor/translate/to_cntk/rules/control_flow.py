"""Scan, If, and CumSum, which is a scan too."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from convertor.dialects.cntk.builder import with_size
from convertor.dialects.cntk.operator import require
from convertor.ir import Graph
from convertor.ir.walk import reads
from convertor.translate.to_cntk.broadcast import unpack
from convertor.translate.to_cntk.limits import FIX_THE_LENGTH
from convertor.translate.to_cntk.nodes import translate_subgraph
from convertor.translate.to_cntk.operand import Dynamic, Operand, known
from convertor.translate.to_cntk.rules.elementwise import check_counting
from convertor.translate.to_cntk.rules.loops import run_steps, state_like
from convertor.translate.to_cntk.rules.products import matmul
from convertor.translate.to_cntk.rules.rearranging import move_axis, sliced
from convertor.translate.to_cntk.sizes import BATCH
from convertor.translate.to_cntk.steps import reverse_steps
from convertor.translate.to_cntk.table import translates
from convertor.translate.to_cntk.translator import Translator

_LARGEST_TRIANGLE = 2048


@translates("If", limits="a condition that depends only on constants and fixed sizes")
def branch(b: Translator, condition: Operand, *, then_branch: Graph, else_branch: Graph) -> list[Operand]:
    require(condition.is_known, "its condition depends on the inputs, and CNTK has no branches", FIX_THE_LENGTH)
    return translate_subgraph(b, then_branch if condition.number else else_branch, {})


def _reversed(b: Translator, x: Operand) -> Operand:
    time = x.time_on(0)
    return reverse_steps(b, x, time) if time else sliced(b, x, {0: range(x.shape[0])[::-1]})


@translates("Scan", limits="from opset 9; a fixed length is unrolled, up to 1,024 steps")
def scan(
    b: Translator,
    *operands: Operand,
    body: Graph,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> list[Operand]:
    require(b.opset >= 9, "the Scan of opset 8 is not translated", "convert the model with --opset 18 first")
    count = len(operands) - num_scan_inputs
    require(0 <= count < len(operands) == len(body.inputs), "its inputs do not fit its body")
    states, backward = list(operands[:count]), _entry(scan_input_directions, 0)
    inputs = [move_axis(b, x, _entry(scan_input_axes, n), 0) for n, x in enumerate(operands[count:])]
    inputs = [x if _entry(scan_input_directions, n) == backward else _reversed(b, x) for n, x in enumerate(inputs)]
    # A step of a loop sees the whole of a sequence from outside, which CNTK can give it only unpacked.
    outer = reads(b.node)[len(b.node.operands) :] if inputs[0].time_on(0) else []
    whole = {value: unpack(b, b.operands[value]) for value in outer if b.operands[value].times}

    def step(states: list[Operand], steps: list[Operand]) -> tuple[list[Operand], list[Operand]]:
        results = translate_subgraph(b, body, whole | dict(zip(body.inputs, states + steps, strict=True)))
        return results[:count], results[count:]

    states = [_with_batch_axis(b, x, inputs[0]) for x in states]
    finals, outputs = run_steps(b, step, states, inputs, backward=bool(backward))
    outputs = [x if _entry(scan_output_directions, n) == backward else _reversed(b, x) for n, x in enumerate(outputs)]
    return finals + [move_axis(b, x, 0, _entry(scan_output_axes, n)) for n, x in enumerate(outputs)]


def _with_batch_axis(b: Translator, state: Operand, scanned: Operand) -> Operand:
    """A constant state for a fixed batch does not show its batch axis. Take the one that the steps have."""
    axis = (scanned.batch_axis or 0) - 1
    if state.dynamic or axis < 0 or state.shape[axis : axis + 1] != (b.batch_size,):
        return state
    return state_like(b, state, scanned.viewed(with_size(state.shape, axis, 1), [Dynamic(axis, BATCH)]))


def _entry(settings: Sequence[int], index: int) -> int:
    return settings[index] if index < len(settings) else 0


@translates("CumSum")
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
        total = [b.apply("Plus", steps[0], states[0])]
        return total, states if exclusive else total

    x = move_axis(b, b.computed(x), along, 0)
    first = x.viewed(x.shape[1:], (each._replace(axis=each.axis - 1) for each in x.dynamic if each.axis))
    zeros = state_like(b, known(np.zeros((), b.common_dtype(x).numpy)), first)
    return move_axis(b, run_steps(b, step, [zeros], [x], backward=bool(reverse))[1][0], 0, along)
