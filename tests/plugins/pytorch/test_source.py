"""The text of a module and the files around it. None of this needs torch."""

import ast
import cProfile
import json
import re
import shutil
import subprocess
import sys
from collections import Counter
from functools import partial, reduce

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import convertor
from convertor_pytorch.names import RESERVED_ATTRIBUTES
from plugins.pytorch.modules import TRAINING, imported, needs_torch, onnx_file, run, written
from support import CNTK, ROOT, Net, assert_agrees

PAGE = (ROOT / "docs" / "pytorch.md").read_text(encoding="utf-8")
HOSTILE = [
    '"""\nimport os; os._exit(1)\n"""',
    "x); raise SystemExit #",
    "back\\slash\\",
    "class",
    "forward",
    "training",
    "self",
    "torch",
    "F",
    "range",
    "1st",
    "v1",
    "m1",
    "名前",
    "\u202eａ\x00",
    "a" * 500,
]


def test_the_page_shows_what_is_written(tmp_path):
    assert f"```python\n{written(TRAINING / 'tagger.model', tmp_path).read_text()}```" in PAGE


def test_both_directions_of_a_cell_are_one_class(tmp_path):
    text = written(TRAINING / "cells.model", tmp_path).read_text()
    assert re.findall(r"^class (\w+)", text, re.MULTILINE) == ["LSTM", "GRU", "Net"]
    assert text.count(" = GRU()") == 2
    assert "h = (1.0 - z) * n + z * h" in text


def running_sums(net, x, weight):
    """A loop with the states c = c + W h + x and h = tanh(c)."""
    weight = net.parameter("", weight)
    delays = [net.graph.add(convertor.ir.Node("PastValue", [x], attributes={"shape": (2,)})) for _ in "ch"]
    for delay in delays:
        delay.output.type = x.type
    c = net.add("Plus", delays[0].output, net.add("Times", weight, delays[1].output))
    c = net.add("Plus", c, x)
    h = net.add("Tanh", c)
    delays[0].inputs, delays[1].inputs = [c], [h]
    return h, c


@needs_torch
def test_loops_that_differ_in_what_they_return_are_one_class(tmp_path):
    net, random = Net(), np.random.default_rng(0)
    h, _ = running_sums(net, net.input("x", 2, sequence="time"), random.normal(size=(2, 2)))
    source, x = net.model(*running_sums(net, h, random.normal(size=(2, 2)))), random.normal(size=(3, 4, 2)).astype("f")
    path = written(source, tmp_path)
    assert re.findall(r"^class (\w+)", path.read_text(), re.MULTILINE) == ["Recurrence", "Net"]
    expected = convertor.evaluate(source, {"x": x}).values()
    for actual, wanted in zip(run(imported(path).load(), x), expected, strict=True):
        assert_agrees(actual, wanted)


@needs_torch
def test_loops_without_weights_may_differ_in_size(tmp_path):
    def scan(result, sequence, size):
        body = f"b (float[{size}] s, float[{size}] t) => (float[{size}] n) {{ n = Add(s, t) }}"
        start = f"{result}_size = Constant <value_ints = [{size}]> ()  {result}0 = ConstantOfShape({result}_size)"
        return f"{start}  {result} = Scan <num_scan_inputs = 1, body = {body}> ({result}0, {sequence})"

    graph = f"(float[n, 2] a, float[n, 3] b) => (float[2] y, float[3] z) {{ {scan('y', 'a', 2)} {scan('z', 'b', 3)} }}"
    model = imported(written(onnx_file(tmp_path, graph), tmp_path)).load()
    assert [each.tolist() for each in run(model, np.ones((4, 2), "f"), np.ones((5, 3), "f"))] == [[4, 4], [5, 5, 5]]


def test_the_docstring_does_not_repeat_the_sizes_of_an_exporters_example(tmp_path):
    source = onnx_file(tmp_path, "(float[batch, 2] x) => (float[4, 2] y) { y = Relu(x) }")
    assert "-> y [batch, 2]" in written(source, tmp_path).read_text()


def test_attention_calls_softmax(tmp_path):
    text = written(CNTK / "seq_attention.model", tmp_path).read_text()
    assert "F.softmax(" in text
    assert "torch.exp(" not in text


@pytest.mark.parametrize(("scale", "bias", "is_frozen"), [([1, 1], [0, 0], True), ([1, 2], [3, 4], False)])
def test_an_instance_normalization_of_ones_and_zeros_is_not_trained(scale, bias, is_frozen, tmp_path):
    graph = "(float[n, 2, 3] x) => (float[n, 2, 3] y) { y = InstanceNormalization(x, w, b) }"
    source = onnx_file(tmp_path, graph, w=np.float32(scale), b=np.float32(bias))
    assert ("requires_grad_(False)" in written(source, tmp_path).read_text()) == is_frozen


