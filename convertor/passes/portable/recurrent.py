"""LSTM, GRU and RNN nodes as a Scan over their formulas."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from convertor.core.errors import require
from convertor.dialects.onnx.opsets.editor import Editor
from convertor.dialects.onnx.opsets.rules.ranges import count_to, own_copy
from convertor.dialects.onnx.opsets.table import Result
from convertor.ir import Array, DType, Graph, Node, Tensor, TensorType, Value

_DEFAULT_ACTIVATIONS = {"LSTM": ("Sigmoid", "Tanh", "Tanh"), "GRU": ("Sigmoid", "Tanh"), "RNN": ("Tanh",)}
_WEIGHTS = {"W": 1, "R": 2, "B": 3, "P": 7}


def as_fixed_scan(b: Editor, node: Node) -> Result:
    """OpenCV has no loops either, so this helps only where the Scan is then unrolled."""
    require(isinstance(b.shape(node.operands[0])[0], int), "its number of steps is not fixed")
    return as_scan(b, node)


def as_scan(b: Editor, node: Node) -> Result:
    settings = node.attributes
    require(not settings.get("layout") and not settings.get("input_forget"), "it has layout or input_forget")
    require(set(settings.get("activations", ())) <= {"Relu", "Sigmoid", "Tanh"}, "its activations have parameters")
    direction = settings.get("direction", "forward")
    backward = [False, True] if direction == "bidirectional" else [direction == "reverse"]
    directions = [_Direction(b, node, number).scan(each) for number, each in enumerate(backward)]
    joined = []
    for position, parts in enumerate(zip(*directions, strict=True)):
        axis = int(position == 0)
        stacked = [b.Unsqueeze(part, [axis]) for part in parts]
        joined.append(b.Concat(*stacked, axis=axis) if len(stacked) > 1 else stacked[0])
    return joined


class _Direction:
    def __init__(self, b: Editor, node: Node, number: int) -> None:
        self.b, self.node, self.number = b, node, number
        self.dtype = b.dtype(node.operands[0])
        self.arrays = {name: self._stored(value) for name, at in _WEIGHTS.items() if (value := node.input(at))}
        self.size: int = self.arrays["R"].shape[1]
        self.gates = len(self.arrays["R"]) // self.size
        self.biases = self.arrays.get("B", np.zeros(2 * self.gates * self.size, self.dtype.numpy)).reshape(
            2, self.gates, -1
        )
        usual = _DEFAULT_ACTIVATIONS[node.op]
        names = node.attributes.get("activations", usual * 2)[number * len(usual) :][: len(usual)]
        self.activations: list[Callable[[Value], Value]] = [getattr(b, name) for name in names]

    def _stored(self, value: Value) -> Array:
        tensor = self.b.facts.stored(value)
        require(tensor, "its weights are computed at run time")
        assert tensor is not None
        return np.asarray(tensor.numpy()[self.number])

    def _weights(self, name: str, array: Array) -> Value:
        return self.b.root.add_parameter(f"{self.node.label}.{name}", Tensor(array))

    def _matrix(self, name: str, gate: int) -> Value:
        return self._weights(f"{name}{gate}", self.arrays[name][gate * self.size : (gate + 1) * self.size].T)

    def scan(self, backward: bool) -> list[Value]:
        """The hidden state at each step, then the final states."""
        b, x, lengths = self.b, self.node.operands[0], self.node.input(4)
        starts, inputs = list(self._starts()), [self._projected(gate) for gate in range(self.gates)]
        type = TensorType(self.dtype, (b.shape(x)[1], self.size))
        states, steps = [Value("state", type) for _ in starts], [Value("step", type) for _ in inputs]
        body = Graph(name=f"{b.scope}/step", inputs=[*states, *steps])
        if lengths:
            ends = b.Unsqueeze(b.cast(lengths, DType.INT64), [1])
            inputs.append(b.Less(b.Unsqueeze(count_to(b, b.size(x, 0)), [1, 2]), ends))
            body.inputs.append(Value("live", TensorType(DType.BOOL, (type.dims[0], 1))))
        with b.inside(body):
            following: list[Value] = getattr(self, f"_{self.node.op.lower()}")(steps, *states)
            shown = b.Where(body.inputs[-1], following[0], 0) if lengths else own_copy(body, following[0])
            if lengths:
                following = [b.Where(body.inputs[-1], new, old) for new, old in zip(following, states, strict=True)]
        body.outputs = [*following, shown]
        b.roots.update(body.outputs)
        settings: dict[str, Any] = {"body": body, "num_scan_inputs": len(inputs)}
        if backward:
            settings |= {"scan_input_directions": [1] * len(inputs), "scan_output_directions": [1]}
        *finals, hidden = b.node("Scan", *starts, *inputs, outputs=len(body.outputs), **settings)
        hidden.type = TensorType(self.dtype, (b.shape(x)[0], *type.dims))
        for position, final in enumerate(finals):
            final.type = type
            if lengths:  # As in ONNX Runtime, an empty sequence ends in zeros.
                finals[position] = b.Where(b.Greater(ends, 0), final, 0)
        return [hidden, *finals]

    def _starts(self) -> Iterator[Value]:
        b = self.b
        for position in (5, 6) if self.node.op == "LSTM" else (5,):
            if given := self.node.input(position):
                yield b.take(given, self.number)
            else:
                yield b.Expand(b.constant(0, self.dtype), b.vector(b.size(self.node.operands[0], 1), self.size))

    def _projected(self, gate: int) -> Value:
        """What the input and the biases add to a gate, for all steps at once."""
        is_inside_reset = gate == 2 and self.node.attributes.get("linear_before_reset")
        bias = self.biases[0, gate] if is_inside_reset else self.biases[:, gate].sum(0)
        return self.b.Add(self.b.MatMul(self.node.inputs[0], self._matrix("W", gate)), self._weights(f"B{gate}", bias))

    def _sum(self, steps: list[Value], gate: int, hidden: Value) -> Value:
        return self.b.Add(steps[gate], self.b.MatMul(hidden, self._matrix("R", gate)))

    def _activate(self, function: int, x: Value) -> Value:
        limit = self.node.attributes.get("clip")
        return self.activations[function](self.b.Clip(x, -limit, limit) if limit else x)

    def _lstm(self, steps: list[Value], hidden: Value, cell: Value) -> list[Value]:
        b = self.b

        def gate(number: int, seen: Value) -> Value:
            total = self._sum(steps, number, hidden)
            if "P" in self.arrays:
                total = b.Add(total, b.Mul(seen, self._weights(f"P{number}", self.arrays["P"].reshape(3, -1)[number])))
            return self._activate(0, total)

        candidate = self._activate(1, self._sum(steps, 3, hidden))
        cell = b.Add(b.Mul(gate(2, cell), cell), b.Mul(gate(0, cell), candidate))
        return [b.Mul(gate(1, cell), self.activations[2](cell)), cell]

    def _gru(self, steps: list[Value], hidden: Value) -> list[Value]:
        b = self.b
        update, reset = (self._activate(0, self._sum(steps, gate, hidden)) for gate in (0, 1))
        if self.node.attributes.get("linear_before_reset"):
            recurrent = b.Add(b.MatMul(hidden, self._matrix("R", 2)), self._weights("Rb2", self.biases[1, 2]))
            total = b.Add(steps[2], b.Mul(reset, recurrent))
        else:
            total = self._sum(steps, 2, b.Mul(reset, hidden))
        candidate = self._activate(1, total)
        return [b.Add(candidate, b.Mul(update, b.Sub(hidden, candidate)))]

    def _rnn(self, steps: list[Value], hidden: Value) -> list[Value]:
        return [self._activate(0, self._sum(steps, 0, hidden))]
