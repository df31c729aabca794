"""--verify and compare on a data file."""

import json

import numpy as np
import pytest

import convertor
from convertor.dialects.cntk.inference import add_node
from support import CNTK

MODEL = CNTK / "seq_char_lstm.model"
LENGTHS = [5, 1, 9, 2, 5, 7, 3]


@pytest.fixture
def errors(tmp_path):
    """Writes test.ctf, and counts the model's errors on it one sequence at a time."""
    generator, lines, count = np.random.default_rng(0), [], 0
    for number, length in enumerate(LENGTHS):
        ids, labels = generator.integers(7, size=(2, length))
        count += int((convertor.evaluate(MODEL, np.eye(7)[ids][None])["scores"][0].argmax(1) != labels).sum())
        lines += [f"{number} |characters {a}:1 |next {b}:1" for a, b in zip(ids, labels, strict=True)]
    (tmp_path / "test.ctf").write_text("\n".join(lines))
    return count


@pytest.mark.parametrize(
    "flags",
    [
        "",
        "--ragged",
        "--sparse-as-ids=characters --rename characters=ids",
        "--stateful",
        "--stateful --ragged --sparse-as-ids=characters",
        "--stateful --dim batch=1 --dim time=1",
        "--stateful --dim time=4",
        "--stateful --ragged --dim batch=2 --dim time=4",
        "--stateful --ragged --rename state_0=h --rename characters_lengths=n",
        "--ragged --dim batch=3",
    ],
)
def test_every_kind_of_export_makes_the_same_errors(cli, errors, flags):
    data = ["--data", "test.ctf", "--labels", "next", "--json"]
    for command in ([MODEL, "m.onnx", "--verify", *flags.split()], ["compare", MODEL, "m.onnx"]):
        status, out, err = cli(*command, *data)
        assert status == 0, err
        accuracy = json.loads(out)["accuracy"]
        assert accuracy["source"] == accuracy["target"]
        assert (accuracy["target"]["errors"], accuracy["target"]["samples"]) == (errors, sum(LENGTHS))
        assert accuracy["changed_predictions"] == 0


class Negation:
    """A lossy step, after which the lowest score is the highest."""

    def run(self, model, report):
        (scores,) = model.graph.outputs
        name, scores.name = scores.name, ""
        model.graph.outputs = [add_node(model.graph, "Negate", scores, name=name)]
        report.lossy = True


def test_a_lossy_step_gives_both_error_rates(cli, errors):
    report = convertor.convert(MODEL, "m.onnx", passes=[Negation()], verify=True, data="test.ctf", labels="next")
    assert (report.accuracy.source.errors, report.accuracy.changed_predictions) == (errors, sum(LENGTHS))
    assert (report.comparison.outputs[0].verdict, report.comparison.outputs[0].top1_share) == ("lossy", 0)
    status, out, _ = cli("compare", MODEL, "m.onnx", "--data", "test.ctf", "--labels", "next")
    assert (status, f"{errors} errors in {sum(LENGTHS)} samples" in out, "32 predictions changed" in out) == (
        1,
        True,
        True,
    )


def test_a_bad_last_line_writes_nothing(cli, errors, tmp_path):
    with (tmp_path / "test.ctf").open("a") as file:
        file.write("\n9 |characters 7:1 |next 0:1")
    (tmp_path / "m.onnx").write_bytes(b"old")
    status, _, err = cli(MODEL, "m.onnx", "--verify", "--data", "test.ctf")
    assert (status, f"line {sum(LENGTHS) + 1}" in err, (tmp_path / "m.onnx").read_bytes()) == (1, True, b"old"), err
