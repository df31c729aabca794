"""LSTM, GRU and RNN nodes as a Scan over their formulas."""

from __future__ import annotations

from typing import Any, cast

import numpy as np

from convertor.core.errors import require
from convertor.dialects.onnx.cell import Activation, Cell, CellOps
from convertor.dialects.onnx.opsets.editor import Editor
from convertor.dialects.onnx.opsets.rules.ranges import count_to, own_copy
from convertor.dialects.onnx.opsets.table import Result
from convertor.ir import Array, DType, Graph, Node, Tensor, TensorType, Value


def as_fixed_scan(b: Editor, node: Node) -> Result:
    """OpenCV has no loops either, so this helps only where the Scan is then unrolled."""
    require(isinstance(b.shape(node.operands[0])[0], int), "its number of steps is not fixed")
    return as_scan(b, node)


def as_scan(b: Editor, node: Node) -> Result:
    cell = Cell.of(node)
    require(not cell.batch_first, "its batch axis comes first")
    directions = [_Direction(b, cell, number).scan() for number in range(len(cell.backward))]
    joined = []
    for position, parts in enumerate(zip(*directions, strict=True)):
        axis = int(position == 0)
        stacked = [b.Unsqueeze(part, [axis]) for part in parts]
        joined.append(b.Concat(*stacked, axis=axis) if len(stacked) > 1 else stacked[0])
    return joined


class _Direction:
    """One direction of a cell. It is the arithmetic that `Cell.step` asks for, with a matrix for each gate."""

    def __init__(self, b: Editor, cell: Cell, number: int) -> None:
        self.b, self.cell, self.number = b, cell, number
        self.dtype, gates = b.dtype(cell.x), len(cell.gates)
        self.weights, self.recurrence = (
            self._stored(each).reshape(gates, cell.size, -1) for each in (cell.weights, cell.recurrence)
        )
        biases = self._stored(cell.bias) if cell.bias else np.zeros(2 * gates * cell.size, self.dtype.numpy)
        self.biases = biases.reshape(2, gates, -1)
        self.add, self.sub, self.mul, self.where = b.Add, b.Sub, b.Mul, b.Where

    def _stored(self, value: Value) -> Array:
        tensor = self.b.facts.stored(value)
        require(tensor, "its weights are computed at run time")
        assert tensor is not None
        return np.asarray(tensor.numpy()[self.number])

    def _parameter(self, name: str, array: Array) -> Value:
        return self.b.root.add_parameter(f"{self.b.scope}.{name}", Tensor(array))

    def scan(self) -> list[Value]:
        """The hidden state at each step, then the final states."""
        b, cell, x = self.b, self.cell, self.cell.x
        starts = [b.take(given, self.number) if given else self._zeros() for given in cell.starts]
        inputs = [self._projected(gate) for gate in range(len(cell.gates))]
        type = TensorType(self.dtype, (b.shape(x)[1], cell.size))
        states, steps = [Value("state", type) for _ in starts], [Value("step", type) for _ in inputs]
        body, live = Graph(name=f"{b.scope}/step", inputs=[*states, *steps]), None
        if cell.lengths:
            ends = b.Unsqueeze(b.cast(cell.lengths, DType.INT64), [1])
            inputs.append(b.Less(b.Unsqueeze(count_to(b, b.size(x, 0)), [1, 2]), ends))
            body.inputs.append(live := Value("live", TensorType(DType.BOOL, (type.dims[0], 1))))
        with b.inside(body):
            following, shown = cell.step(cast(CellOps[Value], self), steps, *states, direction=self.number, live=live)
        body.outputs = [*following, shown if live else own_copy(body, shown)]
        b.roots.update(body.outputs)
        settings: dict[str, Any] = {"body": body, "num_scan_inputs": len(inputs)}
        if cell.backward[self.number]:
            settings |= {"scan_input_directions": [1] * len(inputs), "scan_output_directions": [1]}
        *finals, hidden = b.node("Scan", *starts, *inputs, outputs=len(body.outputs), **settings)
        hidden.type = TensorType(self.dtype, (b.shape(x)[0], *type.dims))
        for position, final in enumerate(finals):
            final.type = type
            if cell.lengths:  # As in ONNX Runtime, an empty sequence ends in zeros.
                finals[position] = b.Where(b.Greater(ends, 0), final, 0)
        return [hidden, *finals]

    def _zeros(self) -> Value:
        b = self.b
        return b.Expand(b.constant(0, self.dtype), b.vector(b.size(self.cell.x, 1), self.cell.size))

    def _projected(self, gate: int) -> Value:
        """What the input and the biases add to a gate, for all steps at once."""
        is_inside_reset = gate == 2 and self.cell.resets_late
        bias = self.biases[0, gate] if is_inside_reset else self.biases[:, gate].sum(0)
        product = self.b.MatMul(self.cell.x, self._parameter(f"W{gate}", self.weights[gate].T))
        return self.b.Add(product, self._parameter(f"B{gate}", bias))

    def _recalled(self, hidden: Value, gate: int) -> Value:
        return self.b.MatMul(hidden, self._parameter(f"R{gate}", self.recurrence[gate].T))

    def totals(self, x: list[Value], hidden: Value, gates: range) -> list[Value]:
        return [self.b.Add(x[gate], self._recalled(hidden, gate)) for gate in gates]

    def terms(self, x: list[Value], hidden: Value, gate: int) -> tuple[Value, Value]:
        return x[gate], self.b.Add(self._recalled(hidden, gate), self._parameter(f"Rb{gate}", self.biases[1, gate]))

    def peephole(self, gate: int) -> Value:
        assert self.cell.peepholes
        return self._parameter(f"P{gate}", self._stored(self.cell.peepholes).reshape(3, -1)[gate])

    def activate(self, function: Activation, x: Value) -> Value:
        attributes: Any = function.attributes
        return self.b.node(function.op, x, **attributes)[0]

    def clip(self, x: Value, limit: float) -> Value:
        return self.b.Clip(x, -limit, limit)
