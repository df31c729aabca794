"""Sigmoid and Tanh become formulas exactly where ONNX Runtime's approximations would show."""

import numpy as np
import pytest

import convertor
from support import Net, operators_in, run_onnx

X = np.array([[-60, -19.8, -30, -25], [-95, -90, -100, -92], [9, 8.34, 15, 17], [-9, -8.34, 0.3, 1e-3]], np.float32)
W = np.random.default_rng(0).uniform(0.1, 1, (4, 4))
BIAS = [0.3, -0.2, 0.1, 0.5]


def reduced(net, x, reduction="Sum"):
    return net.add("ReduceElements", x, reduction=reduction)


def dense(net, x, bias=BIAS):
    return net.add("Plus", net.add("Times", net.parameter("W", W), x), net.parameter("b", bias))


def one_minus(net, x):
    return net.add("Minus", net.parameter("one", 1), x)


def far_away(net, x):
    for _ in range(200):
        x = net.add("Negate", x)
    return x


def decay(net):
    return net.add("Exp", net.add("ElementTimes", net.parameter("rate", -0.5), net.graph.inputs[0]))


def scaled(net, x, *factors):
    for factor in factors:
        x = net.add("ElementTimes", x, net.parameter("factor", factor))
    return x


def product(net, x, size):
    return net.add("Times", net.parameter("W", W * size), x)


def running_sum(net, x, *factors):
    delay = net.add("PastValue", x)
    total = net.add("Plus", x, scaled(net, delay, *factors))
    delay.producer.set_input(0, total)
    return total


def leaky(net, x):
    scaled = net.add("ElementTimes", net.parameter("slope", 0.1), x)
    return net.add("If", net.add("Less", x, net.parameter("zero", 0)), scaled, x)


MAGNIFYING = {
    "log of a sum": lambda net, s: net.add("Log", reduced(net, s)),
    "log of a product": lambda net, s: net.add("Log", net.add("ElementTimes", s, s)),
    "log of a mixture": lambda net, s: net.add("Log", dense(net, s, bias=[0, 0, 0, 0])),
    "log far away": lambda net, s: net.add("Log", far_away(net, s)),
    "log after a loop": lambda net, s: net.add("Log", running_sum(net, s)),
    "log of tanh": lambda net, s: net.add("Log", net.add("Tanh", s)),
    "log of the complement": lambda net, s: net.add("Log", one_minus(net, s)),
    "division": lambda net, s: net.add("Reciprocal", reduced(net, s)),
    "root": lambda net, s: net.add("Pow", s, net.parameter("half", 0.5)),
    "argmax": lambda net, s: reduced(net, s, "Argmax"),
    "hardmax": lambda net, s: net.add("Hardmax", s),
    "positive": lambda net, s: net.add("Greater", s, net.parameter("zero", 0)),
    "ceiling": lambda net, s: net.add("Floor", net.add("Negate", s)),
    "large factor": lambda net, s: net.add("ElementTimes", s, net.parameter("factor", 1e12)),
    "moderate factors": lambda net, s: scaled(net, s, 40, 50, 60),
    "moderate factors before a bias": lambda net, s: dense(net, scaled(net, s, 60, 60, 60)),
    "moderate matrices": lambda net, s: product(net, product(net, product(net, s, 9), 9), 9),
    "moderate factors around a tanh": lambda net, s: scaled(net, net.add("Tanh", scaled(net, s, 90)), 90),
    "a growing loop": lambda net, s: running_sum(net, s, 3),
    "an input as a factor": lambda net, s: net.add("ElementTimes", s, net.graph.inputs[0]),
    "exponential factor": lambda net, s: net.add("ElementTimes", s, far_away(net, decay(net))),
}
HARMLESS = {
    "layer": dense,
    "log of a softmax": lambda net, s: net.add("Log", net.add("Softmax", dense(net, s, bias=[0, 0, 0, 0]))),
    "argmax of a layer": lambda net, s: reduced(net, dense(net, s), "Argmax"),
    "threshold": lambda net, s: net.add("Greater", s, net.parameter("half", 0.5)),
    "gate": lambda net, s: net.add("ElementTimes", one_minus(net, s), net.add("Tanh", net.graph.inputs[0])),
    "bounded factor": lambda net, s: net.add("ElementTimes", s, net.add("Sin", net.add("Cosh", net.graph.inputs[0]))),
    "square": lambda net, s: net.add("ElementTimes", s, s),
    "small factors": lambda net, s: scaled(net, s, 2, 3),
    "a running sum": running_sum,
    "a moderate factor before a bias": lambda net, s: dense(net, scaled(net, s, 30)),
    "leaky relu": leaky,
}
NEAR_ONE = {
    "atanh": lambda net, t: net.add("Atanh", t),
    "acos": lambda net, t: net.add("Acos", t),
    "log of the slope": lambda net, t: net.add("Log", one_minus(net, net.add("ElementTimes", t, t))),
}


def exported(op, use, folder):
    net = Net()
    y = net.add("Pass", use(net, net.add(op, net.input("x", 4, sequence="time"))), name="y")
    return net.export(folder, y), net.model(y)


def assert_exact(path, model, x, rtol=1e-5):
    x = x[:, None] if "Scan" in operators_in(path) else x
    np.testing.assert_allclose(run_onnx(path, {"x": x})["y"], convertor.evaluate(model, x)["y"], rtol=rtol, atol=1e-6)


