"""--image-input takes the transform_param."""

import numpy as np
import pytest

import convertor
from convertor import ConvertorError
from convertor_caffe.schema import message_class
from plugins.caffe.nets import inputs, layer, write
from support import assert_agrees, run_onnx

RANDOM = np.random.default_rng(0)
RGB = RANDOM.integers(256, size=(2, 9, 12, 3), dtype=np.uint8)
BGR = RGB[..., ::-1].transpose(0, 3, 1, 2).astype(np.float32)
MEAN = RANDOM.random((3, 9, 12), np.float32) * 255
COPY = layer("Convolution", "x", "y", "convolution_param { num_output: 3 kernel_size: 1 bias_term: false }")
EYE = [np.eye(3).reshape(3, 3, 1, 1)]


def write_mean(path):
    blob = message_class("Blob")(num=1, channels=3, height=9, width=12)
    path.write_bytes(blob.SerializeToString() + b"\x2a\x90\x0a" + MEAN.tobytes())
    return path


def prepared(path, **options):
    convertor.convert(path, path.with_suffix(".onnx"), image_input=True, verify=True, force=True, **options)
    return run_onnx(path.with_suffix(".onnx"), {"x": RGB})["y"]


def training(transform):
    return layer("Data", "", "x label", f"transform_param {{ {transform} }}") + COPY


def test_the_mean_image_is_cropped_with_the_image(tmp_path):
    path = write(tmp_path, training(r'crop_size: 6 scale: 0.5 mean_file: "C:\\data\\m.binaryproto"'), y=EYE)
    with pytest.raises(ConvertorError, match=r"mean file 'm.binaryproto' is not beside it\nhint: .*--mean"):
        prepared(path)
    assert_agrees(prepared(path, mean="0"), np.float32(prepared(path, mean="2") + 1))
    write_mean(tmp_path / "m.binaryproto")
    assert_agrees(prepared(path), (BGR - MEAN)[..., 1:7, 3:9] / 2)


def test_a_mean_image_gives_the_size_that_the_file_leaves_open(tmp_path):
    path = write(tmp_path, training(""), y=EYE)
    assert_agrees(prepared(path, mean=write_mean(tmp_path / "mean.binaryproto")), BGR - MEAN)


def test_a_deployed_network_takes_the_transform_that_it_was_trained_with(tmp_path):
    path = write(tmp_path, inputs(x=(1, 3, 9, 12)) + COPY, y=EYE)
    net = message_class("Net").FromString(path.with_suffix(".caffemodel").read_bytes())
    data = net.layer.add(name=b"data", type=b"Data", top=[b"x"])
    data.transform_param.MergeFrom(message_class("transform_param")(scale=0.25, mean_value=[1, 2, 3]))
    path.with_suffix(".caffemodel").write_bytes(net.SerializeToString())
    assert_agrees(prepared(path), (BGR - np.float32([1, 2, 3])[:, None, None]) / 4)


def test_an_unknown_transform_stops_only_the_preparation_of_images(tmp_path):
    path = write(tmp_path, training("crop_size: 6 whiten: true"), y=EYE)
    assert convertor.convert(path, tmp_path / "plain.onnx").inputs[0].name == "x"
    with pytest.raises(ConvertorError, match=r"transform_param\.whiten"):
        prepared(path)
