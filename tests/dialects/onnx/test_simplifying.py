"""The default export's tidy form, and the pass fold-batch-norm."""

import numpy as np
import pytest

import convertor
from passes.onnx_graphs import assert_same, converted, weights, write
from support import CNTK, Net, assert_agrees, operators_in, run_onnx

FOLD = ["fold-batch-norm"]


def dense(net, x, inputs, outputs):
    product = net.add("Times", net.parameter("W", weights(inputs, outputs)), x, name="product")
    return net.add("Plus", net.parameter("b", weights(outputs)), product, name="y")


def test_a_dense_layer_is_one_gemm(tmp_path):
    net, x = Net(), weights(2, 4)
    path = net.export(tmp_path, dense(net, net.input("x", 4), 4, 3))
    assert operators_in(path) == ["Gemm"]
    assert_agrees(run_onnx(path, {"x": x})["y"], x @ weights(4, 3) + weights(3))


def test_a_product_that_is_an_output_too_keeps_its_value(tmp_path):
    net, x = Net(), weights(2, 4)
    y = dense(net, net.input("x", 4), 4, 3)
    path = net.export(tmp_path, y, y.producer.operands[1])
    assert_agrees(run_onnx(path, {"x": x})["product"], x @ weights(4, 3))


@pytest.mark.parametrize(("centre", "operators"), [(True, ["ReduceMean", "Sub"]), (False, ["ReduceMean"])])
def test_a_reduction_needs_no_reshape(centre, operators, tmp_path):
    net, x = Net(), weights(2, 3, 4)
    mean = net.add(
        "ReduceElements", net.input("x", 3, 4), name="mean", reduction="Mean", axes=(-2, -1), keep_dims=False
    )
    path = net.export(tmp_path, net.add("Minus", net.graph.inputs[0], mean) if centre else mean)
    assert operators_in(path) == operators
    (result,) = run_onnx(path, {"x": x}).values()
    assert_agrees(result, x - x.mean((1, 2), keepdims=True) if centre else x.mean((1, 2)))


def test_fixed_sizes_leave_no_shape_arithmetic(tmp_path):
    convertor.convert(CNTK / "seq_loops.model", tmp_path / "free.onnx")
    convertor.convert(CNTK / "seq_loops.model", tmp_path / "fixed.onnx", dims={"batch": 2, "time": 4}, verify=True)
    assert "Shape" in operators_in(tmp_path / "free.onnx")
    assert not {"Shape", "Expand"} & set(operators_in(tmp_path / "fixed.onnx"))


def statistics(channels):
    return {name: abs(weights(channels, seed=seed)) + 0.1 for seed, name in enumerate("sbmv", 1)}


def normalized(net, x, channels):
    parameters = [net.parameter(f"bn.{name}", array) for name, array in statistics(channels).items()]
    return net.add("BatchNormalization", x, *parameters, name="z", spatial=True, epsilon=1e-3)


@pytest.mark.parametrize("ending", ["onnx", "model"])
@pytest.mark.parametrize("layer", ["dense", "convolution", "transposed"])
def test_batch_norm_folds_into_a_cntk_layer(layer, ending, tmp_path):
    net = Net()
    if layer == "dense":
        y = dense(net, net.input("x", 4), 4, 3)
    else:
        kernel = net.parameter("K", weights(2, 3, 2, 2) if layer == "transposed" else weights(3, 2, 2, 2))
        y = net.add(
            "Convolution",
            kernel,
            net.input("x", 2, 4, 5),
            strides=(kernel.tensor.shape[1], 1, 1),
            transpose=layer == "transposed",
        )
    path = tmp_path / f"m.{ending}"
    report = convertor.save(net.model(normalized(net, y, 3)), path, passes=FOLD, verify=True)
    assert report.comparison.agrees and "folded 1 of 1 batch normalizations" in report.notes
    assert "BatchNormalization" not in [node.op for node in convertor.load(path).graph.nodes]


@pytest.mark.parametrize(
    ("shape", "layer", "operators"),
    [
        ("n,2,4,5", "h = Conv(x, k, s)", ["Conv"]),
        ("n,4,4,5", "h = ConvTranspose<group=2>(x, k)", ["ConvTranspose"]),
        ("n,3", "p = MatMul(x, w) h = Add(s, p)", ["Gemm"]),
        ("n,3", "h = Gemm<transB=1, alpha=2.0, beta=0.5>(x, wt, s)", ["Gemm"]),
        ("n,4", "h = Relu(x)", ["Relu", "BatchNormalization"]),
        ("n,3", "h = MatMul(x, w) other = Neg(h)", ["MatMul", "Neg", "BatchNormalization"]),
    ],
)
def test_batch_norm_folds_into_an_onnx_layer_that_nothing_else_reads(shape, layer, operators, tmp_path):
    constants = statistics(4) | {"k": weights(4, 2, 2, 2), "w": weights(3, 4), "wt": weights(4, 3)}
    signature = f"(float[{shape}] x) => (float[{','.join('?' * (shape.count(',') + 1))}] y)"
    source = write(tmp_path, signature, f"{layer} y = BatchNormalization<epsilon=0.01>(h, s, b, m, v)", **constants)
    result = converted(source, passes=FOLD)
    assert operators_in(result) == operators
    assert_same(source, result)


def test_weights_that_would_overflow_are_not_folded(tmp_path):
    constants = statistics(4) | {"w": np.full((3, 4), 3e38, np.float32), "s": np.full(4, 9, np.float32)}
    body = "h = MatMul(x, w) y = BatchNormalization(h, s, b, m, v)"
    result = converted(write(tmp_path, "(float[n,3] x) => (float[n,4] y)", body, **constants), passes=FOLD)
    assert operators_in(result) == ["MatMul", "BatchNormalization"]
