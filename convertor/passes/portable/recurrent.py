"""LSTM, GRU and RNN nodes as a Scan over their formulas."""

from __future__ import annotations

from typing import Any, cast

from convertor.core.errors import require
from convertor.dialects.onnx.cell import Activation, Cell, CellOps
from convertor.dialects.onnx.opsets.editor import Editor
from convertor.dialects.onnx.opsets.rules.ranges import count_to, own_copy
from convertor.ir import DType, Graph, Node, Tensor, TensorType, Value


def as_scan(b: Editor, node: Node, *, shares_weights: bool = False) -> list[Value]:
    """With `shares_weights`, nodes cut each gate's weights out of the node's own, which the file holds anyway."""
    cell = Cell.of(node)
    require(not cell.batch_first, "its batch axis comes first")
    directions = [_Direction(b, cell, number, shares_weights).scan() for number in range(len(cell.backward))]
    joined = []
    for position, parts in enumerate(zip(*directions, strict=True)):
        axis = int(position == 0)
        stacked = [b.Unsqueeze(part, [axis]) for part in parts]
        joined.append(b.Concat(*stacked, axis=axis) if len(stacked) > 1 else stacked[0])
    return joined


class _Direction:
    """One direction of a cell. It is the arithmetic that `Cell.step` asks for, with a matrix for each gate."""

    def __init__(self, b: Editor, cell: Cell, number: int, shares_weights: bool) -> None:
        self.b, self.cell, self.number, self.shares_weights = b, cell, number, shares_weights
        self.dtype = b.dtype(cell.x)
        self.add, self.sub, self.mul, self.where = b.Add, b.Sub, b.Mul, b.Where

    def _part(self, name: str, weights: Value, gate: int) -> Value:
        """A gate's vector, or its matrix transposed."""
        b, start, stop = self.b, gate * self.cell.size, (gate + 1) * self.cell.size
        if (tensor := b.facts.stored(weights)) and not self.shares_weights:
            return b.root.add_parameter(f"{b.scope}.{name}{gate}", Tensor(tensor.numpy()[self.number, start:stop].T))
        part = b.Slice(b.take(weights, self.number), [start], [stop], [0])
        return b.transpose(part, [1, 0]) if b.rank(part) == 2 else part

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
        b, cell = self.b, self.cell
        total = b.MatMul(cell.x, self._part("W", cell.weights, gate))
        if not cell.bias:
            return total
        bias = self._part("B", cell.bias, gate)
        return b.Add(total, bias if gate == 2 and cell.resets_late else b.Add(bias, self._second_bias(gate)))

    def _second_bias(self, gate: int) -> Value:
        assert self.cell.bias
        return self._part("B", self.cell.bias, len(self.cell.gates) + gate)

    def _recalled(self, hidden: Value, gate: int) -> Value:
        return self.b.MatMul(hidden, self._part("R", self.cell.recurrence, gate))

    def totals(self, x: list[Value], hidden: Value, gates: range) -> list[Value]:
        return [self.b.Add(self._recalled(hidden, gate), x[gate]) for gate in gates]

    def terms(self, x: list[Value], hidden: Value, gate: int) -> tuple[Value, Value]:
        recalled = self._recalled(hidden, gate)
        return x[gate], self.b.Add(recalled, self._second_bias(gate)) if self.cell.bias else recalled

    def peephole(self, gate: int) -> Value:
        assert self.cell.peepholes
        return self._part("P", self.cell.peepholes, gate)

    def activate(self, function: Activation, x: Value) -> Value:
        attributes: Any = function.attributes
        return self.b.node(function.op, x, **attributes)[0]

    def clip(self, x: Value, limit: float) -> Value:
        return self.b.Clip(x, -limit, limit)
