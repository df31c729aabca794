import numpy as np
import pytest

import convertor
from convertor.ir import Node, Value
from support import CNTK, UNANSWERED, Net


def model_with(op, shapes, **attributes):
    net = Net()
    inputs = [net.input(f"x{index}", *shape) for index, shape in enumerate(shapes)]
    return net.model(net.graph.add(Node(op, inputs, attributes=attributes, name="culprit")).output)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (model_with("Plus", [(3,)]), "takes 2 inputs, but has 1"),
        (model_with("Plus", [(3,), (4,)]), r"\[3\] and \[4\] do not broadcast"),
        (model_with("Times", [(3, 2), (4,)]), "do not fit"),
        (model_with("Slice", [(3,)], axes=(-1,), begins=(2,), ends=(5,)), "2:5 is no range"),
        (model_with("Reshape", [(6,)], shape=(4,)), r"cannot reshape \[6\] to \[4\]"),
        (model_with("TopK", [(3,)], count="two"), "'count' cannot be 'two'"),
        (model_with("TopK", [(3,)]), "lacks the attribute 'count'"),
        (model_with("Tanh", [(3,)], alpha=2), "no attribute 'alpha'"),
        (model_with("ReduceElements", [(3,)], reduction="Median"), "cannot be 'Median'"),
        (model_with("PastValue", [(3,)], steps=0), "delays by 0"),
    ],
)
def test_a_faulty_node_is_named(model, message):
    with pytest.raises(convertor.ConvertorError, match=f"'culprit'.*{message}"):
        convertor.validate(model)


def test_a_dangling_edge_is_refused_before_anything_is_written(tmp_path):
    net = Net()
    model = net.model(net.graph.add(Node("Tanh", [Value("ghost")], name="y")).output)
    with pytest.raises(convertor.ConvertorError, match="node 'y': input 1, 'ghost', is not in the graph"):
        convertor.save(model, tmp_path / "out.onnx")
    assert not list(tmp_path.iterdir())


def test_a_cycle_needs_a_delay():
    net = Net()
    y = net.add("Plus", net.input("x", 2), net.parameter("w", np.ones(2)), name="y")
    y.producer.set_input(1, y)
    with pytest.raises(convertor.ConvertorError, match="depends on itself"):
        convertor.validate(net.model(y))


def test_a_criterion_of_an_early_cntk_is_no_fault():
    net = Net()
    y = net.add("Tanh", net.input("x", 2), name="y")
    net.graph.add(Node("Retired", [y], attributes={"operation": "CRF", "reason": "was removed"}))
    assert convertor.validate(net.model(y)) is None


def test_a_model_needs_an_output():
    with pytest.raises(convertor.ConvertorError, match="no output"):
        convertor.validate(Net().model())


@pytest.mark.parametrize("path", [CNTK / "seq_lstm.dnn", CNTK / "resnet.model", UNANSWERED / "user_function.model"])
def test_sound_models_pass_unchanged(path):
    model = convertor.load(path)
    before = [(node.op, node.inputs) for node in model.graph.nodes]
    convertor.validate(model)
    assert [(node.op, node.inputs) for node in model.graph.nodes] == before
