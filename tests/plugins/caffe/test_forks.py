"""The layers of forks, against OpenCV 4 where it has them, and against their formulas otherwise."""

import numpy as np
import pytest

import convertor
from convertor import ConvertorError
from plugins.caffe.nets import inputs, layer, write
from support import assert_agrees, run_onnx

RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((2, 6, 5, 7), np.float32) * 4
START = inputs(x=X.shape)


def result(folder, text, feeds=None, opset=None, **weights):
    report = convertor.convert(write(folder, text, **weights), folder / "net.onnx", opset=opset, force=True)
    return run_onnx(folder / "net.onnx", {port.name: (feeds or {"x": X})[port.name] for port in report.inputs})["y"]


def in_opencv(folder, feeds):
    cv2 = pytest.importorskip("cv2")
    if not hasattr(cv2.dnn, "readNetFromCaffe"):
        pytest.skip("needs OpenCV 4")
    net = cv2.dnn.readNetFromCaffe(str(folder / "net.prototxt"), str(folder / "net.caffemodel"))
    for name, array in feeds.items():
        net.setInput(array, name)
    return net.forward("y")


def priors(settings):
    return layer("Pooling", "x", "p", "pooling_param { kernel_size: 2 stride: 2 }") + layer(
        "PriorBox", "p x", "y", f"prior_box_param {{ {settings} }}"
    )


@pytest.mark.parametrize(
    ("text", "weights"),
    [
        (layer("Permute", "x", "y", "permute_param { order: [0, 2, 3, 1] }"), []),
        (layer("Normalize", "x", "y", "norm_param { across_spatial: false channel_shared: false }"), [X[0, :, 0, 0]]),
        (layer("Normalize", "x", "y", "norm_param { eps: 50 }"), [np.float32([3])]),
        (layer("Interp", "x", "y", "interp_param { height: 9 width: 4 }"), []),
        (layer("ShuffleChannel", "x", "y", "shuffle_channel_param { group: 2 }"), []),
        (layer("ReLU6", "x", "y"), []),
        (layer("Pooling", "x", "y", "pooling_param { kernel_size: 2 stride: 2 ceil_mode: false }"), []),
        (layer("Dropout", "x", "y", "dropout_param { dropout_ratio: 0.25 scale_train: false }"), []),
        (priors("min_size: [2, 3] max_size: [4, 5] aspect_ratio: [2, 3] clip: true variance: [1, 2, 3, 4]"), []),
        (
            priors(
                "min_size: 2.5 aspect_ratio: 2 flip: false clip: false step_h: 2 step_w: 3 offset: 0.25 variance: 1"
            ),
            [],
        ),
        (priors("width: [2, 3] height: [4, 1] clip: false step: 2 variance: 0.2"), []),
    ],
)
def test_a_layer_agrees_with_opencv(text, weights, tmp_path):
    assert_agrees(result(tmp_path, START + text, y=weights), in_opencv(tmp_path, {"x": X}))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (layer("Upsample", "x", "y", "upsample_param { scale: 3 }"), X.repeat(3, 2).repeat(3, 3)),
        (layer("Swish", "x", "y", "swish_param { beta: 2 }"), X / (1 + np.exp(-2 * X))),
        (layer("Clip", "x", "y", "clip_param { min: -1 max: 2 }"), X.clip(-1, 2)),
        (layer("ReLU6", "x", "y", "relu6_param { negative_slope: 0.5 }"), np.where(X < 0, X / 2, X).clip(max=6)),
        (layer("Interp", "x", "y", "interp_param { shrink_factor: 2 }"), X[..., ::2, ::2]),
        (layer("Interp", "x", "y", "interp_param { zoom_factor: 1 pad_beg: -1 pad_end: -2 }"), X[..., 1:-2, 1:-2]),
        (
            layer("Pooling", "x", "y", "pooling_param { kernel_size: 5 stride: 3 round_mode: FLOOR }"),
            X[..., :5].max((2, 3)),
        ),
        (
            layer("Pooling", "x", "s", "pooling_param { global_pooling: true }") + layer("Axpy", "s x x", "y"),
            X.max((2, 3), keepdims=True) * X + X,
        ),
        (
            layer("AbsVal", "x", "a") + layer("Pooling", "a", "y", "pooling_param { pool: 2 global_pooling: true }"),
            (X * X).sum((2, 3)) / abs(X).sum((2, 3)),
        ),
        (
            layer("Pooling", "x", "p mask", "pooling_param { kernel_h: 5 kernel_w: 7 }")
            + layer("Upsample", "p mask", "y", "upsample_param { upsample_h: 5 upsample_w: 7 }"),
            X * (X.max((2, 3), keepdims=True) == X),
        ),
    ],
)
def test_a_layer_agrees_with_its_formula(text, expected, tmp_path):
    assert_agrees(result(tmp_path, START + text), expected)


