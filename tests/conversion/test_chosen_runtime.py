"""--verify, compare and run in the runtime that --runtime names."""

import json

import numpy as np
import pytest

import convertor
from support import CNTK

DIGITS = CNTK / "digits_cnn.model"
PLUGIN = """
import convertor

def exact(path):
    import onnxruntime
    session = onnxruntime.InferenceSession(path)
    return lambda inputs: session.run(None, inputs)

def shifted(path):
    run = exact(path)
    return lambda inputs: [each + 1 for each in run(inputs)]

@convertor.hookimpl
def register_runtimes(register):
    register(convertor.Runtime("exact", title="Exact", runner=exact, version=lambda: "1.2"))
    register(convertor.Runtime("shifted", runner=shifted, version=lambda: "3"))
    register(convertor.Runtime("console"))
"""


@pytest.fixture(autouse=True)
def runtimes(install_plugin):
    install_plugin("some_runtimes", PLUGIN)


def test_the_verdict_names_the_runtime_and_covers_as_much(cli):
    usual, chosen = (cli(DIGITS, "m.onnx", "--verify", *flags).out for flags in ([], ["--runtime", "exact"]))
    verdict = next(line for line in usual.splitlines() if line.startswith("verified"))
    extent, _, runtime = verdict.partition(") in ")
    assert "inner values" in extent
    assert runtime.startswith("ONNX Runtime 1.")
    assert f"{extent}) in Exact 1.2" in chosen


def test_a_runtime_that_miscomputes_is_blamed(cli):
    commands = ([DIGITS, "m.onnx", "--verify"], ["compare", DIGITS, "m.onnx"], ["compare", "m.onnx", DIGITS])
    for command in (*commands, ["compare", "m.onnx", "m.onnx"]):
        status, _, err = cli(*command, "--runtime", "shifted")
        assert (status, "that is in shifted 3, and ONNX Runtime" in err) == (1, True), err


@pytest.mark.parametrize("flags", [["--svd", "0.3", "--svd-align", "1"], ["--quantize"]])
def test_a_lossy_step_does_not_excuse_the_runtime(cli, flags):
    assert cli(DIGITS, "m.onnx", "--verify", "--runtime", "exact", *flags).status == 0
    status, _, err = cli(DIGITS, "m.onnx", "--verify", "--runtime", "shifted", *flags)
    assert (status, "shifted 3 disagrees with ONNX Runtime" in err) == (1, True), err


def test_a_runtime_without_a_runner_is_stood_in_for(cli):
    status, out, err = cli(DIGITS, "m.onnx", "--verify", "--runtime", "console", "--json")
    assert (status, "ONNX Runtime ran the file in its place" in err) == (0, True)
    assert json.loads(out)["comparison"]["runtime"].startswith("ONNX Runtime")


@pytest.mark.parametrize("given", [str, convertor.load])
def test_run_uses_the_runtime(given, tmp_path):
    (port,) = convertor.convert(DIGITS, tmp_path / "m.onnx").inputs
    data = {port.name: np.ones((2, *port.shape[1:]), np.float32)}
    result = convertor.run(given(tmp_path / "m.onnx"), data, runtime="shifted", keep_outputs=True)
    assert result.runtime == "shifted 3"
    for name, expected in convertor.evaluate(DIGITS, data).items():
        np.testing.assert_allclose(result.outputs[name], expected + 1, atol=1e-4)


def test_only_onnx_runs_in_a_runtime(cli):
    status, _, err = cli("compare", DIGITS, DIGITS, "--runtime", "exact")
    assert (status, "--runtime applies only to an ONNX model" in err) == (1, True)
