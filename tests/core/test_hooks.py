import onnx
import pytest

from support import CNTK, UNANSWERED, assert_gives_recorded_answers, operators_in

USER_FUNCTION = UNANSWERED / "user_function.model"

OPERATOR = """
from dataclasses import dataclass
import convertor
from convertor.cntk import Operator

@dataclass
class ScaledTanh(Operator):
    scale: float
    def infer(self, x):
        return x

@convertor.hookimpl
def register_operators(register):
    register(ScaledTanh, lowering=lambda b, op, x: b.Mul(b.Tanh(x), op.scale))
"""

PASS = """
from dataclasses import dataclass
import convertor

@dataclass
class Swap:
    old: str
    new: str = "Tanh"
    limit: int | None = None
    loud: bool = False
    def run(self, model, report):
        for node in [node for node in model.graph.nodes if node.op.endswith(self.old)][:self.limit]:
            node.op = self.new
        if self.loud:
            report.warn("swapped")

@convertor.hookimpl
def register_passes(register):
    register("swap", Swap)
"""

FORMAT = """
import convertor

def write(model, target):
    target.file.write(" ".join(value.name for value in model.graph.outputs).encode())

@convertor.hookimpl
def register_formats(register):
    register(convertor.Format("names", suffixes=(".names",), writer=write))
    register(convertor.Format("onnx", suffixes=(".onnx",), writer=write))
"""


def test_a_user_defined_function_is_refused_by_name_without_its_plugin(cli):
    status, _, err = cli(USER_FUNCTION, "out.onnx")
    assert status == 1
    assert "ScaledTanh" in err
    assert "user-defined function" in err
    assert cli(USER_FUNCTION, "out.onnx", "--outputs", "hidden").status == 0


def test_a_plugin_lowers_a_user_defined_function(cli, install_plugin):
    install_plugin("scaled_tanh_plugin", OPERATOR)
    assert cli(USER_FUNCTION, "out.onnx").status == 0
    assert_gives_recorded_answers("out.onnx", USER_FUNCTION)


def test_a_pass_takes_typed_options(cli, install_plugin):
    install_plugin("swap_plugin", PASS)
    status, _, err = cli(CNTK / "mlp.model", "out.onnx", "--pass", "swap: old=Sigmoid, limit=1,loud=Yes")
    assert (status, err) == (0, "warning: swapped\n")
    assert operators_in("out.onnx").count("Tanh") == 1


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("swop", "did you mean 'swap'"),
        ("swap", "needs the option 'old'"),
        ("swap:old=a,limit=many", "limit cannot be 'many'"),
        ("swap:olde=a", "its options are old=..., new=..."),
        ("swap:old=Sigmoid,new=Plus", "takes 2 inputs"),
    ],
)
def test_a_pass_that_cannot_run_is_refused(typed, message, cli, install_plugin):
    install_plugin("swap_plugin", PASS)
    status, _, err = cli(CNTK / "mlp.model", "out.onnx", "--pass", typed)
    assert status == 1
    assert message in err


def test_a_format_is_added_but_cannot_displace_ours(cli, install_plugin, tmp_path):
    install_plugin("a_format_plugin", FORMAT)
    assert cli(CNTK / "mlp.model", "out.names").status == 0
    assert (tmp_path / "out.names").read_text() == "scores"
    assert "'onnx', which is taken" in cli(CNTK / "mlp.model", "out.onnx").err
    assert onnx.load("out.onnx").graph.node


@pytest.mark.parametrize(
    ("name", "source"),
    [
        ("fails_on_import", "import a_module_that_is_not_there"),
        ("fails_in_hook", "import convertor\n@convertor.hookimpl\ndef register_formats(register): 1 / 0"),
        ("wants_more", "import convertor\n@convertor.hookimpl\ndef register_formats(register, more): pass"),
    ],
)
def test_a_broken_plugin_is_a_warning_that_names_it(name, source, cli, install_plugin):
    install_plugin(name, source)
    for command in (["formats"], [CNTK / "mlp.model", "out.onnx"]):
        status, _, err = cli(*command)
        assert status == 0
        assert err.startswith(f"warning: plugin '{name}' is broken")
