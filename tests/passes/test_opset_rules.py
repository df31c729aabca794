"""Each rule against ONNX Runtime's answer for the source, or against NumPy where it cannot run the source."""

import numpy as np
import onnx
import pytest

from convertor import ConvertorError
from passes.onnx_graphs import assert_same, converted, inputs_for, weights, write
from support import run_onnx

SEQUENCES = "(float[n,t,4] x) => (float[?,?,?] y)"
MATRIX = "(float[n,t,4] x) => (float[?,?] y)"
IMAGES = "(float[n,4,6,7] x) => (float[?,?,?,?] y)"
PAIR = "(float[n,t,4] x, float[t,1] z) => (float[?,?,?] y)"
INTEGERS = "(int64[n,t] x, int64[t] z) => (int64[?,?] y)"
INDEXED = "(float[n,t,4] x, int64[n,t,4] i) => (float[?,?,?] y)"
CONSTANTS = {
    **{name: np.int64(value) for name, value in {"i0": 0, "i1": 1, "last": -1, "i3": 3}.items()},
    **{name: np.int64([value]) for name, value in {"v0": 0, "v1": 1, "v2": 2, "back": -1, "start": -99}.items()},
    **{name: np.float32(value) for name, value in {"zero": 0, "half": 0.5}.items()},
    "end": np.int64([2**63 - 1]),
    "factors": np.int64([[1, -1], [2, 1]]),
    "variance": np.float32([4, 4, 4, 4]),
    "pads": np.int64([0, 2, 1, 0, 1, 2]),
    "twice": np.float32([1, 1, 2, 2]),
    "odd": np.float32([1, 1, 1.5, 0.6]),
    "last_row": np.int64([[-1]]),
    "cells": np.int64([[0, -1, 2], [2, 1, 0]]),
    "pair": weights(2),
    "w": weights(4),
    "m": weights(4, 2),
}
SCAN = """s = ReduceMax<keepdims=0>(x, v1)
    f, y = Scan<num_scan_inputs=1, scan_input_axes=[-2], scan_output_axes=[1], scan_input_directions=[1],
        scan_output_directions=[1], body = step (float[?,4] a, float[?,4] b) => (float[?,4] c, float[?,4] d) {
            c = Sub(b, a) d = Mul(c, w) }>(s, x)"""

