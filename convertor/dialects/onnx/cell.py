"""The formulas of LSTM, GRU and RNN, over whatever arithmetic the caller has."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeVar

from convertor.core.errors import require
from convertor.ir import Node, Value

RECURRENT = ("GRU", "LSTM", "RNN")
_STATE_INPUTS = (5, 6)
T = TypeVar("T")

_GATES = {"LSTM": "iofc", "GRU": "zrh", "RNN": "i"}
USUAL_ACTIVATIONS = {"LSTM": ("Sigmoid", "Tanh", "Tanh"), "GRU": ("Sigmoid", "Tanh"), "RNN": ("Tanh",)}
_DIRECTIONS = {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}
# The defaults of the operators of these names. None where ONNX states none, or ONNX Runtime has another.
_PARAMETERS: dict[str, dict[str, float | None]] = {
    "Affine": {"alpha": None, "beta": None},
    "Elu": {"alpha": 1.0},
    "HardSigmoid": {"alpha": 0.2, "beta": 0.5},
    "LeakyRelu": {"alpha": 0.01},
    "Relu": {},
    "ScaledTanh": {"alpha": None, "beta": None},
    "Sigmoid": {},
    "Softplus": {},
    "Softsign": {},
    "Tanh": {},
    "ThresholdedRelu": {"alpha": None},
}
_SPELLINGS = {name.lower(): name for name in _PARAMETERS}


class Activation(NamedTuple):
    """An ONNX operator of one input, with all its attributes. `Cell.step` spells out Affine and ScaledTanh."""

    op: str
    attributes: Mapping[str, float]


class CellOps(Protocol[T]):
    """The arithmetic of one direction, with its weights. Gates are numbered as in `Cell.gates`.

    `x` is what the caller gave to `Cell.step`, and usually holds `X Wᵀ + Wb`, computed for all steps at once.
    """

    def totals(self, x: Any, hidden: T, gates: range) -> Sequence[T]:
        """For each of the gates, `X Wᵀ + Wb + hidden Rᵀ + Rb`."""

    def terms(self, x: Any, hidden: T, gate: int) -> tuple[T, T]:
        """`X Wᵀ + Wb` and `hidden Rᵀ + Rb` apart. Only asked for the last gate of a GRU that `resets_late`."""

    def peephole(self, gate: int) -> T: ...
    def activate(self, function: Activation, x: T) -> T: ...
    def clip(self, x: T, limit: float) -> T: ...
    def add(self, left: T, right: T | float) -> T: ...
    def sub(self, left: T | float, right: T) -> T: ...
    def mul(self, left: T, right: T | float) -> T: ...
    def where(self, condition: T, chosen: T, otherwise: T | float) -> T: ...


@dataclass(frozen=True)
class Cell:
    """An LSTM, GRU or RNN node. The first axis of its weights is the direction."""

    kind: str
    size: int
    backward: tuple[bool, ...]
    """For each direction, whether it starts at the last step."""
    activations: tuple[tuple[Activation, ...], ...]
    """For each direction, ONNX's f, g and h."""
    batch_first: bool
    clip: float | None
    couples_gates: bool
    resets_late: bool
    """Whether a GRU has `linear_before_reset`."""
    x: Value
    weights: Value
    recurrence: Value
    bias: Value | None
    lengths: Value | None
    starts: tuple[Value | None, ...]
    """The first hidden state, and an LSTM's first memory. None stands for zeros."""
    peepholes: Value | None

    @classmethod
    def of(cls, node: Node, size: int | None = None) -> Cell:
        """`size` is that of the hidden state, if the caller knows it better."""
        given = node.attributes
        x, weights, recurrence, bias, lengths, hidden, memory, peepholes = map(node.input, range(8))
        require(x and weights and recurrence, "it lacks its input or its weights")
        assert x and weights and recurrence
        found = size or given.get("hidden_size") or (recurrence.shape or [None])[-1]
        require(isinstance(found, int), "its hidden size is unknown")
        assert isinstance(found, int)
        direction = given.get("direction", "forward")
        require(direction in _DIRECTIONS, f"its direction cannot be {direction!r}")
        return cls(
            kind=node.op,
            size=found,
            backward=_DIRECTIONS[direction],
            activations=_activations(node, len(_DIRECTIONS[direction])),
            batch_first=bool(given.get("layout")),
            clip=given.get("clip"),
            couples_gates=bool(given.get("input_forget")),
            resets_late=bool(given.get("linear_before_reset")),
            x=x,
            weights=weights,
            recurrence=recurrence,
            bias=bias,
            lengths=lengths,
            starts=(hidden, memory) if node.op == "LSTM" else (hidden,),
            peepholes=peepholes,
        )

    @property
    def gates(self) -> str:
        """ONNX's letters for the gates, in the order of the weights."""
        return _GATES[self.kind]

    def has_activations(self, *names: str) -> bool:
        """Whether every direction has just these activations. Without names, the default ones."""
        wanted = names or USUAL_ACTIVATIONS[self.kind]
        return all(tuple(each.op for each in own) == wanted for own in self.activations)

    def step(self, ops: CellOps[T], x: Any, *states: T, direction: int = 0, live: T | None = None) -> tuple[list[T], T]:
        """The next states and the output. Where `live` is false, a sequence has ended: it keeps its state and gives 0.

        In ONNX Runtime, the final state of an empty sequence is 0 too, and not its start.
        """
        formulas = _Formulas(self, ops, self.activations[direction])
        following: list[T] = getattr(formulas, self.kind.lower())(x, *states)
        if live is None:
            return following, following[0]
        kept = [ops.where(live, new, old) for new, old in zip(following, states, strict=True)]
        return kept, ops.where(live, following[0], 0.0)


