"""cuDNN's stack of recurrent layers."""

from __future__ import annotations

import math
from typing import Literal, NamedTuple

import numpy as np

from convertor.core.errors import require
from convertor.dialects.cntk.operator import Operator, built_in
from convertor.dialects.cntk.operators.elementwise import sigmoid
from convertor.dialects.cntk.operators.windows import fixed
from convertor.dialects.cntk.shapes import result_type, size_of, text
from convertor.ir import Array, Shape, TensorType

GATE_COUNTS = {"lstm": 4, "gru": 3, "rnnTanh": 1, "rnnReLU": 1}


class _Weights(NamedTuple):
    input: Array
    state: Array
    input_bias: Array
    state_bias: Array


@built_in
class OptimizedRNNStack(Operator):
    """cuDNN's stack of recurrent layers. It runs over time, or with `over_time` false along the sample's first axis.

    The weights are flat, whatever their shape: for each layer and direction the matrix of the input and that of the
    state, and after all matrices the two biases of each.
    """

    saturates = True
    cell: Literal["lstm", "gru", "rnnTanh", "rnnReLU"]
    hidden_size: int
    layers: int = 1
    bidirectional: bool = False
    over_time: bool = True
    temporal = True

    @property
    def directions(self) -> int:
        return 1 + self.bidirectional

    @property
    def _rows(self) -> int:
        return GATE_COUNTS[self.cell] * self.hidden_size * self.directions

    @property
    def _other_columns(self) -> int:
        """The weights of each row, besides those for the stack's input."""
        return (self.layers - 1) * self.hidden_size * self.directions + self.layers * (self.hidden_size + 2)

    def input_width(self, weights: Shape) -> int:
        """The size of one step of the input, for which these weights are made."""
        return max(math.prod(fixed(weights, "its weights")) // self._rows - self._other_columns, 1)

    def infer(self, weights: TensorType, x: TensorType) -> TensorType:
        require(self.hidden_size > 0 and self.layers > 0, "it has no layers or no units")
        require(not weights.batch, "its weights have dynamic axes")
        require(x.sequence or not self.over_time, "its input is no sequence")
        require(self.over_time or len(x.dims) > 1, f"its input, {text(x.dims)}, has no axis to run along")
        steps = () if self.over_time else x.dims[:1]
        width, output_width = size_of(x.dims[len(steps) :]), self.hidden_size * self.directions
        width = width if isinstance(width, int) else self.input_width(weights.dims)
        needed, given = self._rows * (width + self._other_columns), size_of(weights.dims)
        require(given == needed, f"it needs {needed} weights for an input of {width}, but has {given}")
        return result_type((*steps, output_width), x)

    def evaluate(self, weights: Array, x: Array) -> Array:
        """With `over_time`, `x` is one sequence."""
        if self.over_time:
            return self.on_padded(weights, x[None], np.array([len(x)]))[0]
        return self.on_padded(weights, x, np.full(len(x), x.shape[1]))

    def on_padded(self, weights: Array, x: Array, lengths: Array) -> Array:
        """Runs on sequences `[batch, time, ...]`, which are padded at their ends."""
        steps, times = x.reshape(*x.shape[:2], -1).swapaxes(0, 1), np.arange(x.shape[1])[:, None]
        reverse = np.where(times < lengths, lengths - 1 - times, times), np.arange(len(x))
        for forward, *backward in self._unpacked(np.require(weights, None, "A").reshape(-1), steps.shape[-1]):
            halves = [self._run(forward, steps), *(self._run(each, steps[reverse])[reverse] for each in backward)]
            steps = np.concatenate(halves, -1)
        return steps.swapaxes(0, 1)

    def _unpacked(self, flat: Array, width: int) -> list[list[_Weights]]:
        rows, cells = GATE_COUNTS[self.cell] * self.hidden_size, self.layers * self.directions
        widths = [width] * self.directions + [self.hidden_size * self.directions] * (cells - self.directions)
        *matrices, biases = np.split(flat, np.cumsum([rows * n for each in widths for n in (each, self.hidden_size)]))
        found = [
            _Weights(w.reshape(rows, -1), r.reshape(rows, -1), *pair)
            for w, r, pair in zip(matrices[::2], matrices[1::2], biases.reshape(cells, 2, rows), strict=True)
        ]
        return [found[start : start + self.directions] for start in range(0, cells, self.directions)]

    def _run(self, weights: _Weights, steps: Array) -> Array:
        hidden = memory = np.zeros((steps.shape[1], self.hidden_size), steps.dtype)
        results = []
        for given in np.tensordot(steps, weights.input.T, 1) + weights.input_bias:
            recurrent = hidden @ weights.state.T + weights.state_bias
            if self.cell == "lstm":
                admit, forget, candidate, emit = np.split(given + recurrent, 4, -1)
                memory = sigmoid(forget) * memory + sigmoid(admit) * np.tanh(candidate)
                hidden = sigmoid(emit) * np.tanh(memory)
            elif self.cell == "gru":
                reset, update, _ = np.split(sigmoid(given + recurrent), 3, -1)
                candidate = np.tanh(given[:, -self.hidden_size :] + reset * recurrent[:, -self.hidden_size :])
                hidden = (1 - update) * candidate + update * hidden
            else:
                hidden = np.tanh(given + recurrent) if self.cell == "rnnTanh" else np.maximum(given + recurrent, 0)
            results.append(hidden)
        return np.stack(results)
