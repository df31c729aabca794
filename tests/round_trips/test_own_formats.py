"""The checks of `convertor.testing`, on our own formats."""

import shutil

import pytest

import convertor
from convertor.testing import check_round_trip, check_truncations, sample_model
from support import CNTK

needs_graphviz = pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")
DOT = pytest.param("dot", marks=needs_graphviz)


@pytest.mark.parametrize("format", ["cntk-v1", "cntk-v2", "dbn", DOT, "onnx", "safetensors"])
def test_the_sample_makes_the_round_trip(format):
    check_round_trip(format)


@pytest.mark.parametrize("fixture", ["resnet.model", "seq_lstm.dnn", "with_loss.model"])
@pytest.mark.parametrize("format", ["cntk-v1", "cntk-v2", DOT, "onnx", "safetensors"])
def test_a_fixture_makes_the_round_trip(format, fixture):
    check_round_trip(format, convertor.load(CNTK / fixture))


@pytest.mark.parametrize("format", ["cntk-v1", "cntk-v2", "dbn", DOT, "onnx", "safetensors"])
def test_a_truncated_file_is_never_another_model(format, tmp_path):
    convertor.save(sample_model(), tmp_path / "sample", format=format)
    check_truncations(tmp_path / "sample", cuts=24 if format == "dot" else 2000)  # Each cut starts Graphviz.


@pytest.mark.parametrize("fixture", ["mlp.model", "seq_lstm.model", "checkpoint.model", "seq_lstm.dnn"])
def test_a_truncated_cntk_file_is_never_another_model(fixture):
    check_truncations(CNTK / fixture, cuts=200)


def test_a_truncated_onnx_file_with_external_data_is_never_another_model(tmp_path):
    convertor.convert(CNTK / "resnet.model", tmp_path / "net.onnx", external_data=True)
    check_truncations(tmp_path / "net.onnx", cuts=400)
