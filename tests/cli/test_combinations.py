"""Options that meet each other, or meet the files that they read."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

import convertor
from convertor.ir import Tensor
from support import CNTK, assert_gives_recorded_answers, operators_in, run_onnx

MODEL = CNTK / "digits_cnn.dnn"


@dataclass
class Spoil:
    def run(self, model, report):
        weights = max(model.graph.parameters, key=lambda value: value.tensor.size)
        weights.tensor = Tensor(weights.tensor.numpy() * -3)


def test_a_result_that_fails_verification_does_not_replace_its_source(tmp_path):
    path = Path(shutil.copy(MODEL, tmp_path))
    with pytest.raises(convertor.ConvertorError, match="was left as it was, since the result differs"):
        convertor.convert(path, path, passes=[Spoil()], verify=True)
    assert {each: each.read_bytes() for each in tmp_path.iterdir()} == {path: MODEL.read_bytes()}


def test_a_verified_result_replaces_its_source_with_its_external_data(tmp_path):
    path = Path(shutil.copy(MODEL, tmp_path / "m.onnx"))
    assert convertor.convert(path, path, external_data=True, verify=True).comparison
    assert sorted(each.name for each in tmp_path.iterdir()) == ["m.onnx", "m.onnx.data"]
    assert_gives_recorded_answers(path, MODEL)


def test_the_external_data_of_the_source_is_not_overwritten(cli):
    cli(MODEL, "e.onnx", "--external-data")
    shutil.copy("e.onnx", "kept.onnx")
    status, _, err = cli("kept.onnx", "e.onnx", "--dtype", "float64", "--external-data")
    assert (status, "would overwrite e.onnx.data" in err) == (1, True)
    assert_gives_recorded_answers("kept.onnx", MODEL)


def test_a_report_from_a_lossy_conversion_excuses_nothing_in_the_next(tmp_path):
    report = convertor.convert(MODEL, tmp_path / "half.onnx", dtype="float16")
    convertor.convert(MODEL, tmp_path / "spoilt.onnx", passes=[Spoil()])
    assert report.lossy
    assert not convertor.compare(MODEL, tmp_path / "spoilt.onnx", report=report)
    report.lossy = True
    with pytest.raises(convertor.ConvertorError, match="differs"):
        convertor.convert(MODEL, tmp_path / "out.onnx", passes=[Spoil()], verify=True, report=report)


def test_softmax_leaves_the_state_of_a_stream_alone(cli):
    cli(CNTK / "seq_char_lstm.model", "stream.onnx", "--stateful")
    assert cli("stream.onnx", "out.onnx", "--softmax").status == 0
    assert operators_in("out.onnx").count("Softmax") == 1


def test_ids_may_be_asked_for_by_the_old_name(cli):
    (name,) = (value.name for value in convertor.load(CNTK / "seq_char_lstm.model").graph.inputs)
    assert cli(CNTK / "seq_char_lstm.model", "out.onnx", f"--sparse-as-ids={name}", "--rename", f"{name}=q").status == 0
    assert run_onnx("out.onnx", {"q": np.zeros((2, 3), np.int64)})["scores"].shape[:2] == (2, 3)


def test_empty_options_change_nothing(tmp_path):
    convertor.convert(MODEL, tmp_path / "same.dnn", outputs=[], passes=[], svd=[], rename=None, softmax=None)
    assert (tmp_path / "same.dnn").read_bytes() == MODEL.read_bytes()


def test_a_mistyped_keyword_gets_a_near_one(tmp_path):
    with pytest.raises(TypeError, match="no option 'dim' here; did you mean 'dims'"):
        convertor.convert(MODEL, tmp_path / "out.onnx", dim={"batch": 1})


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("w.safetensors --softmax", 1, "holds no graph"),
        ("out.dnn --dim batch=1", 1, "cannot fix the batch size"),
        ("folder/ -t onnx", 1, "names a folder"),
        ("out.onnx --dim batch=1 --dim batch=2", 2, "twice for 'batch'"),
        ("out.onnx -j 2", 2, "only to a folder"),
        ("out.onnx --atol 1", 2, "--atol applies only with --verify"),
        ("out.onnx --rtol 1", 2, "only with --verify"),
        ("out.onnx --svd 0.5 --svd-size 0.5", 2, "each choose the ranks"),
    ],
)
def test_a_flag_that_cannot_apply_is_refused(words, status, message, cli, tmp_path):
    outcome = cli(MODEL, *words.split())
    assert (outcome.status, message in outcome.err, list(tmp_path.iterdir())) == (status, True, [])


def test_a_refusal_is_json_too(cli):
    assert "no node 'scors'" in json.loads(cli(MODEL, "out.onnx", "--outputs", "scors", "--json").out)["reason"]
