"""The names and sizes of the inputs and outputs, and the examples in their manual page."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import convertor
from convertor import ConvertorError
from support import CNTK, ROOT, assert_agrees, assert_gives_recorded_answers, recorded_runs, run_onnx
from translate.to_onnx.sequences.building import SequenceNet, declared


def test_the_only_sequence_axis_is_called_time(tmp_path):
    net = SequenceNet()
    words = net.input("words", 3, sequence="inputAxis")
    assert declared(net.export(tmp_path, net.running(words)))["words"] == ["batch", "time", 3]


def test_further_axes_and_their_lengths_are_named_after_inputs(tmp_path):
    convertor.convert(CNTK / "seq_two_axes.model", tmp_path / "out.onnx", ragged=True)
    sizes = declared(tmp_path / "out.onnx")
    assert sizes["question"] == sizes["shifted"] == ["batch", "question_time", 3]
    assert sizes["passage"] == sizes["matched"] == ["batch", "time", 3]
    assert sizes["question_lengths"] == sizes["passage_lengths"] == ["batch"]


def test_axes_that_a_file_calls_alike_are_told_apart(tmp_path):
    net = SequenceNet()
    sizes = declared(net.export(tmp_path, net.skip(net.x, 1), net.skip(net.x, 2)))
    assert (sizes["y"][1], sizes["z"][1]) == ("steps", "steps_2")


@pytest.mark.usefixtures("fusion")
@pytest.mark.parametrize("name", ["lstm", "loops", "unpack", "gather_scatter", "softmax"])
def test_time_and_batch_can_be_fixed(name, tmp_path):
    path = CNTK / f"seq_{name}.model"
    convertor.convert(path, tmp_path / "out.onnx", dims={"time": 5, "batch": 4})
    assert declared(tmp_path / "out.onnx")["x"][:2] == [4, 5]
    run = recorded_runs(path)[0]
    for key, result in run_onnx(tmp_path / "out.onnx", run.inputs).items():
        assert_agrees(result, run.outputs[key], name=key)


@pytest.mark.parametrize(
    ("name", "flag"),
    [("x_lengths", "ragged"), ("state_0", "stateful"), ("next_state_0", "stateful"), ("sequence_start", "stateful")],
)
def test_a_name_that_the_model_has_already_is_refused(name, flag, tmp_path):
    net = SequenceNet()
    y = net.running(net.x, net.input(name, 3))
    with pytest.raises(ConvertorError, match=name) as refusal:
        net.export(tmp_path, y, **{flag: True})
    assert f"--rename {name}=" in refusal.value.hint
    assert {name, "own"} <= declared(net.export(tmp_path, y, rename={name: "own"}, **{flag: True})).keys()


def test_ragged_is_harmless_where_time_plays_no_part(tmp_path):
    report = convertor.convert(CNTK / "mlp.model", tmp_path / "out.onnx", ragged=True)
    assert any("--ragged changes nothing" in note for note in report.notes)
    assert_gives_recorded_answers(tmp_path / "out.onnx", CNTK / "mlp.model")


@pytest.fixture
def example(cli):
    """Runs the command and the code under a heading of the page, with a fixture for the model."""

    def run(heading, fixture, **given):
        page = (ROOT / "docs" / "deploying.md").read_text(encoding="utf-8")
        section = page.split(f"## {heading}\n")[1]
        command, code = (re.search(f"```{kind}\n(.*?)```", section, re.DOTALL)[1] for kind in ("sh", "python"))
        _, source, *rest = shlex.split(command)
        shutil.copy(CNTK / fixture, source)
        assert cli(source, *rest).status == 0
        exec(code, given)
        return given

    return run


def test_the_image_example(example):
    rgb = np.random.default_rng(0).integers(0, 256, (10, 9, 3), np.uint8)
    Image.fromarray(rgb).save("image.png")
    sizes = "<Channel>3</Channel><Row>8</Row><Col>6</Col>"
    Path("mean.xml").write_text(f"<opencv_storage>{sizes}<MeanImg><data>{'9 ' * 144}</data></MeanImg></opencv_storage>")
    expected = convertor.evaluate(CNTK / "resnet.model", "image.png", mean=9, crop=0.875)["scores"]
    assert_agrees(example("Images", "resnet.model")["scores"], expected[0])


def test_the_ragged_example(example):
    run = recorded_runs(CNTK / "seq_bidirectional_stack.model")[2]
    lengths = run.input_lengths["x"]
    sequences = [row[:length] for row, length in zip(run.inputs["x"], lengths, strict=True)]
    results = example("Batches of unequal length", "seq_bidirectional_stack.model", sequences=sequences)["results"]
    for result, expected, length in zip(results, run.outputs["y"], lengths, strict=True):
        assert_agrees(result, expected[:length])


def test_the_stream_example(example):
    run = recorded_runs(CNTK / "seq_char_lstm.model")[0]
    chunks = np.split(run.inputs["characters"][0], [1, 4])
    scores = example("Streams", "seq_char_lstm.model", chunks=chunks)["scores"]
    assert_agrees(np.concatenate(scores), run.outputs["scores"][0])
