"""The built-in runtimes. Those that are installed must give CNTK's answers."""

import json
import re

import numpy as np
import pytest

import convertor
from convertor.core.registry import installed
from convertor.passes.portable.features import FEATURES
from convertor.passes.portable.limits import Limits
from passes.onnx_graphs import all_operators, assert_same, converted, inputs_for, run_in, weights, write
from support import CNTK, ROOT, assert_agrees, recorded_runs, run_onnx

ROWS = "(float[n,2,7] x) => (float[?,?,?] y)"
STEPS = "(float[t,3,4] x) => (float[?,?,?] y)"
RECURRENT = ["seq_lstm_peepholes", "seq_rnn", "seq_bidirectional_stack", "seq_rnn_stack_relu"]


def export(name, folder, **options):
    convertor.convert(CNTK / f"{name}.model", folder / "m.onnx", **options)
    return folder / "m.onnx"


def assert_recorded_answers(runtime, path, name, *, ragged=False):
    run = recorded_runs(CNTK / f"{name}.model")[2 if ragged else 0]
    lengths = {f"{key}_lengths": each for key, each in run.input_lengths.items()}
    for key, array in run_in(runtime, path, run.inputs | lengths).items():
        assert_agrees(array, run.outputs[key], lengths=run.output_lengths.get(key), name=key)


@pytest.mark.parametrize("ragged", [False, True])
@pytest.mark.parametrize("name", [*RECURRENT, "seq_greedy_decoder"])
def test_openvino_gets_the_default_export_right(name, ragged, tmp_path):
    assert_recorded_answers("openvino", export(name, tmp_path, ragged=ragged), name, ragged=ragged)


@pytest.mark.parametrize("runtime", ["opencv", "tract"])
@pytest.mark.parametrize(("name", "output"), [("numeric_corners", "softplus"), ("reductions", "log_sum_exp_large")])
def test_the_default_export_does_not_overflow(runtime, name, output, tmp_path):
    assert_recorded_answers(runtime, export(name, tmp_path, outputs=[output]), name)


@pytest.mark.parametrize("axes", [[0], [0, 1, 2]])
@pytest.mark.parametrize("op", ["ReduceLogSumExp", "ReduceL1", "ReduceL2", "ReduceSumSquare"])
def test_opencv_reduces_a_batch_of_one(op, axes, tmp_path):
    source = write(tmp_path, ROWS, f"y = {op}(x, axes)", axes=np.int64(axes))
    feeds = inputs_for(source, n=1)
    assert_agrees(run_in("opencv", converted(source, runtime="opencv"), feeds)["y"], run_onnx(source, feeds)["y"])


@pytest.mark.parametrize("name", RECURRENT)
def test_tract_gets_the_default_export_right_or_fails(name, tmp_path):
    try:
        assert_recorded_answers("tract", export(name, tmp_path), name)
    except convertor.ConvertorError as error:
        assert error.message.startswith("tract c")


@pytest.mark.parametrize("runtime", ["openvino", "tract", "onnxruntime-web"])
@pytest.mark.parametrize("name", [*RECURRENT, "seq_loops"])
def test_a_fitted_ragged_export_runs(name, runtime, tmp_path):
    assert_recorded_answers(runtime, export(name, tmp_path, ragged=True, runtime=runtime), name, ragged=True)


@pytest.mark.parametrize("runtime", ["opencv-4", "openvino"])
@pytest.mark.parametrize("name", ["seq_lstm_peepholes", "seq_gru", "seq_attention"])
def test_fixed_sizes_run(name, runtime, tmp_path):
    inputs, ports = recorded_runs(CNTK / f"{name}.model")[0].inputs, convertor.load(export(name, tmp_path)).graph.inputs
    sizes = (pair for port in ports for pair in zip(port.shape, inputs[port.name].shape, strict=True))
    dims = {size: number for size, number in sizes if isinstance(size, str)}
    assert_recorded_answers(runtime, export(name, tmp_path, runtime=runtime, dims=dims), name)


@pytest.mark.parametrize("op", ["Add", "Sub", "Div", "Max"])
def test_openvino_keeps_the_state_of_a_scan_of_fixed_size(op, tmp_path):
    body = f"""last, y = Scan<num_scan_inputs=1, body=step (float[3,4] old, float[3,4] item)
        => (float[3,4] new, float[3,4] shown) {{ m = MatMul(old, k) s = {op}(item, m) new = Tanh(s)
        shown = Identity(new) }}>(start, x)"""
    source = write(tmp_path, STEPS, body, k=weights(4, 4), start=weights(3, 4))
    feeds = inputs_for(source)
    assert_agrees(run_in("openvino", converted(source, runtime="openvino"), feeds)["y"], run_onnx(source, feeds)["y"])


