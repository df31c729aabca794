"""Where CNTK's operators differ from IEEE arithmetic, the translation still gives ONNX Runtime's answer."""

import numpy as np
import pytest

import convertor
from support import run_onnx
from translate.to_cntk.graphs import BATCH, floats, ints

INF = np.inf
EDGES = [-INF, -3e38, -2, -1e-30, 0, 1e-38, 1e-30, 0.5, 3, 3e38, INF]
ROWS = [[-INF, -INF, 1, 2], [0.5, -INF, -INF, -INF], [-INF] * 4, [-3e38, 3, -INF, 90]]
MASK = floats([[0, 0, -INF, -INF], [-INF, -INF, 0, 0]])
UNARY = "Relu Log Sqrt Reciprocal Softplus Elu LeakyRelu Selu Sigmoid Tanh Erf HardSigmoid Exp Abs Ceil Round IsInf"
CASES = {
    **{op: (EDGES, lambda g, x, op=op: g.node(op, x)[0]) for op in UNARY.split()},
    "max with 0": (EDGES, lambda g, x: g.Max(x, floats(0))),
    "max with nan": ([1, np.nan, 3], lambda g, x: g.Max(floats(2), x)),
    "min with nan": ([1, np.nan, 3], lambda g, x: g.Min(x, floats([np.nan, 0, 5]))),
    "clip": (EDGES, lambda g, x: g.Clip(x, floats(0), floats(6))),
    "division": (EDGES, lambda g, x: g.Div(floats([[1], [0], [-1e-38]]), g.Unsqueeze(x, ints(1)))),
    "powers": (EDGES, lambda g, x: g.Pow(g.Unsqueeze(x, ints(1)), floats([[-1], [0], [0.25], [3]]))),
    "relu of a mask": ([-1, 2], lambda g, x: g.Relu(g.Where(g.Greater(x, floats(0)), x, floats(-INF)))),
    "relu after a product": ([1, 2], lambda g, x: g.Relu(g.MatMul(g.Add(x, floats([0, -INF])), floats([[1], [2]])))),
    "relu of an overflow": ([1, 100], lambda g, x: g.Relu(g.Neg(g.Exp(g.MatMul(x, floats([[1], [1]])))))),
    "masked softmax": ([[1, 2, 3, 4]] * 2, lambda g, x: g.Softmax(g.Add(x, MASK))),
    "masked log softmax": ([[1, 2, 3, 4]] * 2, lambda g, x: g.LogSoftmax(g.Add(x, MASK))),
    "softmax": (ROWS[:2] + ROWS[3:], lambda g, x: g.Softmax(x)),
    "log sum exp": (ROWS[:2] + ROWS[3:], lambda g, x: g.ReduceLogSumExp(x, ints(2))),
    "maximum": (ROWS, lambda g, x: g.ReduceMax(x, ints(2))),
    "log sum": ([[0, 0], [1, -2], [1, 2]], lambda g, x: g.ReduceLogSum(x, ints(2))),
    "running sum": (ROWS, lambda g, x: g.CumSum(x, np.array(2), reverse=1)),
    "nearest": (ROWS, lambda g, x: g.Resize(x, "", floats([1, 2, 1.5]))),
    "triangle": (ROWS, lambda g, x: g.Trilu(x)),
}


@pytest.mark.parametrize("format", ["cntk-v1", "cntk-v2"])
@pytest.mark.parametrize("case", CASES)
def test_answers(g, case, format):
    numbers, build = CASES[case]
    data = floats([numbers])
    y = build(g, g.input(BATCH, *data.shape[1:], data=data))
    convertor.save(g.translated(y), g.folder / "model", format=format)
    actual = convertor.run(g.folder / "model", g.feed, keep_outputs=True).outputs[y]
    expected = run_onnx(g.folder / "source.onnx", g.feed)[y]
    np.testing.assert_allclose(actual.reshape(expected.shape), expected, rtol=2e-5, atol=1e-7)


def test_no_guards_where_the_edges_cannot_occur(g):
    x = g.Relu(g.MatMul(g.input(BATCH, 3), g.normal(3, 3)))
    y = g.Log(g.Add(g.Div(x, g.Sqrt(g.Add(g.Mul(x, x), floats(1e-5)))), floats(1)))
    assert "If" not in g.assert_same_answers(y)


@pytest.mark.parametrize("largest", [0, 1])
def test_top_k_lists_equal_values_by_their_index(g, largest):
    data = g.random.choice(floats([-INF, 0, 0, 1]), (3, 12, 2))
    g.assert_file_agrees(*g.node("TopK", g.input(BATCH, 12, 2, data=data), ints(9), axis=1, largest=largest, outputs=2))


def test_a_product_of_integers_is_exact_or_nan(g):
    x = g.input(BATCH, 3, data=ints(5, -4095, 4097)[None])
    y = g.Mul(x, x)
    convertor.save(g.translated(y), g.folder / "model", format="cntk-v2")
    actual = convertor.run(g.folder / "model", {"x0": floats(g.feed["x0"])}, keep_outputs=True).outputs[y]
    np.testing.assert_array_equal(actual, [[25, 4095**2, np.nan]])


def test_a_difference_of_integers_is_exact_or_nan(g):
    y = g.Sub(g.input(BATCH, 2, data=ints(9, 2**30 + 1)[None]), g.input(BATCH, 2, data=ints(2, 2**30)[None]))
    convertor.save(g.translated(y), g.folder / "model", format="cntk-v2")
    actual = convertor.run(g.folder / "model", {name: floats(x) for name, x in g.feed.items()}, keep_outputs=True)
    np.testing.assert_array_equal(actual.outputs[y], [[7, np.nan]])


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (lambda g, x: g.ReduceL2(x, ints(1)), [500]),
        (lambda g, x: g.LpNormalization(x, axis=1), [0.6, 0.8]),
        (lambda g, x: g.LRN(x, size=3, alpha=3.0, beta=0.5, bias=0.0), [0.6, 0.8]),
    ],
)
def test_squares_do_not_overflow_in_float16(g, build, expected):
    y = build(g, g.input(BATCH, 2, 1, 1, data=np.float16([300, 400]).reshape(1, 2, 1, 1)))
    convertor.convert(g.save(y), g.folder / "m.cntkmodel")
    actual = convertor.run(g.folder / "m.cntkmodel", g.feed, keep_outputs=True).outputs[y]
    np.testing.assert_allclose(actual.ravel(), expected, rtol=1e-3)


def test_a_total_of_integers_is_exact_or_nan(g):
    y = g.ReduceSum(g.input(BATCH, 2, data=np.int64([[3, 4], [2**24 - 1, 2]])), ints(1))
    convertor.save(g.translated(y), g.folder / "model", format="cntk-v2")
    actual = convertor.run(g.folder / "model", {"x0": floats(g.feed["x0"])}, keep_outputs=True).outputs[y]
    np.testing.assert_array_equal(actual, [[7], [np.nan]])