# The lowest opset that can express the graph, its interface, and its nodes at opset 20.
GRAPHS = [
    (7, SEQUENCES, "y = Softmax<axis=1>(x)"),
    (7, SEQUENCES, "y = LogSoftmax(x)"),
    (7, SEQUENCES, "y = ReduceMean(x, back)"),
    (7, SEQUENCES, "y = ReduceL1<noop_with_empty_axes=0>(x)"),
    (7, SEQUENCES, "u = Unsqueeze(x, back) y = Squeeze(u, back)"),
    (7, SEQUENCES, "a, b, y = Split<axis=-1, num_outputs=3>(t) t = Concat<axis=-1>(x, x)"),
    (7, SEQUENCES, "y = Slice(x, back, start, v1, back)"),
    (7, SEQUENCES, "y = Slice(x, back, end, v1, back)"),
    (7, SEQUENCES, "p = ReduceProd(factors, v1) i = Gather(p, i0) y = Gather<axis=2>(x, i)"),
    (7, SEQUENCES, "s = Shape<start=0, end=1>(x) y = Slice(x, v1, s, v1)"),
    (7, MATRIX, "y = Gather<axis=1>(x, last)"),
    (7, MATRIX, "r = Gather<axis=1>(x, i0) y = Gemm(r, m)"),
    (7, INDEXED, "y = GatherElements<axis=1>(x, i)"),
    (7, "(float[n,t,4] x, int64[n,2,1] i) => (float[?,?,?] y)", "y = GatherND<batch_dims=1>(x, i)"),
    (9, INDEXED, 'y = ScatterElements<axis=1, reduction="add">(x, i, x)'),
    (9, INDEXED, 'y = ScatterElements<axis=1, reduction="max">(x, i, x)'),
    (9, SEQUENCES, "u = Gather(x, v1) y = ScatterND(x, last_row, u)"),
    (9, SEQUENCES, "y = ScatterND(x, cells, pair)"),
    (9, SEQUENCES, 'y = ScatterND<reduction="add">(x, cells, pair)'),
    (7, SEQUENCES, "y = CumSum<exclusive=1, reverse=1>(x, i1)"),
    (7, SEQUENCES, SCAN),
    (7, SEQUENCES, "y = Pad(x, pads, half)"),
    (7, SEQUENCES, 'y = Pad<mode="wrap">(x, pads)'),
    (7, SEQUENCES, 's = Shape<end=1>(x) p = Concat<axis=0>(s, v1) y = Pad<mode="reflect">(x, p, , v1)'),
    (7, SEQUENCES, "s = Shape<end=1>(x) p = Concat<axis=0>(s, back) y = Pad(x, p, half, v1)"),
    (7, SEQUENCES, "y = Trilu<upper=0>(x, last)"),
    (7, SEQUENCES, "y = Clip(x, , half)"),
    (7, SEQUENCES, "c = Less(x, zero) l = Log(x) y = Where(c, half, l)"),
    (7, SEQUENCES, "c = Less(x, zero) p = Mul(w, x) y = Where(c, p, x)"),
    (7, SEQUENCES, "l = Sqrt(x) c = GreaterOrEqual(l, half) y = Cast<to=1>(c)"),
    (7, SEQUENCES, "l = Sqrt(x) c = Equal(l, l) y = Cast<to=1>(c)"),
    (7, SEQUENCES, "f = Floor(x) h = Mul(f, half) y = Round(h)"),
    (7, SEQUENCES, "a = Sinh(x) b = Asinh(a) t = Tanh(half) c = Atanh(t) y = Mul(b, c)"),
    (7, SEQUENCES, "y = LayerNormalization(x, w, w)"),
    (7, SEQUENCES, "y = HardSwish(x)"),
    (7, SEQUENCES, 'y = Einsum<equation="...td,...sd->...st">(x, x)'),
    (7, SEQUENCES, 'y = Einsum<equation="btd,dk,d->kbt">(x, m, w)'),
    (7, MATRIX, 'y = Einsum<equation="atd,btd">(x, x)'),
    (7, SEQUENCES, 'y = Einsum<equation="btd,k->bkt">(x, pair)'),
    (9, SEQUENCES, "y = Gelu(x)"),
    (7, SEQUENCES, "y, i = TopK<largest=0>(x, v2)"),
    (7, PAIR, "y = Max(x, z, half)"),
    (7, PAIR, "s = Shape(x) y = Expand(z, s)"),
    (7, INTEGERS, "y = Min(x, z)"),
    (7, INTEGERS, "m3 = Neg(i3) y = Mod(x, m3)"),
    (7, INTEGERS, "s = Size(z) r = Range(s, i0, last) y = Add(x, r)"),
    (7, IMAGES, "y = MaxPool<kernel_shape=[3,3], strides=[2,2], ceil_mode=1>(x)"),
    (
        7,
        IMAGES,
        "y = AveragePool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1], ceil_mode=1, count_include_pad=1>(x)",
    ),
    (7, IMAGES, 'y = DepthToSpace<blocksize=2, mode="CRD">(x)'),
    (7, IMAGES, 'y = Resize<mode="linear">(x, , twice)'),
    (7, IMAGES, "y = Resize(x, , odd)"),
    (7, IMAGES, 'y = Resize<mode="cubic">(x, , twice)'),
    (7, IMAGES, 'y = Resize<mode="linear", antialias=1>(x, , odd)'),
    (7, IMAGES, 'y = Resize<mode="linear", coordinate_transformation_mode="half_pixel_symmetric">(x, , odd)'),
    (7, "(float[n,4,h,t] x) => (float[?,?,?,?] y)", "y = MaxPool<kernel_shape=[2,2], strides=[3,3], ceil_mode=1>(x)"),
    (7, "(float[n,4,h,t] x) => (float[?,?,?,?] y)", "y = Resize(x, , twice)"),
    (7, IMAGES, 'y = Resize<coordinate_transformation_mode="asymmetric", nearest_mode="floor">(x, , twice)'),
]


@pytest.mark.parametrize(("lowest", "signature", "body"), GRAPHS, ids=[each[2][:60] for each in GRAPHS])
def test_a_graph_keeps_its_answers_on_the_way_down_and_back_up(lowest, signature, body, tmp_path):
    source = write(tmp_path, signature, body, 20, **CONSTANTS)
    for opset in (17, 12, 10, 9, lowest):
        result = converted(source, opset=opset)
        assert [each.version for each in onnx.load(result).opset_import] == [opset]
        assert_same(source, result)
    assert_same(source, converted(result.rename(tmp_path / "lowest.onnx"), opset=21))


