"""Guesses the textbook's letters for the gates and states of a cell. A wrong guess only gives a poor name."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from convertor.ir import Graph, Node, Value

_FURTHEST = 5


def gate_letters(body: Graph) -> dict[Node, str]:
    """The activations of an LSTM as i, f, g and o, and those of a GRU as z, r and n. Empty for any other loop."""
    gates = [node for node in body.nodes if node.op == "Sigmoid"]
    new = [node for node in body.nodes if node.op == "Tanh" and not _is_state(node.operands[0], body)]
    if len(new) == 1 and len(gates) == 3:
        letters = {gate: _lstm_gate(gate, new[0]) for gate in gates} | {new[0]: "g"}
    elif len(new) == 1 and len(gates) == 2:
        letters = {gate: "z" if _reaches(gate.output, ("Sub",), ()) else "r" for gate in gates} | {new[0]: "n"}
    else:
        return {}
    return letters if len(set(letters.values())) == len(letters) else {}


def _is_state(value: Value, body: Graph) -> bool:
    return value in body.outputs or any(use.node.op in ("Identity", "Where") for use in value.uses)


def _lstm_gate(gate: Node, new: Node) -> str:
    factors = [value.producer for use in gate.output.uses for value in use.node.operands]
    return "i" if new in factors else "o" if any(node and node.op == "Tanh" for node in factors) else "f"


def part_names(parts: Sequence[Value], letters: Mapping[Node, str]) -> list[str]:
    """A name for each part of a split: the letter of the gate that it goes into, if any."""
    gates = [_reaches(part, ("Sigmoid", "Tanh"), ("Add",)) for part in parts]
    return [letters.get(gate, "part") if gate else "part" for gate in gates]


def state_names(states: Sequence[Value]) -> list[str]:
    """h for the states that meet a matrix, and c for the others."""
    hidden = [_reaches(state, ("MatMul", "Gemm"), ("Mul", "Concat", "Dropout", "Where")) for state in states]
    return ["h" if each else "c" if any(hidden) else "state" for each in hidden]


def _reaches(value: Value, wanted: Sequence[str], through: Sequence[str]) -> Node | None:
    values = {value: None}
    for _ in range(_FURTHEST):
        readers = [use.node for each in values for use in each.uses]
        if found := next((node for node in readers if node.op in wanted), None):
            return found
        values = dict.fromkeys(node.output for node in readers if node.op in through)
    return None
