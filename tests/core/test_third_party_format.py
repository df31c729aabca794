"""A format without a reader that uses options, `dtypes` and a runner together."""

import json
import sys

import numpy as np
import pytest

import convertor
from convertor.testing import sample_model

PLUGIN = """
import json
from dataclasses import dataclass
import numpy as np
import convertor
from convertor.ir import sorted_nodes

@dataclass(frozen=True)
class Options:
    digits: int = 12

def write(model, target):
    nodes = sorted_nodes(model.graph.nodes)
    layers = [[value.tensor.numpy() for value in node.operands[1:]] for node in nodes if node.op == "Gemm"]
    rounded = [[array.round(target.options.digits).tolist() for array in layer] for layer in layers]
    target.file.write(json.dumps({"dtype": str(layers[0][0].dtype), "layers": rounded}).encode())

def runner(path):
    (w1, b1), (w2, b2) = json.loads(path.read_text())["layers"]
    return lambda inputs: [1 / (1 + np.exp(-(inputs["features"] @ w1 + b1))) @ w2 + b2]

@convertor.hookimpl
def register_formats(register):
    declared = dict(dialect="onnx", dtypes=("float64",), options=Options, runner=runner)
    register(convertor.Format("short", writer=write, **declared))
"""


@pytest.fixture(autouse=True)
def short(install_plugin, tmp_path):
    install_plugin("two_layers", PLUGIN)
    for name in ("in.dnn", "in.onnx"):
        convertor.save(sample_model(), tmp_path / name)
    yield
    sys.modules.pop("two_layers", None)


@pytest.mark.parametrize("source", ["in.dnn", "in.onnx"])
def test_it_gets_its_type_and_is_verified_by_its_runner(source, cli, tmp_path):
    status, out, err = cli(source, "out", "-t", "short", "--verify")
    assert (status, "verified" in out) == (0, True), err
    assert json.loads((tmp_path / "out").read_text())["dtype"] == "float64"


def test_the_runner_shows_what_an_option_lost(cli, tmp_path):
    status, _, err = cli("in.dnn", "out", "-t", "short:digits=1", "--verify")
    assert (status, "differs from its source" in err) == (1, True)
    weights = np.array(json.loads((tmp_path / "out").read_text())["layers"][0][0])
    np.testing.assert_array_equal(weights, weights.round(1))
