import math
import random
from pathlib import Path

import numpy as np
import pytest

import convertor
from convertor.ir import (
    Alias,
    DType,
    Graph,
    MapType,
    Model,
    Node,
    OpaqueType,
    OptionalType,
    SequenceType,
    SparseTensor,
    Tensor,
    TensorType,
    Value,
)
from plugins.dot.drawings import Drawing, W, X, graphviz, layer, needs_dot
from support import CNTK, Net, run_onnx

pytestmark = needs_dot

FEED_FORWARD = ["mlp.dnn", "resnet.model", "digits_cnn.dnn", "top_k.model", "free_sizes.model", "with_loss.model"]


def rebuilt(source, folder):
    drawing = Drawing(convertor.load(source), folder)
    assert not drawing.convert().warnings
    return drawing.onnx.read_bytes()


@pytest.mark.parametrize("name", [*FEED_FORWARD, "sparse_input.model", "seq_lstm.model", "seq_two_axes.dnn"])
def test_a_cntk_model_gives_the_same_onnx(name, tmp_path):
    convertor.convert(CNTK / name, tmp_path / "direct.onnx")
    assert rebuilt(CNTK / name, tmp_path) == (tmp_path / "direct.onnx").read_bytes()


@pytest.mark.parametrize("name", FEED_FORWARD)
def test_an_onnx_export_comes_back(name, tmp_path):
    convertor.convert(CNTK / name, tmp_path / "direct.onnx")
    assert rebuilt(tmp_path / "direct.onnx", tmp_path) == (tmp_path / "direct.onnx").read_bytes()


def test_a_file_of_version_1_opens(tmp_path):
    convertor.save(layer(), tmp_path / "w.safetensors")
    golden = Path(__file__).with_name("version_1.dot")
    report = convertor.convert(golden, tmp_path / "net.onnx", weights=tmp_path / "w.safetensors")
    assert not report.warnings
    np.testing.assert_allclose(run_onnx(tmp_path / "net.onnx", {"x": X})["y"], np.tanh(X @ W - 0.25), atol=1e-6)


def test_inspect_needs_no_weights_but_converting_does(cli, tmp_path):
    Drawing(layer(), tmp_path)
    status, out, _ = cli("inspect", "net.dot", "--nodes")
    assert status == 0
    assert "Times(W, x)" in out
    status, _, err = cli("net.dot", "net.onnx")
    assert status == 1
    assert "--weights" in err


@pytest.mark.parametrize("canonical", [False, True])
def test_any_text_comes_back(canonical, tmp_path):
    rng = random.Random(1)
    pieces = [*"\"\\'\n\r\t\0\x7f<>&{}[]|,; aNGx2é漢😀\ud800\u2028", "&amp;", "\\x41"]
    texts = ["".join(rng.choices(pieces, k=length)) for length in [*range(1, 12)] * 10 + [30_000]]
    net = Net()
    value = net.input("x", 3)
    for text in texts:
        value = net.graph.add(Node("Mine", [value], attributes={text: text}, name=text, domain="user")).output
        value.uid, value.aliases, value.doc, value.metadata = text, (Alias(text, text),), text, {"key": text}
    drawing = Drawing(net.model(value), tmp_path)
    if canonical:
        drawing.text = graphviz(drawing.text, "-Tcanon")
    for text, node in zip(texts, drawing.load().graph.nodes, strict=True):
        value = node.output
        assert (node.attributes, value.aliases, value.metadata) == ({text: text}, ((text, text),), {"key": text})
        assert node.name == value.name == value.uid == value.doc == text


def through_attribute(value, folder):
    net = Net()
    node = net.graph.add(Node("Mine", [net.input("x", 3)], attributes={"a": value}, domain="user"))
    (node,) = Drawing(net.model(node.output), folder).load().graph.nodes
    return node.attributes["a"]


def test_attributes_come_back_exactly(tmp_path):
    numbers = (0.1 + 0.2, -0.0, 5e-324, math.inf, -math.inf, math.nan, 1.0, 1, -(2**63), True, None)
    tensor = TensorType(DType.INT4, ("n", None, 2), denotation="IMAGE", axis_denotations=("a", "", "b"))
    types = (tensor, SequenceType(OptionalType(None)), MapType(DType.STRING, tensor), OpaqueType("a", "b"))
    value = {"numbers": numbers, "in": {"b": b"\0\xff\"'", "": ((), (1,), {})}, "types": types}
    assert repr(through_attribute(value, tmp_path)) == repr(value)


def test_tensors_come_back_exactly(tmp_path):
    rng = np.random.default_rng(2)
    tensors = [
        Tensor.from_buffer(dtype, shape, rng.bytes(math.prod(shape) * dtype.bits // 8))
        for dtype in DType
        for shape in [(2, 4), (0, 3), (400,)]
        if dtype not in (DType.STRING, DType.BOOL)
    ]
    tensors += [Tensor(np.array([True, False])), Tensor(np.array(b"\xff", object)), Tensor(np.array(np.inf))]
    sparse = SparseTensor(Tensor(np.array([1.5])), Tensor(np.array([3])), (2, 2))
    *found, found_sparse = through_attribute((*tensors, sparse), tmp_path)
    assert found_sparse.numpy().tolist() == [[0, 0], [0, 1.5]]
    for old, new in zip(tensors, found, strict=True):
        assert new.type == old.type
        assert new.numpy() == b"\xff" if old.dtype is DType.STRING else bytes(new.buffer()) == bytes(old.buffer())


def test_omitted_inputs_and_defaults_come_back(tmp_path):
    graph = Graph(inputs=[Value("x", TensorType(DType.FLOAT32, ("n", 3)))])
    graph.inputs.append(graph.add_parameter("most", Tensor(np.array(0.75, "float32"))))
    graph.outputs = [graph.add(Node("Clip", [graph.inputs[0], None, graph.inputs[1]], name="y")).output]
    drawing = Drawing(Model(graph, "onnx", opsets={"": 18}), tmp_path)
    drawing.assert_computes(y=np.minimum(X, 0.75))
    assert [value.name for value in drawing.load().graph.inputs] == ["x", "most"]
