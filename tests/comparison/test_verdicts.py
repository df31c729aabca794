"""Pairs of models that a careless comparison would pass."""

import numpy as np
import onnx
import pytest

import convertor
from support import CNTK, FIXTURES, Net


@pytest.fixture
def onnx_file(tmp_path):
    def make(body, signature="(float[N,8] x) => (float[N,8] y)", constants=""):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.onnx"
        text = f'<ir_version: 8, opset_import: ["": 18]> g {signature} <{constants}> {{ {body} }}'
        onnx.save(onnx.parser.parse_model(text), path)
        return path

    return make


def verdict(result):
    return result.agrees, result.outputs[0].verdict


@pytest.mark.parametrize("masked", [1, 4, 7])
@pytest.mark.parametrize("options", [{}, {"rtol": 1e-4}])
def test_a_huge_element_does_not_excuse_the_others(onnx_file, masked, options):
    mask = "float[8] m = {" + ", ".join(["-1e9"] * masked + ["0"] * (8 - masked)) + "}"
    first, second = (onnx_file(f"{op} = {op}(x) y = Add({op}, m)", constants=mask) for op in ("Abs", "Neg"))
    assert verdict(convertor.compare(first, second, **options)) == (False, "differs")
    assert verdict(convertor.compare(first, first, **options)) == (True, "agrees")


def test_a_mask_that_depends_on_the_input_excuses_nothing(onnx_file):
    first, second = (
        onnx_file(
            f"{op} = {op}(x) low = Less(x, zero) y = Where(low, m, {op})",
            constants="float zero = {0}, float m = {-1e9}",
        )
        for op in ("Tanh", "Sin")
    )
    assert verdict(convertor.compare(first, second)) == (False, "differs")


@pytest.mark.parametrize("scale", ["1e-7", "1e-20"])
def test_tiny_outputs_are_held_to_their_own_size(onnx_file, scale):
    first, second = (
        onnx_file(f"{op} = {op}(x) y = Mul({op}, c)", constants=f"float c = {{{scale}}}") for op in ("Sin", "Tanh")
    )
    assert verdict(convertor.compare(first, second)) == (False, "differs")
    assert convertor.compare(first, second, atol=1e-6)


@pytest.mark.parametrize("offset", [2**24 + 1, 2**60 + 1])
def test_integers_must_be_equal(onnx_file, offset):
    signature, constant = "(int64[N,2] x) => (int64[N,2] y)", f"int64 c = {{{offset}}}"
    exact = onnx_file("y = Add(x, c)", signature, constant)
    rounded = onnx_file("s = Add(x, c) f = Cast<to = 1>(s) y = Cast<to = 7>(f)", signature, constant)
    assert "integers must be equal" in convertor.compare(exact, rounded).reason


def test_whole_numbers_in_floats_must_be_equal_too():
    def counter(start):
        net = Net()
        steps = net.add("Floor", net.input("x", 3))
        return net.model(net.add("Plus", steps, net.parameter(f"c{start}", start), name="y"))

    assert verdict(convertor.compare(counter(500_000), counter(500_001))) == (False, "differs")


def test_ties_are_tried(onnx_file):
    first, second = (
        onnx_file(f"y = {op}(x, zero)", "(float[N,8] x) => (bool[N,8] y)", "float zero = {0}")
        for op in ("Less", "LessOrEqual")
    )
    assert verdict(convertor.compare(first, second)) == (False, "differs")


def test_large_negative_inputs_are_tried(onnx_file):
    exact = onnx_file("n = Neg(x) p = Softplus(n) y = Neg(p)")
    assert verdict(convertor.compare(exact, onnx_file("s = Sigmoid(x) y = Log(s)"))) == (False, "differs")


@pytest.mark.parametrize("then", ["y = Div(e, g)", "y = Sigmoid(e)"])
def test_widening_is_not_blamed_for_an_overflow_of_the_source(onnx_file, then, tmp_path):
    source = onnx_file(f"d = Add(x, x) e = Exp(d) g = Add(e, x) {then}")
    report = convertor.convert(source, tmp_path / "wide.onnx", dtype="float64", verify=True)
    assert verdict(report.comparison) == (True, "agrees")


def test_randomness_in_one_model_only_is_a_difference(onnx_file):
    plain, noisy = onnx_file("y = Identity(x)"), onnx_file("r = RandomNormalLike<seed = 1.0>(x) y = Add(x, r)")
    assert verdict(convertor.compare(plain, noisy)) == verdict(convertor.compare(noisy, plain)) == (False, "differs")
    assert verdict(convertor.compare(noisy, noisy)) == (False, "random")


def test_an_output_that_is_always_empty_proves_nothing(onnx_file):
    signature = "(float[N,8] x) => (int64[2,K] y)"
    first, second = (
        onnx_file(f"{op} = {op}(x) found = Greater({op}, c) y = NonZero(found)", signature, "float c = {2}")
        for op in ("Sin", "Tanh")
    )
    assert verdict(convertor.compare(first, second)) == (False, "inconclusive")