@pytest.mark.parametrize("kind", ["ConvolutionDepthwise", "DepthwiseConvolution"])
def test_a_depthwise_convolution_has_a_group_for_each_channel(kind, tmp_path):
    factors = X[:1, :, :1, :1]
    text = START + layer(kind, "x", "y", "convolution_param { num_output: 6 kernel_size: 1 bias_term: false }")
    assert_agrees(result(tmp_path, text, y=[factors.reshape(6, 1, 1, 1)]), X * factors)


def test_a_zoom_factor_is_read_as_the_rest_of_the_network_needs_it(tmp_path):
    zoom = layer("Interp", "s", "y", "interp_param { zoom_factor: 2 }")
    shrink = layer("Pooling", "x", "s", "pooling_param { kernel_size: 2 stride: 2 }")
    for height, width in ((5, 7), (4, 6)):
        feeds = {"x": X[..., :height, :width]}
        assert result(tmp_path, inputs(x=feeds["x"].shape) + shrink + zoom, feeds).shape == feeds["x"].shape
    with pytest.raises(ConvertorError, match=r"\[9, 13\] in some forks, and \[10, 14\] in others"):
        result(tmp_path, START + zoom.replace('"s"', '"x"'))


@pytest.mark.parametrize("opset", [None, 11])
@pytest.mark.parametrize(
    ("settings", "suppression", "per_prior"),
    [
        ("code_type: CENTER_SIZE keep_top_k: 9 confidence_threshold: 0.3 background_label_id: 0", "top_k: 12", 1),
        ("code_type: 2 keep_top_k: 200 confidence_threshold: 0.8 background_label_id: 1 clip: 1", "top_k: 400", 1),
        ("code_type: CORNER keep_top_k: 30 background_label_id: 0", "", 1),
        ("code_type: CENTER_SIZE keep_top_k: 20 background_label_id: 3", "top_k: 5", 4),
        ("code_type: CENTER_SIZE keep_top_k: 5 confidence_threshold: 2 background_label_id: 0", "", 1),
    ],
)
def test_detections_agree_with_opencv(settings, suppression, per_prior, opset, tmp_path):
    random, count = np.random.default_rng(1), 3 * 4 * 3
    offsets = random.standard_normal((2, count * per_prior * 4), np.float32) * 2
    feeds = {"x": X, "offsets": offsets, "scores": random.random((2, count * 4), np.float32)}
    boxes = priors("min_size: 3 aspect_ratio: 2 clip: false variance: [0.1, 0.1, 0.2, 0.2]").replace('"y"', '"priors"')
    settings += f" num_classes: 4 share_location: {per_prior == 1} nms_param {{ nms_threshold: 0.3 {suppression} }}"
    text = inputs(**{name: array.shape for name, array in feeds.items()}) + boxes
    text += layer("DetectionOutput", "offsets scores priors", "y", f"detection_output_param {{ {settings} }}")
    found = result(tmp_path, text, feeds, opset)
    rows = [row for row in in_opencv(tmp_path, feeds).reshape(-1, 7).tolist() if row[2] > 0]
    expected = np.float32(sorted(rows, key=lambda row: (row[0], -row[2]))).reshape(1, 1, -1, 7)
    assert found.shape == expected.shape
    assert_agrees(found, expected)


