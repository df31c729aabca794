"""--verify checks the reader against OpenCV."""

import sys

import pytest

import convertor
from convertor import ConvertorError
from convertor_caffe import opencv
from convertor_caffe.builder import RULES, LayerRule
from plugins.caffe.nets import CAFFE, recorded_nets

DIGITS = CAFFE / "digits.caffemodel"
NETS = recorded_nets(CAFFE / "layers.npz")


@pytest.fixture
def opencv4():
    if not hasattr(pytest.importorskip("cv2").dnn, "readNetFromCaffe"):
        pytest.skip("needs OpenCV 4")


def test_opencv_confirms_the_reader(opencv4, tmp_path):
    options = {"outputs": ["scale1", "prob"], "rename": {"data": "image"}}
    report = convertor.convert(DIGITS, tmp_path / "net.onnx", verify=True, **options)
    assert "OpenCV gives the same results for the source file" in report.notes


def test_a_mistake_in_the_reader_is_found(opencv4, tmp_path, monkeypatch):
    monkeypatch.setitem(RULES, "ReLU", LayerRule(lambda b, p, x: b.Abs(x), "relu_param", range(2)))
    with pytest.raises(ConvertorError, match="convertor and OpenCV read it differently"):
        convertor.convert(DIGITS, tmp_path / "net.onnx", verify=True)
    assert not (tmp_path / "net.onnx").exists()


@pytest.mark.parametrize("name", NETS)
def test_a_right_reading_is_never_refused(name, opencv4, tmp_path):
    assert convertor.convert(NETS[name].write(tmp_path), tmp_path / "net.onnx", verify=True).comparison.agrees


def test_a_layer_that_opencv_lacks_leaves_the_reader_unchecked(opencv4, tmp_path):
    report = convertor.convert(NETS["embed"].write(tmp_path), tmp_path / "net.onnx", verify=True)
    assert report.warnings == ["the reader went unchecked: OpenCV has no Embed layer"]


def test_a_missing_opencv_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "cv2", None)
    with pytest.raises(ConvertorError, match=r"OpenCV 4 is not installed\nhint: pip install"):
        opencv.load(None, [])
