import numpy as np
import pytest

import convertor
from convertor.ir import Node
from passes.svd.matrices import EXACT, elements_in, noise, parameters_of, rows_of, thin
from support import Net, assert_agrees, operators_in, run_onnx
from translate.to_onnx.recurrent.loops import Symbol

W = thin(12, 20)
KERNEL = W.T.reshape(20, 12, 1, 1)


def check(folder, model, x, endings=("onnx", "dnn"), **options):
    """Every format gives the results of the whole model, and holds the factors in place of the matrices."""
    (expected,) = convertor.evaluate(model, x).values()
    for ending in endings:
        report = convertor.save(model, folder / f"out.{ending}", **EXACT, **options)
        assert {row["rank"] for row in report.tables["svd"]} == {3}
        (actual,) = convertor.evaluate(folder / f"out.{ending}", x).values()
        assert_agrees(actual, expected)
        assert max(array.size for array in parameters_of(folder / f"out.{ending}").values()) < W.size
    return report


@pytest.mark.parametrize("calibrated", [False, True])
@pytest.mark.parametrize(
    ("op", "weights", "shape", "settings"),
    [
        ("Times", W, (12,), {}),
        ("Times", W, (5, 12), {}),
        ("Times", W, (3, 2, 2), {}),
        ("Times", W.reshape(3, 4, 2, 10), (5, 3, 4), {"output_rank": 2}),
        ("TransposeTimes", W.T, (12,), {}),
        ("LookupTable", W, (12,), {}),
        ("LookupTable", W, (36,), {}),
        ("Convolution", KERNEL, (12, 5, 7), {"strides": (12, 1, 1)}),
        ("Convolution", KERNEL, (12, 5, 7), {"strides": (12, 2, 3), "auto_pad": (False, True, True)}),
        ("Convolution", KERNEL, (12, 5, 7), {"window": (1, 1), "lower_pad": (1, 0), "upper_pad": (1, 0)}),
        ("Convolution", W.T.reshape(12, 20), (12, 5, 7), {"window": (12, 1, 1), "maps": (20,)}),
    ],
)
def test_layers(tmp_path, op, weights, shape, settings, calibrated):
    net, x = Net(), noise(4, *shape)
    y = net.add(op, net.parameter("W", weights), net.input("x", *shape), name="y", **settings)
    check(tmp_path, net.model(y), x, calibrate={"x": x} if calibrated else None)
    stored = parameters_of(tmp_path / "out.dnn")
    assert (stored["W-V"].size, stored["W-U"].size) == (12 * 3, 3 * 20)


@pytest.mark.parametrize(("op", "shape"), [("Times", (12, 5)), ("TransposeTimes", (5, 12)), ("TransposeTimes", (12,))])
def test_the_parameter_as_second_operand(tmp_path, op, shape):
    net, x = Net(), noise(4, *shape)
    y = net.add(op, net.input("x", *shape), net.parameter("W", W.T), name="y")
    check(tmp_path, net.model(y), x, calibrate={"x": x})


def test_tied_and_rearranged_weights_are_factored_once(tmp_path):
    net = Net()
    matrix = net.add("Reshape", net.parameter("W", thin(30, 40).ravel()), shape=(30, 40))
    hidden = net.add("Tanh", net.add("Times", matrix, net.input("x", 30)))
    transposed = net.add("TransposeDimensions", matrix, axes=(0, 1))
    y = net.add("Plus", net.add("TransposeTimes", matrix, hidden), net.add("Times", transposed, hidden), name="y")
    check(tmp_path, net.model(y), noise(4, 30))
    assert elements_in(tmp_path / "out.onnx") == elements_in(tmp_path / "out.dnn") == 3 * (30 + 40)


