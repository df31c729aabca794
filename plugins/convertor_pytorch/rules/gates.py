"""Guesses the textbook's letters for the gates and states of a cell. A wrong guess only gives a poor name."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import permutations

from convertor.ir import Graph, Node, Value

_FURTHEST = 5


def gate_letters(body: Graph) -> dict[Node, str]:
    """The activations of each LSTM in a loop as i, f, g and o, and those of each GRU as z, r and n."""
    letters: dict[Node, str] = {}
    for total in (node for node in body.nodes if node.op == "Add"):
        products = [value.producer for value in total.operands if value.producer and value.producer.op == "Mul"]
        for admitted, kept in permutations(products, 2):
            new, keep = _factor(admitted, "Tanh", "Relu", "Softsign"), _factor(kept, "Sigmoid")
            if new and keep and (admit := _factor(admitted, "Sigmoid")):
                squashed = _reaches(total.output, (new.op,), ())
                emitted = squashed and _reaches(squashed.output, ("Mul",), ())
                found = {admit: "i", new: "g", keep: "f", emitted and _factor(emitted, "Sigmoid"): "o"}
            elif new and keep and _factor(admitted, "Sub"):
                gates = (node for node in body.nodes if node.op == "Sigmoid" and node is not keep)
                resets = (each for each in gates if _reaches(each.output, (new.op,), ("Mul", "MatMul", "Add")) is new)
                found = {keep: "z", new: "n", next(resets, None): "r"}
            else:
                continue
            letters |= {node: letter for node, letter in found.items() if node}
    return letters


def _factor(product: Node, *operators: str) -> Node | None:
    return next(
        (value.producer for value in product.operands if value.producer and value.producer.op in operators), None
    )


def part_names(parts: Sequence[Value], letters: Mapping[Node, str]) -> list[str]:
    """A name for each part of a split: the letter of the gate that it goes into, if any."""
    gates = [_reaches(part, ("Sigmoid", "Tanh", "Relu", "Softsign"), ("Add",)) for part in parts]
    return [letters.get(gate, "part") if gate else "part" for gate in gates]


def state_names(states: Sequence[Value], following: Sequence[Value]) -> list[str]:
    """h for the states that meet a matrix, and c for the others. A decoder also feeds back the token that it chose."""
    hidden = [_reaches(state, ("MatMul", "Gemm"), ("Mul", "Concat", "Dropout", "Where")) for state in states]
    names = ["h" if each else "c" if any(hidden) else "state" for each in hidden]
    return ["token" if _is_chosen(value) else name for name, value in zip(names, following, strict=False)]


def _is_chosen(value: Value) -> bool:
    node = value.producer
    return node is not None and (node.op == "Hardmax" or (node.op == "Identity" and _is_chosen(node.operands[0])))


def _reaches(value: Value, wanted: Sequence[str], through: Sequence[str]) -> Node | None:
    values = {value: None}
    for _ in range(_FURTHEST):
        readers = [node for each in values for node in each.readers]
        if found := next((node for node in readers if node.op in wanted), None):
            return found
        values = dict.fromkeys(node.output for node in readers if node.op in through)
    return None
