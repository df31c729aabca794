"""A model from Keras predicts, although its file says that it trains."""

import numpy as np
import pytest

import convertor
from support import Net, operators_in, run_onnx

X = np.array([[1, 2, 3], [5, 0, -3]], np.float32)
MEAN = np.array([0.5, -1, 2], np.float32)


def switch(net):
    return net.parameter("_keras_learning_phase", 1)


def normalized(net, x):
    by_batch = net.add("Minus", x, net.add("ReduceElements", x, reduction="Mean", over="batch"))
    return net.add("If", switch(net), by_batch, net.add("Minus", x, net.parameter("mean", MEAN)))


def noisy(net, x):
    noise = net.add("RandomDistribution", x, distribution="normal", arguments=(0.0, 1.0))
    return net.add("If", switch(net), net.add("Plus", x, noise), x)


def masked(net, x):
    return net.add("ElementTimes", x, net.add("If", switch(net), net.add("Exp", x), net.parameter("two", 2)))


def blended(net, x):
    return net.add("Plus", x, net.add("ElementTimes", x, switch(net)))


def model_of(layer):
    net = Net()
    return net.model(net.add("Pass", layer(net, net.input("x", 3)), name="y"))


@pytest.mark.parametrize(("layer", "expected"), [(normalized, X - MEAN), (noisy, X), (masked, 2 * X), (blended, X)])
def test_an_export_and_a_run_predict(layer, expected, tmp_path):
    report = convertor.save(model_of(layer), tmp_path / "net.onnx", verify=True)
    assert not report.warnings
    np.testing.assert_array_equal(run_onnx(tmp_path / "net.onnx", {"x": X})["y"], expected)
    np.testing.assert_array_equal(convertor.evaluate(model_of(layer), X)["y"], expected)


def test_the_training_branch_is_left_out(tmp_path):
    convertor.save(model_of(normalized), tmp_path / "net.onnx")
    assert operators_in(tmp_path / "net.onnx") == ["Sub"]


@pytest.mark.parametrize("format", ["cntk-v1", "cntk-v2", "safetensors"])
def test_a_rewrite_leaves_the_switch(format, tmp_path):
    net = Net()
    x = net.input("x", 3)
    model = net.model(net.add("If", switch(net), net.add("Exp", x), x, name="y"))
    convertor.save(model, tmp_path / "copy", format=format, verify=format != "safetensors")
    (stored,) = convertor.load(tmp_path / "copy", format=format).graph.parameters
    assert stored.tensor.numpy().item() == 1
