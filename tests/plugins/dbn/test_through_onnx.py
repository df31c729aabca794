import numpy as np
import onnx
import pytest
from onnx.helper import make_graph, make_model, make_node, make_opsetid, make_tensor_value_info
from onnx.numpy_helper import from_array

import convertor
from support import CNTK, assert_agrees, recorded_runs, run_onnx

from .files import PRIORS, answer, dbn, layer, numbers


@pytest.mark.parametrize("name", ["mlp.model", "mlp.dnn", "svd_pair.model"])
def test_our_exports_keep_cntks_answers(name, tmp_path):
    convertor.convert(CNTK / name, tmp_path / "export.onnx")
    convertor.convert(tmp_path / "export.onnx", tmp_path / "net.dbn")
    run = recorded_runs(CNTK / name)[0]
    assert_agrees(answer(tmp_path / "net.dbn", *run.inputs.values()), run.outputs["scores"])


def test_priors_come_back_from_their_folded_logarithm(tmp_path):
    (first := tmp_path / "first.dbn").write_bytes(dbn(layer("rbmgaussbernoulli", 6, 4), layer("perceptron", 4, 3)))
    convertor.convert(first, tmp_path / "export.onnx", outputs="ScaledLogLikelihood")
    convertor.convert(tmp_path / "export.onnx", second := tmp_path / "second.dbn")
    scores = answer(first, numbers(5, 6))
    assert_agrees(answer(second, numbers(5, 6)), scores)
    assert_agrees(answer(second, numbers(5, 6), outputs="ScaledLogLikelihood"), scores - np.log(PRIORS))


def pytorch_style(path, batch, activation):
    arrays = {"mean": numbers(2, 1), "std": np.float32([[0.5], [3]]), "w1": numbers(4, 6), "b1": numbers(4)}
    arrays |= {"w2": numbers(4, 5), "w3": numbers(3, 5), "b3": numbers(3)}
    nodes = [
        make_node("Sub", ["x", "mean"], ["centered"]),
        make_node("Div", ["centered", "std"], ["normalized"]),
        make_node("Flatten", ["normalized"], ["flat"]),
        make_node("Gemm", ["flat", "w1", "b1"], ["z1"], transB=1),
        make_node(activation, ["z1"], ["hidden"], name="hidden"),
        make_node("MatMul", ["hidden", "w2"], ["z2"]),
        make_node("Gemm", ["z2", "w3", "b3"], ["z3"], transB=1, alpha=0.5, beta=2.0),
        make_node("Softmax", ["z3"], ["y"], axis=1),
    ]
    x, y = (make_tensor_value_info(name, 1, [batch, *shape]) for name, shape in (("x", (2, 3)), ("y", (3,))))
    graph = make_graph(nodes, "mlp", [x], [y], [from_array(array, name) for name, array in arrays.items()])
    onnx.save(make_model(graph, opset_imports=[make_opsetid("", 17)], ir_version=8), path)
    return path


@pytest.mark.parametrize("batch", ["n", 1])
def test_an_mlp_as_pytorch_exports_it(batch, tmp_path):
    source, x = pytorch_style(tmp_path / "mlp.onnx", batch, "Sigmoid"), numbers(1, 2, 3)
    convertor.convert(source, tmp_path / "net.dbn")
    assert_agrees(answer(tmp_path / "net.dbn", x, softmax=True), run_onnx(source, {"x": x})["y"])


def test_a_refusal_names_the_onnx_node(tmp_path):
    with pytest.raises(convertor.ConvertorError, match="node 'hidden'"):
        convertor.convert(pytorch_style(tmp_path / "mlp.onnx", "n", "Relu"), tmp_path / "net.dbn")
