"""Recognises the cells that train the same as one node: those whose weights only have to be rearranged."""

from __future__ import annotations

from collections.abc import Container

import numpy as np

from convertor.ir import DType, Node, Value
from convertor.translate.to_onnx.cells.equations import match_cell
from convertor.translate.to_onnx.cells.forms import expect
from convertor.translate.to_onnx.cells.layers import Layer, make_layer
from convertor.translate.to_onnx.cells.loop_forms import Probe, trace
from convertor.translate.to_onnx.training.blocks import blocks_of
from convertor.translate.to_onnx.training.weights import Weight

# The cells that training frameworks have built in, as cuDNN does: kind, activations and linear_before_reset.
_BUILT_IN = {
    ("LSTM", ("Sigmoid", "Tanh", "Tanh"), False),
    ("GRU", ("Sigmoid", "Tanh"), True),
    ("RNN", ("Tanh",), False),
    ("RNN", ("Relu",), False),
}


def trainable_layer(loop: list[Node], looped: Container[Node], outputs: set[Value], weights: list[Weight]) -> Layer:
    """A layer whose matrices hold, in place of each weight, its position (see `Weight.positions`)."""

    def traced(probe: Probe) -> Layer:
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
