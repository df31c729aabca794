"""Runs the code and the commands of docs/plugins.md."""

import re
import shlex
import sys

import numpy as np
import pytest

import convertor
from support import ROOT, UNANSWERED, assert_gives_recorded_answers, operators_in

PAGE = (ROOT / "docs" / "plugins.md").read_text(encoding="utf-8")
FILES = dict(re.findall(r"^```(?:python|toml)\n# (\S+)\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE))
FORMAT, PASS, OPERATOR, RUNTIME = re.findall(r"^```sh\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE)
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


def test_the_format_and_the_pass(cli, install, tmp_path):
    for name in ("layers_plugin", "leaky_plugin"):
        install(name, FILES[f"{name}.py"])
    (tmp_path / "layers.json").write_text('{"layers": [{"weights": [[1, 2]], "bias": [0, 1]}]}')
    run(cli, FORMAT + PASS)
    x = np.float32([[3], [-2]])
    for name in ("net.onnx", "net.cntkmodel"):
        assert convertor.evaluate(name, x)["y"].tolist() == [[3, 7], [0, 0]]
    np.testing.assert_allclose(convertor.evaluate("leaky.onnx", x)["y"], [[3, 7], [-0.2, -0.3]], 1e-6)
    (tmp_path / "layers.json").write_text('{"layers": [{"weights"')
    assert "layers.json: the list of layers is damaged" in cli("layers.json", "net.onnx").err


def test_the_operator(cli, install):
    install("page_operator", FILES["scaled_tanh_plugin.py"])
    run(cli, OPERATOR)
    assert_gives_recorded_answers("squashed.onnx", USER_FUNCTION)
    assert cli(USER_FUNCTION, "out.dnn", "-t", "cntk-v1").status == 1
    assert cli("squashed.onnx", "out.dnn", "-t", "cntk-v1", "--verify").status == 0


def test_the_runtime(cli, install):
    install("page_runtime", FILES["reference_plugin.py"])
    run(cli, RUNTIME)
    assert convertor.load("fitted.onnx").opsets == {"": 14}
    assert "Softplus" not in operators_in("fitted.onnx")
    assert "in ONNX's evaluator 1." in cli("compare", "fitted.onnx", "fitted.onnx", "--runtime", "reference").out
    assert re.search(r"reference +opset 14 +runs 1", cli("formats").out)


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
