"""The multiply-adds that `inspect` gives, against counts worked out from the layers' sizes."""

import json

import numpy as np
import onnx
import pytest

import convertor
from support import CNTK, Net


def counted(cli, path):
    status, out, err = cli("inspect", path, "--json")
    assert status == 0, err
    return json.loads(out)["multiply_adds"]


def saved(text, path="m.onnx"):
    onnx.save(onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 18, "own": 1]> g {text}'), path)
    return path


def test_inspect_shows_what_svd_saved(cli):
    net = Net()
    weights = np.random.default_rng(0).normal(size=(100, 2)) @ np.ones((2, 60))
    convertor.save(net.model(net.add("Times", net.parameter("W", weights), net.input("x", 100), name="y")), "m.model")
    assert "6,000 for a sample" in cli("inspect", "m.model").out
    for target, flags in (("small.model", []), ("small.onnx", []), ("fixed.onnx", ["--dim", "batch=5"])):
        assert cli("m.model", target, "--svd", "0.9", *flags).status == 0
        assert counted(cli, target) == (100 + 60) * 8


@pytest.mark.parametrize(
    ("ports", "node", "expected"),
    [
        ("float[N,4,9,7] x, float[6,2,3,3] w", "Conv<group=2, strides=[2,2]>(x, w)", 4 * 3 * 6 * 2 * 9),
        ("float[N,4,5,5] x, float[4,3,2,2] w", "ConvTranspose<strides=[2,2]>(x, w)", 100 * 12),
        ("float[N,T,5] x, float[5,3] w", "MatMul(x, w)", 15),
        ("float[N,5] x, float[3,5] w", "Gemm<transB=1>(x, w)", 15),
        ("float[N,2,5] x, float[N,3,5] w", 'Einsum<equation="...ik,...jk->...ij">(x, w)', 30),
        ("float[T,N,5] x, float[1,9,5] w, float[1,9,3] r", "GRU<hidden_size=3>(x, w, r)", 45 + 27),
        ("float[N,4,H,W] x, float[6,4,3,3] w", "Conv(x, w)", None),
        ("float[N,4] x", "own.Layer(x)", None),
    ],
)
def test_onnx_operators(cli, ports, node, expected):
    assert counted(cli, saved(f"({ports}) => (float[] y) {{ y = {node} }}")) == expected


@pytest.mark.parametrize("name", ["digits_cnn", "resnet", "seq_char_lstm", "seq_embedding", "seq_gru", "seq_lstm"])
def test_a_model_and_its_exports_count_alike(cli, name):
    assert (expected := counted(cli, CNTK / f"{name}.model"))
    for flags in ([], ["--opset", "9"]):
        assert cli(CNTK / f"{name}.model", "m.onnx", *flags).status == 0
        assert counted(cli, "m.onnx") == expected