@pytest.mark.parametrize("op", ["Sigmoid", "StableSigmoid"])
@pytest.mark.parametrize("use", MAGNIFYING)
def test_a_magnified_sigmoid_is_exact(op, use, tmp_path):
    path, model = exported(op, MAGNIFYING[use], tmp_path)
    assert "Sigmoid" not in operators_in(path)
    assert_exact(path, model, X)


@pytest.mark.parametrize("use", NEAR_ONE)
def test_a_magnified_tanh_is_exact(use, tmp_path):
    assert_exact(*exported("Tanh", NEAR_ONE[use], tmp_path), np.array([[10, -30, 0.3, -2]], np.float32))
    x = np.linspace(8, 12, 4000, dtype=np.float32).reshape(-1, 4)
    result = run_onnx(tmp_path / "net.onnx", {"x": x})["y"]
    assert not np.isnan(result).any()
    ordered = np.sort(result.ravel()).tolist()
    assert result.ravel().tolist() in (ordered, ordered[::-1])


@pytest.mark.parametrize("op", ["Sigmoid", "Tanh"])
@pytest.mark.parametrize("use", HARMLESS)
def test_an_ordinary_use_keeps_the_operator(op, use, tmp_path):
    operators = operators_in(exported(op, HARMLESS[use], tmp_path)[0])
    assert op in operators
    assert "Exp" not in operators


def argmax_of_a_part(net, p):
    return reduced(net, net.add("Slice", p, axes=(-1,), begins=(1,), ends=(0,), strides=(-1,)), "Argmax")


@pytest.mark.parametrize(
    ("use", "plain"),
    [
        (lambda net, p: net.add("Reciprocal", p), False),
        (argmax_of_a_part, False),
        (MAGNIFYING["argmax"], True),
        (lambda net, p: net.add("Log", p), True),
    ],
)
def test_a_softmax_keeps_subnormal_numbers_where_they_matter(use, plain, tmp_path):
    path, model = exported("Softmax", use, tmp_path)
    assert ("Softmax" in operators_in(path)) == plain
    assert_exact(path, model, np.array([[0, -88, -95, -200]], np.float32))


def lstm(net):
    x = net.input("x", 4, sequence="time")
    hidden, memory = net.add("PastValue", x), net.add("PastValue", x)

    def gate(op):
        return net.add(op, net.add("Plus", dense(net, x), net.add("Times", net.parameter("R", W.T), hidden)))

    kept, new = net.add("ElementTimes", gate("Sigmoid"), memory), net.add("ElementTimes", gate("Sigmoid"), gate("Tanh"))
    state = net.add("Plus", kept, new)
    result = net.add("ElementTimes", gate("Sigmoid"), net.add("Tanh", state), name="h")
    hidden.producer.set_input(0, result)
    memory.producer.set_input(0, state)
    return result


def stack(net, cell):
    count = {"lstm": 4, "gru": 3}[cell] * 4 * (4 + 4 + 2)
    weights = net.parameter("stack", np.random.default_rng(1).uniform(0.1, 1, count))
    x = net.input("x", 4, sequence="time")
    return net.add("OptimizedRNNStack", weights, x, cell=cell, hidden_size=4)


def attended(net, h):
    scores = dense(net, h)
    shares = net.add("Exp", net.add("Minus", scores, reduced(net, scores, "Max")))
    return net.add("ElementTimes", h, net.add("ElementTimes", shares, net.add("Reciprocal", reduced(net, shares))))


CELLS = {"loop": lstm, "stack": lambda net: stack(net, "lstm")}
UNDER_A_CELL = {
    "cosine": lambda net, h: net.add("CosDistance", h, net.parameter("q", BIAS)),
    "log": lambda net, h: net.add("Log", net.add("Abs", h)),
    "division": MAGNIFYING["division"],
    "moderate factors": lambda net, h: scaled(net, h, 90, 90, 90, 90, 90, 90),
}


@pytest.mark.parametrize("cell", CELLS)
@pytest.mark.parametrize("use", [HARMLESS["argmax of a layer"], attended, lambda net, h: scaled(net, h, 5)])
def test_an_lstm_keeps_its_operator_where_closed_gates_would_not_show(cell, use, tmp_path):
    net = Net()
    assert "LSTM" in operators_in(net.export(tmp_path, use(net, CELLS[cell](net))))


@pytest.mark.parametrize("cell", CELLS)
@pytest.mark.parametrize("use", UNDER_A_CELL)
def test_an_lstm_with_closed_gates_is_exact_where_they_show(cell, use, tmp_path):
    net = Net()
    y = net.add("Pass", UNDER_A_CELL[use](net, CELLS[cell](net)), name="y")
    assert not convertor.save(net.model(y), tmp_path / "net.onnx").warnings
    assert "LSTM" not in operators_in(tmp_path / "net.onnx")
    assert_exact(tmp_path / "net.onnx", net.model(y), X[:1] / 4, rtol=1e-4)


def test_a_gru_stack_under_a_cosine_is_a_loop(tmp_path):
    net = Net()
    y = net.add("Pass", UNDER_A_CELL["cosine"](net, stack(net, "gru")), name="y")
    assert "GRU" not in operators_in(net.export(tmp_path, y))
    assert_exact(tmp_path / "net.onnx", net.model(y), X[3:] / 4)
