"""LSTM, GRU and RNN, as their equations. CNTK's own cuDNN node does not run on a CPU."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from convertor.dialects.cntk.operator import require
from convertor.ir import DType
from convertor.translate.to_cntk.operand import Operand, known
from convertor.translate.to_cntk.rules import activations
from convertor.translate.to_cntk.rules.indexing import counting
from convertor.translate.to_cntk.rules.loops import run_steps, state_like
from convertor.translate.to_cntk.rules.products import matmul
from convertor.translate.to_cntk.rules.rearranging import joined, move_axis, sliced, transpose
from convertor.translate.to_cntk.table import translates
from convertor.translate.to_cntk.translator import Translator

Activation = Callable[[Operand], Operand]
_GATES = {"LSTM": 4, "GRU": 3, "RNN": 1}
_USUAL_ACTIVATIONS = {"LSTM": ("Sigmoid", "Tanh", "Tanh"), "GRU": ("Sigmoid", "Tanh"), "RNN": ("Tanh",)}
_DIRECTIONS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


def _affine(b: Translator, x: Operand, *, alpha: float = 1.0, beta: float = 0.0) -> Operand:
    return b.apply("Plus", activations.scaled(b, x, alpha), beta)


def _scaled_tanh(b: Translator, x: Operand, *, alpha: float = 1.0, beta: float = 1.0) -> Operand:
    return activations.scaled(b, b.apply("Tanh", activations.scaled(b, x, beta)), alpha)


_ACTIVATIONS: dict[str, Callable[..., Operand]] = {
    "affine": _affine,
    "elu": activations.elu,
    "hardsigmoid": activations.hard_sigmoid,
    "leakyrelu": activations.leaky_relu,
    "relu": activations.relu,
    "scaledtanh": _scaled_tanh,
    "sigmoid": activations.sigmoid,
    "softplus": activations.softplus,
    "softsign": activations.softsign,
    "tanh": lambda b, x: b.apply("Tanh", x),
    "thresholdedrelu": activations.thresholded_relu,
}


def _activations(b: Translator, names: Sequence[str], **settings: Iterator[float]) -> list[Activation]:
    """Each function that has an alpha or a beta takes the next one from the node's list."""
    functions: list[Activation] = []
    for name in names:
        require(name.lower() in _ACTIVATIONS, f"its activation {name!r} is unknown")
        rule = _ACTIVATIONS[name.lower()]
        given = {
            key: next(values, None) for key, values in settings.items() if key in inspect.signature(rule).parameters
        }
        functions.append(partial(rule, b, **{key: value for key, value in given.items() if value is not None}))
    return functions


@dataclass
class _Cell:
    """One direction of a layer. Its step methods take the states, and the step's input times W plus the bias."""

    b: Translator
    size: int
    recurrence: Operand
    """R transposed: `[hidden, gates * hidden]`."""
    functions: Sequence[Activation]
    clip: float | None
    peepholes: Operand | None = None
    couples_gates: bool = False
    late_bias: Operand | None = None
    """For a GRU with `linear_before_reset`, the bias of R."""
    resets_late: bool = False

    def __post_init__(self) -> None:
        self._parts: dict[tuple[Operand, int, int], Operand] = {}

    def gate(self, x: Operand, index: int, count: int = 1) -> Operand:
        """Remembered, so that all steps of an unrolled layer share one slice of the weights."""
        if (x, index, count) not in self._parts:
            columns = range(index * self.size, (index + count) * self.size)
            self._parts[x, index, count] = sliced(self.b, x, {x.rank - 1: columns})
        return self._parts[x, index, count]

    def activate(self, function: int, x: Operand) -> Operand:
        return self.functions[function](x if self.clip is None else self.b.apply("Clip", -self.clip, self.clip, x))

    def rnn(self, x: Operand, hidden: Operand) -> list[Operand]:
        return [self.activate(0, self.b.apply("Plus", x, matmul(self.b, hidden, self.recurrence)))]

    def gru(self, x: Operand, hidden: Operand) -> list[Operand]:
        b, plus, times = self.b, partial(self.b.apply, "Plus"), partial(self.b.apply, "ElementTimes")
        if self.resets_late:
            recurrent = matmul(b, hidden, self.recurrence)
            recurrent = plus(recurrent, self.late_bias) if self.late_bias else recurrent
        else:
            recurrent = matmul(b, hidden, self.gate(self.recurrence, 0, 2))
        gates = self.activate(0, plus(self.gate(x, 0, 2), self.gate(recurrent, 0, 2)))
        update, reset = self.gate(gates, 0), self.gate(gates, 1)
        if self.resets_late:
            recalled = times(reset, self.gate(recurrent, 2))
        else:
            recalled = matmul(b, times(reset, hidden), self.gate(self.recurrence, 2))
        candidate = self.activate(1, plus(self.gate(x, 2), recalled))
        return [plus(times(b.apply("Minus", 1.0, update), candidate), times(update, hidden))]

    def lstm(self, x: Operand, hidden: Operand, memory: Operand) -> list[Operand]:
        b, plus, times = self.b, partial(self.b.apply, "Plus"), partial(self.b.apply, "ElementTimes")
        total = plus(x, matmul(b, hidden, self.recurrence))

        def gate(index: int, seen: Operand) -> Operand:
            given = self.gate(total, index)
            return self.activate(
                0, plus(given, times(seen, self.gate(self.peepholes, index))) if self.peepholes else given
            )

        admit = gate(0, memory)  # The order is input, output, forget, cell.
        keep = b.apply("Minus", 1.0, admit) if self.couples_gates else gate(2, memory)
        memory = plus(times(keep, memory), times(admit, self.activate(1, self.gate(total, 3))))
        return [times(gate(1, memory), self.functions[2](memory)), memory]


