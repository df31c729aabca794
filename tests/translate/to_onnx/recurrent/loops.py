"""Runs one step function twice: on symbols, to build a loop, and on arrays, to know its answers."""

from collections import Counter

import numpy as np
import onnx

import convertor
from convertor.dialects.onnx.plain_forms import restore_plain_forms
from convertor.ir import Node
from support import Net, assert_agrees, run_onnx

WIDTH, SIZE = 3, 4
FUNCTIONS = {
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "StableSigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Tanh": np.tanh,
    "RectifiedLinear": lambda x: np.maximum(x, 0),
    "Sin": np.sin,
    "Dropout": lambda x: x,
    "Pass": lambda x: x,
}


def weights(seed, *shape):
    return np.random.default_rng([seed, *shape]).uniform(-0.8, 0.8, shape).astype(np.float32)


class Symbol:
    __array_ufunc__ = None

    def __init__(self, net, value):
        self.net, self.value = net, value

    def node(self, op, *operands, **attributes):
        values = [each.value if isinstance(each, Symbol) else self.net.parameter("w", each) for each in operands]
        return Symbol(self.net, self.net.graph.add(Node(op, values, attributes=attributes)).output)

    def __add__(self, other):
        return self.node("Plus", self, other)

    def __radd__(self, other):
        return self.node("Plus", other, self)

    def __sub__(self, other):
        return self.node("Minus", self, other)

    def __rsub__(self, other):
        return self.node("Minus", other, self)

    def __mul__(self, other):
        return self.node("ElementTimes", self, other)

    def __rmul__(self, other):
        return self.node("ElementTimes", other, self)

    def __matmul__(self, matrix):
        return self.node("Times", matrix, self)

    def __getitem__(self, index):
        return self.node("Slice", self, axes=(-1,), begins=(index[-1].start,), ends=(index[-1].stop,))


def call(op, x):
    return x.node(op, x) if isinstance(x, Symbol) else FUNCTIONS[op](x)


def sigmoid(x):
    return call("Sigmoid", x)


def tanh(x):
    return call("Tanh", x)


def splice(a, b):
    return a.node("RowStack", a, b) if isinstance(a, Symbol) else np.concatenate([a, b], -1)


def parts(x, count):
    return [x[..., number * SIZE : (number + 1) * SIZE] for number in range(count)]


def build_loop(x, step, starts, *, backward=False, steps=1):
    """`step(x, *states)` gives the new states, then anything else that is to be read. A number starts as in v1."""
    delays = []
    for start in starts:
        given, attributes = ([], {"initial_value": start}) if isinstance(start, float) else ([start], {})
        op = "FutureValue" if backward else "PastValue"
        delays.append(x.node(op, x, *given, steps=steps, shape=(SIZE,), **attributes))
    results = step(x, *delays)
    for delay, result in zip(delays, results, strict=False):
        delay.value.producer.set_input(0, result.value)
    return results


def run_loop(x, step, starts, *, backward=False, steps=1):
    """The same for one sequence."""
    history = [[np.broadcast_to(start, SIZE) for start in starts]] * steps
    for row in x[::-1] if backward else x:
        history.append([np.ravel(each) for each in step(row.astype(np.float64), *history[-steps][: len(starts)])])
    return [np.stack(each[::-1] if backward else each) for each in zip(*history[steps:], strict=True)]


def new_sequence():
    net = Net()
    return Symbol(net, net.input("x", WIDTH, sequence="time"))


def export(folder, symbols, **options):
    for number, symbol in enumerate(symbols):
        symbol.value.name = f"y{number}"
    return symbols[0].net.export(folder, *(symbol.value for symbol in symbols), **options)


def recurrent_operators(path):
    graph = convertor.load(path).graph
    restore_plain_forms(graph)
    found = Counter(node.op for node in graph.nodes)
    return {op: found[op] for op in ("LSTM", "GRU", "RNN", "Scan") if found[op]}


def assert_runs_like(path, reference, *, ragged=False, **per_sequence):
    """`reference(sequence, ...)` gives the outputs for one sequence. The padding is NaN."""
    x, lengths = weights(99, 3, 5, WIDTH) * 2, np.array([2, 5, 1] if ragged else [5, 5, 5])
    x[np.arange(5) >= lengths[:, None]] = np.nan
    results = run_onnx(path, {"x": x, **per_sequence} | ({"x_lengths": lengths} if ragged else {}))
    for row, length in enumerate(lengths):
        expected = reference(x[row, :length], *(each[row] for each in per_sequence.values()))
        for actual, wanted in zip(results.values(), expected, strict=True):
            assert_agrees(actual[row, :length] if wanted.ndim > 1 else actual[row], wanted)


def run_in_chunks(path, name, sequences, cuts):
    """The outputs of a stateful model, joined along time. The first state inputs hold rubbish."""
    shapes = {
        each.name: [dim.dim_value for dim in each.type.tensor_type.shape.dim[1:]]
        for each in onnx.load(path).graph.input
        if each.name.startswith("state_")
    }
    states = {key: np.full((len(sequences), *shape), 7, np.float32) for key, shape in shapes.items()}
    pieces = []
    for number, chunk in enumerate(np.split(sequences, cuts, axis=1)):
        results = run_onnx(path, {name: chunk, "sequence_start": np.full(len(chunk), number == 0), **states})
        states = {key: results.pop(f"next_{key}") for key in states}
        pieces.append(results)
    return {key: np.concatenate([piece[key] for piece in pieces], 1) for key in pieces[0]}
