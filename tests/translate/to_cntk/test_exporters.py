"""Forms that PyTorch's exporters and tf2onnx write."""

import numpy as np
import pytest

import convertor
from passes.onnx_graphs import KERAS_LOOP, weights, write
from support import run_onnx
from translate.to_cntk.graphs import BATCH, ints


def test_the_last_of_several_updates_counts(g):
    indices = g.input(BATCH, 3, 2, data=g.random.integers(-4, 4, (3, 3, 2)))
    g.assert_file_agrees(g.ScatterElements(g.input(BATCH, 4, 2), indices, g.input(BATCH, 3, 2), axis=1))


def test_assignments_in_a_batch_of_eight(g):
    x, column = g.input(8, 4), g.input(8, 1)
    cells = np.int64([[[row, 2]] for row in range(8)])
    g.assert_file_agrees(
        g.ScatterElements(x, np.ones((8, 1), np.int64), column, axis=1),
        g.ScatterND(x, cells, column),
        g.ScatterND(np.zeros((8, 4), np.float32), cells, column),
    )


def test_each_of_eight_samples_picks_its_own_row(g):
    x = g.input(8, 4, 2)
    rows = g.Add(g.ArgMax(g.ReduceSum(x, ints(2), keepdims=0), axis=1, keepdims=0), np.arange(8) * 4)
    g.assert_file_agrees(g.Gather(g.Flatten(x, axis=2), rows))


@pytest.mark.parametrize("size", [1, 8])
def test_a_recurrent_layer_that_is_a_loop(size, tmp_path):
    signature = f"(float[{size},3,4] x) => (float[{size},3,2] y)"
    start = np.zeros((size, 2), np.float32)
    source = write(tmp_path, signature, KERAS_LOOP, 13, start=start, two=weights(4, 2), square=weights(2, 2))
    convertor.convert(source, tmp_path / "m.cntkmodel")
    x = weights(size, 3, 4)
    actual = convertor.run(tmp_path / "m.cntkmodel", {"x": x}, keep_outputs=True).outputs["y"]
    np.testing.assert_allclose(actual, run_onnx(source, {"x": x})["y"], 1e-5, 1e-6)


def test_a_loop_that_the_data_ends_is_refused(tmp_path):
    body = """go = Constant<value=bool {1}>()
        y = Loop<body = step (int64 i, bool c, float[1] a) => (bool d, float[1] b) {
        b = Add(a, a) u = Squeeze(b) d = IsInf(u) }>(, go, x)"""
    source = write(tmp_path, "(float[1] x) => (float[1] y)", body, 13)
    with pytest.raises(convertor.ConvertorError, match="number of steps depends on the inputs"):
        convertor.convert(source, tmp_path / "m.cntkmodel")


def test_the_zero_state_of_an_unrolled_cell_is_not_trained(g):
    state = g.Gemm(np.zeros((8, 2), np.float32), g.weight(g.normal(2, 4), "R"), g.weight(g.normal(4), "bias"))
    y = g.Add(g.input(8, 4), state)
    g.assert_file_agrees(y)
    parameters = g.translated(y).graph.parameters
    assert {value.name for value in parameters if value.metadata.get("cntk.learning_rate") != "0"} == {"R", "bias"}


def test_positions_that_are_stored_for_each_of_eight_samples(g):
    embedded = g.Gather(g.weight(g.normal(5, 2), "weight"), np.tile(np.arange(3), (8, 1)))
    g.assert_file_agrees(g.Add(g.input(8, 3, 2), embedded))
