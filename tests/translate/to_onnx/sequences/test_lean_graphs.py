"""The graph holds no work that equal lengths, or the loop's state, make needless."""

import numpy as np
import onnx
import pytest

import convertor
from support import CNTK, assert_agrees, operators_in, run_onnx
from translate.to_onnx.sequences.building import SequenceNet, scan_body, sequences


def old_style_last(net):
    """Before CNTK could broadcast a constant, its zeros were s - s."""
    total = net.add("ReduceElements", net.x, reduction="Sum")
    return net.gather(net.x, net.add("FutureValue", net.add("Minus", total, total), initial_value=1), None)


@pytest.mark.parametrize(
    ("build", "operators", "expected"),
    [
        (lambda n: n.first(n.x), ["Gather"], lambda x: x[:, 0]),
        (lambda n: n.last(n.x), ["Gather"], lambda x: x[:, -1]),
        (old_style_last, ["Gather"], lambda x: x[:, -1]),
        (lambda n: n.skip(n.x, 2), ["Slice"], lambda x: x[:, 2:]),
        (lambda n: n.last(n.skip(n.x, 2)), ["Slice", "Gather"], lambda x: x[:, -1]),
        (lambda n: n.total(n.x), ["ReduceSum"], lambda x: x.sum(1)),
        (lambda n: n.add("PastValue", n.x), ["Pad", "Slice"], lambda x: np.insert(x[:, :-1], 0, 0, 1)),
        (
            lambda n: n.add("Plus", n.x, n.add("Abs", n.broadcast(n.last(n.x), n.x))),
            ["Gather", "Abs", "Reshape", "Add"],
            lambda x: x + abs(x[:, -1:]),
        ),
    ],
)
def test_equal_lengths_need_only_these_operators(build, operators, expected, tmp_path):
    net, x = SequenceNet(), sequences(2, 5, 3)
    path = net.export(tmp_path, build(net))
    assert operators_in(path) == operators
    assert_agrees(run_onnx(path, {"x": x})["y"], expected(x))


@pytest.mark.usefixtures("fusion")
@pytest.mark.parametrize("name", ["attention", "bidirectional_stack", "convolution", "delays", "loops", "slices"])
def test_equal_lengths_need_no_mask(name, tmp_path):
    convertor.convert(CNTK / f"seq_{name}.model", tmp_path / "out.onnx", runtime="onnxruntime")
    graph = onnx.load(tmp_path / "out.onnx").graph
    bodies = [attribute.g for node in graph.node for attribute in node.attribute]
    nodes = [node for each in (graph, *bodies) for node in each.node]
    # CNTK's reciprocal of 0 is 0, which takes a Where too.
    assert not {node.op_type for node in nodes if "Reciprocal" not in node.name} & {"Where", "Less", "GatherND"}


def test_attention_does_not_repeat_the_encoder_for_each_step(tmp_path):
    convertor.convert(CNTK / "seq_attention.model", tmp_path / "out.onnx", ragged=True)
    body = scan_body(tmp_path / "out.onnx")
    assert [len(port.type.tensor_type.shape.dim) for port in body.input] == [2, 2]  # The state and the target's step.
    assert "Expand" not in [node.op_type for node in body.node]


def test_the_input_half_of_a_product_is_computed_before_the_loop(tmp_path):
    net, x = SequenceNet(), sequences(2, 4, 3)
    weights, squashed = net.weight(8, 2), net.add("Tanh", net.x)

    def step(h):
        return net.add("Sin", net.add("Times", weights, net.add("RowStack", net.x, h, squashed, axis=-1)))

    path = net.export(tmp_path, net.loop(step))
    assert [node.op_type for node in scan_body(path).node if node.op_type != "Identity"] == ["MatMul", "Add", "Sin"]
    h = np.zeros((2, 2))
    for t in range(4):
        h = np.sin(np.hstack([x[:, t], h, np.tanh(x[:, t])]) @ weights.tensor.numpy())
    assert_agrees(run_onnx(path, {"x": x})["y"][:, -1], h)


@pytest.mark.parametrize("ragged", [False, True])
def test_a_scatter_to_the_last_step_needs_no_scan(ragged, tmp_path):
    net, x = SequenceNet(), sequences(2, 4, 3)
    steps = net.add("PackedIndex", net.x, net.add("Where", net.flags(net.x, "FutureValue"), axis=None))
    path = net.export(tmp_path, net.add("ScatterPacked", net.x, steps, net.first(net.x)), ragged=ragged)
    assert "Scan" not in operators_in(path)
    result = run_onnx(path, {"x": x} | ({"x_lengths": np.array([4, 4])} if ragged else {}))["y"]
    assert_agrees(result, np.concatenate([np.zeros((2, 3, 3)), x[:, :1]], 1))
