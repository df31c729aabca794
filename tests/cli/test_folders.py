import json
import os
import shutil
from pathlib import Path

import pytest

from support import CNTK, UNANSWERED, assert_gives_recorded_answers

MODELS = {
    "exp 1/cntkSpeech.dnn.12": ("mlp.dnn", "exp 1/cntkSpeech.dnn.12.onnx"),
    "exp 1/no ending": ("digits_cnn.model", "exp 1/no ending.onnx"),
    "réseau.MODEL": ("checkpoint.model", "réseau.onnx"),
    "twin.dnn": ("resnet.dnn", "twin.dnn.onnx"),
    "Twin.model": ("seq_lstm.model", "Twin.model.onnx"),
    "twin.dnn.model": ("unary.model", "twin.dnn_2.onnx"),
}


@pytest.fixture
def models(tmp_path):
    folder = tmp_path / "in"
    (folder / "exp 1").mkdir(parents=True)
    for name, (fixture, _) in MODELS.items():
        shutil.copy(CNTK / fixture, folder / name)
    shutil.copy(CNTK / "checkpoint.model.ckp", folder / "réseau.MODEL.ckp")
    (folder / "réseau.cntk").write_text("command = train\nmodelPath = out\n")
    return folder


def files_in(folder):
    return {path.relative_to(folder).as_posix() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.parametrize("jobs", [1, 2])
def test_the_tree_is_mirrored_with_a_name_for_each_model(jobs, models, cli):
    status, out, err = cli("in", "out", "-t", "onnx", "-j", jobs, "--verify")
    assert (status, err, out.splitlines()[-1]) == (0, "", "6 converted, 2 skipped, 0 failed")
    assert out.count(", verified") == 6
    assert files_in("out") == {target for _, target in MODELS.values()}
    for fixture, target in MODELS.values():
        assert_gives_recorded_answers(Path("out", target), CNTK / fixture)


def test_a_failure_stops_nothing_else(models, cli):
    (models / "a-cut.dnn").write_bytes((CNTK / "mlp.dnn").read_bytes()[:900])
    shutil.copy(UNANSWERED / "unsupported.model", models / "assign.model")
    status, out, err = cli("in", "out", "-t", "onnx", "--json")
    result = {key: {Path(each["source"]).name: each for each in items} for key, items in json.loads(out).items()}
    assert (status, err.count("error:"), len(result["converted"])) == (1, 2, 6)
    assert "truncated" in result["failed"]["a-cut.dnn"]["reason"]
    assert "Assign" in result["failed"]["assign.model"]["reason"]
    assert "trainer state" in result["skipped"]["réseau.MODEL.ckp"]["reason"]


def test_git_lfs_pointers_fail_where_they_may_be_models(models, cli):
    for name in ("a.model", "speech.dnn.3", "final", "model.bin", "Cntk.Core-2.7.DLL", "libmkl.so.2", "a.model.png"):
        (models / name).write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n")
    status, out, err = cli("in", "out", "-t", "onnx")
    assert (status, out.splitlines()[-1]) == (1, "6 converted, 5 skipped, 4 failed")
    assert err.count("git lfs pull") == 4


@pytest.mark.skipif(os.name != "posix", reason="needs symbolic links")
def test_a_link_to_a_missing_file_fails(models, cli):
    (models / "link.model").symlink_to("not fetched")
    status, _, err = cli("in", "out", "-t", "onnx")
    assert (status, "link to not fetched, which does not exist" in err) == (1, True)


def test_no_line_is_longer_than_a_screen(models, cli):
    (deep := models / ("experiment-" * 3)).mkdir()
    shutil.copy(CNTK / "mlp.dnn", deep / ("epoch-" * 9))
    shutil.copy(UNANSWERED / "unsupported.model", deep / "assign.model")
    (deep / "source.cntk").write_text("modelPath = out")
    _, out, err = cli("in", "out", "-t", "onnx")
    assert max(map(len, (out + err).splitlines())) <= 120
    assert "Assign" in err


def test_options_apply_to_each_model(models, cli):
    converted = json.loads(cli("in", "out", "-t", "onnx", "--dim", "batch=2", "--json").out)["converted"]
    assert [each["inputs"][0]["shape"][0] for each in converted] == [2] * 6


def test_an_output_folder_inside_the_input_is_not_read_again(models, cli):
    for _ in range(2):
        assert cli("in", "in/out", "-t", "onnx").out.endswith("6 converted, 2 skipped, 0 failed\n")


def test_no_output_lands_on_an_input(cli, tmp_path):
    (tmp_path / "in" / "in").mkdir(parents=True)
    shutil.copy(CNTK / "mlp.model", "in/in/net.model")
    shutil.copy(CNTK / "resnet.model", "in/net.onnx")
    assert cli("in", ".", "-t", "onnx").status == 0
    assert Path("in/net.onnx").read_bytes() == (CNTK / "resnet.model").read_bytes()
    assert_gives_recorded_answers("in/net.model.onnx", CNTK / "mlp.model")


def test_a_worker_that_dies_fails_its_model_alone(models, cli, install_plugin):
    source = """
import os, convertor

class Crash:
    def run(self, model, report):
        if model.graph.inputs[0].name == "features" and model.format == "cntk-v1":
            os._exit(1)

@convertor.hookimpl
def register_passes(register):
    register("crash", Crash)
"""
    install_plugin("crashing_pass", source)
    status, out, _ = cli("in", "out", "-t", "onnx", "-j", 2, "--pass", "crash")
    assert (status, out.splitlines()[-1]) == (1, "5 converted, 2 skipped, 1 failed")


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["in", "out"], 2, "needs a format"),
        (["in", "out", "-t", "onnx", "-j", "0"], 2, "from 1 up"),
        (["in", "in", "-t", "onnx"], 1, "is the folder being read"),
        (["in", "in/twin.dnn", "-t", "onnx"], 1, "is a file"),
    ],
)
def test_what_cannot_work_is_refused_at_once(arguments, status, message, models, cli, tmp_path):
    before = files_in(tmp_path)
    outcome = cli(*arguments)
    assert (outcome.status, message in outcome.err, files_in(tmp_path)) == (status, True, before)
