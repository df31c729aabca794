"""A damaged size or attribute is refused, with its node, before anything is allocated or counted by it."""

from dataclasses import replace

import numpy as np
import pytest
from onnx import helper, numpy_helper

import convertor
from convertor import ConvertorError
from convertor.ir import Node
from plugins.cntk_v1 import old_models
from plugins.cntk_v1.rare_records import sparse_file
from plugins.cntk_v1.spelling import pack
from support import CNTK, Net, assert_gives_recorded_answers, run_onnx
from translate.to_cntk.graphs import BATCH, Onnx, floats, ints

HUGE = 2**27


def one_node(op, shape, dtype="float32", **attributes):
    net = Net()
    return net.model(net.graph.add(Node(op, [net.input("x", *shape, dtype=dtype)], None, attributes, name="it")).output)


@pytest.mark.parametrize(
    ("model", "ending", "reason"),
    [
        (one_node("Softmax", (2**62, 4)), "onnx", "limit is 1099511627776 elements"),
        (one_node("Tanh", (1,) * 70), "onnx", "70 axes; the limit is 32"),
        (one_node("Softmax", (3, 0)), "onnx", "holds no elements"),
        (one_node("Tanh", (3,), "complex64"), "onnx", "is complex64"),
        (one_node("Padding", (3,), "int64", head=(1,), foot=(0,), value=3e38), "onnx", "int64 cannot hold"),
        (one_node("PastValue", (3,), steps=2**64 - 1), "onnx", "it delays by"),
        (one_node("RowRepeat", (3,), count=2**63), "onnx", "its result has the shape"),
        (one_node("RowRepeat", (3,), count=10**400), "onnx", "'count' cannot be"),
        (one_node("RowRepeat", (3,), count=HUGE), "dnn", "the limit is"),
        (one_node("Padding", (3,), head=(HUGE,), foot=(0,)), "dnn", "the limit is"),
        (one_node("Padding", (HUGE,), head=(1,), foot=(0,), mode="reflect"), "dnn", "the limit is"),
        (one_node("OneHot", (3,), classes=HUGE), "dnn", "the limit is"),
    ],
)
def test_cntk_nodes(tmp_path, model, ending, reason):
    with pytest.raises(ConvertorError, match=f"'it'.*{reason}"):
        convertor.save(model, tmp_path / f"m.{ending}")
    assert list(tmp_path.iterdir()) == []


def sparse_constant(g):
    values, indices = numpy_helper.from_array(floats([1]), "values"), numpy_helper.from_array(ints(0))
    return g.Constant(sparse_value=helper.make_sparse_tensor(values, indices, [HUGE]))


ONNX_CASES = [
    (lambda g: g.Expand(g.input(BATCH, 1), ints(1, HUGE)), "a constant of"),
    (lambda g: g.Add(g.input(BATCH, 1), g.ConstantOfShape(ints(HUGE))), "a constant of"),
    (lambda g: g.Tile(g.input(BATCH, 2), ints(1, HUGE)), "a constant of"),
    (lambda g: g.Add(g.input(BATCH, 1), sparse_constant(g)), "a constant of"),
    (lambda g: g.EyeLike(g.input(1, HUGE)), "a constant of"),
    (lambda g: g.Pad(g.input(BATCH, HUGE // 2), ints(0, 1, 0, 0), mode="edge"), "a constant of"),
    (lambda g: g.LRN(g.input(BATCH, 2**20, 1, 1), size=2**20), "more than 1024 channels"),
    (lambda g: g.Unsqueeze(g.input(BATCH, 2), ints(*range(1, 70))), "71 axes"),
    (lambda g: g.Celu(g.input(BATCH, 2), alpha=1e-45), "float32 cannot hold"),
]


@pytest.mark.parametrize(("build", "reason"), ONNX_CASES)
def test_onnx_nodes(tmp_path, build, reason):
    g = Onnx(tmp_path)
    g.normal = lambda *shape: floats(0)  # No run is made, so the inputs need no data.
    with pytest.raises(ConvertorError, match=f"node '.*{reason}"):
        convertor.convert(g.save(build(g)), tmp_path / "m.dnn")


@pytest.mark.filterwarnings("error")
def test_an_initial_value_beyond_float16_is_infinite(tmp_path):
    net = Net()
    path = net.export(
        tmp_path, net.add("PastValue", net.input("x", 1, dtype="float16", sequence="t"), initial_value=1e9)
    )
    (result,) = run_onnx(path, {"x": np.ones((1, 2, 1), np.float16)}).values()
    assert result.ravel().tolist() == [np.inf, 1]


def test_a_diagonal_does_not_fit_a_free_size():
    net = Net()
    with pytest.raises(ConvertorError, match="does not fit"):
        net.add("DiagTimes", net.parameter("d", np.ones(6)), net.input("x", "free"))


def test_a_wide_input_is_no_dbn_layer(tmp_path):
    net = Net()
    x = net.add("Negate", net.input("x", 2**32), name="it")
    weights = net.parameter("W", np.broadcast_to(np.float32(1), (2**32, 1)))
    with pytest.raises(ConvertorError, match=r"'it'.*a layer has at most"):
        convertor.save(net.model(net.add("Times", weights, x)), tmp_path / "m.dbn")


def test_a_sparse_matrix_must_not_be_almost_all_zeros(tmp_path):
    content = sparse_file(by_rows=False).content().replace(pack("QQ", 3, 4), pack("QQ", HUGE, 4), 1)
    (tmp_path / "m").write_bytes(content.replace(pack("3Q", 4, 4, 3), pack("3Q", 4, 4, HUGE), 1))
    with pytest.raises(ConvertorError, match=r"byte \d+.*too large to make dense"):
        convertor.load(tmp_path / "m")


def test_a_loop_cannot_give_itself_its_initial_state(tmp_path):
    net = Net()
    x = net.input("x", 2, sequence="time")
    first = net.add("PastValue", x, x)
    second = net.add("PastValue", x, first)
    total = net.add("Plus", second, x)
    first.producer.set_input(0, total)
    with pytest.raises(ConvertorError, match="initial state comes from its own loop"):
        net.export(tmp_path, total)


@pytest.mark.parametrize("attribute", ["window", "strides", "maps", "auto_pad"])
def test_an_old_attribute_of_the_wrong_kind(tmp_path, attribute):
    (tmp_path / "m").write_bytes(old_models.hwc_images(4).content())
    model = convertor.load(tmp_path / "m")
    next(node for node in model.graph.nodes if node.op == "Convolution").attributes[attribute] = 7
    with pytest.raises(ConvertorError, match=f"cannot have 7 as its attribute '{attribute}'"):
        convertor.save(model, tmp_path / "m.onnx")


def test_an_old_convolution_on_an_input_of_unknown_rank(tmp_path):
    model = convertor.load(CNTK / "seq_frames.dnn")
    for value in model.graph.inputs:
        value.type = replace(value.type, shape=None)
    convertor.save(model, tmp_path / "m.onnx")
    assert_gives_recorded_answers(tmp_path / "m.onnx", CNTK / "seq_frames.dnn")