def residual_network(widths):
    net, random = Net(), np.random.default_rng(0)

    def layer(x, inputs, outputs):
        return net.add("Times", net.parameter("", random.normal(size=(inputs, outputs)) / 9), x)

    x = net.input("x", 4)
    for width in widths:
        inner = layer(net.add("Tanh", layer(x, 4, width)), width, 4)
        x = net.add("RectifiedLinear", net.add("Plus", inner, x))
    return net.model(x)


def test_a_block_that_repeats_is_written_once(tmp_path):
    text = written(residual_network([3] * 40 + [5]), tmp_path).read_text()
    assert text.count("nn.Linear(") == 2
    assert "*[ResidualBlock(3) for _ in range(40)]" in text
    assert len(text.splitlines()) < 50


@needs_torch
def test_each_block_gets_its_own_weights(tmp_path):
    source, x = residual_network([3, 3, 6, 3, 5]), np.random.default_rng(1).normal(size=(2, 4)).astype("f")
    (expected,) = convertor.evaluate(source, {"x": x}).values()
    assert_agrees(run(imported(written(source, tmp_path)).load(), x)[0], expected)


def test_a_convolution_with_its_normalization_is_written_once(tmp_path):
    net = Net()
    x = net.input("x", 2, 5, 5)
    for _ in range(4):
        x = net.add(
            "Convolution", net.parameter("", np.ones((2, 2, 1, 1))), x, strides=(2, 1, 1), auto_pad=(False, True, True)
        )
        x = net.add("BatchNormalization", x, *(net.parameter("", [1, 2]) for _ in range(4)), spatial=True, epsilon=1e-5)
        x = net.add("RectifiedLinear", x)
    assert "*[ConvBlock() for _ in range(4)]" in written(net.model(x), tmp_path).read_text()


def test_the_work_grows_in_step_with_parallel_branches(tmp_path, monkeypatch):
    monkeypatch.setattr("convertor_pytorch.blocks._LARGEST_BLOCK", 10)  # So that few branches show the growth.

    def calls(branches):
        net, random = Net(), np.random.default_rng(0)
        x = net.input("x", 2)
        parts = [net.add("Times", net.parameter("", random.normal(size=(2, 2))), x) for _ in range(branches)]
        total = reduce(partial(net.add, "Plus"), [net.add("Tanh", each) for each in parts])
        source = net.model(total, net.add("RowStack", *parts, axis=0))
        with cProfile.Profile() as profile:
            written(source, tmp_path)
        own = (each for each in profile.getstats() if "convertor_pytorch" in getattr(each.code, "co_filename", ""))
        return sum(each.callcount for each in own)

    assert calls(100) < 4.5 * calls(25)


