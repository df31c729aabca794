"""Runs the code and the commands of docs/plugins.md."""

import dataclasses
import re
import shlex
import sys

import numpy as np
import pytest

import convertor
from support import ROOT, UNANSWERED, assert_gives_recorded_answers

EXAMPLE = ROOT / "examples" / "npz-plugin"
PAGE = (ROOT / "docs" / "plugins.md").read_text(encoding="utf-8")
FILES = dict(re.findall(r"^```(?:python|toml)\n# (\S+)\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE))
FORMAT, PASS, OPERATOR = re.findall(r"^```sh\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE)
USER_FUNCTION = UNANSWERED / "user_function.model"


@pytest.fixture
def install(install_plugin):
    names = []

    def install(name, source):
        names.append(name)
        install_plugin(name, source)

    yield install
    for name in names:
        sys.modules.pop(name, None)


def run(cli, commands):
    for line in commands.splitlines():
        status, _, err = cli(*(ROOT / word if word.startswith("fixtures/") else word for word in shlex.split(line)[1:]))
        assert status == 0, err


def test_the_page_shows_the_files_of_the_example():
    paths = [*EXAMPLE.glob("*.toml"), *EXAMPLE.glob("*/*.py")]
    files = {path.relative_to(EXAMPLE).as_posix(): path.read_text(encoding="utf-8") for path in paths}
    assert {name: FILES.get(name) for name in files} == files


def test_the_format(cli, install, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLE)
    install("npz_entry_point", "from convertor_npz import register_formats")
    run(cli, FORMAT)
    assert_gives_recorded_answers("out.onnx", ROOT / "fixtures/cntk/mlp.model")


def test_the_pass(cli, install):
    install("zeroing_plugin", FILES["zeroing_plugin.py"])
    run(cli, PASS)
    arrays = [value.tensor.numpy() for value in convertor.load("zeroed.onnx").graph.parameters]
    weights = np.concatenate([array.ravel() for array in arrays if array.ndim > 1])
    assert 0 < np.count_nonzero(weights) < weights.size
    assert np.abs(weights[weights != 0]).min() >= 0.1


def test_the_operator(cli, install):
    install("page_operator", FILES["scaled_tanh_plugin.py"])
    run(cli, OPERATOR)
    assert_gives_recorded_answers("squashed.onnx", USER_FUNCTION)
    assert cli(USER_FUNCTION, "out.dnn").status == 1
    assert cli("squashed.onnx", "out.dnn", "--verify").status == 0


def test_verify_catches_a_wrong_lowering(cli, install):
    install("page_operator", FILES["scaled_tanh_plugin.py"].replace("b.Tanh", "b.Sigmoid"))
    status, _, err = cli(USER_FUNCTION, "out.onnx", "--verify")
    assert status == 1
    assert "squashed" in err


def test_the_public_members_of_a_lowering_work(cli, install):
    body = """assert (x.type.batch, x.shape, x.dtype, x.lead, x.constant) == (True, (4,), "float32", 1, None)
        halves = b.node("Split", *b.broadcast(x), outputs=2, num_outputs=2, axis=-1)
        one = b.cast(b.Equal(x, x), x.dtype)
        return b.Mul(b.Tanh(b.Concat(*halves, axis=x.lead)), b.Mul(one, op.scale))"""
    install("page_operator", FILES["scaled_tanh_plugin.py"].replace("return b.Mul(b.Tanh(x), op.scale)", body))
    run(cli, OPERATOR)
    assert_gives_recorded_answers("squashed.onnx", USER_FUNCTION)


@pytest.mark.parametrize("cls", [convertor.Format, convertor.Source, convertor.Target])
def test_the_reference_has_every_field(cls):
    section = PAGE.split(f"### {cls.__name__}\n")[1].split("###")[0]
    assert set(re.findall(r"^\| `(\w+)`", section, re.MULTILINE)) == {field.name for field in dataclasses.fields(cls)}
