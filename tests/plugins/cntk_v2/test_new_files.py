"""Writing a model that did not come from a v2 file."""

import numpy as np
import pytest

import convertor
from convertor import ConvertorError
from convertor.ir import Node
from plugins.cntk_v1.old_models import CASES, statistics
from plugins.cntk_v1.random_nodes import KINDS, random_model
from support import CNTK, Net, assert_agrees, recorded_models, recorded_runs

PARAMETER, CONSTANT = 2, 3


def written(model, folder, **options):
    model.graph.private.pop("cntk-v2", None)
    report = convertor.save(model, folder / "new.cntkmodel", **options)
    return convertor.load(folder / "new.cntkmodel"), report


def operators(model):
    return {node.op for node in model.graph.nodes}


def test_fixtures_give_the_recorded_answers(tmp_path):
    for path in recorded_models():
        model, _ = written(convertor.load(path), tmp_path)
        assert "OptimizedRNNStack" not in operators(model)
        run = recorded_runs(path)[0]
        results = convertor.evaluate(model, run.inputs)
        assert results.keys() == run.outputs.keys(), path.name
        tolerance = 1e-2 if path.stem in ("cast", "float16") else None  # These now round less.
        for name, expected in run.outputs.items():
            lengths = run.output_lengths.get(name)
            assert_agrees(results[name], expected, lengths=lengths, tolerance=tolerance, name=f"{path.name}: {name}")


@pytest.mark.parametrize(("build", "version"), CASES)
def test_an_old_v1_file_keeps_its_interface_and_answers(build, version, tmp_path):
    path = build(version).save(tmp_path)
    assert convertor.convert(path, tmp_path / "new.cntkmodel", verify=True).comparison
    before, after = (convertor.convert(each, tmp_path / "net.onnx") for each in (path, tmp_path / "new.cntkmodel"))
    assert (after.inputs, after.outputs) == (before.inputs, before.outputs)


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.__name__)
def test_a_random_node_computes_the_same(kind, tmp_path):
    for seed in range(6):
        model, inputs = random_model(kind, seed)
        expected, result = (convertor.evaluate(each, inputs)["y"] for each in (model, written(model, tmp_path)[0]))
        assert result.shape == expected.shape
        assert_agrees(result, expected, name=f"seed {seed}")


@pytest.mark.parametrize(("cell", "gates"), [("lstm", 4), ("gru", 3), ("rnnTanh", 1), ("rnnReLU", 1)])
def test_the_cudnn_stack_becomes_loops_over_one_parameter(cell, gates, tmp_path):
    rng, net = np.random.default_rng(0), Net()
    weights = net.parameter("W", rng.normal(size=gates * 4 * (3 + 4 + 2 * 4)) / 2)
    settings = {"cell": cell, "hidden_size": 2, "layers": 2, "bidirectional": True}
    old = net.model(net.add("OptimizedRNNStack", weights, net.input("x", 3, sequence="time"), name="y", **settings))
    new, x = written(old, tmp_path)[0], rng.normal(size=(2, 5, 3)).astype("f")
    assert [value.name for value in new.graph.parameters if value.tensor.size > 1] == ["W"]
    assert_agrees(convertor.evaluate(new, x)["y"], convertor.evaluate(old, x)["y"])


def test_parameters_stay_parameters_and_statistics_become_constants(tmp_path):
    model, report = written(convertor.load(statistics(14).save(tmp_path)), tmp_path)
    variables = model.graph.private["cntk-v2"][1].variables.values()
    kinds = {each.entries.get("name"): (each.entries["kind"], each.entries["needs_gradient"]) for each in variables}
    assert (kinds["W"], kinds["inverse"]) == ((PARAMETER, True), (CONSTANT, False))
    assert "left out 'ce', 'errors'" in report.notes[0]


def test_forms_that_cntk_miscomputes_are_avoided(tmp_path):
    net = Net()
    dot = net.add("Times", net.input("w", 3, 1), net.input("x", 3), name="dot")
    total = net.add("ReduceElements", net.input("image", 3, "width"), reduction="Sum", axes=(1,), keep_dims=False)
    model, _ = written(net.model(dot, total), tmp_path)
    assert "Times" not in operators(model)
    assert all(node.attributes["keep_dims"] for node in model.graph.nodes if node.op == "ReduceElements")
    results = convertor.evaluate(model, [[[1], [2], [3]]], [[4, 5, 6]], np.arange(9).reshape(1, 3, 3))
    assert [result.tolist() for result in results.values()] == [[[32]], [[3, 12, 21]]]


def test_element_types_are_brought_to_what_cntk_runs(tmp_path):
    net = Net()
    total = net.add("Plus", net.input("a", 2, dtype="float16"), net.input("b", 2, dtype="float64"))
    model, report = written(net.model(net.add("ElementTimes", total, net.parameter("W", [2, 3]), name="y")), tmp_path)
    assert [value.type.dtype for value in model.graph.inputs] == ["float64"] * 2
    assert ("Cast" in operators(model), len(report.warnings)) == (True, 2)
    assert convertor.evaluate(model, [[1, 2]], [[3, 4]])["y"].tolist() == [[8, 18]]
    narrow, _ = written(convertor.load(CNTK / "mlp.dnn"), tmp_path, dtype="float16")
    assert narrow.graph.inputs[0].type.dtype == "float16"