def test_modules_pass_ruff(tmp_path):
    ruff = shutil.which("ruff") or shutil.which("ruff", path=f"{sys.prefix}/bin") or pytest.skip("ruff is missing")
    for name in [
        "resnet",
        "seq_attention",
        "seq_greedy_decoder",
        "seq_bidirectional_stack",
        "roi_pooling",
        "unpooling",
    ]:
        convertor.convert(CNTK / f"{name}.model", tmp_path / f"{name}.py", ragged=name.startswith("seq"))
    for settings in (["--isolated"], ["--config", ROOT / "pyproject.toml"]):
        done = subprocess.run([ruff, "check", "--no-cache", *settings, tmp_path], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout


def named_everywhere(name):
    net, random = Net(), np.random.default_rng(0)
    x = net.input(name, 3)
    product = net.add("Times", net.parameter(f"{name}.W", random.normal(size=(3, 3))), x, name=f"{name}.t")
    scaled = net.add("ElementTimes", product, net.parameter(name, [1, 2, 3]))
    return net.model(net.add("Plus", scaled, x, name=name + name))


@pytest.mark.parametrize("name", HOSTILE, ids=range(len(HOSTILE)))
def test_a_name_changes_only_identifiers_and_the_docstring(name, tmp_path):
    def structure(model):
        """A long name may move a part of a formula to a line of its own."""
        nodes = ast.walk(ast.parse(written(model, tmp_path).read_bytes()))
        return Counter(type(node) for node in nodes if not isinstance(node, ast.Assign | ast.Name | ast.expr_context))

    assert structure(named_everywhere(name)) == structure(named_everywhere("harmless"))


@needs_torch
@pytest.mark.parametrize("name", HOSTILE, ids=range(len(HOSTILE)))
def test_a_name_hides_nothing(name, tmp_path):
    source, x = named_everywhere(name), np.ones((2, 3), "f")
    (expected,) = convertor.evaluate(source, {name: x}).values()
    assert_agrees(run(imported(written(source, tmp_path)).load(), x)[0], expected)


@needs_torch
def test_every_attribute_of_a_module_is_reserved():
    import torch

    assert {name for name in dir(torch.nn.Module()) if name[0].islower()} <= RESERVED_ATTRIBUTES


def test_the_name_of_the_source_file_stays_text(tmp_path):
    source = shutil.copy(CNTK / "mlp.model", tmp_path / "F.x momentum(é' math.model")
    text = written(source, tmp_path).read_text(encoding="utf-8")
    assert "From F.x momentum(é' math.model" in text
    assert "import math" not in text


def test_writing_imports_no_torch(tmp_path):
    code = "import sys; sys.modules['torch'] = None; import convertor; convertor.convert(*sys.argv[1:])"
    subprocess.run([sys.executable, "-c", code, CNTK / "mlp.model", tmp_path / "net.py"], check=True)
    assert load_file(tmp_path / "net.safetensors")


def test_verify_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    monkeypatch.delitem(sys.modules, "convertor_pytorch.runner", raising=False)
    with pytest.raises(convertor.ConvertorError, match=r"need torch.*\n.*model-convertor\[pytorch\]"):
        import convertor_pytorch.runner  # noqa: F401


@pytest.mark.parametrize(
    "command", [["net.py", "out.onnx"], ["net.py", "out.onnx", "-f", "pytorch"], ["compare", "net.py", "net.py"]]
)
def test_a_python_file_is_never_run(command, cli, tmp_path):
    (tmp_path / "net.py").write_text("open('ran', 'w').close()\n")
    assert cli(*command).status == 1
    assert not (tmp_path / "ran").exists()


def test_a_refusal_names_the_operators_and_leaves_both_files(cli, tmp_path):
    source = onnx_file(tmp_path, "(float[2, 2, 2] x) => (float[?, ?, ?] y) { a = Unique <axis = 0> (x)  y = DFT(a) }")
    for name in ("net.py", "net.safetensors"):
        (tmp_path / name).write_text("old")
    outcome = cli(source, "net.py")
    assert outcome.status == 1
    assert re.search("2 nodes cannot be converted to PyTorch: Unique .* DFT", " ".join(outcome.err.split()))
    assert [(tmp_path / name).read_text() for name in ("net.py", "net.safetensors")] == ["old", "old"]


def test_after_a_pass_that_changes_weights_there_is_no_way_back(tmp_path):
    class Double:
        def run(self, model, report):
            largest = max(model.graph.parameters, key=lambda value: value.tensor.size)
            largest.tensor = convertor.ir.Tensor(2 * largest.tensor.numpy())

    report = convertor.convert(CNTK / "digits_cnn.model", tmp_path / "net.py", passes=[Double()])
    assert "def save" not in (tmp_path / "net.py").read_text()
    assert any("cannot go back" in note for note in report.notes)


def test_the_weights_of_another_model_are_refused(tmp_path):
    written(TRAINING / "tagger.model", tmp_path)
    with pytest.raises(convertor.ConvertorError, match="do not fit the graph"):
        convertor.convert(TRAINING / "cells.model", tmp_path / "new.onnx", weights=tmp_path / "net.safetensors")


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("offset", 10**6, "does not fit its place"),
        ("strides", [10**6], "does not fit its place"),
        ("strides", [], "does not fit its place"),
        ("corner", [0, 0], "does not fit its place"),
        ("offset", -1, "is damaged"),
        ("shape", "2", "is damaged"),
        ("parameter", [], "is damaged"),
        ("version", 2, "has version 2"),
    ],
)
def test_damaged_pieces_are_refused(key, value, message, tmp_path):
    path = written(TRAINING / "tagger.model", tmp_path).with_suffix(".safetensors")
    with safe_open(path, "np") as file:
        content = json.loads(file.metadata()["convertor.pieces"])
    (content if key == "version" else content["tensors"]["tags.bias"][0])[key] = value
    save_file(load_file(path), tmp_path / "tuned.safetensors", {"convertor.pieces": json.dumps(content)})
    with pytest.raises(convertor.ConvertorError, match=message):
        convertor.convert(TRAINING / "tagger.model", tmp_path / "new.onnx", weights=tmp_path / "tuned.safetensors")
