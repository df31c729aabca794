"""OptimizedRNNStack: its kernel against CNTK and cuDNN's equations, and its ONNX form against the kernel."""

import numpy as np
import pytest

import convertor
from convertor.dialects.cntk.binding import operator_of
from support import Net, assert_agrees, recorded_models, recorded_runs, run_onnx
from translate.to_onnx.recurrent.loops import (
    WIDTH,
    assert_runs_like,
    recurrent_operators,
    run_in_chunks,
    sigmoid,
    weights,
)

CELLS = {"lstm": ("LSTM", 4), "gru": ("GRU", 3), "rnnTanh": ("RNN", 1), "rnnReLU": ("RNN", 1)}


def stack(cell, *, bidirectional=True, shape=(WIDTH,), sequence="time", dtype="float32", extra=0, **attributes):
    """Two layers of two units: the net, its output, its kernel for one sequence, and its weights."""
    net, directions = Net(), 1 + bidirectional
    flat = weights(1, directions * CELLS[cell][1] * 2 * (WIDTH + 2 * directions + 2 * 4) + extra).astype(dtype)
    inputs = net.parameter("weights", flat, dtype), net.input("x", *shape, sequence=sequence, dtype=dtype)
    settings = {"cell": cell, "hidden_size": 2, "layers": 2, "bidirectional": bidirectional, **attributes}
    y = net.add("OptimizedRNNStack", *inputs, name="y", **settings)
    return net, y, lambda x: operator_of(y.producer).evaluate(flat[None], x), flat


@pytest.mark.parametrize("path", recorded_models("seq_rnn_stack_*"), ids=lambda path: path.name)
def test_kernel_gives_cntks_answers(path):
    (node,) = (node for node in convertor.load(path).graph.nodes if node.op == "OptimizedRNNStack")
    run = recorded_runs(path)[0]
    for x, y in zip(run.inputs["x"], run.outputs["y"], strict=True):
        assert_agrees(operator_of(node).evaluate(node.operands[0].tensor.numpy()[None], x), y)


def test_gru_follows_cudnns_equations(tmp_path):
    net, y, kernel, flat = stack("gru")
    numbers = iter(flat)

    def take(*shape):
        return np.fromiter(numbers, float, np.prod(shape)).reshape(shape)

    matrices = [(take(3, 2, width), take(3, 2, 2)) for width in (WIDTH, WIDTH, 4, 4)]
    cells = [(*pair, take(3, 2), take(3, 2)) for pair in matrices]

    def run(sequence, w, r, bw, br):
        h = np.zeros(2)
        for x in sequence:
            reset = sigmoid(w[0] @ x + r[0] @ h + bw[0] + br[0])
            update = sigmoid(w[1] @ x + r[1] @ h + bw[1] + br[1])
            h = (1 - update) * np.tanh(w[2] @ x + reset * (r[2] @ h + br[2]) + bw[2]) + update * h
            yield h

    def equations(x):
        for forward, backward in (cells[:2], cells[2:]):
            x = np.hstack([list(run(x, *forward)), list(run(x[::-1], *backward))[::-1]])
        return [x]

    assert_agrees(kernel(weights(2, 5, WIDTH)), equations(weights(2, 5, WIDTH))[0])
    assert_runs_like(net.export(tmp_path, y), equations)


@pytest.mark.parametrize("bidirectional", [False, True])
@pytest.mark.parametrize("cell", CELLS)
def test_ragged_batch(tmp_path, cell, bidirectional):
    net, y, kernel, _ = stack(cell, bidirectional=bidirectional)
    path = net.export(tmp_path, y, ragged=True)
    assert recurrent_operators(path) == {CELLS[cell][0]: 4 if bidirectional else 2}
    assert_runs_like(path, lambda x: [kernel(x)], ragged=True)


@pytest.mark.parametrize("cell", CELLS)
def test_stream(tmp_path, cell):
    net, y, kernel, _ = stack(cell, bidirectional=False)
    x = weights(2, 2, 6, WIDTH)
    results = run_in_chunks(net.export(tmp_path, y, stateful=True), "x", x, [2, 3])
    assert_agrees(results["y"], np.stack([kernel(each) for each in x]))


def test_empty_chunk_keeps_the_state(tmp_path):
    net, y, _, _ = stack("gru", bidirectional=False)
    states = {"state_0": weights(3, 2, 2), "state_1": weights(4, 2, 2)}
    inputs = {"x": weights(2, 2, 3, WIDTH), "x_lengths": np.array([3, 0]), "sequence_start": np.zeros(2, bool)}
    results = run_onnx(net.export(tmp_path, y, stateful=True, ragged=True), inputs | states)
    assert_agrees(results["next_state_1"][1], states["state_1"][1])


def test_bidirectional_stream_is_refused(tmp_path):
    net, y, _, _ = stack("lstm")
    with pytest.raises(convertor.ConvertorError, match=r"OptimizedRNNStack \(node 'y'\): it looks ahead"):
        net.export(tmp_path, y, stateful=True)


@pytest.mark.parametrize("sequence", [None, "time"])
def test_along_a_static_axis(tmp_path, sequence):
    net, y, kernel, _ = stack("lstm", shape=(5, WIDTH), sequence=sequence, over_time=False)
    over_time, x = stack("lstm")[2], weights(2, 6, 5, WIDTH)
    expected = np.stack([over_time(each) for each in x])
    assert_agrees(kernel(x), expected)
    result = run_onnx(net.export(tmp_path, y), {"x": x.reshape(2, 3, 5, WIDTH) if sequence else x})["y"]
    assert_agrees(result.reshape(expected.shape), expected)


def test_float64_is_computed_in_float32_with_a_warning(tmp_path):
    net, y, kernel, _ = stack("lstm", dtype="float64")
    report = convertor.save(net.model(y), tmp_path / "y.onnx")
    assert "computed in float32" in report.warnings[0]
    x = weights(2, 1, 4, WIDTH).astype(np.float64)
    assert_agrees(run_onnx(tmp_path / "y.onnx", {"x": x})["y"], kernel(x[0])[None], tolerance=2e-5)


def test_wrong_number_of_weights_is_refused():
    with pytest.raises(convertor.ConvertorError, match="needs 180 weights for an input of 3, but has 181"):
        stack("gru", extra=1)
