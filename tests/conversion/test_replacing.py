"""Outputs that replace existing files, among them the conversion's own inputs."""

import errno
import itertools
import os
import shutil
import stat
import sys
from pathlib import Path

import pytest

import convertor
from convertor.core import files
from support import CNTK, FIXTURES, assert_gives_recorded_answers, recorded_runs

MODEL = CNTK / "digits_cnn.dnn"
IMAGES = recorded_runs(MODEL)[0].inputs
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX links and permissions")


def contents(folder):
    return {path.name: path.is_file() and path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def pair(tmp_path):
    """e.onnx, with its weights in e.onnx.data."""
    convertor.convert(MODEL, tmp_path / "e.onnx", external_data=True)
    return tmp_path / "e.onnx"


class Negate:
    """A pass that makes --verify fail."""

    def run(self, model, report):
        weight = max(model.graph.parameters, key=lambda value: value.tensor.size)
        weight.tensor = convertor.ir.Tensor(-weight.tensor.numpy())


def test_the_data_of_the_source_is_never_the_target(pair, cli, tmp_path):
    before = contents(tmp_path)
    status, _, errors = cli("e.onnx", "e.onnx.data", "-t", "onnx")
    assert (status, "would overwrite e.onnx.data" in errors, contents(tmp_path)) == (1, True, before)


def test_a_companion_never_replaces_the_source(cli, tmp_path):
    shutil.copy(MODEL, "m.onnx.data")
    assert cli("m.onnx.data", "m.onnx", "--external-data").status == 1
    assert contents(tmp_path) == {"m.onnx.data": MODEL.read_bytes()}


def test_converting_in_place_spares_the_other_inputs(pair, cli, tmp_path):
    convertor.convert(MODEL, "e.onnx")
    shutil.copy("e.onnx", "e.onnx.data")
    Path("ratios").write_text(".* 0.5")
    before = contents(tmp_path)
    assert "would overwrite" in cli("e.onnx", "e.onnx", "--external-data", "--weights", "e.onnx.data").err
    assert "would overwrite" in cli(MODEL, "ratios", "-t", "onnx", "--svd-config", "ratios").err
    assert contents(tmp_path) == before


def test_a_source_under_another_name_survives_a_failed_verification(tmp_path):
    """A hard link is a second name for a file, as another letter case is on macOS and Windows."""
    source = Path(shutil.copy(MODEL, tmp_path / "source.dnn"))
    (tmp_path / "other.dnn").hardlink_to(source)
    with pytest.raises(convertor.ConvertorError, match="was left as it was"):
        convertor.convert(source, tmp_path / "other.dnn", passes=[Negate()], verify=True)
    assert contents(tmp_path) == dict.fromkeys(("source.dnn", "other.dnn"), MODEL.read_bytes())


@posix_only
@pytest.mark.parametrize("verify", [False, True])
def test_the_mode_is_kept_and_a_new_companion_gets_it_too(verify, tmp_path):
    convertor.convert(MODEL, path := tmp_path / "private.onnx")
    path.chmod(0o600)
    convertor.convert(path, path, external_data=True, verify=verify)
    assert [stat.S_IMODE(each.stat().st_mode) for each in tmp_path.iterdir()] == [0o600, 0o600]
    assert_gives_recorded_answers(path, MODEL)


@posix_only
def test_a_companion_that_is_a_link_stays_a_link(pair, tmp_path):
    (tmp_path / "store").mkdir()
    (data := tmp_path / "e.onnx.data").rename(tmp_path / "store/weights")
    data.symlink_to("store/weights")
    convertor.convert(pair, pair, external_data=True, dtype="float16", keep_io_types=True)
    assert (data.is_symlink(), list(contents(tmp_path / "store"))) == (True, ["weights"])
    assert_gives_recorded_answers(pair, MODEL, tolerance=1e-2)


def test_after_any_rename_the_files_belong_together_or_do_not_load(pair, tmp_path, monkeypatch):
    """Between two renames, the folder holds what a kill at that moment would leave."""
    replace, old, moments = Path.replace, contents(tmp_path), []

    def replace_and_look(self, target):
        replace(self, target)
        found = {name: content for name, content in contents(tmp_path).items() if content}
        aside = {path.name: path.read_bytes() for path in tmp_path.glob("*/old/*")}
        try:
            convertor.load(pair)
        except convertor.ConvertorError as error:
            assert found | aside == old
            moments.append(str(error))
        else:
            moments.append(found)

    monkeypatch.setattr(Path, "replace", replace_and_look)
    convertor.convert(pair, pair, external_data=True, dtype="float64")
    assert [each for each in moments if isinstance(each, dict)] == [contents(tmp_path)]
    assert "was killed" in moments[-2]
    assert "To get the old model back" in moments[-2]


@pytest.mark.parametrize("failing", range(5))
def test_a_rename_that_fails_brings_the_old_files_back(failing, pair, tmp_path, monkeypatch):
    replace, calls, before = Path.replace, itertools.count(), contents(tmp_path)

    def fail_once(self, target):
        if next(calls) == failing:
            raise PermissionError(errno.EACCES, "another program has the file open")
        replace(self, target)

    monkeypatch.setattr(Path, "replace", fail_once)
    with pytest.raises(convertor.ConvertorError, match=r"cannot write .* another program"):
        convertor.convert(pair, pair, external_data=True, dtype="float64")
    assert contents(tmp_path) == before


def locked_files():
    """The files that Windows would not let anyone rename or delete: those that are open or mapped."""
    return Path("/proc/self/maps").read_text() + " ".join(map(os.path.realpath, Path("/proc/self/fd").iterdir()))


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("passes", [[], [Negate()]])
@pytest.mark.parametrize(("target", "data"), [("e.onnx", None), ("other.onnx", None), ("other.onnx", IMAGES)])
def test_no_file_is_locked_when_it_is_moved_or_afterwards(target, data, passes, pair, tmp_path, monkeypatch):
    replace, remove = Path.replace, shutil.rmtree

    def unlocked(*paths):
        assert not [path for path in paths if str(path) in locked_files()]
        return paths

    monkeypatch.setattr(files, "SMALLEST_MAPPED", 1)
    monkeypatch.setattr(Path, "replace", lambda *paths: replace(*unlocked(*paths)))
    monkeypatch.setattr(shutil, "rmtree", lambda path, **keywords: remove(*unlocked(path), **keywords))
    try:
        convertor.convert(pair, tmp_path / target, external_data=True, verify=True, data=data, passes=passes)
    except convertor.ConvertorError as error:
        assert (bool(passes), "differs" in error.message) == (True, True)
        unlocked(tmp_path)
    unlocked(tmp_path)


def test_windows_reports_a_closed_pipe_as_an_invalid_argument(cli, monkeypatch):
    def write(text):
        raise OSError(errno.EINVAL, "Invalid argument")

    monkeypatch.setattr(sys.stdout, "write", write)
    assert cli("formats") == (1, "", "")


@pytest.mark.parametrize(
    "words",
    [
        (MODEL, "digits.prototxt"),
        ("digits.prototxt", "digits.prototxt", "--weights", "digits.caffemodel", "--force"),
        ("digits.prototxt", "digits.caffemodel", "--weights", "digits.caffemodel", "--force"),
    ],
)
def test_half_of_a_caffe_model_is_not_replaced(cli, tmp_path, words):
    shutil.copytree(FIXTURES / "caffe", tmp_path, dirs_exist_ok=True)
    before = contents(tmp_path)
    status, _, errors = cli(*words, "-t", "onnx")
    assert (status, "choose another name" in errors, contents(tmp_path)) == (1, True, before)
