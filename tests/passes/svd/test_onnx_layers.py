from itertools import product

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.helper import make_node

import convertor
from passes.svd.matrices import EXACT, noise, onnx_file, onnx_graph, parameters_of, rows_of, thin
from support import assert_agrees, operators_in, run_onnx

W = thin(12, 20)


def check(source, x, *, calibrated=True):
    """W becomes two factors of rank 3 with the same results, and calibration sees the layer's true inputs."""
    target = source.with_name("out.onnx")
    for options in [{}, {"calibrate": {"x": x}}]:
        row = rows_of(convertor.convert(source, target, **EXACT, **options))["W"]
        assert (row["rank"], row["left_alone"]) == (3, None)
        stored = parameters_of(target)
        assert (stored["W-V"].size, stored["W-U"].size) == (12 * 3, 3 * 20)
        assert target.stat().st_size < source.stat().st_size + 400 and "W" not in stored
        for name, expected in run_onnx(source, {"x": x}).items():
            assert_agrees(run_onnx(target, {"x": x})[name], expected)
    assert row["error_of"] == ("outputs" if calibrated else "weights")


@pytest.mark.parametrize(
    ("operands", "matrix", "x", "y"),
    [
        ("xW", W, (5, 12), (5, 20)),
        ("xW", W, (2, 5, 12), (2, 5, 20)),
        ("xW", W, (12,), (20,)),
        ("xW", W[None, None], (5, 12), (1, 1, 5, 20)),
        ("Wx", W.T, (2, 12, 5), (2, 20, 5)),
        ("Wx", W.T[None], (12,), (1, 20)),
    ],
)
def test_matmul(tmp_path, operands, matrix, x, y):
    check(onnx_file(tmp_path, [make_node("MatMul", operands, "y")], {"x": x}, {"y": y}, {"W": matrix}), noise(*x))


@pytest.mark.parametrize(("left", "trans_a", "trans_b", "opset"), list(product([0, 1], [0, 1], [0, 1], [9, 18])))
def test_gemm(tmp_path, left, trans_a, trans_b, opset):
    a, b = (W.T, noise(12, 5)) if left else (noise(5, 12), W)
    y = (a @ b).shape
    a, b = a.T if trans_a else a, b.T if trans_b else b
    matrix, x = (a, b) if left else (b, a)
    node = make_node("Gemm", "WxC" if left else "xWC", "y", alpha=0.5, beta=-2.0, transA=trans_a, transB=trans_b)
    check(onnx_file(tmp_path, [node], {"x": x.shape}, {"y": y}, {"W": matrix, "C": noise(y[1])}, opset=opset), x)


@pytest.mark.parametrize(
    ("sizes", "settings"),
    [((7,), {}), ((7, 6), {"strides": (2, 3), "pads": (1, 0, 2, 1)}), ((3, 4, 5), {"auto_pad": "SAME_UPPER"})],
)
def test_pointwise_convolution(tmp_path, sizes, settings):
    weights, x = {"W": W.T.reshape(20, 12, *(1 for _ in sizes)), "B": noise(20)}, noise(2, 12, *sizes)
    node = make_node("Conv", "xWB", "y", **settings)
    check(onnx_file(tmp_path, [node], {"x": x.shape}, {"y": [None] * x.ndim}, weights), x)


@pytest.mark.parametrize(
    ("nodes", "weights"),
    [
        ([make_node("Transpose", "W", "M")], {"W": W.T}),
        ([make_node("Reshape", "Ws", "M")], {"W": W.ravel(), "s": np.array([12, -1])}),
        ([make_node("Flatten", "W", "F"), make_node("Transpose", "F", "M")], {"W": W.T.reshape(20, 3, 4)}),
        ([make_node("Squeeze", "W", "M")], {"W": W[:, None]}),
        ([make_node("Cast", "W", "M", to=onnx.TensorProto.FLOAT)], {"W": W.astype(np.float64)}),
        ([make_node("Constant", "", "W", value=numpy_helper.from_array(W)), make_node("Identity", "W", "M")], {}),
    ],
)
def test_weights_behind_other_nodes(tmp_path, nodes, weights):
    nodes = [*nodes, make_node("MatMul", "xM", "y")]
    check(onnx_file(tmp_path, nodes, {"x": ("n", 12)}, {"y": ("n", 20)}, weights), noise(5, 12))
    assert set(operators_in(tmp_path / "out.onnx")) <= {"MatMul", "Cast"}
    assert parameters_of(tmp_path / "out.onnx").keys() == {"W-U", "W-V"}


