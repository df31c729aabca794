"""Models that would crash ONNX Runtime's optimizer. They are loaded in a process of their own first."""

import subprocess
import sys

from onnx.reference import ReferenceEvaluator

import convertor
from passes.precision.graphs import convert, numbers
from support import CNTK, assert_agrees, assert_gives_recorded_answers

TRANSPOSED = "a = Transpose<perm = [1, 0, 2]>(x) b = Transpose<perm = [1, 0, 2]>(z)"
# The nodes after the transposes, the shape of W, and the shape of y.
CASES = [
    ("y = MatMul(a, W)", (3, 4), "5, N, 4"),
    ("t = Concat<axis = 2>(a, b) y = MatMul(t, W)", (6, 4), "5, N, 4"),
    ("s = Add(a, b) t = Tanh(s) y = MatMul(t, W)", (3, 4), "5, N, 4"),
    ("s = Greater(a, b) t = Cast<to = 1>(s) y = MatMul(t, W)", (3, 4), "5, N, 4"),
    ("t = Mul(a, b) y = MatMul(t, W)", (3,), "5, N"),
    ("t = Mul(a, b) y = MatMul(W, t)", (2,), "5, 3"),
    ("t = Mul(a, b) y = MatMul(W, t)", (4, 2), "5, 4, 3"),
    ("t = Mul(a, b) y = MatMul(t, W)", (2, 1, 3, 4), "2, 5, N, 4"),
]


def assert_load(paths):
    script = "import sys, onnxruntime\nfor path in sys.argv[1:]: print(path); onnxruntime.InferenceSession(path)"
    done = subprocess.run([sys.executable, "-uc", script, *paths], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout.splitlines()[-1]


def test_a_transpose_in_front_of_a_float16_matmul(tmp_path):
    results = []
    for opset in (11, 18):
        for number, (nodes, weight, shape) in enumerate(CASES):
            (folder := tmp_path / f"{opset}-{number}").mkdir()
            text = f"g (float[N, 5, 3] x, float[N, 5, 3] z) => (float[{shape}] y) {{ {TRANSPOSED} {nodes} }}"
            results.append(convert(folder, text, "float16", opset=opset, weights={"W": numbers(*weight)}))
    assert_load([result.target for result in results])
    inputs = {"x": numbers(2, 5, 3), "z": numbers(2, 5, 3)[::-1].copy()}
    for result in results:  # One of the sources would crash ONNX Runtime too.
        (expected,) = ReferenceEvaluator(str(result.source)).run(None, inputs)
        assert_agrees(result.run(**inputs)["y"], expected)


def test_an_operand_of_unknown_rank(tmp_path):
    text = """g (float[N, 5, 3] x) => (float[5, N, 4] y) {
        h = com.microsoft.Gelu(x) c = Cast<to = 1>(h) t = Transpose<perm = [1, 0, 2]>(c) y = MatMul(t, W) }"""
    result = convert(tmp_path, text, "float16", weights={"W": numbers(3, 4)})
    assert_load([result.target])
    result.assert_agrees(x=numbers(2, 5, 3))


def test_a_stack_of_bidirectional_layers(tmp_path):
    net, path = CNTK / "seq_bidirectional_stack.model", tmp_path / "half.onnx"
    convertor.convert(net, path, dtype="float16", keep_io_types=True)
    assert_load([path])
    assert_gives_recorded_answers(path, net, tolerance=1e-2)


def test_a_matmul_that_no_transpose_reaches_is_left_alone(tmp_path):
    text = "g (float[N, 5, 3] x) => (float[5, N, 4] y) { h = MatMul(x, W) y = Transpose<perm = [1, 0, 2]>(h) }"
    assert convert(tmp_path, text, "float16", weights={"W": numbers(3, 4)}).operators == ["MatMul", "Transpose"]
