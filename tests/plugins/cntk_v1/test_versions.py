"""A v1 file keeps its version and its old nodes through every edit. Other models get the oldest version that fits."""

import re
import shutil
from collections import Counter

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import convertor
from convertor import ConvertorError
from convertor.ir import Node, Tensor
from plugins.cntk_v1.old_models import CASES, hwc_images, old_batch_normalization, old_padding, statistics
from plugins.cntk_v1.spelling import File
from support import CNTK, Net, assert_agrees

old_files = pytest.mark.parametrize(("build", "version"), CASES)
needs_graphviz = pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")


def operations(path):
    return Counter(node.op for node in convertor.load(path).graph.nodes)


def version_of(path):
    return int(convertor.load(path).format_version)


def assert_same_as_export(source, folder, name="new.dnn", **options):
    """Write the source as v1, and compare the file with the ONNX export that the same options give."""
    convertor.convert(source, folder / name, **options)
    options.pop("target_format", None)
    report = convertor.convert(source, folder / "twin.onnx", **options)
    rng = np.random.default_rng(0)
    inputs = {
        port.name: rng.random([size if isinstance(size, int) else 2 for size in port.shape]).astype(port.dtype)
        for port in report.inputs
    }
    results = convertor.evaluate(convertor.load(folder / name), inputs)
    for output, expected in convertor.evaluate(convertor.load(folder / "twin.onnx"), inputs).items():
        assert_agrees(results[output].reshape(expected.shape), expected, tolerance=1e-5, name=output)
    return folder / name


def tuned(source, folder, change=lambda name, array: array * 1.5):
    convertor.convert(source, folder / "own.safetensors")
    arrays = {name: change(name, array) for name, array in load_file(folder / "own.safetensors").items()}
    save_file(arrays, folder / "tuned.safetensors")
    return folder / "tuned.safetensors"


@old_files
def test_old_file_that_gets_its_own_weights_keeps_its_bytes(build, version, tmp_path):
    path = build(version).save(tmp_path)
    convertor.convert(path, tmp_path / "new.dnn", weights=tuned(path, tmp_path, lambda name, array: array))
    assert (tmp_path / "new.dnn").read_bytes() == path.read_bytes()


@pytest.mark.parametrize("path", sorted(CNTK.rglob("*.dnn")), ids=lambda path: path.stem)
def test_upgraded_file_of_cntk_keeps_its_bytes(path, tmp_path):
    convertor.upgrade(model := convertor.load(path))
    convertor.save(model, tmp_path / "new.dnn")
    assert (tmp_path / "new.dnn").read_bytes() == path.read_bytes()


@old_files
def test_new_weights_go_into_the_old_nodes(build, version, tmp_path):
    path = build(version).save(tmp_path)
    new = assert_same_as_export(path, tmp_path, weights=tuned(path, tmp_path))
    assert (version_of(new), operations(new)) == (version or 1, operations(path))


@pytest.mark.parametrize(
    ("options", "added"),
    [
        ({"svd": 0.5, "svd_align": 1}, {"Times": 1}),
        ({"dtype": "float64"}, {}),
        ({"rename": {"x": "input", "likelihood": "scores"}}, {}),
        ({"softmax": True}, {"Softmax": 2}),
        ({"outputs": "likelihood"}, {}),
    ],
)
@pytest.mark.parametrize("version", [None, 2, 3, 14])
def test_option_changes_only_what_it_asks_for(options, added, version, tmp_path):
    path = statistics(version).save(tmp_path)
    new = assert_same_as_export(path, tmp_path, **options)
    assert version_of(new) == (version or 1)
    assert operations(new) - operations(path) == added
    assert operations(new)["InvStdDev"] == 1
    assert "outputs" in options or not operations(path) - operations(new)


@pytest.mark.parametrize(("build", "version"), [(hwc_images, 1), (old_batch_normalization, 5), (statistics, 2)])
def test_wider_file_narrows_to_the_same_bytes(build, version, tmp_path):
    path = build(version).save(tmp_path)
    convertor.convert(path, tmp_path / "wide.dnn", dtype="float64")
    assert {value.dtype for value in convertor.load(tmp_path / "wide.dnn").graph.parameters} == {"float64"}
    convertor.convert(tmp_path / "wide.dnn", tmp_path / "new.dnn", dtype="float32")
    assert (tmp_path / "new.dnn").read_bytes() == path.read_bytes()


def test_input_can_be_chosen_as_an_output(tmp_path):
    assert version_of(assert_same_as_export(statistics(14).save(tmp_path), tmp_path, outputs="x,z")) == 14


def hinted_format(error):
    return re.search(r"-t (cntk-v1:version=\d+)", error.value.hint)[1]


@pytest.mark.parametrize("upgraded", [False, True])
def test_node_that_the_version_lacks_is_refused_with_the_option_that_allows_it(upgraded, tmp_path):
    model = convertor.load(statistics(14).save(tmp_path))
    if upgraded:
        convertor.upgrade(model)
    model.graph.outputs = [model.graph.add(Node("Cosh", model.graph.outputs[:1], name="y")).output]
    with pytest.raises(ConvertorError, match=r"version 14 file:\n  Cosh \(node 'y'\): it needs CNTK 2.1") as error:
        convertor.save(model, tmp_path / "new.dnn")
    report = convertor.save(model, tmp_path / "new.dnn", format=hinted_format(error))
    assert (version_of(tmp_path / "new.dnn"), report.requires) == (27, "CNTK 2.1 or later")


