"""A model from another format, or for another version, is written so that CNTK loads it and computes the same."""

import numpy as np
import pytest

import convertor
from convertor import ConvertorError
from convertor.ir import Node, TensorType, Value
from convertor_cntk_v1.stored import stored_record
from plugins.cntk_v1.old_models import CASES, statistics
from plugins.cntk_v1.random_nodes import KINDS, random_model
from support import CNTK, Net, assert_agrees, recorded_models, recorded_runs, run_onnx

# What `load_model` of CNTK 2.7 was seen to take from a v1 file.
LOADED = """
    Abs Acos Asin Cosh Cosine Exp Floor Log Negate Reciprocal RectifiedLinear Sigmoid StableSigmoid Sin Sinh Sqrt Tanh
    Plus Minus ElementTimes LogPlus Equal NotEqual Less LessEqual Greater GreaterEqual If Clip
    Pass StopGradient LabelsToGraph Dropout Softmax LogSoftmax Hardmax Times TransposeTimes CosDistance
    Reshape Slice RowStack TransposeDimensions ReduceElements SumElements
    Convolution Pooling MaxUnpooling ROIPooling BatchNormalization OptimizedRNNStack
    DynamicAxis PastValue FutureValue ReconcileDynamicAxis Where PackedIndex GatherPacked ScatterPacked
    SquareError CrossEntropyWithSoftmax Logistic ClassificationError
"""
HONOURED = {
    "Slice": lambda settings: "strides" not in settings,
    "TransposeDimensions": lambda settings: "permutation" not in settings,
    "Convolution": lambda settings: settings.get("dilation", (1,)) == (1,) and settings["layout"] == "CHW",
    "OptimizedRNNStack": lambda settings: settings.get("over_time", True),
    "ReduceElements": lambda settings: (
        settings.get("keep_dims", True) and (settings["over"] == "batch" or len(settings["axes"]) == 1)
    ),
}
REFUSED = {
    "batch_from_matrix": "ToBatchAxisNode",
    "batch_packing": "UnpackBatchAxis",
    "eye_like": "along the batch",
    "free_sizes": "--dim x_dim1=N --dim x_dim2=N",
    "free_sizes_wide_strides": "--dim",
    "no_batch_axis": "no batch axis",
    "seq_attention": "UnpackSequence",
    "seq_convolution": "ConvolutionSequenceShape",
    "seq_from_tensor": "ToSequence",
    "seq_unpack": "UnpackSequence",
}
WRITTEN = [path for path in recorded_models() if path.stem not in REFUSED]


def rewritten(model, folder, **options):
    """The model as it is read back from a file that CNTK can load, and the report."""
    format = "cntk-v1:version=30" if model.format == "cntk-v1" else "cntk-v1"
    report = convertor.save(model, folder / "new.dnn", format=format, **options)
    model = convertor.load(folder / "new.dnn")
    assert 8 <= int(model.format_version) <= 30
    for node in model.graph.nodes:
        assert node.op in LOADED.split()
        assert node.op not in HONOURED or HONOURED[node.op](node.attributes), node.attributes
    assert {stored_record(value).precision for value in model.graph.values()} in ({"float"}, {"double"})
    assert all(value.type.shape for value in model.graph.inputs)
    return model, report


def assert_gives_answers_of(fixture, model):
    scalars = {value.name for value in convertor.load(fixture).graph.inputs if not value.type.shape}
    for run in recorded_runs(fixture)[:2]:
        results = convertor.evaluate(
            model, {name: x[..., None] if name in scalars else x for name, x in run.inputs.items()}
        )
        assert results.keys() == run.outputs.keys()
        for name, expected in run.outputs.items():
            # What was rounded to a lower precision is no closer than that.
            tolerance = {"cast": 2e-5, "float16": 1e-2}.get(fixture.stem)
            assert_agrees(results[name], expected, lengths=run.output_lengths.get(name), tolerance=tolerance, name=name)


def names(values):
    return [value.name for value in values]


@pytest.mark.parametrize("path", WRITTEN, ids=lambda path: path.name)
def test_fixture_gives_the_recorded_answers(path, tmp_path):
    assert_gives_answers_of(path, rewritten(convertor.load(path), tmp_path)[0])


