"""--test-data writes sets that replay, and treats existing files as any output does."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import convertor
from support import CNTK

CHARACTERS, DIGITS = CNTK / "seq_char_lstm.model", CNTK / "digits_cnn.model"


def read(folder, kind):
    paths = [folder / f"{kind}_{number}.pb" for number in range(len(list(folder.glob(f"{kind}_*"))))]
    return {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in map(onnx.load_tensor, paths)}


def sets_in(folder):
    found = [Path(folder, f"test_data_set_{number}") for number in range(len(list(Path(folder).glob("test_*"))))]
    return [(read(each, "input"), read(each, "output")) for each in found]


def contents(folder="."):
    return {path: path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}


@pytest.mark.parametrize(
    ("source", "flags"),
    [
        (DIGITS, "--softmax --rename image=x"),
        (DIGITS, "--image-input"),
        (DIGITS, "--dtype float64 --dim batch=1"),
        (CHARACTERS, "--ragged --sparse-as-ids characters"),
        (CHARACTERS, "--stateful"),
        (CHARACTERS, "--stateful --ragged --sparse-as-ids characters"),
        (CHARACTERS, "--stateful --dim batch=1 --dim time=2"),
        (CHARACTERS, "--opset 9 --dim time=4"),
    ],
)
def test_the_sets_replay(cli, source, flags):
    status, _, err = cli(source, "checks/model.onnx", "--test-data", "checks", *flags.split())
    assert status == 0, err
    session, sets = onnxruntime.InferenceSession("checks/model.onnx"), sets_in("checks")
    assert len(sets) >= 3
    for inputs, outputs in sets:
        assert list(inputs) == [each.name for each in session.get_inputs()]
        assert list(outputs) == [each.name for each in session.get_outputs()]
        for actual, expected in zip(session.run(None, inputs), outputs.values(), strict=True):
            np.testing.assert_allclose(actual, expected, atol=1e-4 * np.abs(expected).max(), strict=True)


@pytest.mark.parametrize("flags", [[], ["--stateful"]])
def test_the_answers_are_the_sources_for_the_given_data(cli, flags):
    (port,) = convertor.convert(CHARACTERS, "m.onnx").inputs
    data = np.random.default_rng(0).random((2, 6, port.shape[-1]), np.float32)
    np.save("data.npy", data)
    assert cli(CHARACTERS, "m.onnx", "--test-data", "checks", "--data", "data.npy", "--quantize", *flags).status == 0
    inputs, outputs = zip(*sets_in("checks"), strict=True)
    np.testing.assert_array_equal(np.hstack([each["characters"] for each in inputs]), data)
    expected = convertor.evaluate(CHARACTERS, data)["scores"]
    np.testing.assert_allclose(np.hstack([each["scores"] for each in outputs]), expected, atol=1e-5)


def test_nothing_is_left_of_earlier_sets(cli):
    assert cli(CHARACTERS, "m.onnx", "--test-data", "checks", "--stateful").status == 0
    Path("checks/notes.txt").write_text("mine")
    np.save("data.npy", np.ones((2, 1, 12, 12), np.float32))
    assert cli(DIGITS, "m.onnx", "--test-data", "checks", "--data", "data.npy").status == 0
    assert sorted(path.name for path in contents("checks")) == [
        "input_0.pb",
        "notes.txt",
        "output_0.pb",
        "test_data_set_0",
    ]


@pytest.mark.parametrize(
    "own", ["test_data_set_0/input_0.pb", "test_data_set_0/input_7.pb", "test_data_set_9/output_0.pb"]
)
def test_the_users_own_sets_need_force(cli, own):
    (path := Path("checks", own)).parent.mkdir(parents=True)
    path.write_text("mine")
    before = contents()
    status, _, err = cli(DIGITS, "m.onnx", "--test-data", "checks")
    assert (status, path.name in err, "--force" in err, contents()) == (1, True, True, before)
    assert cli(DIGITS, "m.onnx", "--test-data", "checks", "--force").status == 0
    assert [len(inputs) for inputs, _ in sets_in("checks")] == [1] * 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["m.onnx", "--test-data", "a/b", "--data", "bad.ctf"], "bad.ctf"),
        (["m.onnx", "--test-data", "bad.ctf"], "cannot make the folder"),
        (["m.onnx", "--test-data", "m.onnx"], "needs a folder"),
        (["m.dnn", "--test-data", "checks"], "only when ONNX is written"),
    ],
)
def test_a_refusal_leaves_nothing(cli, arguments, message):
    Path("bad.ctf").write_text(f"|image {'1 ' * 144}\n|image 1 x\n")
    before = contents()
    status, _, err = cli(DIGITS, *arguments)
    assert (status, message in err, contents()) == (1, True, before), err


def test_each_model_of_a_folder_gets_its_own_sets(cli):
    Path("in/deep").mkdir(parents=True)
    convertor.convert(DIGITS, "in/a.onnx")
    Path("in/deep/b.model").write_bytes(CHARACTERS.read_bytes())
    assert cli("in", "out", "-t", "onnx", "--test-data", "checks").status == 0
    assert [list(sets_in(each)[0][0]) for each in ("checks/a", "checks/deep/b")] == [["image"], ["characters"]]


def test_the_python_example_tells_right_from_wrong(cli):
    command = [sys.executable, Path(__file__).parents[2] / "examples/test-data/replay.py", "m.onnx", "checks"]
    assert cli(DIGITS, "m.onnx", "--test-data", "checks").status == 0
    assert subprocess.run(command, capture_output=True).returncode == 0
    assert cli(DIGITS, "m.onnx", "--softmax").status == 0
    assert b"differs" in subprocess.run(command, capture_output=True).stdout
