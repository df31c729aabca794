"""Whole models: those that PyTorch exports, and our own exports."""

import numpy as np
import pytest
from onnx import helper

import convertor
from convertor.core.report import Report
from convertor.dialects.cntk.training import learning_rate
from convertor.translate.to_cntk import to_cntk, translated_operators
from support import TOLERANCE, Net, assert_agrees, recorded_models, recorded_runs, run_onnx
from translate.to_cntk.graphs import BATCH, TIME, floats, ints


def linear(g, x, name, inputs, outputs):
    weight, bias = g.weight(g.normal(outputs, inputs), f"{name}.weight"), g.weight(g.normal(outputs), f"{name}.bias")
    return g.Gemm(x, weight, bias, transB=1)


def normalized_conv(g, x, inputs, outputs, size, stride=1):
    x = g.Conv(x, g.normal(outputs, inputs, size, size), strides=[stride] * 2, pads=[size // 2] * 4)
    return g.BatchNormalization(x, g.normal(outputs), g.normal(outputs), g.normal(outputs), 1 + g.normal(outputs) ** 2)


@pytest.mark.parametrize("batch", [BATCH, 1, 2])
def test_an_mlp_is_plain_nodes_with_its_names(g, batch):
    y = g.Softmax(linear(g, g.Relu(linear(g, g.input(batch, 5), "fc1", 5, 4)), "fc2", 4, 3))
    assert g.assert_same_answers(y) == ["Times", "Plus", "RectifiedLinear", "Times", "Plus", "Softmax"]
    graph = g.translated(y).graph
    assert [value.name for value in graph.parameters] == ["fc1.weight", "fc1.bias", "fc2.weight", "fc2.bias"]
    assert {"gemm0", "relu1", "gemm2"} < {node.name for node in graph.nodes}
    assert graph.groups == {"features": graph.inputs, "outputs": graph.outputs}
    assert [str(value.type) for value in graph.inputs + graph.outputs] == ["float32[batch, 5]", "float32[batch, 3]"]


@pytest.mark.parametrize("batch", [BATCH, 1, 2])
def test_a_resnet(g, batch):
    x = g.Relu(normalized_conv(g, g.input(batch, 3, 20, 18), 3, 4, 7, 2))
    x = g.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    branch = normalized_conv(g, g.Relu(normalized_conv(g, x, 4, 6, 3, 2)), 6, 6, 3)
    x = g.GlobalAveragePool(g.Relu(g.Add(branch, normalized_conv(g, x, 4, 6, 1, 2))))
    x = g.Reshape(x, g.Concat(g.batch_size(x), ints(-1), axis=0))
    assert g.assert_same_answers(linear(g, x, "fc", 6, 2)).count("Reshape") == 1


def test_a_layer_on_each_step_verifies(g):
    g.save(g.Tanh(g.MatMul(g.input(BATCH, TIME, 4), g.normal(4, 2))))
    assert convertor.convert(g.folder / "source.onnx", g.folder / "steps.cntkmodel", verify=True).comparison


def test_a_model_for_one_sample_takes_a_batch(g):
    y = g.Softmax(g.Reshape(g.input(1, 6), ints(2, 3)), axis=0)
    convertor.save(g.translated(y), g.folder / "back.onnx")
    samples = g.normal(4, 1, 6)
    expected = [run_onnx(g.folder / "source.onnx", {"x0": sample})[y] for sample in samples]
    np.testing.assert_allclose(run_onnx(g.folder / "back.onnx", {"x0": samples[:, 0]})[y], expected, atol=1e-6)
    assert f"output {y!r} has gained a batch axis in front" in g.report.notes


@pytest.mark.parametrize(("ending", "shape"), [("dnn", ("batch", 1)), ("cntkmodel", ("batch",))])
def test_the_report_gives_a_scalar_input_as_the_file_has_it(g, ending, shape):
    report = convertor.convert(g.save(g.Sin(g.input(3))), g.folder / f"m.{ending}")
    assert [port.shape for port in report.inputs] == [shape]


def test_outputs_that_are_one_value_keep_their_names(g):
    x = g.input(BATCH, 3)
    y = g.Relu(x)
    g.assert_same_answers(g.Identity(y), y, g.Identity(x))


def test_functions_are_inlined(g):
    leak = helper.make_node("LeakyRelu", ["a"], ["b"])
    leak.attribute.add(name="alpha", ref_attr_name="slope", type=1)
    g.functions = [
        helper.make_function("local", "Leak", ["a"], ["b"], [leak], [helper.make_opsetid("", 18)], ["slope"])
    ]
    g.assert_same_answers(g.Leak(g.Leak(g.input(BATCH, 3), domain="local", slope=0.5), domain="local"))


def test_weights_stay_trainable_and_helpers_do_not(g):
    x = g.Gemm(g.input(BATCH, 4), g.weight(g.normal(4, 1), "w"), g.weight(g.normal(1), "b"))
    masked = g.Add(g.Mul(x, g.weight(floats(0.5), "half")), g.weight(floats([0, -1e9]), "mask"))
    y = g.Resize(masked, "", floats([1, 2]), mode="linear")
    for format in ("cntk-v1", "cntk-v2"):
        convertor.save(g.translated(y), g.folder / format, format=format)
        parameters = convertor.load(g.folder / format).graph.parameters
        assert {value.name for value in parameters if learning_rate(value)} == {"w", "b"}


def test_tied_weights_stay_one_parameter(g):
    table = g.weight(g.normal(20, 4), "table")
    y = g.Gemm(g.Gather(table, g.input(BATCH, data=ints(3, 0, 19))), table, transB=1)
    g.assert_file_agrees(y)
    assert [value.name for value in g.translated(y).graph.parameters if learning_rate(value)] == ["table"]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("op", "arity"),
    [("Log", 1), ("Sqrt", 1), ("Reciprocal", 1), ("Tan", 1), ("Pow", 2), ("LogPlus", 2), ("If", 3), ("Clip", 3)],
)
def test_an_exported_node_comes_back_as_itself(tmp_path, op, arity, dtype):
    net, report = Net(), Report()
    y = net.add(op, *(net.input(f"x{index}", 3, dtype=dtype) for index in range(arity)), name="y")
    model = to_cntk(convertor.load(net.export(tmp_path, y)), report)
    assert [node.op for node in model.graph.nodes] == [op]
    assert report.notes == []


def test_root_groups_carry_over(tmp_path):
    net = Net()
    x, labels = net.input("x", 3), net.input("labels", 3)
    error = net.add("Minus", x, labels, name="error")
    net.graph.groups = {"features": [x], "labels": [labels], "criteria": [error]}
    groups = to_cntk(convertor.load(net.export(tmp_path, error, outputs=["error"])), Report()).graph.groups
    names = {group: [value.name for value in members] for group, members in groups.items()}
    assert names.items() >= {"features": ["x"], "labels": ["labels"], "criteria": ["error"]}.items()


def _has_fixed_sizes(path):
    return all(isinstance(size, int) for value in convertor.load(path).graph.inputs for size in value.type.shape)


FEED_FORWARD = [path for path in recorded_models() if not path.name.startswith("seq_") and _has_fixed_sizes(path)]


@pytest.mark.parametrize("path", FEED_FORWARD, ids=lambda path: path.name)
def test_our_exports_still_give_cntks_answers(tmp_path, path):
    convertor.convert(path, tmp_path / "first.onnx")
    model = to_cntk(convertor.load(tmp_path / "first.onnx"), Report())
    convertor.save(model, tmp_path / "second.onnx")
    # An input that lent only its fixed shape is gone.
    needed = [value.name for value in convertor.load(tmp_path / "second.onnx").graph.inputs]
    for run in recorded_runs(path):
        results = run_onnx(tmp_path / "second.onnx", {name: run.inputs[name] for name in needed})
        assert results.keys() == run.outputs.keys()
        for name, expected in run.outputs.items():
            # ONNX Runtime has these only in float32.
            narrowed = path.stem == "float64_rare" or (path.stem, name) == ("float64", "sinh")
            assert_agrees(results[name], expected, tolerance=TOLERANCE["float32"] if narrowed else None, name=name)


SEQUENCE_MODELS = [path for path in recorded_models("seq_*") if _has_fixed_sizes(path)]


@pytest.mark.parametrize("path", SEQUENCE_MODELS, ids=lambda path: path.name)
def test_our_recurrent_exports_come_back(tmp_path, path):
    convertor.convert(path, tmp_path / "first.onnx")
    convertor.convert(tmp_path / "first.onnx", tmp_path / "back.cntkmodel")
    for run in recorded_runs(path)[:2]:
        results = convertor.run(tmp_path / "back.cntkmodel", run.inputs, keep_outputs=True).outputs
        for name, expected in run.outputs.items():
            assert_agrees(results[name], expected, tolerance=TOLERANCE["float32"], name=name)


def test_the_table_lists_operators_with_their_limits():
    table = translated_operators()
    assert table["Relu"] == ""
    assert "training" in table["BatchNormalization"]
    assert "NonZero" not in table
