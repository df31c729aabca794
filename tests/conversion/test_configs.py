"""--config in each command, and the flags that override it."""

import json
import shutil

import numpy as np
import pytest

import convertor
from data.helpers import ANSWERS, DATA, echo, written
from support import Net

CONFIG = ("--config", "project/tagger.cntk")
TAGGER = "project/tagger.model"
COUNT = "6 errors in 273 samples"
IMAGES = """Test=[action=test;reader=[readerType=ImageReader;file=$undefined$/map.txt;labels=[labelDim=5]
    x=[width=8;height=8;channels=3;sideRatio=1;meanFile=project/mean.xml]]]"""


@pytest.fixture(autouse=True)
def project(tmp_path):
    shutil.copytree(DATA, tmp_path / "project")


def test_run_verify_and_compare_take_the_test_data(cli):
    assert cli("run", TAGGER, *CONFIG).out.startswith(f"scores: {COUNT}")
    assert json.loads(cli("run", TAGGER, "out.npz", *CONFIG, "--json").out)["accuracy"]["errors"] == 6
    assert np.load("out.npz")["scores"].shape[::2] == (40, 6)
    assert cli(TAGGER, "t.onnx", "--verify", "--rename", "words=w", *CONFIG).out.count(COUNT) == 2
    assert cli("compare", TAGGER, "t.onnx", *CONFIG).out.count(COUNT) == 2


@pytest.mark.parametrize("flag", ["--calibrate", "--tune"])
def test_calibrating_and_tuning_take_the_training_data(cli, tmp_path, flag):
    if flag == "--tune":
        pytest.importorskip("torch")
    written(tmp_path, "0 |words 20:1 |tags 0:1\n", "project/train.ctf")
    options = (TAGGER, "a.model", "--svd", "0.3", "--svd-align", "1", *CONFIG, *["--epochs", "1"] * (flag == "--tune"))
    assert "train.ctf: line 1: stream 'words'" in cli(*options, flag).err
    assert cli(*options, flag, "project/test.ctf").status == 0


def test_batches_take_either(cli):
    def sequences(*data, **options):
        return sum(len(each.labels) for each in convertor.batches(TAGGER, *data, **options))

    assert sequences(config=CONFIG[1]) == 40
    assert sequences(config=CONFIG[1], training=True) == sequences("project/train.ctf", labels="tags") != 40


def test_flags_override_the_config(cli, tmp_path):
    lines = (DATA / "test.ctf").read_text().splitlines()
    written(tmp_path, "\n".join(line.replace("|tags", "|other") for line in lines), "new.ctf")
    gone = ("--set", "dataDir=gone")
    assert COUNT in cli("run", TAGGER, "project/test.ctf", *CONFIG, *gone).out
    assert COUNT in cli("run", TAGGER, *CONFIG, "--labels", "tags").out
    assert COUNT in cli("run", TAGGER, "new.ctf", *CONFIG, "--labels", "other").out
    unlabelled = cli("run", TAGGER, "new.ctf", *CONFIG, "--label-names", "project/tags.txt")
    assert unlabelled.out.startswith("0: other origin")
    assert "no errors are counted" in unlabelled.err
    assert cli("run", TAGGER, *CONFIG, "--labels=").out.startswith("0: 0 1")


def two_label_streams(folder):
    written(folder, "|x 1 2 |a 0 1 |b 1 0 |c 0 0 1\n", "a.ctf")
    streams = "x=[dim=2];a=[dim=2];b=[dim=2];c=[dim=3]"
    return written(folder, f"Test=[action=test;reader=[file=a.ctf;input=[{streams}]]]", "a.cntk")


def test_the_labels_are_those_that_the_model_was_trained_on(tmp_path):
    config, net = two_label_streams(tmp_path), Net()
    scores = net.add("Pass", net.input("X", 2), name="z")
    model = net.model(scores)
    with pytest.raises(convertor.ConvertorError, match="not clear which stream has the labels: 'a', 'b'"):
        convertor.run(model, config=config)
    assert convertor.run(model, config=config, labels="a").accuracy.errors == 0
    model.graph.outputs.append(net.add("SquareError", net.input("b", 2), scores, name="loss"))
    assert convertor.run(model, config=config, outputs="z").accuracy.errors == 1


