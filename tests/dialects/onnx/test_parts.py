import numpy as np
import pytest

from convertor import ConvertorError, Report
from convertor.dialects.onnx import parts
from convertor.dialects.onnx.inference import infer_types
from convertor.ir import DType, Graph, Model, Node, Tensor, TensorType, Value
from convertor.onnx import normalize
from plugins.onnx.models import floats


def chain_of_branches(count):
    """Each If reads the one before it, a weight, a Constant node and a shape that is computed at the start."""
    x, flat, flag = floats("x", "batch", 3), floats("flat", None), Value("flag", TensorType(DType.BOOL, ()))
    graph = Graph(inputs=[x, flat, flag])
    weight = graph.add_parameter("w", Tensor(np.ones(3, np.float32)))
    axes = graph.add(Node("Constant", attributes={"value": Tensor(np.array([0]))})).output
    shape = graph.add(Node("Shape", [x])).output
    for _ in range(count):
        branches = {"then_branch": Graph(), "else_branch": Graph()}
        for body in branches.values():
            body.outputs = body.add(Node("Add", [x, weight])).results
        x = graph.add(Node("If", [flag], attributes=branches)).output
    graph.outputs = [graph.add(Node("Reshape", [flat, shape])).output, graph.add(Node("Unsqueeze", [x, axes])).output]
    return Model(graph, "onnx", opsets={"": 18})


def test_parts_get_the_types_of_the_whole(monkeypatch):
    whole, cut = chain_of_branches(6), chain_of_branches(6)
    assert list(parts.parts_of(whole)) == [whole]
    infer_types(whole)
    monkeypatch.setattr(parts, "MOST_SUBGRAPHS", 4)
    infer_types(cut)
    assert [str(value.type) for value in cut.graph.outputs] == ["float32[batch, 3]", "float32[1, batch, 3]"]
    assert [node.output.type for node in cut.graph.all_nodes()] == [
        node.output.type for node in whole.graph.all_nodes()
    ]


def test_no_part_grows_with_the_model():
    model = chain_of_branches(3 * parts.MOST_SUBGRAPHS)
    infer_types(model)
    assert max(len(part.graph.values()) for part in parts.parts_of(model)) < parts.MOST_SUBGRAPHS


def test_a_faulty_node_in_a_late_part_is_refused(monkeypatch):
    monkeypatch.setattr(parts, "MOST_SUBGRAPHS", 4)
    model = chain_of_branches(6)
    normalize(model.copy(), Report())
    graph = model.graph
    misfit = graph.add_parameter("misfit", Tensor(np.ones(5, np.float32)))
    graph.outputs = graph.add(Node("Add", [graph.outputs[1], misfit], name="late")).results
    with pytest.raises(ConvertorError, match=r"not valid ONNX.*late"):
        normalize(model, Report())
