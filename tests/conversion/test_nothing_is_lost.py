import os
import shutil
import signal
import subprocess
import sys
import time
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
    return {path.name: path.is_file() and path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def old_files(tmp_path):
    for name in ("old.stop", "old.stop.data", "old.onnx", "old.onnx.data"):
        (tmp_path / name).write_bytes(b"precious")
    return contents(tmp_path)


def test_ctrl_c_leaves_the_old_files_and_no_other(cli, install_plugin, old_files, tmp_path):
    install_plugin("interrupted_writer", STOPPING_WRITER.replace("STOP", "raise KeyboardInterrupt"))
    assert cli(MODEL, "old.stop") == (130, "", "error: interrupted\n")
    assert contents(tmp_path) == old_files


def start(*arguments, **keywords):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-m", "convertor", *arguments]
    return subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True, **keywords)


def finish(process):
    errors = process.communicate(timeout=60)[1]  # This waits for the workers too, since they share the pipe.
    return process.returncode, errors


@posix_only
@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
def test_a_request_to_terminate_acts_as_ctrl_c(name, cli, install_plugin, old_files, tmp_path):
    number = getattr(signal, name)
    before = signal.signal(number, signal.SIG_DFL)
    install_plugin(f"stopped_by_{name}", STOPPING_WRITER.replace("STOP", f"os.kill(os.getpid(), {number})"))
    assert cli(MODEL, "old.stop") == (130, "", "error: interrupted\n")
    assert contents(tmp_path) == old_files
    assert signal.signal(number, before) is signal.SIG_DFL


@posix_only
@pytest.mark.parametrize("whole_group", [False, True])
def test_terminating_a_folder_run_stops_its_workers(whole_group, install_plugin, tmp_path):
    install_plugin("slow_writer", STOPPING_WRITER.replace("STOP", "import time; time.sleep(90)"))
    (tmp_path / "in").mkdir()
    for name in "abc":
        shutil.copy(MODEL, tmp_path / "in" / name)
    process = start("in", "out", "-t", "stop", "-j", "2", cwd=tmp_path, start_new_session=True)
    while len(list(tmp_path.glob("out/*/new/*.data"))) < 2 and process.poll() is None:
        time.sleep(0.02)
    (os.killpg if whole_group else os.kill)(process.pid, signal.SIGTERM)
    assert finish(process) == (130, "error: interrupted\n")
    assert contents(tmp_path / "out") == {}


def test_a_kill_leaves_the_old_files(install_plugin, old_files, tmp_path):
    install_plugin("killed_writer", STOPPING_WRITER.replace("STOP", "os._exit(9)"))
    assert finish(start(MODEL, tmp_path / "old.stop")) == (9, "")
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
        convertor.convert(MODEL, tmp_path / "old.onnx", external_data=True, force=True)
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


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize("arguments", [["formats"], ["formats", "--json"], ["--help"]])
def test_a_full_standard_output_is_an_ordinary_error(arguments, monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    with open("/dev/full", "w") as full:
        status, errors = finish(start(*arguments, stdout=full))
    assert (status, errors) == (1, "error: cannot write to standard output: No space left on device\n")


def test_a_closed_standard_output_is_an_error_only_if_there_is_something_to_print(cli, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", None)
        (status, _, errors), quiet = cli(MODEL, "out.onnx"), cli(MODEL, "out.onnx", "-q")
    assert (status, errors.splitlines()[0]) == (1, "error: cannot write to standard output: it is closed")
    assert quiet.status == 0


def test_a_pipe_that_nobody_reads_needs_no_message():
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "w") as pipe:
        assert finish(start("formats", stdout=pipe)) == (1, "")
