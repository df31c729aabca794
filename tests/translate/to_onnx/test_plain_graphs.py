"""An export reads like a hand-written model."""

import numpy as np
import onnx
import pytest

import convertor
from support import CNTK, UNANSWERED, Net, operators_in, run_onnx


@pytest.mark.parametrize("ending", ["model", "dnn"])
@pytest.mark.parametrize("name", ["mlp", "digits_cnn", "resnet"])
def test_no_needless_nodes_and_no_weights_among_the_inputs(name, ending, tmp_path):
    convertor.convert(CNTK / f"{name}.{ending}", tmp_path / "out.onnx")
    operators = operators_in(tmp_path / "out.onnx")
    assert not {"Reshape", "Transpose", "Identity", "Squeeze", "Unsqueeze", "Shape", "Cast"} & set(operators)
    assert len(onnx.load(tmp_path / "out.onnx").graph.input) == 1


def test_nodes_and_weights_keep_their_names(tmp_path):
    net = Net()
    product = net.add("Times", net.parameter("W", np.ones((3, 2))), net.input("x", 3), name="product")
    total = net.add("Plus", product, net.parameter("column", np.ones((1, 2))), name="z")
    graph = onnx.load(net.export(tmp_path, net.add("Dropout", total, name="y"))).graph
    assert [(node.name, node.op_type, *node.input) for node in graph.node] == [("product", "Gemm", "x", "W", "column")]
    assert [size.dim_param or size.dim_value for size in graph.output[0].type.tensor_type.shape.dim] == ["batch", 2]


def test_an_axis_of_size_1_that_the_input_has_stays(tmp_path):
    net = Net()
    y = net.add("Plus", net.input("x", 1, 3), net.parameter("b", np.ones((1, 3))), name="y")
    assert run_onnx(net.export(tmp_path, y), {"x": np.zeros((2, 1, 3), np.float32)})["y"].shape == (2, 1, 3)


def test_a_reshape_that_is_undone_costs_nothing(tmp_path):
    net = Net()
    y = net.add("Tanh", net.add("Reshape", net.input("x", 2, 3), shape=(6,)))
    assert operators_in(net.export(tmp_path, net.add("Reshape", y, shape=(2, 3), name="y"))) == ["Tanh"]


@pytest.mark.parametrize("kind", ["Concat", "Pad", "Slice"])
def test_transpositions_around_a_splice_or_slice_cancel(kind, tmp_path):
    net = Net()
    moved = net.add("TransposeDimensions", net.input("x", 3, 2, 4), permutation=(1, 2, 0))
    x = np.arange(48, dtype=np.float32).reshape(2, 3, 2, 4)
    inner, expected = {
        "Concat": (net.add("RowStack", moved, moved), np.concatenate([x, x], 1)),
        "Pad": (net.add("RowStack", moved, net.parameter("zeros", [0, 0, 0])), np.concatenate([x, 0 * x], 1)),
        "Slice": (net.add("Slice", moved, axes=(-1,), begins=(1,), ends=(3,)), x[:, 1:]),
    }[kind]
    path = net.export(tmp_path, net.add("TransposeDimensions", inner, permutation=(2, 0, 1), name="y"))
    assert operators_in(path) == [kind]
    np.testing.assert_array_equal(run_onnx(path, {"x": x})["y"], expected)


@pytest.mark.parametrize("opset", [21, onnx.defs.onnx_opset_version()])
def test_later_opsets_are_written(opset, tmp_path):
    convertor.convert(CNTK / "digits_cnn.model", tmp_path / "out.onnx", opset=opset)
    onnx.checker.check_model(tmp_path / "out.onnx", full_check=True)
    assert onnx.load(tmp_path / "out.onnx").opset_import[0].version == opset


@pytest.mark.parametrize(
    ("distribution", "arguments", "mean", "deviation"),
    [
        ("uniform", (1.0, 3.0), 2, 2 / 12**0.5),
        ("normal", (1.0, 3.0), 1, 3),
        ("gumbel", (1.0, 2.0), 1 + 2 * np.euler_gamma, 2 * np.pi / 6**0.5),
        ("bernoulli", (0.2,), 0.2, 0.4),
    ],
)
def test_random_numbers_have_their_distribution(distribution, arguments, mean, deviation, tmp_path):
    net = Net()
    y = net.add("RandomDistribution", net.input("x", 1000), distribution=distribution, arguments=arguments, name="y")
    draws = run_onnx(net.export(tmp_path, y), {"x": np.zeros((200, 1000), np.float32)})["y"]
    assert (draws.mean(), draws.std()) == pytest.approx((mean, deviation), abs=0.03 * deviation)


@pytest.mark.parametrize("op", ["Sigmoid", "StableSigmoid"])
def test_the_log_of_a_tiny_sigmoid_is_right(op, tmp_path):
    net = Net()
    small = net.add("Plus", net.add(op, net.input("x", 5)), net.parameter("epsilon", 1e-30))
    x = np.array([[-60, -19.8, -15, 0, 100]], np.float32)
    result = run_onnx(net.export(tmp_path, net.add("Log", small, name="y")), {"x": x})["y"]
    np.testing.assert_allclose(result, np.log(1 / (1 + np.exp(-x.astype(float))) + 1e-30), atol=2e-5)


def test_a_clipped_relu_loads_in_float64(tmp_path):
    net = Net()
    rectified = net.add("RectifiedLinear", net.input("x", 3, dtype="float64"))
    y = net.add("Clip", net.parameter("low", 0.5), net.parameter("high", 6), rectified, name="y")
    assert run_onnx(net.export(tmp_path, y), {"x": np.array([[-1.0, 2, 7]])})["y"].tolist() == [[0.5, 2, 6]]


def test_padding_is_no_index(tmp_path):
    net = Net()
    index = net.add("Minus", net.input("x", sequence="time"), net.parameter("first", 32))
    y = net.add("PastValue", net.add("Gather", index, net.parameter("table", [5, 7])), name="y")
    feed = {"x": np.array([[33, 32, 32], [32, 33, 0]], np.float32), "x_lengths": np.array([3, 2])}
    assert run_onnx(net.export(tmp_path, y, ragged=True), feed)["y"].tolist() == [[0, 7, 5], [0, 5, 0]]


def test_random_nodes_are_warned_of(tmp_path):
    report = convertor.convert(UNANSWERED / "random.model", tmp_path / "out.onnx")
    assert any("random numbers" in warning for warning in report.warnings)
