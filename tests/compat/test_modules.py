"""The package `cntk`: how it is installed, and how what it lacks fails."""

import subprocess
import sys
from importlib.util import find_spec
from types import ModuleType

import numpy as np
import pytest

from convertor import ConvertorError
from convertor.compat import UnsupportedError, install
from support import FIXTURES

LETTERS = FIXTURES / "compat" / "letters.model"


def run(*arguments, cwd):
    command = [sys.executable, "-m", "convertor.compat", *arguments]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True)


def test_a_script_gets_its_arguments_its_folder_and_its_exit_status(tmp_path):
    (tmp_path / "app").mkdir()
    (tmp_path / "app" / "beside.py").write_text("from cntk.ops.functions import load_model")
    script = "import sys, beside\nprint(__name__, beside.load_model(sys.argv[1]).shape)\nsys.exit(3)"
    (tmp_path / "app" / "score.py").write_text(script)
    done = run("app/score.py", str(LETTERS), cwd=tmp_path)
    assert (done.returncode, done.stdout, done.stderr) == (3, "__main__ (3,)\n", "")


def test_a_missing_script_is_named(tmp_path):
    done = run("absent.py", cwd=tmp_path)
    assert (done.returncode, done.stderr) == (1, "error: cannot read absent.py: there is no such file\n")


def test_importing_the_layer_installs_nothing():
    assert "cntk" not in sys.modules


def test_installing_twice_keeps_the_package(C):
    install()
    assert sys.modules["cntk"] is C
    assert find_spec("cntk").origin == "convertor.compat"


def test_a_real_cntk_is_not_displaced(monkeypatch):
    monkeypatch.setitem(sys.modules, "cntk", real := ModuleType("cntk"))
    with pytest.raises(ConvertorError, match="before `import cntk`"):
        install()
    assert sys.modules["cntk"] is real


@pytest.mark.parametrize(
    "code",
    [
        "from cntk import Trainer; Trainer(model, None, [])",
        "from cntk.learners import sgd, UnitType; sgd(model.parameters, UnitType.minibatch)",
        "from cntk.layers import *; LSTM(3)",
        "C.layers.Dense(2)(model).eval([x])",
        "C.layers.Dense(2)(model).parameters[0].value",
        "C.layers.Dense(2)(C.placeholder())",
        "from cntk.ops.functions import UserFunction\nclass Mine(UserFunction): pass\nMine([])",
        "model.grad({})",
        "C.dropout(model, 0.5).forward(x, keep_for_backward=model.outputs)",
        "C.io.MinibatchSource([], truncation_length=5)",
        "C.io.transforms.color(brightness_radius=0.2)",
        "model.eval(([x[:1]], [True])); model.eval(([x], [False]))",
        "total = C.sequence.reduce_sum(model); total.eval([x]); total.eval(([x], [False]))",
    ],
)
def test_what_is_lacking_points_to_pytorch(C, code):
    with pytest.raises(UnsupportedError, match=r"(?s)is not supported.*PyTorch"):
        exec(code, {"C": C, "model": C.load_model(LETTERS), "x": np.ones((2, 3), np.float32)})


@pytest.mark.parametrize("code", ["C.contrib.deeprl", "C.load_model(LETTERS).nothing", "C.input_variable(1).nothing"])
def test_an_unknown_name_points_to_pytorch(C, code):
    with pytest.raises(AttributeError, match="PyTorch"):
        eval(code)