def test_dbn_keeps_the_factors_as_two_layers(tmp_path):
    net = Net()
    hidden = net.add("Sigmoid", net.add("Times", net.parameter("A", W), net.input("x", 12)))
    y = net.add("Plus", net.add("Times", net.parameter("B", thin(20, 16)), hidden), net.parameter("b", noise(16)))
    convertor.save(net.model(y), tmp_path / "in.dbn")
    check(tmp_path, convertor.load(tmp_path / "in.dbn"), noise(4, 12), ["dbn", "dnn", "onnx"])


def test_parameters_without_a_name_of_their_own_go_by_uid(tmp_path):
    net = Net()
    value = net.input("x", 20)
    for number, name in enumerate(["W", "W", ""]):
        matrix = net.parameter(name, thin(20, 20, number))
        matrix.uid = f"Parameter{number}"
        value = net.add("Times", matrix, value)
    for pattern, numbers in [("W", "01"), ("Parameter[12]", "12")]:
        convertor.save(net.model(value), tmp_path / "out.onnx", svd=f"{pattern}=0.9")
        factors = {name for name in parameters_of(tmp_path / "out.onnx") if name.endswith("-U")}
        assert factors == {f"Parameter{number}-U" for number in numbers}


def test_a_factored_embedding_takes_ids(tmp_path):
    net, ids = Net(), np.array([3, 0, 11])
    y = net.add("Times", net.parameter("E", W), net.input("x", 12), name="y")
    path = net.export(tmp_path, y, sparse_as_ids=["x"], **EXACT)
    assert operators_in(path) == ["Gather", "MatMul"]
    assert_agrees(run_onnx(path, {"x": ids})["y"], W[ids])


def lstm(*, gates_apart, size=20):
    net = Net()
    x = Symbol(net, net.input("x", 12, sequence="time"))
    h, c = (x.node("PastValue", x, shape=(size,), initial_value=0.0) for _ in range(2))

    def product(name, operand, width, seed):
        matrix = net.parameter(name, thin(12 if operand is x else size, width, seed))
        return Symbol(net, net.graph.add(Node("Times", [matrix, operand.value])).output)

    if gates_apart:
        sums = [product(f"W{gate}", x, size, gate) + product(f"H{gate}", h, size, gate) for gate in range(4)]
    else:
        joined = product("W", x, 4 * size, 0) + product("H", h, 4 * size, 0)
        sums = [joined[..., gate * size : (gate + 1) * size] for gate in range(4)]
    admit, forget, emit = (x.node("Sigmoid", each) for each in sums[:3])
    memory = forget * c + admit * x.node("Tanh", sums[3])
    hidden = emit * x.node("Tanh", memory)
    h.value.producer.set_input(0, hidden.value)
    c.value.producer.set_input(0, memory.value)
    return net.model(hidden.value)


@pytest.mark.parametrize("gates_apart", [False, True])
@pytest.mark.parametrize("pattern", ["W.?", "H.?", ".*", "[WH]0?"])
def test_no_cell_multiplies_the_factors_out(tmp_path, gates_apart, pattern):
    model, x, path = lstm(gates_apart=gates_apart), noise(2, 5, 12), tmp_path / "out.onnx"
    report = convertor.save(model, path, svd=f"{pattern}=0.99", svd_align=1)
    assert_agrees(*convertor.evaluate(path, x).values(), *convertor.evaluate(model, x).values())
    saved = sum(np.prod(row["shape"]) * (1 - row["parameter_share"]) for row in report.tables["svd"])
    assert sum(each.size for each in parameters_of(path).values() if min(each.shape[-2:], default=0) > 1) == round(
        4 * 20 * (12 + 20) - saved
    )
    if (pattern, gates_apart) == ("W.?", False):
        assert "LSTM" in operators_in(path)


def test_a_layer_in_a_loop_is_calibrated(tmp_path):
    report = convertor.save(lstm(gates_apart=False), tmp_path / "out.onnx", calibrate={"x": noise(2, 5, 12)}, **EXACT)
    assert {name: row["error_of"] for name, row in rows_of(report).items()} == {"W": "outputs", "H": "outputs"}