def test_the_second_output_of_a_node_keeps_its_name(tmp_path):
    net = Net()
    node = net.graph.add(Node("TopK", [net.input("x", 3)], attributes={"count": 1}, name="best"))
    node.outputs = [node.output, convertor.ir.Value("place")]
    results = convertor.evaluate(written(net.model(*node.outputs), tmp_path)[0], [[1, 5, 2]])
    assert {name: result.tolist() for name, result in results.items()} == {"best": [[5]], "place": [[1]]}


def test_all_nodes_without_a_v2_form_are_named_at_once(tmp_path):
    net = Net()
    x = net.input("x", "width")
    opaque = net.graph.add(Node("Mystery", [x], name="unknown")).output
    only_v1 = net.add("DummyCriterion", net.input("l", 2), name="loss")
    repeated = net.add("RowRepeat", x, count=2, name="twice")
    with pytest.raises(ConvertorError) as caught:
        written(net.model(opaque, only_v1, repeated), tmp_path)
    assert all(name in caught.value.message for name in ("'unknown'", "'loss'", "'twice'"))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("window", "is_padded_by_cntk"), [(3, True), (7, False)])
def test_for_a_late_release_groups_stay_one_node_and_no_window_exceeds_its_input(window, is_padded_by_cntk, tmp_path):
    net, settings = Net(), {"window": (1, window, window), "auto_pad": (False, True, True), "groups": 2}
    kernel = net.parameter("K", np.ones((2, 1, window, window)))
    y = net.add("Convolution", kernel, net.input("x", 2, 4, 4), **settings)
    model, report = written(net.model(y), tmp_path, target_options={"release": "2.7"})
    assert report.requires == "CNTK 2.6 or later"
    (node,) = [node for node in model.graph.nodes if node.op == "Convolution"]
    assert (node.attributes["groups"], any(node.attributes["auto_pad"])) == (2, is_padded_by_cntk)


@pytest.mark.parametrize(
    ("op", "settings", "reason"),
    [
        ("Convolution", {"lower_pad": (0, 1, 1), "groups": 2}, "explicit padding"),
        ("Convolution", {"transpose": True, "output_shape": (1, 5, 5)}, "a fixed output size"),
        ("Pooling", {"upper_pad": (0, 1, 1)}, "explicit padding"),
        ("Pooling", {"auto_pad": (False, True, True), "ceil": True}, "padding as well as rounding up"),
    ],
)
def test_windows_that_cntk_gets_wrong_with_free_sizes_are_refused(op, settings, reason, tmp_path):
    net = Net()
    x = net.input("x", 2, "height", "width")
    if op == "Pooling":
        y = net.add(op, x, kind="average", window=(1, 2, 2), **settings)
    else:
        y = net.add(op, net.parameter("K", np.ones((2, 1, 2, 2))), x, window=(1, 2, 2), **settings)
    model = net.model(y)
    with pytest.raises(ConvertorError, match=f"(?s)free sizes and {reason}.*--dim"):
        written(model, tmp_path)
    fixed, _ = written(model, tmp_path, dims={"height": 4, "width": 4})
    image = np.arange(32.0).reshape(1, 2, 4, 4)
    assert_agrees(*(convertor.evaluate(each, image).popitem()[1] for each in (fixed, model)))


@pytest.mark.parametrize("sizes", [(5, 6), ("height", "width")])
@pytest.mark.parametrize("window", [1, 3])
def test_groups_are_split_since_cntk_before_2_6_ignores_them(sizes, window, tmp_path):
    rng, net = np.random.default_rng(0), Net()
    kernel, settings = net.parameter("K", rng.normal(size=(6, 1, window, window))), {"auto_pad": (False, True, True)}
    old = net.model(net.add("Convolution", kernel, net.input("x", 3, *sizes), groups=3, name="y", **settings))
    new, image = written(old, tmp_path)[0], rng.normal(size=(2, 3, 5, 6)).astype("f")
    assert [node.attributes["groups"] for node in new.graph.nodes if node.op == "Convolution"] == [1, 1, 1]
    assert_agrees(convertor.evaluate(new, image)["y"], convertor.evaluate(old, image)["y"])


def test_a_stride_is_no_longer_than_its_slice_of_a_free_axis(tmp_path):
    net = Net()
    y = net.add("Slice", net.input("x", "width"), axes=(0,), begins=(1,), ends=(3,), strides=(5,))
    (node,) = written(net.model(y), tmp_path)[0].graph.nodes
    assert node.attributes["strides"] == (2,)


def test_a_product_that_cntk_rounds_coarsely_is_refused(tmp_path):
    net = Net()
    y = net.add("QuantizedTimes", net.parameter("W", np.ones((3, 2))), net.input("x", 3), bit_shifts=(4, 4))
    with pytest.raises(ConvertorError, match="rounds its operands to 12 bits"):
        written(net.model(y), tmp_path)
