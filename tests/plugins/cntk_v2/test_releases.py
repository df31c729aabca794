"""Which release of CNTK a written file needs, and that a changed file still loads in its own."""

import numpy as np
import pytest

import convertor
from convertor import ConvertorError
from convertor.cntk import Builder, infer_types
from convertor_cntk_v2 import assembly, writer
from support import CNTK, Net, assert_agrees, recorded_runs

CUT = {"axes": (0,), "begins": (0,), "ends": (0,)}


def functions(path):
    return convertor.load(path).graph.private["cntk-v2"][1].functions.values()


def versions(path):
    return {each.record.entries["version"] for each in functions(path)}


def one_node(op, size=6, **attributes):
    net = Net()
    return net.model(net.add(op, net.input("x", size), name="y", **attributes))


@pytest.fixture
def saved_by(tmp_path, monkeypatch):
    """Makes a copy of a fixture whose functions have an older version."""

    def save(name, version):
        model = convertor.load(CNTK / f"{name}.model")
        model.graph.private.clear()
        with monkeypatch.context() as patch:
            patch.setattr(writer, "function_fields", lambda call, _: assembly.function_fields(call, version))
            convertor.save(model, tmp_path / "old.cntkmodel")
        return tmp_path / "old.cntkmodel"

    return save


@pytest.mark.parametrize(
    ("op", "attributes", "release", "version"),
    [
        ("Tanh", {}, "2.0", 15),
        ("Tan", {}, "2.0", 15),
        ("Padding", {"head": (1,), "foot": (2,), "mode": "reflect"}, "2.0", 15),
        ("Slice", CUT | {"strides": (2,)}, "2.0", 15),
        ("Slice", CUT | {"strides": (-1,)}, "2.1", 16),
        ("ReduceElements", {"reduction": "Sum", "over": "batch"}, "2.1", 16),
        ("Atan", {}, "2.2", 18),
        ("Asinh", {}, "2.3", 18),
        ("Tanh", {"size": "width"}, "2.3", 18),
        ("TopK", {"count": 2}, "2.4", 20),
        ("StraightThrough", {}, "2.6", 24),
    ],
)
def test_a_new_file_has_the_oldest_forms_and_says_what_it_needs(op, attributes, release, version, tmp_path):
    old, path, x = (
        one_node(op, **attributes),
        tmp_path / "new.cntkmodel",
        np.linspace(-1, 1, 12, dtype="f").reshape(2, 6),
    )
    assert (convertor.save(old, path).requires, versions(path)) == (f"CNTK {release} or later", {version})
    assert_agrees(convertor.evaluate(path, x)["y"], convertor.evaluate(old, x)["y"])


def test_a_chosen_release_composes_or_refuses_what_it_lacks(tmp_path):
    path, options = tmp_path / "new.cntkmodel", {"target_options": {"release": "2.1"}}
    assert convertor.save(one_node("TopK", count=2), path, **options).requires == "CNTK 2.0 or later"
    with pytest.raises(ConvertorError, match=r"(?s)for CNTK 2\.1:.*Asin.*needs CNTK 2\.2.*release=2\.2"):
        convertor.save(one_node("Asin"), path, **options)


def test_a_v2_source_can_be_written_for_an_older_release(tmp_path):
    source, path = CNTK / "unary_v2_only.model", tmp_path / "new.cntkmodel"
    convertor.convert(source, path, target_options={"release": "2.5"}, verify=True)
    assert max(each.code for each in functions(path)) <= 91 < max(each.code for each in functions(source))


@pytest.mark.parametrize("version", [2, 15, 20])
def test_a_changed_source_keeps_its_version(version, saved_by, tmp_path):
    report = convertor.convert(saved_by("mlp", version), tmp_path / "new.model", svd=0.3, svd_align=1, softmax=True)
    assert (versions(tmp_path / "new.model"), report.requires) == ({version}, "")


def test_an_edit_uses_only_the_primitives_of_the_sources_release(saved_by, tmp_path):
    model = convertor.load(saved_by("mlp", 20))
    infer_types(model.graph)
    model.graph.outputs = [Builder(model.graph).add("Tan", model.graph.outputs[0], name="y")]
    convertor.save(model, tmp_path / "new.model")
    new, inputs = convertor.load(tmp_path / "new.model"), recorded_runs(CNTK / "mlp.model")[0].inputs
    assert "Tan" not in {node.op for node in new.graph.nodes}
    assert_agrees(convertor.evaluate(new, inputs)["y"], convertor.evaluate(model, inputs)["y"])


@pytest.mark.parametrize(("name", "version", "needed"), [("mlp", 15, "2.4"), ("seq_lstm", 20, "2.6")])
def test_mixed_types_that_the_sources_release_cannot_run_are_refused(name, version, needed, saved_by, tmp_path):
    source, options = saved_by(name, version), {"dtype": "float64", "keep_io_types": True}
    with pytest.raises(ConvertorError, match=f"(?s)the release of the source.*release={needed}"):
        convertor.convert(source, tmp_path / "new.model", **options)
    report = convertor.convert(source, tmp_path / "new.model", target_options={"release": needed}, **options)
    assert report.requires == f"CNTK {needed} or later"
