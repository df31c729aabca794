"""The LSTM, GRU and RNN nodes that no PyTorch layer fits, written out as loops."""

from __future__ import annotations

from convertor.ir import Node
from convertor_pytorch.rules.control import State, emit_loop, stacked, steps_of
from convertor_pytorch.rules.elementwise import ACTIVATIONS
from convertor_pytorch.translator import Translator
from convertor_pytorch.values import dtype_of, optional, require

USUAL_ACTIVATIONS = {"LSTM": ["Sigmoid", "Tanh", "Tanh"], "GRU": ["Sigmoid", "Tanh"], "RNN": ["Tanh"]}


def write_out(t: Translator, node: Node, directions: int, size: int) -> tuple[str, list[str]]:
    """The steps as `[time, batch, directions * size]`, and the final states."""
    runs = [_Direction(t, node, index, size).run() for index in range(directions)]
    steps = runs[0][0] if directions == 1 else t.emit(f"torch.cat([{runs[0][0]}, {runs[1][0]}], dim=2)")
    finals = zip(*(finals for _, finals in runs), strict=True)
    return steps, [t.emit(f"torch.stack([{', '.join(each)}])") for each in finals]


class _Direction:
    def __init__(self, t: Translator, node: Node, index: int, size: int) -> None:
        self.t, self.node, self.index, self.size = t, node, index, size
        count = len(USUAL_ACTIVATIONS[node.op])
        names = node.attributes.get("activations", ())[index * count :][:count] or USUAL_ACTIVATIONS[node.op]
        require(all(name in ("Sigmoid", "Tanh", "Relu", "Softsign") for name in names), "it has unusual activations")
        self.forms = [ACTIVATIONS[name][0] for name in names]
        self.w, self.r = self.input(1, "w"), self.input(2, "r")
        self.w_bias = self.r_bias = "None"
        if optional(node, 3):
            self.w_bias, self.r_bias = t.emit_several(f"{self.input(3)}.chunk(2)", ["w_bias", "r_bias"])
        peepholes = optional(node, 7) and t.emit_several(f"{self.input(7)}.chunk(3)", ["p_i", "p_o", "p_f"])
        self.peepholes = peepholes or ["", "", ""]
        self.r_parts = t.emit_several(f"{self.r}.split({2 * size})", ["r_gates", "r_new"]) if node.op == "GRU" else []

    def input(self, position: int, role: str = "") -> str:
        value = optional(self.node, position)
        return self.t.emit(f"{self.t.tensor(value)}[{self.index}]", role) if value else ""

    def activated(self, which: int, text: str, role: str = "") -> str:
        return self.t.emit(self.forms[which].format(x=text), role)

    def run(self) -> tuple[str, list[str]]:
        t, node = self.t, self.node
        x, lengths = node.operands[0], optional(node, 4)
        backward = self.index == 1 or node.attributes.get("direction") == "reverse"
        zeros = t.filled([t.shape(x)[1], self.size], 0, dtype_of(x))
        roles = "hc" if node.op == "LSTM" else "h"
        states = [State(self.input(position) or zeros, dtype_of(x), role) for position, role in enumerate(roles, 5)]
        sequences = [t.emit(f"F.linear({t.tensor(x)}, {self.w}, {self.w_bias})", role="projected")]
        if lengths:
            positions = t.emit(f"torch.arange({t.shape(x)[0]}, device={t.tensor(x)}.device)", role="positions")
            sequences.append(t.emit(f"{positions}[:, None, None] < {t.tensor(lengths)}[:, None]", role="mask"))
        finals, (steps,) = emit_loop(
            t, states, [steps_of(t, each, 0, backward=backward) for each in sequences], self.step
        )
        if lengths:  # An empty sequence ends in zeros.
            finals = [t.emit(f"torch.where({t.tensor(lengths)}[:, None] > 0, {each}, 0)") for each in finals]
        return stacked(t, steps, 0, backward=backward), finals

    def step(self, states: list[str], items: list[str]) -> tuple[list[str], list[str]]:
        new = {"LSTM": self.lstm, "GRU": self.gru, "RNN": self.rnn}[self.node.op](items[0], *states)
        if len(items) == 1:
            return new, new[:1]
        kept = [self.t.emit(f"torch.where({items[1]}, {a}, {b})") for a, b in zip(new, states, strict=True)]
        return kept, [self.t.emit(f"torch.where({items[1]}, {new[0]}, 0)")]

    def rnn(self, x: str, *states: str) -> list[str]:
        return [self.activated(0, f"{x} + F.linear({states[0]}, {self.r}, {self.r_bias})")]

    def lstm(self, x: str, *states: str) -> list[str]:
        h, c = states
        i, o, f, g = self.t.emit_several(f"({x} + F.linear({h}, {self.r}, {self.r_bias})).chunk(4, dim=1)", "iofg")

        def gate(total: str, which: int, memory: str) -> str:
            return self.activated(0, total + f" + {self.peepholes[which]} * {memory}" * bool(self.peepholes[which]))

        c = self.t.emit(f"{gate(f, 2, c)} * {c} + {gate(i, 0, c)} * {self.activated(1, g)}")
        return [self.t.emit(f"{gate(o, 1, c)} * {self.activated(2, c)}"), c]

    def gru(self, x: str, *states: str) -> list[str]:
        t, (h,), (r_gates, r_new), split = self.t, states, self.r_parts, 2 * self.size
        b_gates, b_new = (
            f"{self.r_bias}[{part}]" if self.r_bias != "None" else "None" for part in (f":{split}", f"{split}:")
        )
        gates = self.activated(0, f"{x}[:, :{split}] + F.linear({h}, {r_gates}, {b_gates})", "gates")
        z, r = t.emit_several(f"{gates}.chunk(2, dim=1)", "zr")
        if self.node.attributes.get("linear_before_reset"):
            recurrent = f"{r} * F.linear({h}, {r_new}, {b_new})"
        else:
            recurrent = f"F.linear({r} * {h}, {r_new}, {b_new})"
        new = self.activated(1, f"{x}[:, {split}:] + {recurrent}", "candidate")
        return [t.emit(f"(1 - {z}) * {new} + {z} * {h}")]
