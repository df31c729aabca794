"""Which format an output gets when -t does not say."""

import shutil

import pytest

import convertor
from support import CNTK

V1, V2 = CNTK / "mlp.dnn", CNTK / "mlp.model"


@pytest.mark.parametrize("ending", [".model", ".dnn", ".CMF"])
@pytest.mark.parametrize(("source", "format"), [(V1, "cntk-v1"), (V2, "cntk-v2")])
def test_a_shared_ending_keeps_the_format_of_the_source(source, format, ending, tmp_path):
    convertor.convert(source, path := tmp_path / f"new{ending}")
    assert convertor.load(path).format == format
    assert convertor.convert(path, path, softmax=True).target_format == format
    assert convertor.save(convertor.load(source), path).target_format == format


def test_other_sources_and_a_named_format_still_convert(tmp_path):
    convertor.convert(V2, tmp_path / "net.onnx")
    assert convertor.convert(tmp_path / "net.onnx", tmp_path / "a.model").target_format == "cntk-v1"
    assert convertor.convert(V2, tmp_path / "b.model", target_format="cntk-v1").target_format == "cntk-v1"
    assert convertor.convert(V1, tmp_path / "c.cntkmodel").target_format == "cntk-v2"


def test_an_edited_drawing_goes_back_to_the_format_of_its_weights(tmp_path):
    convertor.convert(V2, tmp_path / "net.dot")
    assert convertor.convert(tmp_path / "net.dot", tmp_path / "new.model", weights=V2).target_format == "cntk-v2"


@pytest.mark.parametrize(("name", "target"), [("a.cntk", "b.cntk"), ("final", "final"), ("a.cntkmodel", "a.cntkmodel")])
def test_a_name_that_asks_for_no_change_keeps_the_format(name, target, tmp_path):
    shutil.copy(V1, tmp_path / name)
    assert convertor.convert(tmp_path / name, tmp_path / target).target_format == "cntk-v1"


def test_an_onnx_file_with_a_cntk_ending_stays_onnx_in_place(tmp_path):
    convertor.convert(V1, path := tmp_path / "net.model", target_format="onnx")
    assert convertor.convert(path, path, opset=15).target_format == "onnx"
