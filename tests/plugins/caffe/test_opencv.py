"""--verify checks the reader against OpenCV."""

import re
import sys
from contextlib import suppress
from threading import Event

import pytest

import convertor
from convertor import ConvertorError
from convertor.conversion import reader_check
from convertor_caffe import opencv
from convertor_caffe.builder import RULES, LayerRule
from plugins.caffe.nets import CAFFE, inputs, layer, recorded_nets, write
from support import assert_agrees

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


def test_opencv_is_asked_only_where_it_agrees_with_caffe(opencv4, tmp_path):
    import cv2

    compared = 0
    for name, net in NETS.items():
        path, report = net.write(tmp_path), convertor.Report()
        source = convertor.Source(path=path, data=mapped(path), report=report, map=mapped)
        with suppress(ConvertorError, cv2.error):
            results = opencv.load(source, list(net.outputs))(net.inputs)
            for result, expected in zip(results, net.outputs.values(), strict=True):
                assert_agrees(result, expected, name=name)
            compared += 1
    assert compared > 35


def mapped(path):
    return memoryview(path.read_bytes())


def test_a_layer_that_opencv_lacks_leaves_the_reader_unchecked(opencv4, tmp_path):
    report = convertor.convert(NETS["embed"].write(tmp_path), tmp_path / "net.onnx", verify=True)
    assert report.warnings == ["the reader went unchecked: OpenCV has no Embed layer"]


def test_opencv_is_not_asked_about_a_window_that_only_caffe_drops(opencv4, tmp_path):
    pooling = "pooling_param { kernel_h: 1 kernel_w: 2 stride_h: 2 stride_w: 1 pad_h: 0 pad_w: 1 }"
    path = write(tmp_path, inputs(x=(1, 2, 10, 5)) + layer("Pooling", "x", "y", pooling))
    report = convertor.convert(path, tmp_path / "net.onnx", verify=True)
    assert report.warnings == ["the reader went unchecked: OpenCV computes layer 'y' differently from Caffe"]


def test_a_missing_opencv_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "cv2", None)
    with pytest.raises(ConvertorError, match=r"OpenCV 4 is not installed\nhint: pip install"):
        opencv.load(None, [])


def never_answers(*arguments):
    return lambda feeds: Event().wait()


def test_a_runtime_that_hangs_is_stopped(tmp_path, monkeypatch):
    monkeypatch.setattr(reader_check, "_load", never_answers)
    monkeypatch.setattr(reader_check, "_LEAST_PATIENCE", 1)
    monkeypatch.setattr(reader_check, "_SLOWER", 0)
    (warning,) = convertor.convert(DIGITS, tmp_path / "net.onnx", verify=True).warnings
    assert re.fullmatch("the reader went unchecked: OpenCV did not (load|run) the model within 1 seconds", warning)
