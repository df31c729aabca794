"""Builds the weights and first states of a matched cell, and checks that one node gives all that others read."""

from __future__ import annotations

from collections.abc import Container
from dataclasses import dataclass
from typing import Any

import numpy as np

from convertor.dialects.cntk.binding import traits_of
from convertor.dialects.cntk.operators.products import MATRIX_PRODUCTS
from convertor.dialects.cntk.operators.sequences import SequenceSlice
from convertor.dialects.cntk.shapes import trimmed
from convertor.ir import Array, DType, Node, Value, upstream
from convertor.ir.graph import Use
from convertor.translate.to_onnx.cells.equations import Cell, match_cell
from convertor.translate.to_onnx.cells.forms import Map, NotPlainError, expect, matrix_of
from convertor.translate.to_onnx.cells.loop_forms import Probe, State, origin, sample_size, trace
from convertor.translate.to_onnx.training.blocks import blocks_of
from convertor.translate.to_onnx.training.weights import Weight

# The cells that training frameworks have built in, as cuDNN does: kind, activations and linear_before_reset.
_BUILT_IN = {
    ("LSTM", ("Sigmoid", "Tanh", "Tanh"), False),
    ("GRU", ("Sigmoid", "Tanh"), True),
    ("RNN", ("Tanh",), False),
    ("RNN", ("Relu",), False),
}


@dataclass(eq=False)
class CellLayer:
    """One direction of an ONNX node. `weights` are its W, R, B and P, and `starts` the initial value of each state.

    `layout_uses` read a value of the loop only for its axes, and can have those from the hidden state.
    `final_memories` are the cell state at the last step that the loop takes.
    """

    cell: Cell
    weights: list[Array]
    starts: list[Value | float]
    layout_uses: list[Use]
    final_memories: list[Value]

    @property
    def hidden(self) -> Value:
        return self.cell.states[0].source


def make_layer(cell: Cell, loop: list[Node], outputs: set[Value], dtype: DType | None = None) -> CellLayer:
    """The weights get the cell's own element type, unless `dtype` gives another."""
    expect(len({delay.op for state in cell.states for delay in state.delays}) == 1, "it runs in both directions")
    expect(
        not _is_factored_by_gate(cell), "its gates' input matrices are factored apart, and one matrix would be larger"
    )
    starts = [_start(state) for state in cell.states]
    layout_uses, final_memories = _check_readers(cell, loop, outputs)
    with np.errstate(all="ignore"):
        weights = _weights(cell, dtype or cell.dtype)
    expect(all(np.isfinite(each).all() for each in weights), "its weights are not finite")
    return CellLayer(cell, weights, starts, layout_uses, final_memories)


def _is_factored_by_gate(cell: Cell) -> bool:
    """In ONNX all gates read one input, so an SVD factor of one gate would be padded with zeros for the others."""
    unshared = [origin(x).producer for x in cell.inputs if any(x not in gate.inputs for gate in cell.gates)]
    return len(cell.inputs) > 1 and any(node and node.op in MATRIX_PRODUCTS for node in unshared)


def end_of_run(*, backward: bool) -> dict[str, Any]:
    """The attributes of the SequenceSlice that picks the step at which a loop ends."""
    return {"begin": 0, "end": 1, "axis": None} if backward else {"begin": -1, "end": None, "axis": None}


def _start(state: State) -> Value | float:
    starts: set[Value | float] = set()
    for delay in state.delays:
        if len(delay.operands) == 1:
            starts.add(float(delay.attributes.get("initial_value", 0)))
            continue
        value = delay.operands[1]
        fits = trimmed(value.tensor_type.dims) in ((), trimmed(delay.output.tensor_type.dims))
        expect(fits, "its initial state is broadcast along some axes only")
        starts.add(float(value.dense.numpy().item()) if value.dense and value.dense.size == 1 else value)
    expect(len(starts) == 1, "one of its states has several initial values")
    return starts.pop()


def _check_readers(cell: Cell, loop: list[Node], outputs: set[Value]) -> tuple[list[Use], list[Value]]:
    """Refuse if the graph reads an LSTM's cell state at every step. All else can be recomputed from the output."""
    if len(cell.states) == 1:
        return [], []
    inside, (hidden, memory) = set(loop), (state.source for state in cell.states)
    read, layout_uses, final_memories = [], [], []
    last_step = end_of_run(backward=cell.backward)
    for value in (node.output for node in loop):
        for use in value.uses:
            if use.node in inside:
                continue
            if use.position in traits_of(use.node).layout_inputs and value.type == hidden.type:
                layout_uses.append(use)
            elif use.node.op == SequenceSlice.op and use.node.attributes == last_step and origin(value) is memory:
                final_memories.append(use.node.output)
            else:
                read.append(value)
        if value in outputs:
            read.append(value)
    if memory in upstream(read, lambda node: node.operands if node in inside and node is not hidden.producer else ()):
        raise NotPlainError("its cell state is read, which ONNX's LSTM does not give at each step")
    return layout_uses, final_memories


def _weights(cell: Cell, dtype: DType) -> list[Array]:
    size = len(cell.gates[0].bias)

    def stacked(maps: list[Map | None], width: int) -> Array:
        matrix = np.zeros((len(maps), size, width), dtype.numpy)
        for block, map in zip(matrix, maps, strict=True):
            if map is not None:
                block[:] = matrix_of(map).T
        return matrix.reshape(-1, width)

    inputs = [stacked([gate.inputs.get(x) for gate in cell.gates], sample_size(x)) for x in cell.inputs]
    recurrent = stacked([gate.recurrent for gate in cell.gates], size)
    biases = [gate.bias for gate in cell.gates] + [gate.recurrent_bias for gate in cell.gates]
    peepholes = [gate.peephole for gate in cell.gates[:3]]
    return [np.hstack(inputs), recurrent, *(np.concatenate(each).astype(dtype.numpy) for each in (biases, peepholes))]


def trainable_layer(loop: list[Node], looped: Container[Node], outputs: set[Value], weights: list[Weight]) -> CellLayer:
    """A layer for a cell that trains the same as one node, since its weights only have to be rearranged.

    Its matrices hold, in place of each weight, its position (see `Weight.positions`).
    """

    def traced(probe: Probe) -> CellLayer:
        return make_layer(match_cell(trace(loop, looped, probe)), loop, outputs, DType.FLOAT64)

    layer = traced(Weight.positions)
    cell, (w, r, bias, peepholes) = layer.cell, layer.weights
    is_built_in = (cell.kind, cell.activations, cell.linear_before_reset) in _BUILT_IN and not peepholes.any()
    expect(is_built_in, "it is not one of the usual cells")
    # A sum or a multiple of positions may look like a position, but its square root gives it away.
    roots = traced(lambda weight: np.sqrt(weight.positions()))
    for positions, rooted in zip(layer.weights, roots.weights, strict=True):
        expect(np.array_equal(np.sign(positions) * np.sqrt(np.abs(positions)), rooted), "it computes with its weights")
    for matrix in (w, r, *np.split(bias[:, None], 2)):
        gates = np.split(matrix, len(cell.gates))
        expect(not matrix.any() or all(blocks_of(gate, weights) for gate in gates), "one of its gates lacks weights")
    return layer