def delayed(*delays, op="PastValue"):
    net = Net()
    value = x = net.input("x", 3, sequence="time")
    for steps in delays:
        value = net.add(op, value, steps=steps)
    return net.model(net.add("Plus", x, value, name="y"))


@pytest.mark.parametrize("op", ["PastValue", "FutureValue"])
@pytest.mark.parametrize(("ours", "theirs"), [((60,), (61,)), ((15, 15, 15), (15, 15, 16))])
def test_sequences_outlast_the_longest_delay(ours, theirs, op, tmp_path):
    first, second = delayed(*ours, op=op), delayed(*theirs, op=op)
    assert not convertor.compare(first, second)
    assert convertor.save(first, tmp_path / "a.onnx", verify=True).comparison
    convertor.save(second, tmp_path / "b.onnx")
    assert not convertor.compare(tmp_path / "a.onnx", tmp_path / "b.onnx")


def test_a_delay_too_long_to_try_is_inconclusive():
    result = convertor.compare(delayed(10**6), delayed(10**6 + 1))
    assert verdict(result) == (False, "inconclusive")
    assert "longer than the delay of 1000001 steps" in result.reason


@pytest.mark.parametrize(("shift", "expected"), [("1e3", "differs"), ("1e30", "inconclusive")])
def test_nan_proves_nothing(onnx_file, cli, shift, expected):
    first, second = (
        onnx_file(f"h = Sub(x, c) y = {op}(h)", constants=f"float c = {{{shift}}}") for op in ("Sqrt", "Log")
    )
    assert verdict(convertor.compare(first, second)) == (False, expected)
    status, out, err = cli("compare", first, second)
    assert (status, expected in out, "cannot tell" in err) == (1, True, expected == "inconclusive")


@pytest.mark.parametrize(
    ("op", "reason"),
    [("Sqrt", "every input gave only NaN"), ("Relu", "every input gave the same"), ("RandomNormalLike", "random")],
)
def test_verify_fails_unless_an_output_proves_something(onnx_file, cli, op, reason):
    def verify(second):
        body, signature = f"h = Sub(x, c) y = {op}(h) z = {second}", "(float[N,8] x) => (float[N,8] y, float[N,8] z)"
        return cli(onnx_file(body, signature, "float c = {1e30}"), "out.onnx", "--verify")

    for second in ("Neg(y)", "EyeLike(x)"):
        status, out, err = verify(second)
        assert (status, "inconclusive" in out, f"could not be verified: {reason}" in err) == (1, True, True)
    status, _, err = verify("Tanh(x)")
    assert (status, reason in err) == (0, op != "RandomNormalLike")


def test_data_that_saturates_the_model_is_inconclusive(onnx_file):
    model = onnx_file("y = Relu(x)")
    negative = -np.arange(1, 17, dtype=np.float32).reshape(2, 8)
    assert verdict(convertor.compare(model, model, data={"x": negative})) == (False, "inconclusive")
    assert verdict(convertor.compare(model, model, data={"x": np.ones((2, 8))})) == (True, "agrees")


def test_a_sigmoid_that_loses_tiny_values_is_not_rounding(onnx_file):
    net = Net()
    source = net.model(net.add("Log", net.add("Sigmoid", net.input("x", 8)), name="y"))
    export = onnx_file("s = Sigmoid(x) t = Max(s, floor) y = Log(t)", constants="float floor = {1e-37}")
    data = {"x": np.linspace(-40, 3, 32, dtype=np.float32).reshape(4, 8)}
    assert verdict(convertor.compare(source, export, data=data)) == (False, "differs")


def test_an_approximate_sigmoid_that_nothing_magnifies_passes(onnx_file):
    net = Net()
    source = net.model(net.add("Sigmoid", net.input("x", 8), name="y"))
    data = {"x": np.linspace(-40, -12, 32, dtype=np.float32).reshape(4, 8)}
    assert convertor.compare(source, onnx_file("y = Sigmoid(x)"), data=data)


def test_a_plain_difference_needs_few_runs(tmp_path, monkeypatch):
    from convertor.running.cntk_runner import CntkRunner

    noises, run = [], CntkRunner.run
    convertor.convert(CNTK / "mlp.model", tmp_path / "m.onnx", softmax=True)
    monkeypatch.setattr(CntkRunner, "run", lambda *given: noises.append(given[3:]) or run(*given))
    assert not convertor.compare(CNTK / "mlp.model", tmp_path / "m.onnx")
    assert 0 < sum(map(bool, noises)) <= 4


def test_weights_of_the_last_release_still_agree():
    assert convertor.compare(FIXTURES / "released/old_norm.dnn", FIXTURES / "released/old_norm.safetensors")
