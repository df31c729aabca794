"""The LSTM, GRU and RNN nodes that no PyTorch layer fits, written out as loops."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from convertor.ir import Value
from convertor.onnx import Activation, Cell
from convertor_pytorch.program import literal
from convertor_pytorch.rules.control import State, emit_loop, stacked, steps_of
from convertor_pytorch.rules.elementwise import ACTIVATIONS
from convertor_pytorch.translator import Translator
from convertor_pytorch.values import dtype_of

_GATE_NAMES = {"LSTM": "iofg", "GRU": "zrn", "RNN": "n"}


def write_out(t: Translator, cell: Cell) -> tuple[str, list[str]]:
    """The steps as `[time, batch, directions * size]`, and the final states."""
    runs = [_Direction(t, cell, index).run() for index in range(len(cell.backward))]
    steps = runs[0][0] if len(runs) == 1 else t.emit(f"torch.cat([{runs[0][0]}, {runs[1][0]}], dim=2)")
    finals = zip(*(finals for _, finals in runs), strict=True)
    return steps, [t.emit(f"torch.stack([{', '.join(each)}])") for each in finals]


class _Direction:
    """The loop of one direction, and the arithmetic that `Cell.step` asks for."""

    def __init__(self, t: Translator, cell: Cell, index: int) -> None:
        self.t, self.cell, self.index = t, cell, index
        self.w, r = self.own(cell.weights, "w"), self.own(cell.recurrence, "r")
        self.w_bias = self.r_bias = "None"
        if cell.bias:
            self.w_bias, self.r_bias = t.emit_several(f"{self.own(cell.bias)}.chunk(2)", ["w_bias", "r_bias"])
        peepholes = f"{self.own(cell.peepholes)}.chunk(3)"
        self.peepholes = t.emit_several(peepholes, ["p_i", "p_o", "p_f"]) if cell.peepholes else []
        self.r = t.emit_several(f"{r}.split({2 * cell.size})", ["r_gates", "r_new"]) if cell.kind == "GRU" else [r]

    def own(self, value: Value | None, role: str = "") -> str:
        return self.t.emit(f"{self.t.tensor(value)}[{self.index}]", role) if value else ""

    def run(self) -> tuple[str, list[str]]:
        t, cell = self.t, self.cell
        x, lengths, backward = cell.x, cell.lengths, cell.backward[self.index]
        zeros = t.filled([t.shape(x)[1], cell.size], 0, dtype_of(x))
        starts = zip(cell.starts, "hc", strict=False)
        states = [State(self.own(start) or zeros, dtype_of(x), role) for start, role in starts]
        sequences = [t.emit(f"F.linear({t.tensor(x)}, {self.w}, {self.w_bias})", role="projected")]
        if lengths:
            positions = t.emit(f"torch.arange({t.shape(x)[0]}, device={t.tensor(x)}.device)", role="positions")
            sequences.append(t.emit(f"{positions}[:, None, None] < {t.tensor(lengths)}[:, None]", role="mask"))
        iterables = [steps_of(t, each, 0, backward=backward) for each in sequences]
        finals, (steps,) = emit_loop(t, states, iterables, self.step)
        if lengths:  # An empty sequence ends in zeros.
            finals = [t.emit(f"torch.where({t.tensor(lengths)}[:, None] > 0, {each}, 0)") for each in finals]
        return stacked(t, steps, 0, backward=backward), finals

    def step(self, states: list[str], items: list[str]) -> tuple[list[str], list[str]]:
        live = items[1] if len(items) > 1 else None
        following, output = self.cell.step(self, items[0], *states, direction=self.index, live=live)
        return following, [output]

    def _terms(self, x: str, hidden: str, first_gate: int) -> tuple[str, str]:
        """A GRU takes its first two gates together, and then its last. The other cells take all at once."""
        part = "" if len(self.r) == 1 else f"{2 * self.cell.size}:" if first_gate else f":{2 * self.cell.size}"
        bias = f"{self.r_bias}[{part}]" if part and self.cell.bias else self.r_bias
        return f"{x}[:, {part}]" if part else x, f"F.linear({hidden}, {self.r[bool(first_gate)]}, {bias})"

    def terms(self, x: str, hidden: str, gate: int) -> tuple[str, str]:
        given, recalled = self._terms(x, hidden, gate)
        return self.t.emit(given), self.t.emit(recalled)

    def totals(self, x: str, hidden: str, gates: range) -> Sequence[str]:
        total = self.t.emit(" + ".join(self._terms(x, hidden, gates.start)))
        names = _GATE_NAMES[self.cell.kind][gates.start : gates.stop]
        return self.t.emit_several(f"{total}.chunk({len(gates)}, dim=1)", names) if len(gates) > 1 else [total]

    def peephole(self, gate: int) -> str:
        return self.peepholes[gate]

    def activate(self, function: Activation, x: str) -> str:
        form = "F.softplus({x})" if function.op == "Softplus" else ACTIVATIONS[function.op][0]
        return self.t.emit(form.format(x=x, **{name: _text(number) for name, number in function.attributes.items()}))

    def clip(self, x: str, limit: float) -> str:
        return self.t.emit(f"{x}.clamp({_text(-limit)}, {_text(limit)})")

    def add(self, left: str, right: str | float) -> str:
        return self.t.emit(f"{left} + {_text(right)}")

    def sub(self, left: str | float, right: str) -> str:
        return self.t.emit(f"{_text(left)} - {right}")

    def mul(self, left: str, right: str | float) -> str:
        return self.t.emit(f"{left} * {_text(right)}")

    def where(self, condition: str, chosen: str, otherwise: str | float) -> str:
        return self.t.emit(f"torch.where({condition}, {chosen}, {_text(otherwise)})")


def _text(operand: str | float) -> str:
    return operand if isinstance(operand, str) else literal(np.float32(operand))
