"""What stays in float32, and that staying there helps."""

import numpy as np
import pytest

from passes.precision.graphs import convert, numbers


def scalar(number, dtype=np.float32):
    return np.array(number, dtype)


@pytest.mark.parametrize("huge", [-1e9, np.finfo(np.float32).min])
def test_a_mask_stays_wide_as_far_as_the_softmax(tmp_path, huge):
    text = """g (float[2, 3] x, float[2, 3] hidden) => (float[2, 3] y) {
        scores = Tanh(x) mask = Mul(hidden, huge) masked = Add(scores, mask) p = Softmax(masked) y = Mul(p, x) }"""
    result = convert(tmp_path, text, "float16", weights={"huge": scalar(huge)})
    assert result.kept == {"mask", "masked", "p"}
    result.assert_agrees(x=numbers(2, 3), hidden=np.array([[0, 1, 0], [1, 1, 1]], np.float32))


def test_huge_weights_stay_wide_until_they_are_scaled_down(tmp_path):
    text = "g (float[2, 3] x) => (float[2, 4] y) { a = MatMul(x, W) b = Relu(a) c = MatMul(b, V) y = Neg(c) }"
    result = convert(tmp_path, text, "float16", weights={"W": numbers(3, 4) * 1e6, "V": numbers(4, 4) * 2e-4})
    assert result.kept == {"a", "b", "c"}
    assert result.types["y"] == "float16"
    result.assert_agrees(x=numbers(2, 3))


def test_a_huge_result_stays_wide_as_an_output(tmp_path):
    result = convert(
        tmp_path, "g (float[3] x) => (float[3] y) { y = Mul(x, k) }", "float16", weights={"k": scalar(1e7)}
    )
    assert result.types["y"] == "float32"
    result.assert_agrees(x=numbers(3))


def test_a_huge_divisor_keeps_what_it_divides(tmp_path):
    text = "g (float[3] x) => (float[3] y) { a = Div(x, k) b = Tanh(a) y = Neg(b) }"
    result = convert(tmp_path, text, "float16", weights={"k": scalar(1e6)})
    assert result.types["x"] == "float32"
    result.assert_agrees(x=numbers(3) * 1e6)


def test_a_huge_bound_keeps_only_its_node(tmp_path):
    text = "g (float[3] x) => (float[3] y) { a = Min(x, k) y = Neg(a) }"
    assert convert(tmp_path, text, "float16", weights={"k": scalar(3e38)}).kept == {"a"}


def test_what_float32_cannot_hold_stays_in_float64(tmp_path):
    text = "g (double[3] x) => (double[3] y) { a = Mul(x, k) b = Tanh(a) y = Neg(b) }"
    result = convert(tmp_path, text, "float16", weights={"k": scalar(1e300, np.float64)})
    assert [result.types[name] for name in "kay"] == ["float64", "float64", "float16"]
    result.assert_agrees(x=numbers(3, dtype=np.float64))


def test_an_epsilon_keeps_the_squares_and_the_division(tmp_path):
    text = """g (float[2, 3] x) => (float[2, 3] y) {
        h = Neg(x) squares = Mul(h, h) mean = ReduceMean<axes = [1]>(squares) guarded = Add(mean, epsilon)
        root = Sqrt(guarded) inverse = Reciprocal(root) normal = Mul(h, inverse) y = Add(normal, x) }"""
    result = convert(tmp_path, text, "float16", opset=13, weights={"epsilon": scalar(1e-12)})
    assert result.kept == {"squares", "mean", "guarded", "root", "inverse", "normal"}
    result.assert_agrees(x=np.array([[0, 0, 0], [1e-4, -1e-4, 2e-4]], np.float32))


@pytest.mark.parametrize(("epsilon", "kept"), [("1e-12", {"y"}), ("1e-5", set())])
def test_an_epsilon_attribute(tmp_path, epsilon, kept):
    text = f"g (float[2, 3] x) => (float[2, 3] y) {{ y = LayerNormalization<epsilon = {epsilon}>(x, scale) }}"
    assert convert(tmp_path, text, "float16", weights={"scale": numbers(3)}).kept == kept


@pytest.mark.parametrize(("variance", "kept"), [(1e5, {"y"}), (1e-7, {"y"}), (0.5, set())])
def test_variances(tmp_path, variance, kept):
    text = "g (float[2, 2] x) => (float[2, 2] y) { y = BatchNormalization<epsilon = 1e-7>(x, one, zero, zero, v) }"
    weights = {"one": scalar([1, 1]), "zero": scalar([0, 0]), "v": scalar([variance, 1])}
    result = convert(tmp_path, text, "float16", weights=weights)
    assert result.kept == kept
    result.assert_agrees(x=numbers(2, 2))


def test_a_tiny_bias_is_no_epsilon(tmp_path):
    text = "g (float[3] x) => (float[3] y) { y = Add(x, bias) }"
    assert not convert(tmp_path, text, "float16", weights={"bias": numbers(3) * 1e-9}).kept


def test_an_index_input_stays_wide_but_its_table_does_not(tmp_path):
    text = "g (float[2] x) => (float[2, 2] y) { a = Floor(x) i = Cast<to = 7>(a) y = Gather(table, i) }"
    result = convert(tmp_path, text, "float16", weights={"table": numbers(5000, 2)})
    assert [result.types[name] for name in ("x", "a", "table", "y")] == ["float32", "float32", "float16", "float16"]
    result.assert_agrees(x=scalar([4097, 2049]))


def test_an_index_result_stays_wide(tmp_path):
    text = "g (float[1, 5000] x) => (float[1, 1] y) { i = ArgMax<axis = 1>(x) f = Cast<to = 1>(i) y = Add(f, one) }"
    result = convert(tmp_path, text, "float16", weights={"one": scalar(1)})
    assert result.run(x=np.arange(5000)[None] == 4098)["y"].item() == 4099
    assert result.types["x"] == "float16"


def test_a_count_stays_wide_up_to_its_use(tmp_path):
    text = """g (bool[70000] live, float[1] x) => (float[1] y) {
        flags = Cast<to = 1>(live) count = ReduceSum(flags) mean = Div(x, count) y = Neg(mean) }"""
    result = convert(tmp_path, text, "float16")
    assert result.kept == {"count", "mean"}
    result.assert_agrees(live=np.ones(70000, bool), x=scalar([35000]))


def test_an_index_that_a_loop_carries_stays_wide(tmp_path):
    text = """g (float x) => (int64 y) {
        n = Constant<value_int = 3>()
        last = Loop(n, , x) <body = b (int64 i, bool go, float at) => (bool on, float next) {
            on = Identity(go) next = Add(at, one) }>
        y = Cast<to = 7>(last) }"""
    assert convert(tmp_path, text, "float16", weights={"one": scalar(1)}).run(x=4098)["y"] == 4101