def test_image_input_needs_the_settings_but_not_the_images(cli, tmp_path):
    pytest.importorskip("PIL")
    pytest.importorskip("onnxruntime")
    net = Net()
    convertor.save(net.model(net.add("Pass", net.input("x", 3, 8, 8), name="y")), "m.dnn")
    assert cli("m.dnn", "m.onnx", "--image-input", "--config", written(tmp_path, IMAGES, "a.cntk")).status == 0
    np.testing.assert_allclose(convertor.evaluate("m.onnx", "project/map.txt")["y"], ANSWERS["pictures/1"], atol=1.01)
    found = convertor.run("m.dnn", "project/pictures", config="a.cntk", keep_outputs=True).outputs["y"]
    np.testing.assert_allclose(found, ANSWERS["pictures/1"], atol=1e-4)


def test_pytorch_gets_the_dropout_rate(cli, tmp_path):
    net = Net()
    convertor.save(net.model(net.add("Dropout", net.input("x", 3), name="y")), "m.dnn")
    settings = (*CONFIG, "--set", "Train=[SGD=[dropoutRate=0*2:0.25]]")
    assert cli("m.dnn", "a.py", *settings).status == cli("m.dnn", "b.py", *settings, "--dropout", "0.5").status == 0
    assert "nn.Dropout(0.25)" in (tmp_path / "a.py").read_text()
    assert "nn.Dropout(0.5)" in (tmp_path / "b.py").read_text()


def test_inspect_says_what_a_config_supplies(cli):
    described = json.loads(cli("inspect", CONFIG[1], "--set", "numTags=7", "--json").out)
    assert described["test"]["files"][0]["streams"][1] == {"name": "labels", "in_file": "tags", "size": 7}
    assert described["train"]["files"][0]["path"].endswith("train.ctf")
    assert described["dropout_rate"] == 0


def test_a_folder_conversion_skips_configs(cli, tmp_path):
    assert cli("project", "out", "-t", "onnx").status == 0
    assert [each.name for each in (tmp_path / "out").iterdir()] == ["tagger.onnx"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("run", TAGGER, *CONFIG, "--set", "dataDir=gone"), "line 24: file = $dataDir$/test.ctf: there is no file"),
        (("run", TAGGER, *CONFIG, "--set", "dataDir"), "it is not NAME=VALUE"),
        (("run", TAGGER, *CONFIG, "--set", "frameMode=true"), "frameMode = true is not supported"),
        (("run", TAGGER, "a", "--data", "b", *CONFIG), "reads 1 data file, not 2"),
        (("run", TAGGER, "project/test.ctf", "--set", "a=b"), "--set applies only with --config"),
        (("run", TAGGER, "--config", "gone.cntk"), "cannot read gone.cntk"),
        (("run", TAGGER, "--config", TAGGER), "no known config format"),
        ((TAGGER, "t.onnx", *CONFIG), "--config does not apply here"),
        ((TAGGER, "t.onnx", *CONFIG, "--image-input"), "reads no images"),
        ((TAGGER, "t.onnx", "--svd", "0.5", "--calibrate"), "--calibrate needs a data file, or a --config"),
        ((TAGGER, "t.onnx", "--dropout", "0.5"), "--dropout does not apply here"),
    ],
)
def test_mistakes(cli, tmp_path, arguments, message):
    status, _, error = cli(*arguments)
    assert status != 0
    assert message in " ".join(error.split())
    assert not (tmp_path / "t.onnx").exists()


def test_a_plugin_may_supply_another_syntax(cli, install_plugin, tmp_path):
    source = """
import json, convertor

class JsonConfig:
    def __init__(self, source):
        self.path = json.loads(source.path.read_text())["test"]

    def data(self, *, training, overridden=()):
        return convertor.ConfigData(convertor.DataJob([self.path], labels="b"), origin="the key test")

@convertor.hookimpl
def register_config_formats(register):
    register(convertor.ConfigFormat("json", sniff=lambda head: head.startswith(b"{"), reader=JsonConfig))
"""
    install_plugin("json_config", source)
    two_label_streams(tmp_path)
    config = written(tmp_path, '{"test": "a.ctf"}', "a.json")
    assert convertor.run(echo(2), config=config).accuracy.errors == 1


def test_the_data_that_a_config_names_is_never_replaced(cli, tmp_path):
    data = tmp_path / "project/test.ctf"
    assert "which the conversion reads" in cli(TAGGER, data, "-t", "onnx", "--verify", "--force", *CONFIG).err
    options = {"config": CONFIG[1], "force": True}
    with pytest.raises(convertor.ConvertorError, match="which the conversion reads"):
        convertor.save(convertor.load(TAGGER), data, format="onnx", verify=True, **options)
    (link := tmp_path / "out.npz").hardlink_to(data)
    with pytest.raises(convertor.ConvertorError, match="which the conversion reads"):
        convertor.run(TAGGER, target=link, **options)
    assert data.read_bytes() == (DATA / "test.ctf").read_bytes()