@pytest.mark.parametrize("name", ["mlp", "digits_cnn", "resnet", "convolution_groups", "convolution_transposed", "pad"])
def test_fixture_survives_the_way_through_onnx(name, tmp_path):
    path = CNTK / f"{name}.model"
    first = convertor.convert(path, tmp_path / "first.onnx")
    model, _ = rewritten(convertor.load(tmp_path / "first.onnx"), tmp_path)
    second = convertor.save(model, tmp_path / "second.onnx")
    assert (second.inputs, second.outputs) == (first.inputs, first.outputs)
    run = recorded_runs(path)[0]
    for output, result in run_onnx(tmp_path / "second.onnx", run.inputs).items():
        assert_agrees(result, run.outputs[output], name=output)


@pytest.mark.parametrize(("name", "reason"), REFUSED.items())
def test_fixture_that_no_v1_file_can_hold_is_refused(name, reason, tmp_path):
    with pytest.raises(ConvertorError, match=reason):
        convertor.convert(CNTK / f"{name}.model", tmp_path / "new.dnn", target_format="cntk-v1")
    assert not list(tmp_path.iterdir())


def test_free_sizes_can_be_fixed(tmp_path):
    run = recorded_runs(CNTK / "free_sizes.model")[0]
    dims = dict(zip(["x_dim1", "x_dim2"], run.inputs["x"].shape[2:], strict=True))
    model, _ = rewritten(convertor.load(CNTK / "free_sizes.model"), tmp_path, dims=dims)
    for name, result in convertor.evaluate(model, run.inputs).items():
        assert_agrees(result, run.outputs[name], name=name)


@pytest.mark.parametrize(("build", "version"), CASES)
def test_upgraded_old_file_keeps_its_interface_groups_and_answers(build, version, tmp_path):
    path = build(version).save(tmp_path)
    old, (new, _) = convertor.load(path), rewritten(convertor.load(path), tmp_path)
    assert {key: names(group) for key, group in new.graph.groups.items() if group} == {
        key: names(group) for key, group in old.graph.groups.items() if group
    }
    before, after = (convertor.save(model, tmp_path / "net.onnx") for model in (old, new))
    assert after.inputs == before.inputs
    assert after.outputs == before.outputs
    rng = np.random.default_rng(0)
    shapes = {port.name: [size if isinstance(size, int) else 2 for size in port.shape] for port in before.inputs}
    inputs = {name: rng.random(shape, np.float32) for name, shape in shapes.items()}
    results = convertor.evaluate(new, inputs)
    for name, expected in convertor.evaluate(old, inputs).items():
        assert_agrees(results[name], expected, name=name)


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.__name__)
def test_random_node_computes_the_same(kind, tmp_path):
    for seed in (*range(8), 36):
        model, inputs = random_model(kind, seed)
        expected = convertor.evaluate(model, inputs)["y"]
        columns = {name: x[:, None] if x.ndim == 1 else x for name, x in inputs.items()}
        result = convertor.evaluate(rewritten(model, tmp_path)[0], columns)["y"]
        assert result.shape == expected.shape
        assert_agrees(result, expected, name=f"seed {seed}")


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("op", ["Tan", "Atan", "Asinh", "Atanh", "StraightThrough", "Pow"])
def test_spelled_out_function_keeps_its_digits_everywhere(op, dtype, tmp_path):
    sizes = [0, 1e-30, 1e-9, 1e-3, 0.5, 0.999, 1, 1.001, 3, 2e3, 1e5, 1e9, 1e30]
    x, net = np.array([[*sizes, *(-size for size in sizes)]], dtype), Net()
    exponents = [net.parameter("p", [[0], [1], [-1], [0.5], [-0.25]], dtype)] if op == "Pow" else []
    model = net.model(net.add(op, net.input("x", x.size, dtype=dtype), *exponents, name="y"))
    result = convertor.evaluate(rewritten(model, tmp_path)[0], x)["y"]
    # A power is as exact as its logarithm, which is up to 70 here.
    tolerance = np.finfo(dtype).eps * (100 if op == "Pow" else 4)
    np.testing.assert_allclose(result, convertor.evaluate(model, x)["y"], rtol=tolerance)


@pytest.mark.parametrize(("wide", "narrow"), [("float32", "float16"), ("float64", "float16"), ("float64", "float32")])
def test_cast_still_rounds(wide, narrow, tmp_path):
    rng, limits, net = np.random.default_rng(0), np.finfo(narrow), Net()
    spread = (rng.uniform(-1, 1, 500) * 2.0 ** rng.integers(limits.minexp - 30, limits.maxexp, 500)).astype(narrow)
    ties = (spread.astype(wide) + np.nextafter(spread, 0)) / 2
    x = np.concatenate([spread * np.array(0.77, wide), ties, [0, np.inf, -2 * float(limits.max)]]).astype(wide)[None]
    model = net.model(net.add("Cast", net.input("x", x.size, dtype=wide), dtype=narrow, name="y"))
    written, report = rewritten(model, tmp_path)
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(convertor.evaluate(written, x)["y"], x.astype(narrow))
    assert f"what was {narrow} is now {wide}" in report.warnings[0]


