"""Runtimes live in a child process, and a format may bring its own."""

import os
import select
import shutil
import signal
import subprocess
import sys
import tempfile

import numpy as np
import pytest

import convertor
from support import CNTK, Net

PLUGIN = """
import os, sys, time
import convertor

def write(model, target):
    convertor.save(model, target.path.with_name("copy.dnn"))
    target.file.write(b"written")

def load(path):
    print("a talkative runtime")
    return lambda inputs: list(convertor.evaluate(path.with_name("copy.dnn"), inputs).values())

def load_wrong(path):
    return lambda inputs: [2 * each for each in load(path)(inputs)]

def crash(path):
    return lambda inputs: os.abort()

def refuse(path):
    raise convertor.ConvertorError("the engine is missing", "install it")

def hang(path):
    with open(path.with_name("alive"), "w") as pipe:
        print("started", file=pipe, flush=True)
        time.sleep(600)

def write_scores(model, target):
    model.graph.outputs = model.graph.outputs[0].producer.operands
    convertor.ir.prune(model.graph)
    model.graph.outputs[0].name = "scores"
    convertor.save(model, target.path.with_name("copy.dnn"))
    target.file.write(target.path.with_name("copy.dnn").read_bytes())

def read_scores(source):
    return convertor.load(source.path, format="cntk-v1")

@convertor.hookimpl
def register_formats(register):
    runners = dict(right="engines:load", local=lambda path: load(path), wrong=load_wrong)
    for name, runner in (runners | dict(crash=crash, refuse=refuse, hang=hang)).items():
        register(convertor.Format(name, writer=write, runner=runner, dialect="cntk"))
    for name, drops in dict(declared=True, careless=False).items():
        register(convertor.Format(name, writer=write_scores, reader=read_scores, dialect="cntk", drops_softmax=drops))
"""
SCRIPT_START = """
import signal
import convertor

signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell makes its background jobs ignore SIGINT.
print("once")
"""
MODEL = CNTK / "mlp.model"


@pytest.fixture(autouse=True)
def engines(install_plugin):
    install_plugin("engines", PLUGIN)
    yield
    sys.modules.pop("engines", None)


@pytest.mark.parametrize("format", ["right", "local"])
def test_a_file_without_a_reader_is_run_by_its_runner(cli, format):
    status, out, err = cli(MODEL, "out", "-t", format, "--verify")
    assert (status, "verified (3 runs)" in out) == (0, True), err


@pytest.mark.parametrize(
    ("format", "message"),
    [
        ("wrong", "differs from its source, first at"),
        ("crash", "could not be verified: the runner of the format crash crashed as it tried to run the model"),
        ("refuse", "could not be verified: the engine is missing\nhint: install it"),
    ],
)
def test_whatever_a_runner_does_is_reported(cli, format, message):
    status, _, err = cli(MODEL, "out", "-t", format, "--verify")
    assert (status, message in err) == (1, True), err
    assert cli(MODEL, "out.onnx", "--verify").status == 0


def test_a_folder_run_survives_crashes(cli, tmp_path):
    (tmp_path / "in").mkdir()
    for name in "ab":
        shutil.copy(MODEL, tmp_path / "in" / f"{name}.model")
    status, out, _ = cli("in", "out", "-t", "crash", "--verify", "-j", "1", "--json")
    assert (status, out.count("crashed as it tried to run")) == (1, 2)


def test_only_a_format_that_declares_it_may_drop_a_softmax(tmp_path):
    net = Net()
    scores = net.add("Times", net.parameter("W", np.arange(12).reshape(4, 3) / 9), net.input("x", 4))
    model = net.model(net.add("Softmax", scores, name="y"))
    assert convertor.save(model, tmp_path / "out", format="declared", verify=True).comparison
    with pytest.raises(convertor.ConvertorError, match="differs from its source"):
        convertor.save(model, tmp_path / "out", format="careless", verify=True)


def test_running_needs_no_temporary_files(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    report = convertor.convert(CNTK / "resnet.model", tmp_path / "m.onnx", verify=True)
    assert (report.warnings, report.comparison.inner_values > 0) == ([], True)


def script(tmp_path, call):
    """A script without a `__main__` guard."""
    (tmp_path / "script.py").write_text(f"{SCRIPT_START}convertor.convert({str(MODEL)!r}, {call})")
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.Popen([sys.executable, "-X", "dev", "script.py"], cwd=tmp_path, env=environment, **pipes)


def test_a_script_needs_no_guard_and_ends_quietly(tmp_path):
    process = script(tmp_path, "'m.onnx', verify=True")
    assert (process.communicate()[0].split(), process.returncode) == ([b"once"], 0)


def test_a_thread_may_verify_after_the_main_thread_has_ended(tmp_path):
    work = f"threading.main_thread().join() or print(convertor.compare({str(MODEL)!r}, 'm.onnx').agrees)"
    process = script(
        tmp_path, f"'m.onnx', verify=True)\nimport threading\nthreading.Thread(target=lambda: {work}).start("
    )
    assert process.communicate()[0].split() == [b"once", b"True"]


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
@pytest.mark.parametrize("name", ["SIGKILL", "SIGINT"])
def test_the_child_dies_with_its_parent(tmp_path, name):
    os.mkfifo(tmp_path / "alive")
    with script(tmp_path, "'out', target_format='hang', verify=True") as process, (tmp_path / "alive").open() as pipe:
        assert pipe.readline() == "started\n"
        process.send_signal(getattr(signal, name))
        assert select.select([pipe], [], [], 120)[0], "the child is still alive"
        assert pipe.read() == ""  # The pipe ends when the child does.
        process.communicate()
