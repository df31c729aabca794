"""LSTM, GRU, RNN and Scan, with a free length (a loop) and a fixed one (unrolled)."""

import numpy as np
import pytest

import convertor
from convertor.dialects.cntk.training import learning_rate
from support import run_onnx
from translate.to_cntk.graphs import BATCH, TIME, floats, ints

GATES = {"LSTM": 4, "GRU": 3, "RNN": 1}
SWAP = [1, 0, 2]
FREE_OR_FIXED = pytest.mark.parametrize("steps", [TIME, 4])


def layer(g, kind, x, *more, direction="forward", width=2, **attributes):
    """Three units. `more` are the inputs after the bias."""
    count, rows = 1 + (direction == "bidirectional"), 3 * GATES[kind]
    weights = [g.normal(count, rows, width) / 2, g.normal(count, rows, 3) / 2, g.normal(count, 2 * rows)]
    outputs = 2 + (kind == "LSTM")
    return g.node(kind, x, *weights, *more, outputs=outputs, hidden_size=3, direction=direction, **attributes)


def time_first(g, steps, batch=BATCH):
    return g.Transpose(g.input(batch, steps, 2), perm=SWAP)


@FREE_OR_FIXED
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize("kind", GATES)
def test_states_and_lengths(g, kind, direction, steps):
    x, count = time_first(g, steps), 1 + (direction == "bidirectional")
    lengths = g.input(BATCH, data=np.int32([4, 0, 2]))
    states = [g.input(count, BATCH, 3) for _ in range(1 + (kind == "LSTM"))]
    g.assert_file_agrees(*layer(g, kind, x, lengths, *states, direction=direction))


@FREE_OR_FIXED
@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("LSTM", {"input_forget": 1}),
        ("LSTM", {"clip": 0.4}),
        (
            "LSTM",
            {
                "activations": ["HardSigmoid", "Elu", "Softsign"],
                "activation_alpha": [0.3, 0.7],
                "activation_beta": [0.4],
            },
        ),
        ("GRU", {"linear_before_reset": 1}),
        ("GRU", {"clip": 0.4, "activations": ["Sigmoid", "Relu"]}),
        ("RNN", {"activations": ["ScaledTanh"], "activation_alpha": [2.0], "activation_beta": [0.3]}),
    ],
    ids=str,
)
def test_settings(g, kind, settings, steps):
    peepholes = ["", "", "", g.normal(1, 9)] if kind == "LSTM" else []
    g.assert_file_agrees(*layer(g, kind, time_first(g, steps), *peepholes, **settings))


@FREE_OR_FIXED
@pytest.mark.parametrize("batch", [BATCH, 1, 2])
def test_a_bidirectional_stack_with_a_learned_state(g, batch, steps):
    x = time_first(g, steps, batch)
    start = g.Expand(g.normal(2, 1, 3), g.Concat(ints(1), g.size(x, 1), ints(1), axis=0))
    first = layer(g, "LSTM", x, "", start, direction="bidirectional")[0]
    joined = g.Reshape(g.Transpose(first, perm=[0, 2, 1, 3]), ints(0, 0, -1))
    g.assert_file_agrees(g.Transpose(g.Squeeze(layer(g, "GRU", joined, width=6)[0], ints(1)), perm=SWAP))


@FREE_OR_FIXED
def test_weights_are_shared_by_all_steps_and_trainable(g, steps):
    graph = g.translated(*layer(g, "GRU", time_first(g, steps), direction="bidirectional")).graph
    assert sum(value.tensor.size for value in graph.parameters if learning_rate(value)) == 2 * 9 * (2 + 3 + 2)


@FREE_OR_FIXED
@pytest.mark.parametrize("batch", [BATCH, 1, 2])
def test_an_input_with_time_first(g, batch, steps):
    y = g.Squeeze(layer(g, "GRU", g.input(steps, batch, 2))[0], ints(1))
    g.assert_file_agrees(y)
    assert convertor.convert(g.save(y), g.folder / "m.cntkmodel", verify=True).comparison.agrees


def test_an_input_without_a_batch_axis(g):
    y = g.Squeeze(layer(g, "RNN", g.Unsqueeze(g.input(TIME, 2), ints(1)))[0], ints(1, 2))
    actual = convertor.run(g.translated(y), {"x0": g.feed["x0"][None]}, keep_outputs=True).outputs[y]
    np.testing.assert_allclose(actual[0], run_onnx(g.folder / "source.onnx", g.feed)[y], atol=1e-5)


def test_the_batch_first_layout(g):
    """ONNX Runtime lacks it, so the answer comes from the same layer between transpositions."""
    x, start, weights = g.input(BATCH, TIME, 2), g.input(BATCH, 2, 3), [g.normal(2, 3, 2), g.normal(2, 3, 3)]
    settings = {"outputs": 2, "hidden_size": 3, "direction": "bidirectional"}
    y, last = g.node("RNN", g.Transpose(x, perm=SWAP), *weights, "", "", g.Transpose(start, perm=SWAP), **settings)
    expected = run_onnx(g.save(g.Transpose(y, perm=[2, 0, 1, 3]), g.Transpose(last, perm=SWAP)), g.feed)
    path = g.save(*g.node("RNN", x, *weights, "", "", start, layout=1, **settings))
    convertor.convert(path, g.folder / "m.cntkmodel")
    actual = convertor.run(g.folder / "m.cntkmodel", g.feed, keep_outputs=True).outputs
    for ours, theirs in zip(actual.values(), expected.values(), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


@FREE_OR_FIXED
@pytest.mark.parametrize("batch", [BATCH, 2])
@pytest.mark.parametrize(("reads", "writes"), [([0, 0], [0]), ([1, 1], [1]), ([1, 0], [0])])
def test_scan(g, reads, writes, batch, steps):
    x, weights = g.input(batch, steps, 2), g.weight(g.normal(2, 2))

    def step(state, first, second):
        new = g.Tanh(g.Add(g.MatMul(state, weights), g.Sub(first, g.Relu(second))))
        return [new, g.Mul(new, state)]

    start = g.Expand(floats([0.5, -1]), g.Concat(g.size(x, 0), ints(2), axis=0))
    settings = {"scan_input_directions": reads, "scan_output_directions": writes, "scan_output_axes": [1]}
    body = g.body([(None, 2)] * 3, step)
    results = g.node("Scan", start, x, x, body=body, num_scan_inputs=2, scan_input_axes=[1, 1], outputs=2, **settings)
    g.assert_file_agrees(*results)


def test_a_scan_that_attends_to_another_sequence(g):
    x, memory = g.input(BATCH, TIME, 2), g.input(BATCH, "source", 2)

    def step(state, given):
        weights = g.Softmax(g.MatMul(memory, g.Unsqueeze(g.Add(state, given), ints(2))), axis=1)
        return [g.ReduceSum(g.Mul(weights, memory), ints(1), keepdims=0)]

    body, start = g.body([(None, 2)] * 2, step), g.Gather(x, np.array(0), axis=1)
    g.assert_file_agrees(g.Scan(start, x, body=body, num_scan_inputs=1, scan_input_axes=[1]), formats=["cntk-v2"])