def test_large_integers_are_compared_exactly(tmp_path):
    source = write(tmp_path, "(int64[4] x, int64[4] z) => (int64[4] y)", "y = Max(x, z)")
    x, z = np.int64([2**53 + 1, 2**63 - 1, -(2**63), 7]), np.int64([2**53, -5, 5, 8])
    np.testing.assert_array_equal(run_onnx(converted(source, opset=7), {"x": x, "z": z})["y"], np.maximum(x, z))


def softmax_of_rows(x):
    rows = np.exp(x.reshape(len(x), -1))
    return (rows / rows.sum(1, keepdims=True)).reshape(x.shape)


CHANNELS = weights(4)[:, None, None]
OLD_GRAPHS = [
    (1, "y = Add<broadcast=1, axis=1, consumed_inputs=[0]>(x, w)", lambda x: x + CHANNELS),
    (1, "y = Reshape<shape=[0,2,12,7]>(x)", lambda x: x.reshape(-1, 2, 12, 7)),
    (1, "y = Concat(x, x)", lambda x: np.concatenate([x, x], 1)),
    (
        1,
        "y = Pad<paddings=[0,0,1,0,0,0,0,2], value=0.5>(x)",
        lambda x: np.pad(x, [(0, 0), (0, 0), (1, 0), (0, 2)], constant_values=0.5),
    ),
    (1, "y = Upsample<height_scale=2.0, width_scale=1.0>(x)", lambda x: x.repeat(2, 2)),
    (1, 'c = Cast<to="INT32">(x) y = Cast<to="FLOAT">(c)', np.trunc),
    (1, "r = Neg(x) y = Add<broadcast=1, axis=1>(r, w)", lambda x: CHANNELS - x),
    (
        6,
        "y = BatchNormalization<is_test=1, spatial=0, epsilon=0.0>(x, w, w, w, variance)",
        lambda x: (x - CHANNELS) / 2 * CHANNELS + CHANNELS,
    ),
    (6, "y = PRelu(x, w)", lambda x: np.where(x < 0, x * CHANNELS, x)),
    (6, "y = Dropout<is_test=1, ratio=0.3>(x)", lambda x: x),
    (7, "y = Softmax(x)", softmax_of_rows),
    (7, "y = ImageScaler<scale=2.0, bias=[1.0,2.0,3.0,4.0]>(x)", lambda x: 2 * x + np.arange(1, 5)[:, None, None]),
    (7, "y = Crop<border=[2,1,0,3]>(x)", lambda x: x[:, :, 1:-3, 2:]),
    (7, "f = ConstantFill<value=2.0>(x) y = Mul(x, f)", lambda x: 2 * x),
    (9, "y = Clip<min=0.5>(x)", lambda x: np.maximum(x, 0.5)),
    (10, "y = Resize(x, twice)", lambda x: x.repeat(2, 2).repeat(2, 3)),
]


@pytest.mark.parametrize(("opset", "body", "formula"), OLD_GRAPHS, ids=[each[1][:50] for each in OLD_GRAPHS])
def test_an_old_graph_goes_up(opset, body, formula, tmp_path):
    source = write(tmp_path, IMAGES, body, opset, **CONSTANTS)
    feeds = inputs_for(source)
    np.testing.assert_allclose(run_onnx(converted(source, opset=18), feeds)["y"], formula(feeds["x"]), 1e-5, 1e-6)


def test_the_first_scan_steps_through_each_sample(tmp_path):
    body = """f, y = Scan<num_scan_inputs=1, body = step (float[4] a, float[4] b) => (float[4] c, float[4] d) {
        c = Add(a, b) d = Identity(c) }>(, s, x)"""
    source = write(tmp_path, "(float[n,4] s, float[n,t,4] x) => (float[n,4] f, float[n,t,4] y)", body, 8)
    assert_same(source, converted(source, opset=18))


def test_batch_norm_with_statistics_for_each_element_goes_up(tmp_path):
    statistics = {name: abs(weights(4, 6, 7, seed=seed)) + 0.1 for seed, name in enumerate("sbmv")}
    source = write(tmp_path, IMAGES, "y = BatchNormalization<spatial=0>(x, s, b, m, v)", 7, **statistics)
    assert_same(source, converted(source, opset=18))


