"""The evaluator takes other paths for large batches, large weights and repeated runs. They change no result."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

import convertor
from convertor.dialects.cntk.evaluation import Evaluator, Packed, schedule
from convertor.dialects.cntk.inference import infer_types
from convertor.ir import DType, Tensor
from support import Net, run_onnx

RANDOM = np.random.default_rng(0)


@pytest.mark.parametrize("batch", [1, 3, 9])
@pytest.mark.parametrize("sides", [(700,), (61, 47), (9, 12, 14)])
@pytest.mark.parametrize(("stride", "groups"), [(1, 1), (2, 2), (3, 1)])
def test_images_in_pieces_and_in_either_memory_order(batch, sides, stride, groups, tmp_path):
    net, window = Net(), (3, 5, 3)[: len(sides)]
    y = net.input("x", 8, *sides)
    for strides in (stride, 1):
        kernel = net.parameter("W", RANDOM.normal(0, 0.2, (8, 8 // groups, *window)))
        padding = (False, *[True] * len(sides))
        y = net.add("Convolution", kernel, y, strides=(8, *[strides] * len(sides)), auto_pad=padding, groups=groups)
    statistics = [net.parameter(name, RANDOM.uniform(0.5, 2, 8)) for name in ("scale", "bias", "mean", "variance")]
    y = net.add("BatchNormalization", y, *statistics, spatial=True, epsilon=1e-5)
    y = net.add("Pooling", y, kind="max", window=window, strides=(2,), auto_pad=(True,), name="y")
    feed = {"x": RANDOM.standard_normal((batch, 8, *sides), np.float32)}
    expected = run_onnx(net.export(tmp_path, y), feed)["y"]
    np.testing.assert_allclose(convertor.evaluate(net.model(y), feed)["y"], expected, atol=1e-4)


@pytest.mark.parametrize("op", ["Times", "TransposeTimes"])
def test_a_large_unaligned_matrix_is_not_copied_whole(op, monkeypatch):
    monkeypatch.setattr(schedule, "_KEPT_BYTES", 0)
    matrix, x = RANDOM.standard_normal((2, 1500, 1500), np.float32)
    net, file = Net(), memoryview(b"\0" + matrix.tobytes())
    weights = net.graph.add_parameter("W", Tensor.from_buffer(DType.FLOAT32, matrix.shape, file[1:]))
    model = net.model(net.add(op, weights, net.input("x", 1500), name="y"))
    tracemalloc.start()
    result = convertor.evaluate(model, x[:2])["y"]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < matrix.nbytes / 2
    np.testing.assert_allclose(result, x[:2] @ (matrix if op == "Times" else matrix.T), atol=1e-3)


def test_what_is_the_same_at_each_step_is_computed_once():
    net = Net()
    x, scale = net.input("x", 2, sequence="time"), net.input("scale", 2)
    earlier = net.add("PastValue", x)
    factor = net.add("Exp", net.add("ReconcileDynamicAxis", scale, earlier))
    y = net.add("Plus", x, net.add("ElementTimes", earlier, factor))
    earlier.producer.set_input(0, y)
    assert not infer_types(net.model(y).graph)
    inputs = {
        x: Packed(np.ones((4, 2), np.float32), np.array([1, 3])),
        scale: Packed(np.log([[5, 5], [2, 3]], dtype="f")),
    }
    computed = []
    result = Evaluator(net.graph).run(inputs, [y], lambda operator, rows: computed.append(operator.op) or rows)[y]
    np.testing.assert_allclose(result.rows, [[1, 1], [1, 1], [3, 4], [7, 13]], rtol=1e-6)
    assert (computed.count("Exp"), computed.count("Plus")) == (1, 3)


def test_a_disturbed_run_leaves_no_trace_in_the_kept_constants():
    net = Net()
    x = net.input("x", 1)
    y = net.add("Plus", x, net.add("Negate", net.parameter("c", [2])))
    evaluator, inputs = Evaluator(net.graph), {x: Packed(np.ones((1, 1), np.float32))}
    disturbances = [lambda _, rows: 10 * rows, None] * 2
    assert [evaluator.run(inputs, [y], each)[y].rows.item() for each in disturbances] == [-190, -1, -190, -1]


@pytest.mark.parametrize("x", [[[0, 2, 0], [1, 0, 0]], [[0, 2, 3], [0, 0, 0]], [[0, 0, 0], [0, 0, 1]]])
def test_a_sparse_input_need_not_be_one_hot(x):
    net, table = Net(), RANDOM.standard_normal((3, 4), np.float32)
    words = net.input("x", 3)
    words.type = replace(words.type, sparse=True)
    model = net.model(net.add("Times", net.parameter("E", table), words, name="y"))
    np.testing.assert_allclose(convertor.evaluate(model, x)["y"], x @ table, atol=1e-6)
