"""Compares the canonical form of a loop with the equations of ONNX's LSTM, GRU and RNN."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from itertools import permutations
from typing import NamedTuple

import numpy as np

from convertor.ir import Array, DType, Value
from convertor.translate.to_onnx.cells.forms import Form, Map, NotPlainError, Pick, Product, diagonal_of, expect
from convertor.translate.to_onnx.cells.loop_forms import LINEAR, Applied, State, Updated

_OTHER_UPDATE = "its state is not updated as in an LSTM, GRU or RNN"
_OTHER_GATE = "one of its gates reads more than the gates of ONNX do"


class Gate(NamedTuple):
    """The argument of a gate's activation: linear maps of the inputs and of the hidden state, and biases."""

    inputs: dict[Value, Map]
    recurrent: Map | None
    bias: Array
    recurrent_bias: Array
    peephole: Array


@dataclass
class Cell:
    """`states` and `gates` are in ONNX's order."""

    kind: str
    activations: tuple[str, ...]
    states: list[State]
    gates: list[Gate]
    linear_before_reset: bool = False

    @property
    def inputs(self) -> list[Value]:
        return list(dict.fromkeys(value for gate in self.gates for value in gate.inputs))

    @property
    def dtype(self) -> DType:
        return self.states[0].source.tensor_type.dtype or DType.FLOAT32

    @property
    def backward(self) -> bool:
        return self.states[0].delays[0].op == "FutureValue"


def match_cell(states: list[State]) -> Cell:
    expect(len(states) <= 2, "it has more than two states")
    states = sorted(states, key=lambda state: len(state.update.terms))
    cell = _lstm(*states) if len(states) == 2 else _rnn(*states) if len(states[0].update.terms) == 1 else _gru(*states)
    expect(any(isinstance(gate.recurrent, np.ndarray) for gate in cell.gates), "no matrix multiplies its state")
    expect(any(value.tensor_type.sequence for value in cell.inputs), "it reads no sequence")
    return cell


def _rnn(hidden: State) -> Cell:
    ((product, sign),) = _signs(hidden.update).items()
    expect(sign == 1, _OTHER_UPDATE)
    (result,) = _activations(product, 1)
    return Cell("RNN", (result.function,), [hidden], [_gate(result.argument, _product(hidden))])


def _lstm(hidden: State, memory: State) -> Cell:
    """c = f·c' + i·g(…) and h = o·h(c)."""
    projected = any(isinstance(map, np.ndarray) for map in hidden.update.terms.values())
    expect(not projected, "its output is projected")
    emitted, kept = _signs(hidden.update), _signs(memory.update)
    expect([*emitted.values()] == [1] and [*kept.values()] == [1, 1], _OTHER_UPDATE)
    new, old = sorted(kept, key=lambda product: memory in product)
    expect(memory in old, _OTHER_UPDATE)
    (forget,) = _activations(old - {memory}, 1)
    # Where input gate and candidate are both sigmoids, only a peephole tells them apart.
    admit, candidate = sorted(
        _activations(new, 2), key=lambda each: (each.function != "Sigmoid", _product(memory) not in each.argument.terms)
    )
    (output,), current = emitted, _product(Updated(memory))
    emit, squashed = sorted(_activations(output, 2), key=lambda each: each.argument.terms.keys() == {current})
    expect(_signs(squashed.argument) == {current: 1}, _OTHER_UPDATE)
    expect(admit.function == forget.function == emit.function == "Sigmoid", "one of its gates is not a sigmoid")
    seen = [(admit, memory), (emit, Updated(memory)), (forget, memory), (candidate, None)]
    gates = [_gate(each.argument, _product(hidden), peephole) for each, peephole in seen]
    return Cell("LSTM", ("Sigmoid", candidate.function, squashed.function), [hidden, memory], gates)


def _gru(hidden: State) -> Cell:
    """h = (1 - z)·g(…) + z·h', or the same with 1 - z for z, which is the sigmoid of the negated argument."""
    signs = _signs(hidden.update)
    previous = _product(hidden)
    mixed = next((product for product in signs if hidden not in product and len(product) == 2), _product())
    for update, candidate in permutations(_activations(mixed, 2)):
        keeping = {_product(candidate): 1, mixed: -1, _product(update, hidden): 1}
        replacing = {previous: 1, mixed: 1, _product(update, hidden): -1}
        if update.function == "Sigmoid" and signs in (keeping, replacing):
            break
    else:
        raise NotPlainError(_OTHER_UPDATE)
    argument = candidate.argument
    gated = [product for product in argument.terms if len(product) == 2]
    expect(len(gated) == 1, _OTHER_GATE)
    linear = [atom for atom in gated[0] if isinstance(atom, Applied) and atom.function == LINEAR]
    (reset,) = _activations(gated[0] - {hidden, *linear}, 1)
    expect(reset.function == "Sigmoid", "one of its gates is not a sigmoid")
    last = _gate(argument, gated[0])
    if linear:
        scale = diagonal_of(argument.terms[gated[0]])
        if scale is None:
            raise NotPlainError(_OTHER_GATE)
        inner = _gate(linear[0].argument.scaled(scale), previous)
        expect(not inner.inputs, _OTHER_GATE)
        last = last._replace(recurrent=inner.recurrent, recurrent_bias=inner.bias)
    first = _gate(update.argument.scaled(1 if signs == keeping else -1), previous)
    gates = [first, _gate(reset.argument, previous), last]
    return Cell("GRU", ("Sigmoid", candidate.function), [hidden], gates, bool(linear))


def _product(*atoms: Hashable) -> Product:
    return frozenset(atoms)


def _signs(form: Form) -> dict[Product, int]:
    """The terms of a form that only adds and subtracts products."""
    expect(form.is_elementwise and not form.bias.any(), _OTHER_UPDATE)
    scales = {product: map.scale for product, map in form.terms.items() if isinstance(map, Pick)}
    expect(all((each == 1).all() or (each == -1).all() for each in scales.values()), "it scales its state")
    return {product: int(scale[0]) for product, scale in scales.items()}


def _activations(product: Product, count: int) -> list[Applied]:
    found = [atom for atom in product if isinstance(atom, Applied) and atom.function != LINEAR]
    expect(len(found) == len(product) == count, _OTHER_UPDATE)
    return sorted(found, key=lambda each: each.rank)


def _gate(form: Form, recurrent: Product, memory: Hashable = None) -> Gate:
    inputs: dict[Value, Map] = {}
    peephole = zeros = np.zeros_like(form.bias)
    for product, map in form.terms.items():
        atom, *others = product
        if not others and isinstance(atom, Value):
            inputs[atom] = map
        elif not others and atom == memory and (diagonal := diagonal_of(map)) is not None:
            peephole = diagonal
        else:
            expect(product == recurrent, _OTHER_GATE)
    return Gate(inputs, form.terms.get(recurrent), form.bias, zeros, peephole)