def test_plain_nodes_stay_as_they_are(tmp_path):
    old = convertor.load(CNTK / "digits_cnn.model")
    new, report = rewritten(old.copy(), tmp_path)
    assert {node.op for node in new.graph.nodes} - {node.op for node in old.graph.nodes} <= {"DynamicAxis"}
    assert len(new.graph.parameters) == len(old.graph.parameters)
    assert not report.warnings


def test_same_model_gives_the_same_bytes(tmp_path):
    for name in ("a.dnn", "b.dnn"):
        convertor.convert(CNTK / "seq_reductions.model", tmp_path / name, target_format="cntk-v1")
    assert (tmp_path / "a.dnn").read_bytes() == (tmp_path / "b.dnn").read_bytes()


def test_constants_are_not_trained(tmp_path):
    model, _ = rewritten(convertor.load(statistics(14).save(tmp_path)), tmp_path)
    rates = {value.name: stored_record(value).extras["learning rate"] for value in model.graph.parameters}
    assert (rates["W"], rates["inverse"]) == (1, 0)
    old = convertor.load(CNTK / "resnet.model")
    trained = [value for value in old.graph.parameters if value.uid.startswith("Parameter")]
    rates = [stored_record(value).extras["learning rate"] for value in rewritten(old, tmp_path)[0].graph.parameters]
    assert 0 < sum(rates) == len(trained) < len(rates)


def test_interface_keeps_names_that_cntk_would_confuse(tmp_path):
    net = Net()
    x, other = net.input("x", 2), net.input("X", 2, sequence="y")
    inner = net.add("Plus", net.add("Exp", x, name="Y"), net.add("Sin", x, name="a\0b"), name="Y")
    outputs = [net.add("Abs", inner, name="y"), net.add("Cosh", other, name="Y"), net.parameter("p", [1, 2]), x]
    net.graph.groups["criteria"] = [net.add("SquareError", inner, x, name="__v2libuid__loss")]
    model, _ = rewritten(net.model(*outputs), tmp_path)
    assert names(model.graph.inputs) == ["x", "X"]
    assert names(model.graph.outputs) == ["y", "Y", "p", "x_output"]
    assert [value.producer.op for value in model.graph.groups["criteria"]] == ["SquareError"]


def test_interface_name_that_no_file_can_hold_is_refused(tmp_path):
    net = Net()
    with pytest.raises(ConvertorError, match="--rename"):
        rewritten(net.model(net.add("Exp", net.input("a\0b", 2))), tmp_path)


def _with_opaque_nodes():
    net = Net()
    z = net.add("Tanh", net.input("x", 2), name="z")
    opaque = net.graph.add(Node("Mystery", [z], name="loss", domain="user")).output
    net.graph.groups = {"criteria": [net.add("Exp", opaque)], "evaluation": [net.add("SumElements", z, name="total")]}
    return net, z, opaque


def test_what_no_output_needs_is_left_out_if_it_cannot_be_written(tmp_path):
    net, z, _ = _with_opaque_nodes()
    model, report = rewritten(net.model(z), tmp_path)
    assert (model.graph.groups["criteria"], names(model.graph.groups["evaluation"])) == ([], ["total"])
    assert "Mystery (node 'loss')" in report.notes[0]


def test_refusals_come_together(tmp_path):
    net, z, opaque = _with_opaque_nodes()
    net.graph.inputs.append(Value("table", TensorType(z.type.dtype, (3,))))
    with pytest.raises(
        ConvertorError, match=r"(?s)3 nodes .*Mystery.*input \(node 'table'\).*UnpackBatchAxis.*-t cntk-v2"
    ):
        rewritten(net.model(opaque, net.add("UnpackBatchAxis", z), net.graph.inputs[-1]), tmp_path)


def test_characters_outside_the_bmp_are_replaced(tmp_path):
    net = Net()
    x = net.input("中😀", 2, sequence="😀")
    model, report = rewritten(net.model(net.add("Exp", net.add("Sin", x, name="in😀ner"), name="中_")), tmp_path)
    assert (names(model.graph.inputs), names(model.graph.outputs)) == (["中__2"], ["中_"])
    assert [port.name for port in report.inputs] == ["中__2"]
    assert "renamed '中😀' to '中__2'" in report.notes[0]
    assert "😀".encode("utf-16-le") not in (tmp_path / "new.dnn").read_bytes()
