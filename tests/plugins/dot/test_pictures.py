import json
import subprocess
from xml.etree import ElementTree

import pytest

import convertor
from convertor.ir import DType, Graph, Model, Node, TensorType, Value
from plugins.dot.drawings import Drawing, graphviz, layer, needs_dot
from support import CNTK, Net

NAMES = ['a"b', "a\\", "\\N", "\\G\\n\\l", "<b>x</b>", "&amp;", "{a|b}", "]", "é漢😀", "'", '\\"', "a -> b; //"]


def texts_in(svg):
    return [each.text for each in ElementTree.parse(svg).iter("{http://www.w3.org/2000/svg}text")]


def laid_out(drawing):
    objects = json.loads(graphviz(drawing.text, "-Tjson0"))["objects"]
    return [each | {"y": float(each["pos"].split(",")[1])} for each in objects if "pos" in each]


@needs_dot
def test_a_node_shows_its_name_operator_and_shape(tmp_path):
    convertor.save(layer(), tmp_path / "net.svg")
    assert {"x", "float32[batch, 3]", "W", "3 × 2", "Times", "product", "2"} <= set(texts_in(tmp_path / "net.svg"))


@needs_dot
def test_any_name_is_shown_as_text(tmp_path):
    net = Net()
    value = net.input("x", 3)
    for name in [*NAMES, "a\nb\x00\ud800", " ", "long" * 10_000]:
        value = net.add("Tanh", value, name=name)
    convertor.save(net.model(value), tmp_path / "net.svg")
    texts = texts_in(tmp_path / "net.svg")
    assert {*NAMES, "a\\nb\\x00\\ud800"} <= set(texts)
    assert max(map(len, texts)) < 40


@needs_dot
def test_a_picture_can_be_chosen_by_flag(cli, tmp_path):
    assert cli(CNTK / "seq_lstm.model", "picture", "-t", "png").status == 0
    assert (tmp_path / "picture").read_bytes().startswith(b"\x89PNG")


@needs_dot
def test_each_role_has_a_style_and_a_place(tmp_path):
    net = Net()
    x, labels = net.input("x", 2, sequence="time"), net.input("labels", 2, sequence="time")
    mean = net.parameter("mean", [1, 2])
    mean.metadata["cntk.precomputed"] = "Mean"
    past = net.add("PastValue", net.add("Minus", x, mean), net.parameter("zero", 0))
    y = net.add("Tanh", net.add("FutureValue", past, past.producer.inputs[1]))
    loss = net.add("SquareError", labels, y)
    net.graph.groups = {"features": [x], "labels": [labels], "criteria": [loss]}
    nodes = laid_out(Drawing(net.model(y), tmp_path))
    assert len({node["fillcolor"] for node in nodes}) == len(nodes) == 9
    heights = sorted(nodes, key=lambda node: node["y"])
    assert heights[0]["op"] == "SquareError"
    assert [node["kind"] for node in heights[-2:]] == ["input", "input"]


@needs_dot
def test_only_recurrent_edges_run_upwards(tmp_path):
    drawing = Drawing(convertor.load(CNTK / "seq_lstm.model"), tmp_path)
    nodes = {node["_gvid"]: node for node in laid_out(drawing)}
    edges = json.loads(graphviz(drawing.text, "-Tjson0"))["edges"]
    upwards = [edge for edge in edges if nodes[edge["tail"]]["y"] <= nodes[edge["head"]]["y"]]
    assert [(nodes[edge["head"]]["op"], edge["style"]) for edge in upwards] == [("PastValue", "dashed")] * 2


@needs_dot
def test_an_opaque_node_is_drawn(tmp_path):
    net = Net()
    node = net.graph.add(Node("MyLayer", [net.input("x", 3)], name="mine", domain="user"))
    convertor.save(net.model(net.add("Tanh", node.output)), tmp_path / "net.svg")
    assert {"MyLayer", "mine", "?"} <= set(texts_in(tmp_path / "net.svg"))


@needs_dot
def test_subgraphs_are_drawn_with_inferred_shapes_but_not_read(tmp_path):
    x, flag = Value("x", TensorType(DType.FLOAT32, (5, 7))), Value("flag", TensorType(DType.BOOL, ()))
    branches = {"then_branch": Graph(), "else_branch": Graph()}
    for body, op in zip(branches.values(), ["Relu", "Neg"], strict=True):
        body.outputs = [body.add(Node(op, [x])).output]
    graph = Graph(inputs=[x, flag])
    graph.outputs = [graph.add(Node("If", [flag], attributes=branches, name="y")).output]
    model = Model(graph, "onnx", opsets={"": 18})
    convertor.save(model, tmp_path / "net.svg")
    texts = texts_in(tmp_path / "net.svg")
    assert {"If: then_branch", "Relu", "Neg"} <= set(texts)
    assert texts.count("5 × 7") == 3
    with pytest.raises(convertor.ConvertorError, match="had subgraphs"):
        Drawing(model, tmp_path).load()


def test_only_pictures_and_reading_need_graphviz(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert cli(CNTK / "mlp.model", "net.gv").status == 0
    for arguments in [(CNTK / "mlp.model", "net.svg"), ("inspect", "net.gv")]:
        status, _, err = cli(*arguments)
        assert status == 1
        assert "install Graphviz" in err
    assert not (tmp_path / "net.svg").exists()


@needs_dot
def test_a_failure_of_graphviz_is_passed_on(tmp_path, monkeypatch):
    monkeypatch.setattr(subprocess, "run", lambda *_, **__: subprocess.CompletedProcess([], 1, b"", b"out of memory"))
    with pytest.raises(convertor.ConvertorError, match="could not draw PNG: out of memory"):
        convertor.save(layer(), tmp_path / "net.png")
    assert not list(tmp_path.iterdir())
