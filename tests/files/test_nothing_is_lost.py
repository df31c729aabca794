import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import convertor
from support import CNTK, assert_gives_recorded_answers

MODEL = CNTK / "digits_cnn.dnn"
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX limits and permissions")

# Writes a little of a model and of its companion, then stops in the way that STOP says.
STOPPING_WRITER = """
import os, convertor

def write(model, target):
    for file in (target.file, target.companion("old.stop.data")):
        file.write(b"half")
        file.flush()
    STOP

@convertor.hookimpl
def register_formats(register):
    register(convertor.Format("stop", suffixes=(".stop",), writer=write))
"""


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def old_files(tmp_path):
    for name in ("old.stop", "old.stop.data", "old.onnx", "old.onnx.data"):
        (tmp_path / name).write_bytes(b"precious")
    return contents(tmp_path)


def test_ctrl_c_leaves_the_old_files_and_no_other(cli, install_plugin, old_files, tmp_path):
    install_plugin("interrupted_writer", STOPPING_WRITER.replace("STOP", "raise KeyboardInterrupt"))
    assert cli(MODEL, "old.stop") == (130, "", "error: interrupted\n")
    assert contents(tmp_path) == old_files


def test_a_kill_leaves_the_old_files(install_plugin, old_files, tmp_path):
    install_plugin("killed_writer", STOPPING_WRITER.replace("STOP", "os._exit(9)"))
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run([sys.executable, "-m", "convertor", MODEL, tmp_path / "old.stop"], env=environment)
    assert done.returncode == 9
    assert contents(tmp_path).items() > old_files.items()


@posix_only
@pytest.mark.parametrize("flags", [[], ["--external-data"]])
def test_running_out_of_room_is_one_error_and_leaves_the_old_files(flags, old_files, tmp_path):
    limited = (
        "import resource, runpy; resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500)); runpy.run_module('convertor')"
    )
    done = subprocess.run(
        [sys.executable, "-Bc", limited, MODEL, "old.onnx", *flags], cwd=tmp_path, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (1, "error: cannot write old.onnx: File too large\n")
    assert contents(tmp_path) == old_files


def test_ctrl_c_between_the_renames_still_gives_a_matching_pair(old_files, tmp_path, monkeypatch):
    replace = Path.replace

    def interrupt_once(self, target):
        replace(self, target)
        monkeypatch.undo()
        raise KeyboardInterrupt

    monkeypatch.setattr(Path, "replace", interrupt_once)
    with pytest.raises(KeyboardInterrupt):
        convertor.convert(MODEL, tmp_path / "old.onnx", external_data=True)
    assert_gives_recorded_answers(tmp_path / "old.onnx", MODEL)


def test_a_file_converts_onto_itself(tmp_path):
    path = Path(shutil.copy(MODEL, tmp_path / "mod èle à moi.ONNX"))
    for external in (True, True, False):
        convertor.convert(path, path, external_data=external)
        assert_gives_recorded_answers(path, MODEL)


@posix_only
def test_an_output_has_ordinary_permissions_and_a_link_stays_a_link(tmp_path):
    (tmp_path / "ordinary").touch()
    (tmp_path / "link.onnx").symlink_to("real.onnx")
    convertor.convert(MODEL, tmp_path / "link.onnx")
    assert (tmp_path / "link.onnx").is_symlink()
    assert (tmp_path / "real.onnx").stat().st_mode == (tmp_path / "ordinary").stat().st_mode


def test_the_same_input_gives_the_same_bytes(tmp_path):
    script = """
import sys, convertor
for name in ("seq_attention.model", "seq_bidirectional_stack.model", "resnet.dnn"):
    for ending in ("onnx", "dot", "safetensors") + ("dnn",) * ("attention" not in name):
        convertor.convert(f"{sys.argv[1]}/{name}", f"{name}.{ending}", dtype="float64")
"""
    for seed in "12":
        (tmp_path / seed).mkdir()
        environment = os.environ | {"PYTHONHASHSEED": seed}
        subprocess.run([sys.executable, "-c", script, CNTK], cwd=tmp_path / seed, env=environment, check=True)
    assert contents(tmp_path / "1") == contents(tmp_path / "2")
