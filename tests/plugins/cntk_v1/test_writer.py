"""A model that was not upgraded is written as it was read, and each edit shows in the file or is refused."""

from dataclasses import replace

import numpy as np
import pytest

import convertor
from convertor import ConvertorError
from convertor.ir import DType, Node, Tensor, prune
from plugins.cntk_v1.old_models import CASES, statistics
from plugins.cntk_v1.spelling import File
from support import CNTK


@pytest.fixture
def model(tmp_path):
    return convertor.load(statistics(5).save(tmp_path))


@pytest.fixture
def rewritten(tmp_path):
    def rewrite(model):
        convertor.save(model, tmp_path / "new.dnn")
        return convertor.load(tmp_path / "new.dnn")

    return rewrite


def named(model, name):
    return next(value for value in model.graph.values() if value.name == name)


@pytest.mark.parametrize("path", sorted(CNTK.rglob("*.dnn")), ids=lambda path: path.stem)
def test_file_that_cntk_wrote_keeps_its_bytes(path, tmp_path):
    convertor.convert(path, tmp_path / "again.dnn")
    assert (tmp_path / "again.dnn").read_bytes() == path.read_bytes()


@pytest.mark.parametrize(("build", "version"), CASES)
def test_old_file_keeps_its_bytes(build, version, tmp_path):
    convertor.convert(build(version).save(tmp_path), tmp_path / "again.cmf")
    assert (tmp_path / "again.cmf").read_bytes() == build(version).content()


@pytest.mark.parametrize("version", [None, 14])
def test_new_tensor_and_input_shape_show(version, rewritten, tmp_path):
    model, weights = convertor.load(statistics(version).save(tmp_path)), np.arange(24, dtype="f").reshape(2, 3, 4).T
    named(model, "W").tensor = Tensor(weights)
    named(model, "x").type = replace(named(model, "x").type, shape=(2, 5), sparse=True)
    model = rewritten(model)
    np.testing.assert_array_equal(named(model, "W").tensor.numpy(), weights)
    assert str(named(model, "x").type) == "sparse float32[batch, time, 2, 5]"


def test_renaming_a_node_or_its_output_shows(model, rewritten):
    named(model, "z").name = "scores"
    named(model, "likelihood").producer.name = "result"
    output = rewritten(model).graph.outputs[0]
    assert (output.name, output.producer.operands[0].name) == ("result", "scores")


def test_added_nodes_and_changed_outputs_show(model, rewritten):
    cut = {"axes": (-1,), "begins": (1,), "ends": (3,)}
    part = model.graph.add(Node("Slice", [named(model, "z")], attributes=cut)).output
    model.graph.outputs = [model.graph.add(Node("Softmax", [part], name="p")).output]
    (output,) = rewritten(model).graph.outputs
    assert (output.name, output.producer.operands[0].producer.attributes) == ("p", cut)


def test_changed_output_group_shows(model, rewritten):
    model.graph.groups["outputs"] = [named(model, "z")]
    assert [value.name for value in rewritten(model).graph.outputs] == ["z"]


def test_changed_attribute_shows(model, rewritten):
    named(model, "W*x").producer.attributes["output_rank"] = 2
    assert named(rewritten(model), "W*x").producer.attributes == {"output_rank": 2}


def test_pruned_model_still_declares_its_axes(rewritten, tmp_path):
    file = File(14)
    file.predicts(file.node("Exp", "y", file.input("x", 3, axis=file.node("DynamicAxis", "words"))))
    model = convertor.load(file.save(tmp_path))
    prune(model.graph)
    assert named(rewritten(model), "words").producer.op == "DynamicAxis"


def test_output_that_a_file_from_v2_would_gain_is_refused(rewritten):
    model = convertor.load(CNTK / "reductions.dnn")
    del model.graph.outputs[1:]
    with pytest.raises(ConvertorError, match="this file would make it one"):
        rewritten(model)
    prune(model.graph)
    assert [value.name for value in rewritten(model).graph.outputs] == [model.graph.outputs[0].name]


def _disagree(model):
    model.graph.outputs, model.graph.groups["outputs"] = [named(model, "z")], [named(model, "W*x")]


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda m: setattr(named(m, "z"), "name", "CE"), "another node has that name"),
        (lambda m: setattr(named(m, "z"), "name", "a\0b"), "cannot hold that name"),
        (lambda m: setattr(named(m, "W"), "tensor", named(m, "W").tensor.astype(DType.FLOAT64)), "has become float64"),
        (lambda m: named(m, "W*x").producer.attributes.update(input_rank_to_map=-2), "cannot hold its input_rank"),
        (lambda m: named(m, "z").producer.attributes.update(colour=1), "cannot hold its colour"),
        (lambda m: m.graph.add(Node("Mystery", [named(m, "z")], domain="other")), "no record for Mystery"),
        (lambda m: m.graph.add(Node("TopK", [named(m, "z")], attributes={"count": 2})), "it needs CNTK 1.7"),
        (lambda m: m.graph.add(Node("RowStack", [named(m, "z")], attributes={"axis": 0})), "cannot hold its axis"),
        (lambda m: setattr(named(m, "x"), "type", replace(named(m, "x").type, sequence=None)), "cannot hold its axis"),
        (_disagree, "both changed"),
    ],
)
def test_edit_that_the_file_cannot_hold_is_refused(edit, message, model, tmp_path):
    edit(model)
    with pytest.raises(ConvertorError, match=message):
        convertor.save(model, tmp_path / "new.dnn")
    assert not (tmp_path / "new.dnn").exists()