def test_stored_sizes_of_inner_values_are_not_trusted(tmp_path):
    source = write(tmp_path, MATRIX, "r = Relu(x) y = Gather<axis=1>(r, last)", **CONSTANTS)
    model = onnx.load(source)
    model.graph.value_info.append(onnx.helper.make_tensor_value_info("r", 1, [2, 2, 4]))
    onnx.save(model, source)
    x = inputs_for(source)["x"]
    np.testing.assert_array_equal(run_onnx(converted(source, opset=9), {"x": x})["y"], np.maximum(x, 0)[:, -1])


def test_an_output_declared_for_a_batch_of_one_does_not_fix_the_batch(tmp_path):
    signature = "(float[n,4] x) => (float[1,4] r, float[4] y)"
    result = converted(write(tmp_path, signature, "r = Relu(x) y = Gather(r, last)", **CONSTANTS), opset=9)
    x = weights(3, 4)
    np.testing.assert_array_equal(run_onnx(result, {"x": x})["y"], np.maximum(x, 0)[-1])


def test_an_old_prelu_has_a_slope_for_each_channel_even_if_their_number_is_free(tmp_path):
    source = write(tmp_path, "(float[n,c,4] x) => (float[n,c,4] y)", "y = PRelu(x, w)", 6, **CONSTANTS)
    x = weights(2, 4, 4)
    expected = np.where(x < 0, x * CONSTANTS["w"][:, None], x)
    np.testing.assert_array_equal(run_onnx(converted(source, opset=18), {"x": x})["y"], expected)


def test_a_resize_that_only_crops_is_not_dropped(tmp_path):
    body = 'y = Resize<coordinate_transformation_mode="tf_crop_and_resize">(x, roi, same)'
    source = write(tmp_path, IMAGES, body, roi=np.float32([0, 0, 0, 0, 1, 1, 0.5, 0.5]), same=np.ones(4, np.float32))
    with pytest.raises(ConvertorError, match="'tf_crop_and_resize' is not supported"):
        converted(source, opset=10)


@pytest.mark.parametrize("rounding", ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"])
@pytest.mark.parametrize("coordinates", ["half_pixel", "align_corners", "asymmetric", "tf_half_pixel_for_nn"])
def test_a_nearest_resize_picks_the_same_pixels_at_opset_9(coordinates, rounding, tmp_path):
    """From 14 to 19 cells, one coordinate is a tie but for rounding."""
    settings = f'coordinate_transformation_mode="{coordinates}", nearest_mode="{rounding}"'
    signature = "(float[1,1,14,3] x) => (float[?,?,?,?] y, float[?,?,?,?] z)"
    body = f"y = Resize<{settings}>(x, , , sizes) z = Resize<{settings}>(x, , twice)"
    source = write(tmp_path, signature, body, 13, sizes=np.int64([1, 1, 19, 9]), **CONSTANTS)
    assert_same(source, converted(source, opset=9))


@pytest.mark.parametrize("opset", [9, 18])
def test_tensorflows_upsampling_converts_for_any_image_size(opset, tmp_path):
    body = 'y = Resize<coordinate_transformation_mode="tf_half_pixel_for_nn", nearest_mode="floor">(x, none, twice)'
    source = write(tmp_path, "(float[n,4,h,t] x) => (float[?,?,?,?] y)", body, 11, none=np.float32([]), **CONSTANTS)
    assert_same(source, converted(source, opset=opset))


def test_the_first_resize_may_enlarge_one_axis_and_shrink_another(tmp_path):
    source = write(tmp_path, IMAGES, "y = Resize(x, odd)", 10, **CONSTANTS)
    assert_same(source, converted(source, opset=18))


def test_a_file_from_before_opsets_and_attribute_types_were_stated_is_read(tmp_path):
    source = write(tmp_path, IMAGES, "y = Add<broadcast=1, axis=1>(x, w)", 1, ir_version=3, w=weights(4))
    model, x = onnx.load(source), inputs_for(source)["x"]
    model.ClearField("opset_import")
    for attribute in model.graph.node[0].attribute:
        attribute.ClearField("type")
    onnx.save(model, source)
    np.testing.assert_array_equal(run_onnx(converted(source, opset=18), {"x": x})["y"], x + CHANNELS)
