import numpy as np
import pytest

import convertor
from convertor import ConvertorError
from convertor.ir import Alias
from support import CNTK, UNANSWERED, Net, assert_agrees, assert_gives_recorded_answers, recorded_runs, run_onnx

X = np.array([[1, -2, 3]], np.float32)


def two_layers():
    net = Net()
    hidden = net.add("Negate", net.input("x", 3), name="hidden, first")
    hidden.uid, hidden.aliases = "Negate1_Output_0", (Alias("layer", "Block2_Output_0"),)
    return net, net.add("Abs", hidden, name="y")


@pytest.mark.parametrize(
    ("typed", "names"),
    [
        ("y,layer", ["y", "layer"]),
        (" y , layer,", ["y", "layer"]),
        ("hidden, first,y", ["hidden, first", "y"]),
        (["y", "y"], ["y"]),
        ("Negate1", ["hidden, first"]),
        ("Block2_Output_0,Negate1_Output_0", ["layer", "hidden, first"]),
        ("x", ["x_output"]),
    ],
)
def test_outputs_cut_at_any_node(typed, names, tmp_path):
    net, y = two_layers()
    results = run_onnx(net.export(tmp_path, y, outputs=typed), {"x": X})
    assert list(results) == names
    for name, result in results.items():
        assert_agrees(result, {"y": abs(X), "x_output": X}.get(name, -X))


def test_a_typo_gets_near_names(tmp_path):
    with pytest.raises(ConvertorError, match=r"no node 'Scoers'\nhint: did you mean 'scores'"):
        convertor.convert(CNTK / "mlp.model", tmp_path / "out.onnx", outputs="Scoers")


def test_a_shared_name_means_the_files_output_or_is_refused(tmp_path):
    net = Net()
    x = net.input("x", 3)
    a, b = (net.add(op, x, name="twin") for op in ("Negate", "Abs"))
    a.uid, b.uid = "Negate1", "Abs2"
    with pytest.raises(ConvertorError, match="choose by uid: Negate1, Abs2"):
        net.export(tmp_path, net.add("Plus", a, b, name="y"), outputs="twin")
    assert_agrees(run_onnx(net.export(tmp_path, b, outputs="twin"), {"x": X})["twin"], abs(X))
    assert list(run_onnx(net.export(tmp_path, a, b), {"x": X})) == ["Negate1", "Abs2"]


def test_the_default_is_the_prediction_and_says_what_went(tmp_path):
    report = convertor.convert(CNTK / "with_loss.model", tmp_path / "out.onnx")
    assert [port.name for port in report.outputs] == ["scores"]
    assert "'loss'" in report.notes[0]
    assert "the input 'labels'" in report.notes[0]


def test_unsupported_nodes_matter_only_when_needed_and_come_together(tmp_path):
    path = UNANSWERED / "unsupported.model"
    convertor.convert(path, tmp_path / "out.onnx", outputs="scores")
    assert_gives_recorded_answers(tmp_path / "out.onnx", path)
    with pytest.raises(ConvertorError) as refusal:
        convertor.convert(path, tmp_path / "out.onnx", outputs="update,ctc")
    assert "Assign (node 'update')" in str(refusal.value)
    assert "ForwardBackward (node 'ctc')" in str(refusal.value)


def test_rename_may_swap_names(tmp_path):
    net, y = two_layers()
    assert_agrees(run_onnx(net.export(tmp_path, y, rename={"x": "y", "y": "x"}), {"y": X})["x"], abs(X))


def test_dim_fixes_the_batch_and_free_sizes(tmp_path):
    net = Net()
    y = net.add("Padding", net.input("x", "width"), head=(1,), foot=(2,), name="y")
    report = convertor.save(net.model(y), tmp_path / "out.onnx", dims={"batch": 1, "width": 3})
    assert [port.shape for port in report.inputs + report.outputs] == [(1, 3), (1, 6)]
    assert run_onnx(tmp_path / "out.onnx", {"x": X})["y"].tolist() == [[0, 1, -2, 3, 0, 0]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rename": {"X": "a"}}, "did you mean 'x'"),
        ({"rename": {"x": "y"}}, "another input or output has that name"),
        ({"dims": {"bach": 1}}, "did you mean 'batch'"),
        ({"dims": {"batch": 0}}, "cannot be 0"),
        ({"opset": 6}, "choose from 7"),
        ({"outputs": " , "}, "names no node"),
    ],
)
def test_options_that_cannot_be_followed_are_refused(options, message, tmp_path):
    net, y = two_layers()
    with pytest.raises(ConvertorError, match=message):
        net.export(tmp_path, y, **options)


def softmax(scores, axis):
    return np.exp(scores) / np.exp(scores).sum(axis, keepdims=True)


@pytest.mark.parametrize("from_onnx", [False, True])
def test_softmax_gives_probabilities_under_the_same_name(from_onnx, tmp_path):
    source = CNTK / "digits_cnn.dnn"
    run = recorded_runs(source)[0]
    if from_onnx:
        convertor.convert(source, source := tmp_path / "plain.onnx")
    convertor.convert(source, tmp_path / "out.onnx", softmax=True)
    assert_agrees(run_onnx(tmp_path / "out.onnx", run.inputs)["scores"], softmax(run.outputs["scores"], 1))


def test_softmax_is_not_applied_twice(tmp_path):
    net = Net()
    report = convertor.save(
        net.model(net.add("Softmax", net.input("x", 3), name="p")), tmp_path / "out.onnx", softmax=True
    )
    assert "probabilities already" in report.warnings[0]
    assert_agrees(run_onnx(tmp_path / "out.onnx", {"x": X})["p"], softmax(X, 1))


def test_softmax_does_not_guess_the_axis_of_classes(tmp_path):
    net = Net()
    y = net.add("Negate", net.input("x", 2, 3, 4), name="y")
    with pytest.raises(ConvertorError, match="several of its axes"):
        net.export(tmp_path, y, softmax=True)
    x = np.random.default_rng(0).normal(size=(2, 2, 3, 4)).astype(np.float32)
    assert_agrees(run_onnx(net.export(tmp_path, y, passes=["softmax:axis=0"]), {"x": x})["y"], softmax(-x, 1))


def test_save_leaves_the_model_as_it_was(tmp_path):
    model = convertor.load(CNTK / "with_loss.model")
    before = [(value.name, value.type) for value in model.graph.values()]
    convertor.save(model, tmp_path / "out.onnx", rename={"scores": "p"}, softmax=True)
    assert [(value.name, value.type) for value in model.graph.values()] == before
