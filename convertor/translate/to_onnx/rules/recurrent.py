"""ONNX's LSTM, GRU and RNN, for cuDNN's stacks and for recognised cells. ONNX Runtime needs time as axis 0."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from convertor.core.errors import ConvertorError
from convertor.dialects.cntk.operator import Operator, built_in
from convertor.dialects.cntk.operators.recurrent import OptimizedRNNStack
from convertor.dialects.cntk.shapes import result_type, size_of
from convertor.dialects.onnx.builder import dtype_of
from convertor.dialects.onnx.cell import USUAL_ACTIVATIONS
from convertor.ir import Array, DType, Tensor, TensorType, Value
from convertor.translate.to_onnx.lowering import Lowering, lowers
from convertor.translate.to_onnx.operand import Operand

_SWAP = [1, 0, 2]
# The ONNX operator, and where cuDNN keeps each of its gates.
_CUDNN_CELLS = {
    "lstm": ("LSTM", [0, 3, 1, 2]),
    "gru": ("GRU", [1, 0, 2]),
    "rnnTanh": ("RNN", [0]),
    "rnnReLU": ("RNN", [0]),
}


@built_in
class FusedCell(Operator):
    """ONNX's operator `kind` over the flat samples of `x`, giving samples of `shape`. The weights are as in ONNX.

    After the weights come the peepholes, if it has any, and the initial value of each state in each direction.
    An LSTM of one direction may have a second output: the cell state that it ends in.
    """

    op = "convertor::Cell"
    temporal = True

    kind: Literal["LSTM", "GRU", "RNN"]
    direction: Literal["forward", "reverse", "bidirectional"]
    activations: tuple[str, ...]
    hidden_size: int
    linear_before_reset: bool
    peepholes: bool
    shape: tuple[int, ...]

    def infer(self, x: TensorType, *weights_and_states: TensorType) -> tuple[TensorType, TensorType]:
        return result_type(self.shape, x), TensorType(x.dtype, (self.hidden_size,), batch=True)


@lowers(FusedCell)
def fused_cell(
    b: Lowering, op: FusedCell, x: Operand, w: Operand, r: Operand, bias: Operand, *rest: Operand
) -> list[Operand | Value]:
    directions, size = 1 + (op.direction == "bidirectional"), op.hidden_size
    peepholes, starts = (rest[0].value, rest[1:]) if op.peepholes else (None, rest)
    result, *finals = _layer(
        b,
        op.kind,
        b.transpose(b.shaped(x, (size_of(x.shape),)), _SWAP),
        [w.value, r.value, bias.value, peepholes],
        [starts[first : first + directions] for first in range(0, len(starts), directions)],
        b.time.lengths(x),
        streamed=True,
        with_finals=len(op.node.outputs) > 1,
        hidden_size=size,
        direction=op.direction,
        activations=None if op.activations == USUAL_ACTIVATIONS[op.kind] * directions else op.activations,
        linear_before_reset=1 if op.linear_before_reset else None,
    )
    return [b.operand(b.transpose(result, _SWAP), (directions * size,), x), *finals[1:]]


@lowers(OptimizedRNNStack)
def rnn_stack(b: Lowering, op: OptimizedRNNStack, weights: Operand, x: Operand) -> Operand:
    if weights.constant is None:
        raise ConvertorError("its weights are computed, not stored")
    if b.stream and op.over_time and op.bidirectional:
        b.stream.refuse_lookahead()
    steps = () if op.over_time else x.shape[:1]
    width = op.input_width(weights.shape)
    value = b.transpose(b.shaped(x, (width,)) if op.over_time else b.rows(x, (*steps, width)), _SWAP)
    kind = _CUDNN_CELLS[op.cell][0]
    for number, arrays in enumerate(_cudnn_layers(op, weights.constant.reshape(-1), width)):
        names = (f"{weights.value.name}.{number}.{letter}" for letter in "WRB")
        value, *_ = _layer(
            b,
            kind,
            value,
            [*map(b.graph.add_parameter, names, map(Tensor, arrays)), None],
            [()] * (2 if kind == "LSTM" else 1),
            b.time.lengths(x) if op.over_time else None,
            streamed=op.over_time,
            hidden_size=op.hidden_size,
            direction="bidirectional" if op.bidirectional else "forward",
            activations=["Relu"] * op.directions if op.cell == "rnnReLU" else None,
            linear_before_reset=1 if kind == "GRU" else None,
        )
    value, stored = b.transpose(value, _SWAP), op.output_type.dims
    return b.operand(value, stored, x) if op.over_time else b.from_rows(value, stored, x)


def _cudnn_layers(op: OptimizedRNNStack, flat: Array, width: int) -> list[list[Array]]:
    """W, R and B of each layer."""
    order, size, directions = _CUDNN_CELLS[op.cell][1], op.hidden_size, op.directions
    rows = len(order) * size
    biases = flat[-op.layers * directions * 2 * rows :].reshape(op.layers, directions, 2, len(order), size)
    layers, start = [], 0
    for bias in biases:
        stop = start + directions * rows * (width + size)
        matrices = np.split(flat[start:stop].reshape(directions, -1), [rows * width], axis=1)
        w, r = (each.reshape(directions, len(order), -1)[:, order].reshape(directions, rows, -1) for each in matrices)
        layers.append([w, r, bias[:, :, order].reshape(directions, -1)])
        start, width = stop, directions * size
    return layers


def _layer(
    b: Lowering,
    kind: str,
    x: Value,
    weights: Sequence[Value | None],
    starts: Sequence[Sequence[Operand]],
    lengths: Value | None,
    *,
    streamed: bool,
    hidden_size: int,
    direction: str,
    with_finals: bool = False,
    **attributes: Any,
) -> list[Value]:
    """One node, from and to `[time, batch, features]`, then the final states of a stream or `with_finals`.

    `weights` are W, R, B and P. `starts` holds each state's initial value in each direction; an empty one means 0.
    """
    *matrices, peepholes = weights
    slots, initial = [], []
    if b.stream and streamed:
        for start in starts:
            first = b.shaped(start[0], (size_of(start[0].shape),)) if start else b.constant(0, dtype_of(x))
            slots.append(b.stream.open(first, (hidden_size,), dtype_of(x)))
    for number, start in enumerate(starts):
        initial.append(b.Unsqueeze(slots[number].value, [0]) if slots else _initial(b, start, x, hidden_size))
    inputs = [x, *matrices, lengths and b.cast(lengths, DType.INT32), *initial, peepholes]
    while inputs[-1] is None:
        inputs.pop()
    stated = None if direction == "forward" else direction
    count = 1 + (len(starts) if slots or with_finals else 0)
    y, *finals = b.node(kind, *inputs, outputs=count, hidden_size=hidden_size, direction=stated, **attributes)
    finals = [b.Squeeze(final, [0]) for final in finals]
    for number, slot in enumerate(slots):
        if lengths is not None:  # ONNX Runtime ends an empty sequence in zeros, not in the state that it had.
            finals[number] = b.Where(b.Unsqueeze(b.Greater(lengths, 0), [1]), finals[number], slot.value)
        slot.close(finals[number])
    if direction == "bidirectional":
        return [b.Reshape(b.transpose(y, [0, 2, 1, 3]), [0, 0, 2 * hidden_size])]
    return [b.Squeeze(y, [1]), *finals]


def _initial(b: Lowering, starts: Sequence[Operand], x: Value, size: int) -> Value | None:
    """A state as `[directions, batch, size]`."""
    if all(start.constant is not None and not start.constant.any() for start in starts):
        return None
    shape = b.sizes([1], b.Shape(x, start=1, end=2), [size])
    parts = [b.Expand(b.shaped(start, (size_of(start.shape),)), shape) for start in starts]
    return b.Concat(*parts, axis=0) if len(parts) > 1 else parts[0]
