"""LSTM and RNN. They take `[time, batch, ...]`, and markers `[time, batch]` that are 0 where a sequence starts."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from convertor import require
from convertor.ir import DType, Graph, Tensor, TensorType, Value
from convertor_caffe.builder import Blob, NetBuilder, layer_rule
from convertor_caffe.sizes import product

Step = Callable[..., list[Value]]


def _linear(b: NetBuilder, x: Blob | Value, weights: Value, bias: Value | None = None) -> Value:
    y = b.MatMul(x, b.Transpose(weights, perm=[1, 0]))
    return b.Add(y, bias) if bias else y


def _rows(b: NetBuilder, x: Blob, axis: int) -> tuple[Blob, int]:
    width = b.fixed(product(x.shape[axis:]))
    return b.reshape(x, (*x.shape[:axis], width)), width


def _cell(b: NetBuilder, gates: Value, c: Value, marker: Value, units: int) -> list[Value]:
    i, f, o, g = b.node("Split", gates, [units] * 4, axis=-1, outputs=4)
    c = b.Add(b.Mul(b.Mul(marker, b.Sigmoid(f)), c), b.Mul(b.Sigmoid(i), b.Tanh(g)))
    return [b.Mul(b.Sigmoid(o), b.Tanh(c)), c]


@layer_rule("LSTM RNN", "recurrent", (2, 5))
def recurrent(b: NetBuilder, p: Any, x: Blob, markers: Blob, *others: Blob) -> list[Blob]:
    """A further bottom is the same at every step. With `expose_hidden`, the last ones are the start states."""
    is_lstm, units = b.layer.type == "LSTM", p.num_output
    require(units > 0 and x.rank >= 2, "it needs a num_output, and an input with time and batch axes")
    b.require_equal(x.shape[:2], markers.shape)
    state_count, width = (2, 4 * units) if is_lstm else (1, units)
    static_count = len(others) - state_count * p.expose_hidden
    require(static_count in (0, 1), f"it cannot have {len(others) + 2} bottoms")
    steps, inputs = _rows(b, x, 2)
    shapes = {"weight_ih": (width, inputs), "bias": (width,)}
    if static_count:
        b.require_equal(x.shape[1:2], others[0].shape[:1])
        static, static_inputs = _rows(b, others[0], 1)
        shapes["weight_static"] = (width, static_inputs)
    shapes["weight_hh"] = (width, units)
    shapes |= {} if is_lstm else {"weight_ho": (units, units), "bias_o": (units,)}
    w = dict(zip(shapes, b.weights(shapes), strict=True))
    driven = _linear(b, steps, w["weight_ih"], w["bias"])
    driven = b.Add(driven, _linear(b, static, w["weight_static"])) if static_count else driven

    def step(h: Value, *rest: Value) -> list[Value]:
        *c, drive, marker = rest
        gates = b.Add(drive, b.Gemm(b.Mul(h, marker), w["weight_hh"], transB=1))
        return _cell(b, gates, c[0], marker, units) if is_lstm else [b.Tanh(gates)]

    state_shape = (1, x.shape[1], units)
    for state in others[static_count:]:
        b.require_equal(state.shape, state_shape)
    starts = [b.Squeeze(state, [0]) for state in others[static_count:]]
    if not starts:
        zeros = b.ConstantOfShape(b.sizes(b.size_of(x, 1), [units]), value=Tensor(np.zeros(1, np.float32)))
        starts = [zeros] * state_count
    *finals, y = _scan(b, step, starts, [driven, b.Unsqueeze(markers, [2])], [*[units] * state_count, width, 1])
    y = y if is_lstm else b.Tanh(_linear(b, y, w["weight_ho"], w["bias_o"]))
    states = [Blob(b.Unsqueeze(final, [0]), state_shape) for final in finals] if p.expose_hidden else []
    return [Blob(y, (*x.shape[:2], units)), *states]


def _scan(b: NetBuilder, step: Step, starts: list[Value], sequences: list[Value], widths: Sequence[int]) -> list[Value]:
    """The last states, and the first state at every step. Each input of `step` is `[batch, width]`."""
    types = [TensorType(DType.FLOAT32, (None, width)) for width in widths]
    outer, body = b.graph, Graph(name="step", inputs=[Value(f"{b.scope}/step", type) for type in types])
    b.graph = body
    states = step(*body.inputs)
    body.outputs = [*states, b.Identity(states[0])]
    b.graph = outer
    for value in body.outputs:
        value.type = types[0]
    return b.node("Scan", *starts, *sequences, outputs=len(body.outputs), body=body, num_scan_inputs=len(sequences))


@layer_rule("LSTMUnit", bottoms=3)
def lstm_unit(b: NetBuilder, p: Any, c: Blob, gates: Blob, markers: Blob) -> list[Value]:
    require(c.rank == 3, "its state must have three axes")
    units = b.fixed(c.shape[2])
    b.require_equal(gates.shape, c.with_size(2, 4 * units))
    b.require_equal(markers.shape, c.shape[:2])
    return _cell(b, gates.value, c.value, b.Unsqueeze(markers, [2]), units)[::-1]
