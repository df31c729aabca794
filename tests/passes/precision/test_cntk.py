"""The policy on CNTK models, and between formats."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from safetensors.numpy import load_file

import convertor
from convertor import ConvertorError, Format, Report
from convertor.core.options import Options
from convertor.ir import DType, Tensor
from convertor.passes.precision import reconcile_precision
from passes.precision.graphs import convert, numbers
from support import CNTK, Net, assert_agrees, assert_gives_recorded_answers, operators_in, recorded_runs, run_onnx

MODELS = "batch_normalization gather mlp one_hot resnet roi_pooling seq_attention seq_lstm seq_where top_k"


def retyped(model, dtype, **options):
    report = Report()
    convertor.upgrade(model)
    reconcile_precision(model, Format("any"), Options(dtype=dtype, **options), report)
    return report


def dense(weights, dtype):
    net = Net()
    product = net.add("Times", net.parameter("W", weights, dtype), net.input("x", 3, dtype=dtype))
    return net.model(net.add("Plus", product, net.parameter("b", [1, 2], dtype), name="y"))


@pytest.mark.parametrize("name", MODELS.split())
@pytest.mark.parametrize(("dtype", "tolerance"), [("float16", 1e-2), ("float64", 2e-5)])
def test_exports_give_cntks_answers(tmp_path, name, dtype, tolerance):
    convertor.convert(CNTK / f"{name}.model", tmp_path / "out.onnx", dtype=dtype, keep_io_types=True)
    assert_gives_recorded_answers(tmp_path / "out.onnx", CNTK / f"{name}.model", tolerance=tolerance)


@pytest.mark.parametrize("name", MODELS.split())
def test_a_narrowed_cntk_model_gives_cntks_answers(tmp_path, name):
    model = convertor.load(CNTK / f"{name}.model")
    retyped(model, "float16", keep_io_types=True)
    convertor.save(model, tmp_path / "out.onnx")
    assert_gives_recorded_answers(tmp_path / "out.onnx", CNTK / f"{name}.model", tolerance=1e-2)


def test_narrowing_float64_adds_no_cast_and_no_warning(tmp_path):
    report = convertor.convert(CNTK / "float64.model", tmp_path / "out.onnx", dtype="float32")
    assert not report.warnings
    assert operators_in(tmp_path / "out.onnx").count("Cast") == 1  # That of Hardmax's truth values.
    run = recorded_runs(CNTK / "float64.model")[0]
    results = run_onnx(tmp_path / "out.onnx", {name: x.astype(np.float32) for name, x in run.inputs.items()})
    for name, expected in run.outputs.items():
        assert_agrees(results[name], expected)


def test_weights_keep_every_bit_where_a_kernel_is_missing(tmp_path):
    convertor.convert(CNTK / "float64.model", tmp_path / "out.onnx")
    assert onnx.TensorProto.FLOAT not in {each.data_type for each in onnx.load(tmp_path / "out.onnx").graph.initializer}


@pytest.mark.parametrize("in_cntk", [False, True])
def test_the_log_of_a_small_probability(tmp_path, in_cntk):
    net = Net()
    model = net.model(net.add("Log", net.add("Softmax", net.input("x", 2), name="p"), name="y"))
    report = retyped(model, "float16") if in_cntk else Report()
    convertor.save(model, tmp_path / "out.onnx", dtype=None if in_cntk else "float16", report=report)
    assert "p" in {row["node"] for row in report.tables["precision"]}
    assert run_onnx(tmp_path / "out.onnx", {"x": np.array([[0, -30]], np.float16)})["y"].tolist() == [[0, -30]]


def test_indices_stay_in_float32():
    net = Net()
    best = net.add("ReduceElements", net.add("Tanh", net.input("x", 5000)), reduction="Argmax")
    model = net.model(best, net.add("OneHot", net.input("ids", 1), classes=5000))
    retyped(model, "float16")
    assert [value.type.dtype for value in (*model.graph.inputs, best)] == ["float16", "float32", "float32"]


def test_batch_normalization_keeps_its_statistics_in_float32():
    model = convertor.load(CNTK / "batch_normalization.model")
    retyped(model, "float16")
    nodes = [node for node in model.graph.nodes if node.op == "BatchNormalization"]
    assert {node.operands[4].tensor.dtype for node in nodes} == {"float32"}
    assert [node.attributes["epsilon"] for node in nodes if node.output.type.dtype != "float16"] == [1e-8]


def test_safetensors_are_halved(tmp_path):
    convertor.save(dense(numbers(3, 2), "float32"), tmp_path / "out.safetensors", dtype="float16")
    np.testing.assert_array_equal(load_file(tmp_path / "out.safetensors")["W"], numbers(3, 2, dtype=np.float16))


def test_a_v1_file_is_widened(tmp_path):
    assert not convertor.convert(CNTK / "mlp.dnn", tmp_path / "out.dnn", dtype="float64").lossy
    assert {value.tensor.dtype for value in convertor.load(tmp_path / "out.dnn").graph.parameters} == {"float64"}


@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_what_survives_goes_to_dbn_in_silence(tmp_path, dtype):
    weights = numbers(3, 2, dtype=np.float16)
    report = convertor.save(dense(weights, dtype), tmp_path / "out.dbn")
    assert not (report.warnings or report.lossy or report.tables)
    stored = convertor.load(tmp_path / "out.dbn").graph.parameters
    assert any(np.array_equal(value.tensor.numpy(), weights) for value in stored)


def test_rounding_for_dbn_needs_the_flag(tmp_path):
    model = dense(numbers(3, 2, dtype=np.float64), "float64")
    with pytest.raises(ConvertorError, match=r"(?s)parameter 'W'.*--dtype float32"):
        convertor.save(model, tmp_path / "out.dbn")
    assert convertor.save(model, tmp_path / "out.dbn", dtype="float32").lossy


@pytest.mark.parametrize(
    ("scale", "options", "message"),
    [
        (1, {"dtype": "float16"}, "dbn cannot hold float16"),
        (1, {"dtype": "float32", "keep_io_types": True}, "leave out --keep-io-types"),
        (1e300, {"dtype": "float32"}, "would overflow"),
    ],
)
def test_a_type_that_the_format_lacks_is_refused(tmp_path, scale, options, message):
    with pytest.raises(ConvertorError, match=message):
        convertor.save(dense(numbers(3, 2, dtype=np.float64) * scale, "float64"), tmp_path / "out.dbn", **options)


def test_bfloat16_is_widened_for_cntk(tmp_path):
    weights = numbers(3, 4, dtype=ml_dtypes.bfloat16)
    text = "g (bfloat16[batch, 3] x) => (bfloat16[batch, 4] y) { y = MatMul(x, W) }"
    report = convertor.convert(convert(tmp_path, text, None, weights={"W": weights}).source, tmp_path / "out.dnn")
    assert not (report.warnings or report.lossy)
    x = numbers(2, 3)
    assert_agrees(convertor.evaluate(tmp_path / "out.dnn", x)["y"], x @ weights.astype(np.float32))


def test_no_weight_is_read_when_there_is_nothing_to_do():
    model = dense(numbers(3, 2), "float32")
    model.graph.parameters[0].tensor = Tensor.lazy(DType.FLOAT32, (3, 2), lambda: pytest.fail("read"))
    model.graph.outputs[0].type = None
    reconcile_precision(model, Format("any", dtypes=("float32",)), Options(), Report())
    assert model.graph.outputs[0].type is None
