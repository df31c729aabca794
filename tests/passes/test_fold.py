import numpy as np
import onnx

from support import Net, assert_agrees, operators_in, run_onnx

RNG = np.random.default_rng(0)


def weight_count(path):
    return sum(np.prod(each.dims) for each in onnx.load(path).graph.initializer)


def test_constants_are_computed_ahead(tmp_path):
    net = Net()
    log_prior = net.add("Log", net.parameter("prior", [0.5, 0.0, 0.25]))
    path = net.export(tmp_path, net.add("Minus", net.input("x", 3), log_prior, name="y"))
    assert operators_in(path) == ["Sub"]
    assert_agrees(run_onnx(path, {"x": np.zeros((1, 3), np.float32)})["y"], np.array([np.log(2), 85.1, np.log(4)]))


def test_nothing_is_folded_into_something_larger(tmp_path):
    net = Net()
    table = net.add("Plus", net.parameter("rows", np.ones((30, 1))), net.parameter("columns", np.ones(40)))
    assert weight_count(net.export(tmp_path, net.add("Plus", net.input("x", 30, 40), table, name="y"))) == 70


def test_a_tied_weight_is_stored_once(tmp_path):
    net = Net()
    weights = net.parameter("W", RNG.normal(size=(30, 20)))
    code = net.add("Times", weights, net.input("x", 30))
    y = net.add("Times", net.add("TransposeDimensions", weights, axes=(0, 1)), code, name="y")
    assert weight_count(net.export(tmp_path, y)) == 600


def test_an_svd_pair_is_applied_factor_by_factor(tmp_path):
    u, v, x = RNG.normal(size=(2, 30)), RNG.normal(size=(20, 2)), RNG.normal(size=(3, 20)).astype(np.float32)
    net = Net()
    weights = net.add("Times", net.parameter("W-U", u), net.parameter("W-V", v))
    path = net.export(tmp_path, net.add("Times", weights, net.input("x", 20), name="y"))
    first, second = onnx.load(path).graph.node
    assert (first.input, second.input) == (["x", "W-V"], [first.output[0], "W-U"])
    assert_agrees(run_onnx(path, {"x": x})["y"], x @ v @ u)
