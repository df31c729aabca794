"""LSTM, GRU and RNN, as their equations. CNTK's own cuDNN node does not run on a CPU."""

from __future__ import annotations

import operator
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from convertor.core.errors import require
from convertor.dialects.onnx.cell import RECURRENT, Activation, Cell
from convertor.ir import DType
from convertor.translate.to_cntk.operand import Operand, known
from convertor.translate.to_cntk.rules.indexing import counting
from convertor.translate.to_cntk.rules.loops import run_steps, state_like
from convertor.translate.to_cntk.rules.products import matmul
from convertor.translate.to_cntk.rules.rearranging import joined, move_axis, sliced, transpose
from convertor.translate.to_cntk.translator import RULES, Translator


class _Direction:
    """The `CellOps` of one direction. A step's `x` is its input times W plus the biases, for all gates."""

    add, sub, mul = staticmethod(operator.add), staticmethod(operator.sub), staticmethod(operator.mul)

    def __init__(self, b: Translator, cell: Cell, index: int) -> None:
        self.b, self.cell, self.index, self.where = b, cell, index, b.where
        self._parts: dict[tuple[Operand, range], Operand] = {}
        self._recurrence = transpose(b, self.own(b.operands[cell.recurrence]))
        self._peepholes = cell.peepholes and self.own(b.operands[cell.peepholes])
        count, both = len(cell.gates), cell.bias and self.own(b.operands[cell.bias])
        self._biases = [self._part(both, range(start, start + count)) for start in (0, count)] if both else []
        self._late_bias = self._biases.pop() if both and cell.resets_late else None

    def own(self, x: Operand) -> Operand:
        """This direction's part of an input."""
        require(x.shape[:1] == (len(self.cell.backward),), "an input does not fit its number of directions")
        part = sliced(self.b, x, {x.fixed_axis(0): range(self.index, self.index + 1)}).squeezed(0)
        return replace(part, name=f"{x.name}.reverse") if self.index and x.name else part

    def projected(self, x: Operand) -> Operand:
        weights = transpose(self.b, self.own(self.b.operands[self.cell.weights]))
        return reduce(operator.add, self._biases, matmul(self.b, x, weights))

    def _part(self, x: Operand, gates: range) -> Operand:
        """Remembered, so that all steps of an unrolled layer share one slice of the weights."""
        if (x, gates) not in self._parts:
            columns = range(gates.start * self.cell.size, gates.stop * self.cell.size)
            self._parts[x, gates] = sliced(self.b, x, {x.rank - 1: columns})
        return self._parts[x, gates]

    def _recalled(self, hidden: Operand, gates: range) -> Operand:
        product = matmul(self.b, hidden, self._part(self._recurrence, gates))
        return product + self._part(self._late_bias, gates) if self._late_bias else product

    def totals(self, x: Operand, hidden: Operand, gates: range) -> list[Operand]:
        total = self._part(x, gates) + self._recalled(hidden, gates)
        return [self._part(total, range(gate, gate + 1)) for gate in range(len(gates))]

    def terms(self, x: Operand, hidden: Operand, gate: int) -> tuple[Operand, Operand]:
        return self._part(x, range(gate, gate + 1)), self._recalled(hidden, range(gate, gate + 1))

    def peephole(self, gate: int) -> Operand:
        assert self._peepholes
        return self._part(self._peepholes, range(gate, gate + 1))

    def clip(self, x: Operand, limit: float) -> Operand:
        return self.b.apply("Clip", -limit, limit, x)

    def activate(self, function: Activation, x: Operand) -> Operand:
        result: Operand = RULES.for_op(function.op)[0](self.b, x, **function.attributes)
        return result


@RULES.on(*RECURRENT, doc="a fixed length is unrolled, up to 1,024 steps")
def recurrent_layer(
    b: Translator,
    x: Operand,
    weights: Operand,
    recurrence: Operand,
    bias: Operand | None = None,
    *_: Operand | None,
    **__: Any,
) -> list[Operand]:
    require(x.rank == recurrence.rank == 3, "its weights do not fit")
    cell = Cell.of(b.node, recurrence.shape[-1])
    stacked = len(cell.backward), len(cell.gates) * cell.size
    fits = recurrence.shape[:2] == weights.shape[:2] == stacked
    require(fits and (bias is None or bias.shape[1:] == (2 * stacked[1],)), "its weights do not fit")
    lengths, *starts = (b.operands[value] if value else None for value in (cell.lengths, *cell.starts))
    if cell.batch_first:
        x, starts = move_axis(b, x, 0, 1), [start and move_axis(b, start, 0, 1) for start in starts]
    directions = [_Direction(b, cell, index) for index in range(len(cell.backward))]
    steps, *finals = zip(*(_run(each, x, starts, lengths) for each in directions), strict=True)
    outputs = [joined(b, [each.unsqueezed(1) for each in steps], 1)]
    outputs += [joined(b, [each.unsqueezed(0) for each in final], 0) for final in finals]
    return [move_axis(b, each, -2, 0) for each in outputs] if cell.batch_first else outputs


def _initial_state(b: Translator, given: Operand | None, x: Operand, size: int) -> Operand:
    """`[batch, hidden]`, with the batch axis of `x`."""
    like = x.viewed((x.shape[1], size), (each._replace(axis=0) for each in x.dynamic_on(1)))
    state = given or known(np.zeros((1, size), x.dtype.numpy))
    require(state.rank == 2 and state.shape[1] == size, "its initial state does not fit")
    return state_like(b, state, like)


def _run(ops: _Direction, x: Operand, starts: list[Operand | None], lengths: Operand | None) -> list[Operand]:
    """The hidden state at every step, and then the final states."""
    b, cell = ops.b, ops.cell

    def step(old: list[Operand], inputs: list[Operand]) -> tuple[list[Operand], list[Operand]]:
        new, output = cell.step(ops, inputs[0], *old, direction=ops.index, live=inputs[1] if lengths else None)
        return new, [output]

    given, ends = ops.projected(x), lengths and lengths.unsqueezed(1)
    states = [_initial_state(b, start and ops.own(start), x, cell.size) for start in starts]
    live = [b.apply("Less", counting(b, given, 0), ends, dtype=DType.BOOL)] if ends else []
    finals, outputs = run_steps(b, step, states, [given, *live], backward=cell.backward[ops.index])
    # As in ONNX Runtime, an empty sequence ends in zeros and not in its initial state.
    return [*outputs, *(b.where(ends, final, 0.0) if ends else final for final in finals)]
