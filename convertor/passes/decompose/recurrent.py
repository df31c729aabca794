"""cuDNN's stack of recurrent layers as loops, which CNTK can run on a CPU."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate
from typing import Any, NamedTuple

from convertor.core.errors import ConvertorError
from convertor.dialects.cntk.builder import Term, require_at_most, shape_of, size_of
from convertor.dialects.cntk.operators.recurrent import GATE_COUNTS
from convertor.ir import Value
from convertor.passes.decompose.composer import Composer, rules

_MOST_LAYERS = 1024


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
