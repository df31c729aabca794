import numpy as np
import pytest

import convertor
from convertor import ConvertorError
from plugins.cntk_v1.old_models import statistics
from plugins.cntk_v1.rare_records import RECORDS, SPARSE, file_with, sparse_file
from plugins.cntk_v1.spelling import File, matrix, pack, shape, text
from support import run_onnx


def labels(values):
    return [value.label for value in values]


@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize(("version", "op", "payload", "attributes"), RECORDS, ids=[f"{r[1]}-{r[0]}" for r in RECORDS])
def test_record_is_read_rewritten_and_harmless_while_unneeded(version, op, payload, attributes, last, tmp_path):
    path = file_with(version, op, payload, last).save(tmp_path)
    model = convertor.load(path)
    node = next(node for node in model.graph.nodes if node.name == "it")
    assert (node.op, node.attributes, labels(node.operands)) == (op, attributes, ["x"])
    convertor.save(model, tmp_path / "again.dnn")
    assert (tmp_path / "again.dnn").read_bytes() == path.read_bytes()
    convertor.upgrade(model)
    assert labels(model.graph.outputs) == ["y"]


def test_model_states_its_version_groups_and_types(tmp_path):
    model = convertor.load(statistics(14).save(tmp_path))
    assert (model.dialect, model.opsets, model.format, model.format_version) == ("cntk", {"": 14}, "cntk-v1", "14")
    assert {name: labels(group) for name, group in model.graph.groups.items()} == {
        "features": ["x"],
        "labels": ["labels"],
        "criteria": ["ce"],
        "evaluation": ["errors"],
        "outputs": ["likelihood", "restored"],
    }
    assert str(model.graph.inputs[0].type) == "float32[batch, time, 6]"


def test_without_an_output_group_the_prediction_is_what_the_criteria_read(tmp_path):
    assert labels(convertor.load(statistics(2).predicts().save(tmp_path)).graph.outputs) == ["z"]


def test_file_from_a_v2_model_has_uids_and_predicts_what_nothing_reads(tmp_path):
    file = File(31)
    file.node("DynamicAxis", "time")
    x = file.input("__v2libuid__Input1__v2libname__x", 3, axis="time")
    file.input("__v2libuid__Input2__v2libname__", 3, axis="__noSequenceAxis1", op="SparseInputValue")
    file.node("Abs", "__v2libuid__Abs4__v2libname__b", file.node("Exp", "__v2libuid__Exp3__v2libname__a", x))
    graph = convertor.load(file.save(tmp_path)).graph
    assert [(value.name, value.uid) for value in graph.outputs] == [("b", "Abs4")]
    assert [str(value.type) for value in graph.inputs] == ["float32[batch, time_, 3]", "sparse float32[batch, 3]"]


@pytest.mark.parametrize(
    ("version", "precision", "dtype"), [(2, "double", "float64"), (7, "double", "float64"), (31, "half", "float16")]
)
def test_precisions(version, precision, dtype, tmp_path):
    file, weights = File(version, precision), np.array([[1, -2.5, 3], [-4, 5, 0.25]], dtype)
    initial = pack("d", -1.5) if precision == "double" else pack("i", int(np.float16(-1.5).view("<i2")))
    file.node("PastValue", "a", "W", payload=pack("i", 1) + (shape(3) if version > 3 else pack("QQ", 3, 0)) + initial)
    file.parameter("W", weights)
    model = convertor.load(file.save(tmp_path))
    np.testing.assert_array_equal(model.graph.parameters[0].tensor.numpy(), weights, strict=True)
    assert next(iter(model.graph.nodes)).attributes["initial_value"] == -1.5
    convertor.save(model, tmp_path / "again.dnn")
    assert (tmp_path / "again.dnn").read_bytes() == file.content()


def test_old_file_without_a_matrix_shows_its_precision_in_a_delay(tmp_path):
    file = File(2, "double")
    file.node("PastValue", "y", file.input("x", 3), payload=pack("iQQd", 1, 3, 0, 0.1))
    assert convertor.load(file.save(tmp_path)).graph.inputs[0].type.dtype == "float64"


def test_weights_are_views_of_the_file(tmp_path):
    weights = convertor.load(statistics(3).save(tmp_path)).graph.parameters[0].tensor
    assert weights.buffer().obj[:2] == b"B\0"


@pytest.mark.parametrize("by_rows", [False, True])
def test_sparse_matrix(by_rows, tmp_path):
    path = sparse_file(by_rows).save(tmp_path)
    convertor.convert(path, tmp_path / "again.dnn")
    assert (tmp_path / "again.dnn").read_bytes() == path.read_bytes()
    convertor.convert(path, tmp_path / "net.onnx")
    np.testing.assert_array_equal(run_onnx(tmp_path / "net.onnx", {"x": np.eye(4, dtype=np.float32)})["y"], SPARSE)


def test_old_parameter_may_be_a_tensor(tmp_path):
    file = File(2)
    file.node("LearnableParameter", "W", payload=pack("?QQ", 1, 0, 4) + shape(2, 3) + matrix(np.zeros((4, 6), "f")))
    assert convertor.load(file.save(tmp_path)).graph.parameters[0].tensor.shape == (4, 3, 2)


def test_obsolete_groups_and_references_in_another_case(tmp_path):
    file = File(None)
    file.node("Exp", "Y", file.input("x", 3).upper())
    file.groups = {"LabelNodes": [], "CriteriaNodes": ["Y"], "NodesReqMultiSeqHandling": ["gone"], "PairNodes": []}
    graph = convertor.load(file.save(tmp_path)).graph
    assert graph.groups["criteria"][0].producer.operands == graph.inputs
    file.records[1] = (file.records[1][0], "Y", ["x"])
    convertor.convert(file.save(tmp_path), tmp_path / "again.dnn")
    assert (tmp_path / "again.dnn").read_bytes() == file.content()


@pytest.mark.parametrize("version", [5, 20])
def test_unknown_operations_matter_only_if_an_output_needs_them(version, tmp_path):
    file = file_with(version, "Mystery", b"\1\2\3")
    file.records.insert(2, (text("float") * (version >= 7) + text("OddTimes", "next"), "next", ["it"]))
    path = file.save(tmp_path)
    assert [node.op for node in convertor.load(path).graph.nodes] == ["Mystery", "OddTimes", "Times"]
    convertor.convert(path, tmp_path / "net.onnx")
    with pytest.raises(ConvertorError, match=r"(?s)Mystery \(node 'it'\).*OddTimes \(node 'next'\)"):
        convertor.convert(path, tmp_path / "net.onnx", outputs=["next"])
