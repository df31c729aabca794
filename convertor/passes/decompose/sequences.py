"""Delays, and what becomes a loop: reductions over time, and cuDNN's recurrent stack, which then runs on a CPU."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import accumulate
from typing import Any, NamedTuple

from convertor.core.errors import ConvertorError
from convertor.dialects.cntk.binding import operator_of
from convertor.dialects.cntk.builder import Term, require_at_most, shape_of, size_of
from convertor.dialects.cntk.operators.recurrent import GATE_COUNTS
from convertor.ir import Node, Op, Value, match
from convertor.passes.decompose.composer import Composer, rules

_MOST_LAYERS = 1024
_NEUTRAL = {"Sum": 0.0, "Prod": 1.0, "Max": -math.inf, "Min": math.inf, "LogSum": -math.inf}
_COMBINERS = {"Sum": "Plus", "Prod": "ElementTimes", "LogSum": "LogPlus"}
_BEATS = {"Max": "Greater", "Min": "Less"}
_UNPACKED_REDUCTION = Op("ReduceElements", Op("UnpackSequence", "_", others=True), others=True)


@rules.on("PastValue", "FutureValue")
def _delay(b: Composer, op: Any, x: Value, *state: Value) -> Value:
    """CNTK needs the shape to type a loop in a v1 file. It does not broadcast an initial state with dynamic axes."""
    if state and state[0].tensor_type.batch and size_of(state[0]) < size_of(x):
        state = (b.plus(state[0], b.filled(shape_of(x), 0)),)
    initial = {} if state else {"initial_value": op.initial_value}
    return b.add(op.op, x, *state, steps=op.steps, shape=shape_of(x), **initial)


def reduce_over_time(b: Composer, reduction: str, x: Value) -> Value:
    zeros = b.add("ReconcileDynamicAxis", 0, x)
    if reduction == "Mean":
        return b.divide(reduce_over_time(b, "Sum", x), reduce_over_time(b, "Sum", b.plus(zeros, 1)))
    before = b.add("PastValue", x, _NEUTRAL[reduction], shape=shape_of(x))
    if reduction in _BEATS:
        so_far = b.choose(_BEATS[reduction], before, x, before, x)
    else:
        so_far = b.add(_COMBINERS[reduction], before, x)
    b.close_loop(before, so_far)
    last = b.add("Where", b.add("FutureValue", zeros, 1), axis=None)
    return b.add("GatherPacked", b.add("PackedIndex", so_far, last), so_far)


def find_reductions_over_time(nodes: list[Node], is_native: Callable[[Node], bool]) -> None:
    """Recognize CNTK v2's form of them: an UnpackSequence that pads with the neutral element, then a reduction."""
    for node in nodes:
        if node.output.fixed_shape is None or not (found := match(_UNPACKED_REDUCTION, node.output)):
            continue
        if is_native(source := found.node("UnpackSequence")):
            continue
        op: Any = operator_of(node)
        is_neutral = _NEUTRAL.get(op.reduction) == source.attributes.get("padding", 0.0)
        if is_neutral and op.over == "sample" and op.sample_axes(len(source.output.tensor_type.dims)) == (0,):
            # The rule gives the result the shape of the old output.
            node.inputs, node.attributes = source.inputs, {"reduction": op.reduction, "over": "time"}


class _Cell(NamedTuple):
    """The weights of one layer in one direction."""

    input: Value
    state: Value
    input_bias: Value
    state_bias: Value


@rules.on("OptimizedRNNStack")
def _rnn_stack(b: Composer, op: Any, weights: Value, x: Value) -> Value:
    if not op.over_time:
        raise ConvertorError("it runs along a static axis, and CNTK's loader would run it over time")
    x = b.flat(x)
    if stack := b.add_if_native(op.op, weights, x, **op.node.attributes):
        return stack
    require_at_most(op.layers, _MOST_LAYERS)
    b.report.note("OptimizedRNNStack was written as loops, since CNTK runs it only on a GPU")
    cells = _cells(b, op, b.flat(weights), size_of(x))
    for _ in range(op.layers):
        x = b.stack([_loop(b, op, next(cells), x, delay) for delay in ("PastValue", "FutureValue")[: op.directions]], 0)
    return x


def _cells(b: Composer, op: Any, weights: Value, width: int) -> Iterator[_Cell]:
    """Slices of the flat weights, which so remain one parameter: all the matrices first, and then all the biases."""
    rows, count = GATE_COUNTS[op.cell] * op.hidden_size, op.layers * op.directions
    widths = [width] * op.directions + [op.hidden_size * op.directions] * (count - op.directions)
    shapes = [*((rows, columns) for each in widths for columns in (each, op.hidden_size)), *[(rows,)] * (2 * count)]
    ends = list(accumulate(rows * shape[-1] if len(shape) == 2 else rows for shape in shapes))
    parts = [
        b.reshape(b.slice(weights, 0, *span), shape) for shape, *span in zip(shapes, [0, *ends], ends, strict=False)
    ]
    for first in range(0, 2 * count, 2):
        yield _Cell(*parts[first : first + 2], *parts[2 * count + first :][:2])


def _loop(b: Composer, op: Any, cell: _Cell, x: Value, delay: str) -> Value:
    def gates(x: Term) -> list[Term]:
        firsts = range(0, shape_of(x.value)[0], op.hidden_size)
        return [b.term(b.slice(x.value, 0, first, first + op.hidden_size)) for first in firsts]

    def previous() -> Value:
        value = b.add(delay, given, shape=(op.hidden_size,))
        value.type = replace(value.tensor_type, shape=(op.hidden_size,))
        return value

    def sigmoid(x: Term) -> Term:
        return b.apply("StableSigmoid", x)

    given = b.apply("TransposeTimes", cell.input, x) + cell.input_bias
    last_hidden = previous()
    recurrent = b.apply("TransposeTimes", cell.state, last_hidden) + cell.state_bias
    if op.cell == "lstm":
        admit, forget, candidate, emit = gates(given + recurrent)
        last_memory = previous()
        memory = sigmoid(forget) * last_memory + sigmoid(admit) * b.apply("Tanh", candidate)
        b.close_loop(last_memory, memory.value)
        hidden = sigmoid(emit) * b.apply("Tanh", memory)
    elif op.cell == "gru":
        (reset, update, candidate), (own_reset, own_update, own_candidate) = gates(given), gates(recurrent)
        candidate = b.apply("Tanh", candidate + sigmoid(reset + own_reset) * own_candidate)
        hidden = candidate + sigmoid(update + own_update) * (last_hidden - candidate)
    else:
        hidden = b.apply("Tanh" if op.cell == "rnnTanh" else "RectifiedLinear", given + recurrent)
    b.close_loop(last_hidden, hidden.value)
    return hidden.value
