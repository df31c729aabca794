import dataclasses
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

import convertor
from support import CNTK, UNANSWERED, Net, assert_gives_recorded_answers


def test_one_note_names_the_results_and_inputs_that_are_left_out(cli):
    (note,) = [line for line in cli(CNTK / "checkpoint.model", "out.onnx").out.splitlines() if line.startswith("note")]
    assert note.startswith("note: left out 'loss', ")
    assert note.endswith(" and the input 'labels'; --outputs exports other nodes")


def test_a_conversion_says_what_it_made(cli):
    shutil.copy(CNTK / "digits_cnn.dnn", "in.model")
    assert cli("in.model", "OUT.ONNX", "--rename", "scores=p", "--dim", "batch=1") == (
        0,
        "in.model (cntk-v1, version 31) -> OUT.ONNX (onnx, opset 18)\n"
        "  input   image  float32 [1, 1, 12, 12]\n"
        "  output  p      float32 [1, 10]\n"
        "note: input 'image' looks like an image of 12 x 12 pixels, grey; --image-input prepares it as CNTK did "
        "(0 to 255, crop, scale, mean)\n",
        "",
    )


def test_quiet_and_json(cli):
    assert cli(CNTK / "mlp.model", "out", "-t", "onnx", "-q") == (0, "", "")
    assert_gives_recorded_answers("out", CNTK / "mlp.model")
    result = json.loads(cli(CNTK / "digits_cnn.model", "out.onnx", "--json").out)
    assert result["outputs"] == [{"name": "scores", "dtype": "float32", "shape": ["batch", 10]}]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.model", "old.onnx"], "cannot read missing.model"),
        ([CNTK / "checkpoint.model.ckp", "old.onnx"], "trainer state"),
        ([CNTK / "mlp.model", "out.xyz"], "its ending names no format"),
        ([CNTK / "mlp.model", "old.onnx", "-t", "onx"], "did you mean 'onnx'"),
        ([CNTK / "mlp.model", "nowhere/out.onnx"], "create the folder"),
        ([UNANSWERED / "unsupported.model", "old.onnx"], "Assign"),
    ],
)
def test_a_refusal_is_one_error_and_changes_no_file(arguments, message, cli, tmp_path):
    (tmp_path / "old.onnx").write_bytes(b"precious")
    status, out, err = cli(*arguments)
    assert (status, out, err.count("error:")) == (1, "", 1)
    assert message in err
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"old.onnx": b"precious"}


@pytest.mark.parametrize("arguments", [[], ["only-one"], ["a", "b", "--dim", "batch"], ["a", "b", "--rename", "x"]])
def test_wrong_usage_exits_with_2(arguments, cli):
    status, _, err = cli(*arguments)
    assert status == 2
    assert err.startswith("usage:")


def test_version_and_formats(cli):
    assert cli("--version").out == f"convertor {convertor.__version__}\n"
    assert {"cntk-v1", "cntk-v2", "onnx"} <= {line.split()[0] for line in cli("formats").out.splitlines()}


def test_inspect_counts_what_the_file_holds(cli):
    description = json.loads(cli("inspect", CNTK / "with_loss.model", "--json", "--nodes").out)
    parameters = convertor.load(CNTK / "with_loss.model").graph.parameters
    assert description["groups"]["criteria"] == ["loss"]
    assert [port["name"] for port in description["outputs"]] == ["scores"]
    assert sum(description["operators"].values()) == len(description["nodes"])
    assert description["parameter_bytes"] == sum(value.tensor.numpy().nbytes for value in parameters)
    assert "image  float32 [batch, 1, 12, 12]" in cli("inspect", CNTK / "digits_cnn.dnn").out


def test_inspect_says_which_inputs_are_sparse_and_what_dim_takes(cli):
    net = Net()
    words, context = net.input("words", 9, sequence="queryAxis"), net.input("context", 9, sequence="otherAxis")
    words.type = dataclasses.replace(words.type, sparse=True)
    embedded = net.add("Times", net.parameter("E", np.ones((9, 2))), words)
    outputs = [net.add("PastValue", x, name=f"y{i}") for i, x in enumerate([embedded, context])]
    convertor.save(net.model(*outputs), "net.cntkmodel")
    text, described = cli("inspect", "net.cntkmodel").out, json.loads(cli("inspect", "net.cntkmodel", "--json").out)
    assert described["sparse_inputs"] == ["words"]
    assert (text.count("9]    sparse"), "  batch, words_time, context_time\n" in text) == (1, True)
    report = convertor.convert("net.cntkmodel", "net.onnx", dims=dict(zip(described["dims"], (1, 2, 3), strict=True)))
    assert [port.shape for port in report.inputs] == [(1, 2, 9), (1, 3, 9)]


def test_names_cannot_act_on_the_terminal(cli):
    for command in (["inspect", UNANSWERED / "names.model", "--nodes"], [UNANSWERED / "names.model", "out.onnx"]):
        out = cli(*command).out
        assert "\x1b" not in out
        assert "\\x1b" in out
        assert "[red]" in out


def test_help_imports_neither_numpy_nor_onnx():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "convertor", "--help"], capture_output=True, text=True
    )
    assert "convertor IN OUT" in done.stdout
    assert not {"numpy", "onnx"} & {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