@dataclass(frozen=True)
class _Formulas:
    cell: Cell
    ops: CellOps[Any]
    functions: tuple[Activation, ...]

    def rnn(self, x: Any, hidden: T) -> list[T]:
        return [self._gate(0, *self.ops.totals(x, hidden, range(1)))]

    def gru(self, x: Any, hidden: T) -> list[T]:
        ops = self.ops
        update, reset = (self._gate(0, total) for total in ops.totals(x, hidden, range(2)))
        if self.cell.resets_late:
            given, recalled = ops.terms(x, hidden, 2)
            total = ops.add(given, ops.mul(reset, recalled))
        else:
            (total,) = ops.totals(x, ops.mul(reset, hidden), range(2, 3))
        return [ops.add(ops.mul(ops.sub(1.0, update), self._gate(1, total)), ops.mul(update, hidden))]

    def lstm(self, x: Any, hidden: T, memory: T) -> list[T]:
        ops, totals = self.ops, self.ops.totals(x, hidden, range(4))

        def gate(index: int, seen: T) -> Any:
            total = totals[index]
            return self._gate(0, ops.add(total, ops.mul(ops.peephole(index), seen)) if self.cell.peepholes else total)

        admit = gate(0, memory)
        keep = ops.sub(1.0, admit) if self.cell.couples_gates else gate(2, memory)
        memory = ops.add(ops.mul(keep, memory), ops.mul(admit, self._gate(1, totals[3])))
        return [ops.mul(gate(1, memory), self._activate(2, memory)), memory]

    def _gate(self, function: int, total: Any) -> Any:
        return self._activate(function, total if self.cell.clip is None else self.ops.clip(total, self.cell.clip))

    def _activate(self, function: int, x: Any) -> Any:
        ops, (op, given) = self.ops, self.functions[function]
        if op == "Affine":
            return ops.add(ops.mul(x, given["alpha"]), given["beta"])
        if op == "ScaledTanh":
            return ops.mul(ops.activate(Activation("Tanh", {}), ops.mul(x, given["beta"])), given["alpha"])
        return ops.activate(self.functions[function], x)


def _activations(node: Node, directions: int) -> tuple[tuple[Activation, ...], ...]:
    usual = USUAL_ACTIVATIONS[node.op]
    names, count = node.attributes.get("activations") or usual * directions, len(usual)
    require(len(names) >= count * directions, "it lists too few activations")
    numbers = {key: iter(node.attributes.get(f"activation_{key}", ())) for key in ("alpha", "beta")}
    functions = [_activation(name, numbers) for name in names[: count * directions]]
    return tuple(tuple(functions[start : start + count]) for start in range(0, len(functions), count))


def _activation(name: str, numbers: Mapping[str, Iterator[float]]) -> Activation:
    """Each function that has an alpha or a beta takes the next one from the node's list."""
    require(name.lower() in _SPELLINGS, f"its activation {name!r} is unknown")
    op, attributes = _SPELLINGS[name.lower()], {}
    for key, default in _PARAMETERS[op].items():
        number = next(numbers[key], default)
        require(number is not None, f"its activation {op} has no {key}, and runtimes disagree on the default")
        assert number is not None
        attributes[key] = number
    return Activation(op, attributes)


def is_initial_state(value: Value) -> bool:
    """Whether the input is a recurrent layer's `[directions, batch, hidden]`, or those of several layers."""
    readers = [use.node for use in value.uses if use.position == 0 and use.node.op in ("Slice", "Split", "Identity")]
    uses = [*value.uses, *(use for node in readers for result in node.results for use in result.uses)]
    return any(
        use.node.op in RECURRENT and use.position in _STATE_INPUTS and not use.node.attributes.get("layout")
        for use in uses
    )