def test_a_weight_shared_by_unlike_layers_is_factored_once(tmp_path):
    nodes = [
        make_node("MatMul", "xW", "h"),
        make_node("Gemm", "hW", "g", transB=1),
        make_node("Transpose", "W", "T"),
        make_node("MatMul", "hT", "y"),
        make_node("Unsqueeze", "Ta", "K"),
        make_node("Unsqueeze", "ga", "i"),
        make_node("Conv", "iK", "z"),
    ]
    source = onnx_file(tmp_path, nodes, {"x": (5, 12)}, {"y": (5, 12), "z": (5, 20, 1)}, {"W": W, "a": np.array([2])})
    convertor.convert(source, tmp_path / "out.onnx", **EXACT)
    assert [name for name, each in parameters_of(tmp_path / "out.onnx").items() if each.size > 3] == ["W-U", "W-V"]
    for name, expected in run_onnx(source, {"x": noise(5, 12)}).items():
        assert_agrees(run_onnx(tmp_path / "out.onnx", {"x": noise(5, 12)})[name], expected)


@pytest.mark.parametrize("inside", [False, True])
def test_a_layer_in_a_subgraph(tmp_path, inside):
    body = onnx_graph([make_node("MatMul", "sW", "t")], {"s": (12,)}, {"t": (20,)}, {"W": W} if inside else {})
    scan = make_node("Scan", "x", "y", body=body, num_scan_inputs=1)
    source = onnx_file(tmp_path, [scan], {"x": (5, 12)}, {"y": (5, 20)}, {} if inside else {"W": W})
    check(source, noise(5, 12), calibrated=False)


@pytest.mark.parametrize(("dtype", "rounding"), [("float16", 1e-3), (ml_dtypes.bfloat16, 8e-3), ("float64", 1e-14)])
def test_factors_keep_the_element_type(tmp_path, dtype, rounding):
    matrix, nodes = thin(12, 20, dtype=dtype), [make_node("MatMul", "xW", "y")]
    source = onnx_file(tmp_path, nodes, {"x": (5, 12)}, {"y": (5, 20)}, {"W": matrix}, dtype=dtype)
    convertor.convert(source, tmp_path / "out.onnx", **EXACT)
    u, v = parameters_of(tmp_path / "out.onnx").values()
    assert u.dtype == v.dtype == dtype
    np.testing.assert_allclose(v.astype(float) @ u.astype(float), matrix.astype(float), atol=rounding, rtol=0)


@pytest.mark.parametrize(
    ("nodes", "inputs", "why"),
    [
        ([make_node("Relu", "W", "z", name="other")], {}, "node 'other' (Relu) does not use it as a linear"),
        ([make_node("Identity", "W", "z")], {}, "it is an output"),
        ([make_node("Relu", "x", "z")], {"W": W.shape}, "only the default of an input"),
        ([make_node("MatMul", "WS", "z")], {}, "by another stored matrix"),
        ([make_node("Reshape", "Ws", "R"), make_node("MatMul", "yR", "z")], {}, "as different matrices"),
    ],
)
def test_what_stops_a_saving_is_reported(tmp_path, nodes, inputs, why):
    nodes, outputs = [make_node("MatMul", "xW", "y"), *nodes], {"y": (5, 20), "z": (None, None)}
    weights = {"W": W, "S": thin(20, 20), "s": np.array([20, 12])}
    source = onnx_file(tmp_path, nodes, {"x": (5, 12)} | inputs, outputs, weights)
    assert why in rows_of(convertor.convert(source, tmp_path / "out.onnx", **EXACT))["W"]["left_alone"]
    np.testing.assert_array_equal(parameters_of(tmp_path / "out.onnx")["W"], W)
