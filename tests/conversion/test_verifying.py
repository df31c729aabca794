"""--verify passes what is right, and says early what it cannot check."""

import json
import shutil
import sys

import numpy as np
import pytest

import convertor
from convertor.ir import Tensor
from support import CNTK, UNANSWERED, Net, recorded_models, recorded_runs

MODELS = [path for path in recorded_models() if path.suffix == ".model"]
CHARACTERS = CNTK / "seq_char_lstm.model"


@pytest.mark.parametrize("path", MODELS, ids=lambda path: path.stem)
def test_every_fixture_verifies(path, tmp_path):
    report = convertor.convert(path, tmp_path / "m.onnx", verify=True, ragged=path.name.startswith("seq_"))
    assert report.comparison.agrees
    assert [each.name for each in report.comparison.outputs] == [port.name for port in report.outputs]


@pytest.mark.parametrize(
    ("name", "target", "options"),
    [
        ("seq_char_lstm.model", "m.onnx", {"stateful": True}),
        ("seq_char_lstm.model", "m.onnx", {"stateful": True, "ragged": True, "sparse_as_ids": ["characters"]}),
        ("seq_char_lstm.model", "m.onnx", {"stateful": True, "dims": {"batch": 1, "time": 1}}),
        ("seq_char_lstm.model", "m.onnx", {"ragged": True, "dims": {"batch": 2, "time": 5}, "softmax": True}),
        ("seq_embedding.model", "m.onnx", {"sparse_as_ids": True, "external_data": True}),
        ("seq_char_lstm.model", "m.onnx", {"passes": ["softmax"], "rename": {"characters": "x", "scores": "y"}}),
        ("seq_lstm.model", "m.dnn", {}),
        ("seq_gru.dnn", "m.dnn", {}),
        ("digits_cnn.model", "m.dnn", {}),
    ],
)
def test_options_and_targets(name, target, options, tmp_path):
    report = convertor.convert(CNTK / name, tmp_path / target, verify=True, **options)
    assert (report.comparison.trials, report.warnings) == (3, [])


def test_other_names_are_paired_by_position(tmp_path):
    net, generator = Net(), np.random.default_rng(0)
    value = net.input("x", 4)
    for layer, op in ((1, "Sigmoid"), (2, "Pass")):
        weights, bias = (
            net.parameter(f"{kind}{layer}", generator.normal(size=n)) for kind, n in (("W", (4, 4)), ("b", 4))
        )
        value = net.add(op, net.add("Plus", net.add("Times", weights, value), bias), name=f"h{layer}")
    report = convertor.save(net.model(value), tmp_path / "m.dbn", verify=True)
    assert "paired the input 'x' with 'features' by position" in report.notes
    assert report.comparison.parameters == 4


@pytest.mark.parametrize(
    ("head", "partner"), [("Softmax", "the softmax of 'output'"), ("Minus", "'ScaledLogLikelihood'")]
)
def test_a_dbn_file_is_held_to_what_its_reader_derives(head, partner, tmp_path):
    net, generator = Net(), np.random.default_rng(0)
    product = net.add("Times", net.parameter("W", generator.normal(size=(4, 3))), net.input("features", 4))
    operands = [net.add("Plus", product, net.parameter("b", generator.normal(size=3)))]
    if head == "Minus":
        operands.append(net.add("Log", net.parameter("priors", [0.2, 0.3, 0.5])))
    report = convertor.save(net.model(net.add(head, *operands, name="output")), tmp_path / "m.dbn", verify=True)
    assert f"paired the output 'output' with {partner}" in report.notes


def test_random_outputs_are_held_to_their_shape_only(tmp_path):
    report = convertor.Report()
    with pytest.raises(convertor.ConvertorError, match="prove nothing"):
        convertor.convert(UNANSWERED / "random.model", tmp_path / "m.onnx", verify=True, report=report)
    assert "random" in {each.verdict for each in report.comparison.outputs}
    assert any("depends on random numbers" in note for note in report.notes)


def test_a_file_converts_onto_itself(cli):
    shutil.copy(CNTK / "mlp.model", "m.model")
    status, out, _ = cli("m.model", "m.model", "-t", "onnx", "--verify")
    assert (status, "verified (3 runs" in out) == (0, True)


def test_a_weights_file_is_held_to_the_parameters(cli):
    status, out, _ = cli(CNTK / "mlp.model", "m.safetensors", "--verify", "--json")
    result = json.loads(out)["comparison"]
    assert (status, result["trials"]) == (0, 0)
    assert result["parameters"] == len(convertor.load(CNTK / "mlp.model").graph.parameters)


@pytest.mark.parametrize(
    "flags", [["--ragged"], ["--ragged", "--stateful"], ["--ragged", "--sparse-as-ids=characters"]]
)
def test_own_data(cli, flags):
    ids = np.arange(10).reshape(2, 5) % 7
    characters = ids if "sparse" in flags[-1] else np.eye(7)[ids]
    np.savez("in.npz", characters=characters, characters_lengths=[5, 3])
    status, out, err = cli(CHARACTERS, "m.onnx", "--verify", "--data", "in.npz", *flags)
    assert (status, "verified (1 run," in out) == (0, True), err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["m.onnx", "--verify", "--data", "absent.npz"], "cannot read absent.npz"),
        (["m.onnx", "--verify", "--data", "wrong.npz"], "wrong.npz: input 'characters' takes"),
        (["m.onnx", "--verify", "--rtol", "nan"], "--rtol cannot be nan"),
        (["m.svg", "--verify"], "can only be written"),
        (["m.dot", "--verify"], "holds no weights"),
        (["m.safetensors", "--verify", "--data", "ragged.npz"], "holds no graph"),
    ],
)
def test_refusals_come_before_anything_is_written(cli, tmp_path, arguments, message):
    run = recorded_runs(CHARACTERS)[2]
    np.savez("wrong.npz", x=[1])
    np.savez("ragged.npz", **run.inputs, characters_lengths=run.input_lengths["characters"])
    status, _, err = cli(CHARACTERS, *arguments)
    assert (status, message in err) == (1, True), err
    assert {path.suffix for path in tmp_path.iterdir()} == {".npz"}


def test_missing_onnx_runtime_is_found_first(cli, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    status, _, err = cli(CNTK / "mlp.model", "m.onnx", "--verify")
    assert (status, "[verify]" in err, list(tmp_path.iterdir())) == (1, True, [])


class Rounding:
    """A lossy step."""

    def run(self, model, report):
        for value in model.graph.parameters:
            value.tensor = Tensor(value.tensor.numpy().round(1))
        report.lossy = True


def test_a_lossy_step_fails_only_past_the_users_tolerance(tmp_path):
    def verified(**options):
        return convertor.convert(CHARACTERS, tmp_path / "m.onnx", passes=[Rounding()], verify=True, **options)

    (output,) = verified().comparison.outputs
    assert output.verdict == "lossy"
    assert 1e-3 < output.relative_error < 1
    assert 0.5 < output.top1_share <= 1
    assert verified(rtol=output.relative_error * 1.01).comparison
    with pytest.raises(convertor.ConvertorError, match="was written, but differs"):
        verified(rtol=output.relative_error * 0.99)


def test_tables_are_printed_aligned(capsys):
    from convertor.cli.console import Console

    Console().records("svd", [{"matrix": "W", "shape": (30, 4), "kept_share": 0.25}, {"matrix": "long name"}])
    assert capsys.readouterr().out == "svd\n  matrix     shape   kept share\n  W          30 x 4  25.0%\n  long name\n"
