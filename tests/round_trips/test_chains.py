"""--verify on a file that convertor itself wrote, whose names and added inputs it must not misread."""

import pytest

import convertor
from support import CNTK, Net


@pytest.mark.parametrize("ending", [".model", ".cntkmodel"])
def test_a_ragged_export_verifies_as_a_cntk_model(tmp_path, ending):
    convertor.convert(CNTK / "seq_rnn_stack_relu.dnn", tmp_path / "ragged.onnx", ragged=True, dims={"time": 4})
    assert convertor.convert(tmp_path / "ragged.onnx", tmp_path / f"back{ending}", verify=True).comparison


def test_new_nodes_do_not_take_the_names_of_the_source(tmp_path):
    net = Net()
    inverse = net.add("Reciprocal", net.input("x", 3), name="y")
    model = net.model(net.add("Sin", net.add("Tanh", inverse, name="y/Reciprocal"), name="z"))
    assert convertor.save(model, tmp_path / "net.onnx", verify=True).comparison