@translates(*_GATES, limits="a fixed length is unrolled, up to 1,024 steps")
def recurrent_layer(
    b: Translator,
    x: Operand,
    weights: Operand,
    recurrence: Operand,
    bias: Operand | None = None,
    lengths: Operand | None = None,
    initial_hidden: Operand | None = None,
    initial_memory: Operand | None = None,
    peepholes: Operand | None = None,
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int = 0,
    input_forget: int = 0,
    layout: int = 0,
    linear_before_reset: int = 0,
) -> list[Operand]:
    kind, size = b.node.op, recurrence.shape[-1]
    require(direction in _DIRECTIONS, f"its direction cannot be {direction!r}")
    directions, usual, rows = _DIRECTIONS[direction], _USUAL_ACTIVATIONS[kind], _GATES[kind] * size
    fits = recurrence.shape == (len(directions), rows, size) and weights.shape[:2] == (len(directions), rows)
    require(fits and x.rank == 3 and (bias is None or bias.shape[1:] == (2 * rows,)), "its weights do not fit")
    functions = _activations(
        b, activations or usual * len(directions), alpha=iter(activation_alpha), beta=iter(activation_beta)
    )
    require(len(functions) >= len(usual) * len(directions), "it lists too few activations")
    initial = [initial_hidden, initial_memory][: 1 + (kind == "LSTM")]
    if layout:
        x, initial = move_axis(b, x, 0, 1), [state and move_axis(b, state, 0, 1) for state in initial]
    results = []
    for index, backward in enumerate(directions):
        own = partial(_of_direction, b, index, len(directions))
        cell = _Cell(b, size, transpose(b, own(recurrence)), functions[index * len(usual) :], clip)
        cell.peepholes, cell.couples_gates = peepholes and own(peepholes), bool(input_forget)
        cell.resets_late = bool(linear_before_reset)
        biases = [cell.gate(own(bias), half * _GATES[kind], _GATES[kind]) for half in (0, 1)] if bias else []
        cell.late_bias = biases.pop() if biases and cell.resets_late else None
        given = matmul(b, x, transpose(b, own(weights)))
        for each in biases:
            given = b.apply("Plus", given, each)
        states = [_initial_state(b, state and own(state), x, size) for state in initial]
        results.append(_run(b, getattr(cell, kind.lower()), states, given, lengths, backward))
    steps, *finals = zip(*results, strict=True)
    outputs = [joined(b, [each.unsqueezed(1) for each in steps], 1)]
    outputs += [joined(b, [each.unsqueezed(0) for each in final], 0) for final in finals]
    return [move_axis(b, each, -2, 0) for each in outputs] if layout else outputs


def _of_direction(b: Translator, index: int, count: int, x: Operand) -> Operand:
    require(x.shape[:1] == (count,), "an input does not fit its number of directions")
    part = sliced(b, x, {x.fixed_axis(0): range(index, index + 1)}).squeezed(0)
    return replace(part, name=f"{x.name}.reverse") if index and x.name else part


def _initial_state(b: Translator, given: Operand | None, x: Operand, size: int) -> Operand:
    """`[batch, hidden]`, with the batch axis of `x`."""
    like = x.viewed((x.shape[1], size), (each._replace(axis=0) for each in x.dynamic_on(1)))
    state = given or known(np.zeros((1, size), x.dtype.numpy))
    require(state.rank == 2 and state.shape[1] == size, "its initial state does not fit")
    return state_like(b, state, like)


def _run(
    b: Translator,
    cell: Callable[..., list[Operand]],
    states: list[Operand],
    x: Operand,
    lengths: Operand | None,
    backward: bool,
) -> list[Operand]:
    """The hidden state at every step, and then the final states."""

    def step(old: list[Operand], inputs: list[Operand]) -> tuple[list[Operand], list[Operand]]:
        new = cell(inputs[0], *old)
        if lengths is None:
            return new, new[:1]
        # Beyond a sequence's length, the state stays as it is and the output is 0.
        return [b.where(inputs[1], *pair) for pair in zip(new, old, strict=True)], [b.where(inputs[1], new[0], 0.0)]

    ends = lengths and lengths.unsqueezed(1)
    live = [b.apply("Less", counting(b, x, 0), ends, dtype=DType.BOOL)] if ends else []
    finals, outputs = run_steps(b, step, states, [x, *live], backward=backward)
    # As in ONNX Runtime, an empty sequence ends in zeros and not in its initial state.
    return [*outputs, *(b.where(ends, final, 0.0) if ends else final for final in finals)]