@pytest.mark.parametrize("runtime", ["opencv", "tract"])
@pytest.mark.parametrize("op", ["LogSoftmax", "Asinh"])
def test_large_differences_stay_finite(op, runtime, tmp_path):
    source = write(tmp_path, ROWS, f"m = Mul(x, large) y = {op}(m)", large=np.float32(600))
    feeds = inputs_for(source)
    assert_agrees(run_in(runtime, converted(source, runtime=runtime), feeds)["y"], run_onnx(source, feeds)["y"])


@pytest.mark.parametrize("runtime", [None, "openvino", "tract"])
@pytest.mark.parametrize("name", ["seq_lstm_peepholes", "seq_bidirectional_stack", "seq_attention"])
def test_a_fitted_file_goes_back_to_cntk(name, runtime, tmp_path):
    path = export(name, tmp_path, runtime=runtime)
    convertor.convert(path, tmp_path / "back.cntkmodel")
    run = recorded_runs(CNTK / f"{name}.model")[0]
    for key, array in convertor.evaluate(tmp_path / "back.cntkmodel", run.inputs).items():
        assert_agrees(array, run.outputs[key], name=key)


def test_the_plain_form_comes_back(tmp_path):
    path = export("seq_rnn_stack_relu", tmp_path, ragged=True)
    assert {"If", "ReverseSequence"} <= all_operators(path)
    assert not {"If", "ReverseSequence", "Scan"} & all_operators(converted(path, runtime="onnxruntime"))
    run = recorded_runs(CNTK / "seq_rnn_stack_relu.model")[2]
    feeds = run.inputs | {f"{key}_lengths": each for key, each in run.input_lengths.items()}
    assert_same(path, converted(path, runtime="onnxruntime"), feeds)
    assert_same(path, converted(path, opset=9), feeds)


@pytest.mark.parametrize(("runtime", "opset"), [("winml-1809", 7), ("winml-1903", 8), ("WinML-2004", 9), ("tract", 18)])
def test_the_runtime_chooses_the_opset(runtime, opset, tmp_path):
    source = write(tmp_path, ROWS, "y = Softmax<axis=1>(x)", 21)
    assert convertor.load(converted(source, runtime=runtime)).opsets == {"": opset}
    assert_same(source, tmp_path / "result.onnx")


def test_barracuda_gets_only_its_operators(tmp_path):
    source = write(tmp_path, ROWS, "s = Softsign(x) h = Hardmax(s) t = Add(s, h) y = ReduceL2<keepdims=1>(t)")
    assert all_operators(converted(source, runtime="barracuda")) <= set(installed().runtimes["barracuda"].operators)
    assert_same(source, tmp_path / "result.onnx")


@pytest.mark.parametrize(
    ("name", "flags", "said"),
    [
        ("seq_gru", "--runtime opencv-4", "hint: fix the sizes with --dim batch=1 --dim time=N"),
        ("seq_gru", "--runtime barracuda", "Barracuda lacks GRU"),
        ("roi_pooling", "--runtime opencv-4", "lacks MaxRoiPool\nhint: --outputs"),
        ("seq_where", "--runtime tract", "lacks sizes that depend on values\nhint: --outputs"),
        ("float64", "--runtime openvino", "hint: add --dtype float32"),
        ("seq_gru", "--runtime winml-1903 --opset 9", "Windows ML 1903 cannot load opset 9"),
        ("seq_gru", "--runtime openvin", "openvino"),
        ("seq_gru", "--runtime tract -t cntk-v1", "--runtime does not apply here"),
    ],
)
def test_refusals_name_the_flag_that_helps(name, flags, said, cli, tmp_path):
    status, _, err = cli(CNTK / f"{name}.model", "m.onnx", *flags.split())
    assert (status, (tmp_path / "m.onnx").exists()) == (1, False)
    assert said in err


def test_the_summary_gives_the_setting_of_openvino(cli):
    assert "INFERENCE_PRECISION_HINT" in cli(CNTK / "gather.model", "m.onnx", "--runtime", "openvino").out


def test_a_leaky_relu_is_one_node(tmp_path):
    assert "LeakyRelu" in all_operators(export("activations", tmp_path))


def test_formats_lists_the_runtimes(cli):
    listed = {each["name"]: each["opset"] for each in json.loads(cli("formats", "--json").out)["runtimes"]}
    assert {"winml-1903": 8, "barracuda": 9, "onnxruntime": None}.items() <= listed.items()


def test_every_feature_is_used_and_documented():
    named = {each.name for each in Limits(installed().runtimes.values()).features}
    own = {name for name in FEATURES if not name[0].isupper()}
    assert own <= named & set(re.findall(r"`([\w-]+)`", (ROOT / "docs" / "plugin-api.md").read_text(encoding="utf-8")))


def test_an_unknown_feature_is_named():
    with pytest.raises(convertor.ConvertorError, match="peepholes"):
        Limits([convertor.Runtime("mine", lacks=["peephole"])])