def test_variance_below_epsilon_needs_a_version_that_stores_variances(tmp_path):
    path = old_batch_normalization(12).save(tmp_path)
    weights = tuned(path, tmp_path, lambda name, array: array * 0 if "variance" in name else array)
    with pytest.raises(ConvertorError, match="no variance that is below epsilon") as error:
        convertor.convert(path, tmp_path / "new.dnn", weights=weights)
    assert version_of(assert_same_as_export(path, tmp_path, weights=weights, target_format=hinted_format(error))) == 13


def test_edit_that_flat_samples_would_misread_is_refused(tmp_path):
    file = File(2)
    file.predicts(file.node("Exp", "y", file.input("x", 3, 2, 2)))
    convertor.upgrade(model := convertor.load(file.save(tmp_path)))
    addend = model.graph.add_parameter("b", Tensor(np.ones((12, 1, 1, 1), "f")))
    model.graph.outputs = [model.graph.add(Node("Plus", [model.graph.outputs[0], addend], name="sum")).output]
    with pytest.raises(ConvertorError, match="would compute something else"):
        convertor.save(model, tmp_path / "new.dnn")


def test_edited_convolution_gets_the_old_form(tmp_path):
    convertor.upgrade(model := convertor.load(old_padding(4).save(tmp_path)))
    for node in model.graph.nodes:
        del node.attributes["lower_pad"], node.attributes["upper_pad"]
    convertor.save(model, tmp_path / "new.dnn")
    x = np.random.default_rng(0).random((2, 2, 9, 8), np.float32)
    results = convertor.evaluate(convertor.load(tmp_path / "new.dnn"), x)
    for name, expected in convertor.evaluate(model, x).items():
        assert_agrees(results[name], expected, name=name)
    assert (version_of(tmp_path / "new.dnn"), operations(tmp_path / "new.dnn")) == (4, {"Convolution": 2})


@needs_graphviz
@pytest.mark.parametrize(("build", "version"), [(hwc_images, 4), (old_batch_normalization, 6), (statistics, 2)])
def test_drawing_with_the_weights_of_its_file_gives_that_file(build, version, tmp_path):
    convertor.convert(path := build(version).save(tmp_path), tmp_path / "net.dot")
    convertor.convert(tmp_path / "net.dot", tmp_path / "new.dnn", weights=path)
    assert (tmp_path / "new.dnn").read_bytes() == path.read_bytes()


@needs_graphviz
@pytest.mark.parametrize("plain_weights", [False, True])
@pytest.mark.parametrize(("build", "version"), [(statistics, 3), (old_batch_normalization, 12)])
def test_edited_drawing_keeps_the_version(build, version, plain_weights, tmp_path):
    convertor.convert(path := build(version).save(tmp_path), drawing := tmp_path / "net.dot")
    text = drawing.read_text(encoding="utf-8")
    edited = text.replace('op="Log"', 'op="Exp"').replace("epsilon=0.01", "epsilon=0.001")
    assert edited != text
    drawing.write_text(edited, encoding="utf-8")
    new = assert_same_as_export(drawing, tmp_path, weights=tuned(path, tmp_path) if plain_weights else path)
    assert version_of(new) == version


@pytest.mark.parametrize(
    ("op", "attributes", "version", "release"),
    [
        ("StableSigmoid", {}, 8, "1.1"),
        ("Floor", {}, 9, "1.6"),
        ("PastValue", {"initial_value": 0.5}, 8, "1.1"),
        ("ReduceElements", {"reduction": "Max", "axes": (-1,)}, 14, "1.7"),
        ("ReduceElements", {"reduction": "Argmax", "axes": (-1,)}, 25, "2.0"),
        ("Asin", {}, 28, "2.2"),
        ("StopGradient", {}, 30, "2.4"),
    ],
)
def test_other_model_gets_the_oldest_version_that_holds_it(op, attributes, version, release, tmp_path):
    net = Net()
    x = net.add("ElementTimes", net.input("x", 3, sequence="time"), net.parameter("half", 0.5))
    report = convertor.save(net.model(net.add(op, x, name="y", **attributes)), tmp_path / "new.dnn")
    assert (version_of(tmp_path / "new.dnn"), report.requires) == (version, f"CNTK {release} or later")


def test_option_makes_a_file_older(tmp_path):
    new = assert_same_as_export(CNTK / "mlp.dnn", tmp_path, target_format="cntk-v1:version=14")
    assert (version_of(CNTK / "mlp.dnn"), version_of(new)) == (31, 14)
    with pytest.raises(ConvertorError, match="no model version 32"):
        convertor.convert(CNTK / "mlp.dnn", new, target_format="cntk-v1:version=32")


def test_a_format_with_one_type_throughout_cannot_keep_the_interface(tmp_path):
    with pytest.raises(ConvertorError, match=r"(?s)cannot stay float32 .*leave out --keep-io-types"):
        convertor.convert(CNTK / "mlp.dnn", tmp_path / "new.dnn", dtype="float64", keep_io_types=True)
    convertor.convert(CNTK / "mlp.dnn", tmp_path / "new.dnn", dtype="float32", keep_io_types=True)