def test_offsets_may_be_fractions_of_the_prior_and_hold_its_variance(tmp_path):
    feeds = {"o": np.float32([[0.5, 0, 1, -0.5]]), "s": np.float32([[0.75]])}
    feeds["p"] = np.float32([[[0, 0, 0.5, 0.25], [9, 9, 9, 9]]])
    settings = "num_classes: 1 background_label_id: -1 code_type: CORNER_SIZE variance_encoded_in_target: true"
    text = inputs(o=(1, 4), s=(1, 1), p=(1, 2, 4))
    text += layer("DetectionOutput", "o s p", "y", f"detection_output_param {{ {settings} }}")
    assert result(tmp_path, text, feeds).tolist() == [[[[0, 0, 0.75, 0.25, 0, 1, 0.125]]]]


def test_crop_center_takes_a_margin_from_both_ends(tmp_path):
    text = START + layer("CropCenter", "x", "y", "crop_center_param { crop_size: [0, 1, 0, 2] }")
    assert_agrees(result(tmp_path, text), X[:, 1:-1, :, 2:-2])


def test_segnets_bn_scales_and_shifts(tmp_path):
    factor, shift = X[:1, :, :1, :1], X[1:, :, :1, :1]
    text = START + layer("BN", "x", "y", "bn_param { bn_mode: INFERENCE scale_filler { value: 1 } }")
    assert_agrees(result(tmp_path, text, y=[factor, shift]), X * factor + shift)
    with pytest.raises(ConvertorError, match="bn_mode: INFERENCE"):
        result(tmp_path, text.replace("INFERENCE", "LEARN"), y=[factor, shift])


def side_output(folder, pad, kernel, crop=""):
    """Pads, halves the size and doubles it again, as the side outputs of an edge detector do."""
    window = "convolution_param { num_output: 1 bias_term: false %s }"
    text = (
        START
        + layer("Convolution", "x", "c", window % f"kernel_size: 3 pad: {pad}")
        + layer("Pooling", "c", "p", "pooling_param { kernel_size: 2 stride: 2 }")
        + layer("Deconvolution", "p", "d", window % f"kernel_size: {kernel} stride: 2")
        + layer("Crop", "d x", "y", crop)
    )
    return result(folder, text, c=[np.ones((1, 6, 3, 3))], d=[np.ones((1, 1, kernel, kernel))])


def test_a_crop_that_forks_would_align_needs_its_offset(tmp_path):
    with pytest.raises(ConvertorError, match=r"crop_param \{ offset: \[3, 3\] \}"):
        side_output(tmp_path, pad=3, kernel=4)
    corner, aligned = (side_output(tmp_path, 3, 4, f"crop_param {{ offset: {each} }}") for each in ("0", "[3, 3]"))
    assert_agrees(corner[..., 3:, 3:], aligned[..., :-3, :-3])


@pytest.mark.parametrize(("pad", "kernel"), [(1, 2), (3, 3)], ids=["aligned", "between cells"])
def test_a_crop_with_one_reading_needs_no_offset(pad, kernel, tmp_path):
    assert_agrees(side_output(tmp_path, pad, kernel), side_output(tmp_path, pad, kernel, "crop_param { offset: 0 }"))


def test_an_earlier_crop_counts_towards_the_offset(tmp_path):
    text = (
        START
        + layer("Pooling", "x", "p", "pooling_param { pool: AVE kernel_size: 3 }")
        + layer("CropCenter", "p", "c", "crop_center_param { crop_size: [0, 0, 0, 1] }")
        + layer("Deconvolution", "x", "d", "convolution_param { num_output: 1 kernel_size: 3 bias_term: false }")
        + layer("Crop", "x c", "y")
    )
    with pytest.raises(ConvertorError, match=r"offset: \[1, 2\]"):
        result(tmp_path, text, d=[np.ones((6, 1, 3, 3))])


def test_a_crop_in_a_network_without_upsampling_starts_at_the_corner(tmp_path):
    text = START + layer("Pooling", "x", "p", "pooling_param { kernel_size: 3 }") + layer("Crop", "x p", "y")
    assert_agrees(result(tmp_path, text), X[..., :3, :5])
