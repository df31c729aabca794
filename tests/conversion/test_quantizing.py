"""--quantize makes the weights 8 bits wide, keeps the answers close, and leaves alone what is not a weight."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest

import convertor
from support import CNTK, Net

CHARACTERS, DIGITS = CNTK / "seq_char_lstm.model", CNTK / "digits_cnn.model"


def operators(path):
    return {node.op for node in convertor.load(path).graph.all_nodes()}


def saved(text, opset=18, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 7, opset_import: ["": {opset}]> g {text}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.float32(w), name) for name, w in weights.items())
    onnx.save(model, "in.onnx")
    return "in.onnx"


@pytest.mark.parametrize(
    ("source", "flags", "expected"),
    [
        (DIGITS, "", {"ConvInteger", "MatMulInteger"}),
        (DIGITS, "--calibrate images.npy", {"QuantizeLinear", "Conv"}),
        (DIGITS, "--calibrate images.npy --opset 11", {"QuantizeLinear"}),
        (DIGITS, "--image-input", {"ConvInteger"}),
        (CHARACTERS, "--ragged --sparse-as-ids characters", {"DynamicQuantizeLSTM"}),
        (CHARACTERS, "--stateful --rename state_0=memory", {"DynamicQuantizeLSTM"}),
        (CHARACTERS, "--portable", {"LSTM", "MatMulInteger"}),
    ],
)
def test_the_answers_stay_close(cli, source, flags, expected):
    np.save("images.npy", np.random.default_rng(0).standard_normal((200, 1, 12, 12), np.float32))
    status, _, err = cli(source, "m.onnx", "--quantize", "--verify", "--rtol", "0.1", *flags.split())
    assert status == 0, err
    assert expected <= operators("m.onnx")


@pytest.mark.parametrize("flags", [[], ["--calibrate", "data.npz"]])
def test_a_quarter_of_the_bytes_and_what_that_cost(cli, flags):
    net, generator = Net(), np.random.default_rng(0)
    weights, x = generator.normal(size=(400, 100)), generator.standard_normal((300, 400), np.float32)
    convertor.save(net.model(net.add("Times", net.parameter("W", weights), net.input("x", 400), name="y")), "m.model")
    np.savez("data.npz", x=x, labels=(x @ weights).argmax(1))
    arguments = ["--quantize", "--verify", "--data", "data.npz", "--labels", "labels", "--json", *flags]
    accuracy = json.loads(cli("m.model", "m.onnx", *arguments).out)["accuracy"]
    assert accuracy["source"]["errors"] == 0
    assert 0 < accuracy["target"]["errors"] == accuracy["changed_predictions"] < 20
    assert Path("m.onnx").stat().st_size < 0.27 * Path("m.model").stat().st_size
    assert json.loads(cli("inspect", "m.onnx", "--json").out)["multiply_adds"] == weights.size


def test_an_old_file_is_upgraded_and_a_mask_is_kept(cli):
    text = "(float[N,8] x, int64[N] i) => (float[N,8] y) { p = MatMul(x, W) m = Gather(masks, i) y = Add(p, m) }"
    masks = np.triu(np.full((8, 8), -1e9))
    source = saved(text, opset=9, W=np.random.default_rng(0).normal(size=(8, 8)), masks=masks)
    status, out, _ = cli(source, "m.onnx", "--quantize")
    assert (status, "raised the opset from 9 to 13" in out, "MatMulInteger" in operators("m.onnx")) == (0, True, True)
    np.testing.assert_array_equal(convertor.evaluate("m.onnx", np.zeros((8, 8)), np.arange(8))["y"], masks)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["m.dnn"], "only when ONNX is written"),
        (["m.onnx", "--opset", "9"], "needs opset 11 or later"),
        (["m.onnx", "--dtype", "float16"], "--dtype float32"),
        (["m.onnx", "--calibrate", "nan.npy"], "NaN"),
    ],
)
def test_refusals(cli, arguments, message):
    np.save("nan.npy", np.full((2, 1, 12, 12), np.nan, np.float32))
    status, _, err = cli(DIGITS, *arguments, "--quantize")
    assert (status, message in err, Path(arguments[0]).exists()) == (1, True, False), err
