"""Each operator gives what ONNX Runtime gives, with a free batch, a fixed one and a batch of 1."""

import math

import numpy as np
import pytest
from onnx import TensorProto

import convertor
from translate.to_cntk.graphs import BATCH, END, floats, ints

UNARY = (
    "Abs Atan Ceil Cos Elu Exp Floor HardSigmoid HardSwish LeakyRelu Mish Neg Relu Selu Sigmoid Sign Softplus Softsign"
)
REDUCTIONS = "L1 L2 LogSumExp Max Mean Min Prod Sum SumSquare"


def positive(g, x):
    return g.Add(g.Abs(x), floats(0.5))


def statistics(g):
    return g.normal(4), g.normal(4), g.normal(4), abs(g.normal(4))


def swapped(g, x):
    return g.Transpose(x, perm=[1, 0, 2, 3])


# On images of 4 × 5 × 6.
CASES = {
    "unary": lambda g, x: [g.node(op, x)[0] for op in UNARY.split()],
    "guarded": lambda g, x: [g.node(op, positive(g, x))[0] for op in ("Log", "Sqrt", "Reciprocal")],
    "alphas": lambda g, x: [g.node(op, x, alpha=0.3)[0] for op in ("Elu", "Celu", "ThresholdedRelu", "LeakyRelu")],
    "round": lambda g, x: [g.Round(g.Div(g.Floor(g.Mul(x, floats(8))), floats(4)))],
    "prelu": lambda g, x: [g.PRelu(x, g.normal(4, 1, 1))],
    "clip": lambda g, x: [
        g.Clip(x, floats(-1), floats(0.5)),
        g.Clip(x, "", floats(0)),
        g.Clip(x, floats(1), floats(0)),
    ],
    "arithmetic": lambda g, x: [g.Div(g.Sub(g.normal(5, 1), x), positive(g, x)), g.Pow(x, ints(3))],
    "variadic": lambda g, x: [g.node(op, x, g.normal(6), g.Neg(x))[0] for op in ("Min", "Max", "Sum", "Mean")],
    "logic": lambda g, x: [
        g.Where(g.node(op, g.Less(x, g.normal(6)), g.Not(g.GreaterOrEqual(x, floats(0))))[0], x, floats(7))
        for op in ("And", "Or", "Xor")
    ],
    "truncation": lambda g, x: [g.Cast(g.Mul(x, floats(3)), to=TensorProto.INT32)],
    "softmax": lambda g, x: [g.node(op, x, axis=n)[0] for op in ("Softmax", "LogSoftmax", "Hardmax") for n in (1, 3)],
    "reductions": lambda g, x: [g.node(f"Reduce{op}", x, ints(1, -1), keepdims=0)[0] for op in REDUCTIONS.split()],
    "across the batch": lambda g, x: [g.Sub(x, g.ReduceMean(x, ints(0, 2))), g.ReduceMax(x)],
    "indices": lambda g, x: [g.ArgMax(x, axis=1), g.ArgMin(g.Relu(x), axis=2, keepdims=0, select_last_index=1)],
    "top k": lambda g, x: g.node("TopK", x, ints(2), axis=1, largest=0, outputs=2),
    "gemm": lambda g, x: [g.Gemm(g.Flatten(x), g.normal(7, 120), g.normal(7), transB=1, alpha=0.5, beta=2.0)],
    "columns": lambda g, x: [g.Transpose(g.Gemm(g.normal(120, 7), g.Flatten(x), transA=1, transB=1))],
    "matmul": lambda g, x: [g.MatMul(x, g.normal(6, 2)), g.MatMul(g.normal(2, 5), x), g.MatMul(x, g.normal(6))],
    "stacks": lambda g, x: [g.MatMul(x, g.Transpose(x, perm=[0, 1, 3, 2])), g.MatMul(x, g.normal(4, 6, 2))],
    "conv": lambda g, x: [
        g.Conv(x, g.normal(6, 2, 3, 2), g.normal(6), group=2, pads=[0, 1, 2, 0], strides=[2, 1], dilations=[1, 2]),
        *(g.Conv(x, g.normal(3, 4, 2, 3), auto_pad=mode, strides=[1, 2]) for mode in ("SAME_UPPER", "SAME_LOWER")),
    ],
    "conv transpose": lambda g, x: [
        g.ConvTranspose(x, g.normal(4, 3, 3, 2), g.normal(6), group=2, strides=[2, 3], output_padding=[1, 2]),
        g.ConvTranspose(x, g.normal(4, 2, 3, 3), strides=[2, 2], pads=[1, 2, 1, 0], dilations=[1, 2]),
        g.ConvTranspose(x, g.normal(4, 2, 3, 3), strides=[2, 2], output_shape=[10, 12]),
        g.ConvTranspose(x, g.normal(4, 2, 3, 4), strides=[2, 3], auto_pad="SAME_UPPER"),
    ],
    "pooling": lambda g, x: [
        g.MaxPool(x, kernel_shape=[2, 3], strides=[2, 2], pads=[1, 0, 1, 0], ceil_mode=1),
        g.MaxPool(x, kernel_shape=[2, 2], dilations=[2, 3], pads=[1, 1, 0, 1]),
        *(
            g.AveragePool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4, ceil_mode=1, count_include_pad=count)
            for count in (0, 1)
        ),
        g.GlobalAveragePool(x),
        g.GlobalMaxPool(x),
    ],
    "normalization": lambda g, x: [
        g.BatchNormalization(x, *statistics(g), epsilon=0.1),
        g.InstanceNormalization(x, g.normal(4), g.normal(4)),
        g.LayerNormalization(x, g.normal(5, 6), g.normal(5, 6), axis=2),
        g.LRN(x, size=3, alpha=0.5),
    ],
    "slice": lambda g, x: [g.Slice(x, ints(0, -1, 1), ints(END, -END, 9), ints(0, 2, 3), ints(1, -2, 3))],
    "split and concat": lambda g, x: [g.Concat(*g.node("Split", x, ints(1, 4), axis=2, outputs=2)[::-1], axis=-2)],
    "pad": lambda g, x: [
        g.Pad(x, ints(0, 1, 0, 2, 0, 0, 3, 1), floats(2), mode=mode) for mode in ("constant", "reflect", "edge")
    ],
    "crop": lambda g, x: [g.Pad(x, ints(-1, 2), "", ints(2))],
    "tile": lambda g, x: [g.Tile(x, ints(1, 2, 1, 3))],
    "gather": lambda g, x: [g.Gather(x, ints(0, 1, -1, 0).reshape(2, 2), axis=2)],
    "blocks": lambda g, x: [g.DepthToSpace(x, blocksize=2, mode=mode) for mode in ("DCR", "CRD")],
    "squeeze": lambda g, x: [g.Squeeze(g.Unsqueeze(g.Dropout(x), ints(0, -1)), ints(0))],
    "batch in second place": lambda g, x: [swapped(g, g.Softmax(g.Add(swapped(g, x), g.normal(4, 1, 1, 6)), axis=0))],
    "batch merged": lambda g, x: [g.Reshape(g.MatMul(g.Reshape(x, ints(-1, 6)), g.normal(6, 2)), ints(-1, 20, 2))],
    "filled": lambda g, x: [g.Concat(x, g.ConstantOfShape(g.Shape(x)), axis=1)],
    "class token": lambda g, x: [
        g.Concat(g.Expand(g.normal(1, 1, 5, 1), g.Concat(g.batch_size(x), ints(1, 1, 6), axis=0)), x, axis=1)
    ],
    "whole numbers": lambda g, x: [
        g.node(op, g.Cast(g.Mul(x, floats(40)), to=TensorProto.INT64), ints(-7, 3, 1, 10, -2, 41))[0]
        for op in ("Div", "Mod")
    ],
    "erf": lambda g, x: [g.Erf(x), g.Shrink(x, bias=0.2, lambd=0.7)],
    "running sums": lambda g, x: [
        g.CumSum(each, np.array(2), exclusive=flag, reverse=flag) for each in (x, g.Tanh(x)) for flag in (0, 1)
    ],
    "triangles": lambda g, x: [g.Trilu(x), g.Trilu(x, np.array(-1), upper=0)],
    "einsum": lambda g, x: [
        g.Einsum(x, g.normal(6, 5, 3), equation="bchw,whk->bkc"),
        g.Einsum(x, x, g.normal(4), equation="...chw,...cgw,c->...gh"),
        g.Einsum(x, equation="acbd"),
    ],
    "computed indices": lambda g, x: [
        g.GatherElements(x, g.ArgMax(g.Sin(x), axis=2), axis=2),
        g.OneHot(g.ArgMax(x, axis=1, keepdims=0), np.array(4), floats([-1, 2]), axis=1),
        g.ScatterElements(x, g.ArgMax(x, axis=1), g.ReduceMin(x, ints(1)), axis=1, reduction="add"),
    ],
    "norms": lambda g, x: [g.LpNormalization(x, axis=1), g.MeanVarianceNormalization(x, axes=[2, 3])],
    "several images": lambda g, x: [
        g.Reshape(g.Conv(g.Reshape(x, ints(-1, 2, 5, 6)), g.normal(3, 2, 5, 5)), ints(-1, 12))
    ],
    "batch in the middle of an axis": lambda g, x: [
        swapped(g, g.Reshape(g.Gemm(g.Reshape(swapped(g, x), ints(-1, 6)), g.normal(6, 2)), ints(4, -1, 5, 2)))
    ],
    "range": lambda g, x: [g.Mul(x, g.Range(floats(1), floats(4), floats(0.5)))],
}


@pytest.mark.parametrize("batch", [BATCH, 1, 2])
@pytest.mark.parametrize("case", CASES)
def test_answers(g, case, batch):
    g.assert_same_answers(*CASES[case](g, g.input(batch, 4, 5, 6)))


@pytest.mark.parametrize("opset", [7, 9])
def test_old_opsets_have_attributes_for_inputs_and_another_softmax(g, opset):
    g.opset = opset
    x = g.Slice(g.Clip(g.input(BATCH, 4, 5, 6), min=-1.0), starts=[1], ends=[4], axes=[2])
    x = g.Pad(g.Unsqueeze(g.ReduceSum(x, axes=[3], keepdims=0), axes=[1]), pads=[0, 0, 1, 0, 0, 0, 0, 2], value=1.5)
    g.assert_same_answers(g.Softmax(x, axis=2), g.LogSoftmax(x))


def test_negative_indices_count_from_the_end(g):
    indices = g.input(BATCH, 2, data=ints(0, -1, 3, -4).reshape(2, 2))
    g.assert_same_answers(
        g.Gather(g.normal(4, 3), indices), g.Transpose(g.Gather(g.normal(2, 4), indices, axis=1), perm=[1, 0, 2])
    )
    assert "input 'x0' was int64 and is now float32, since CNTK has only floats" in g.report.notes


@pytest.mark.parametrize("seed", range(30))
def test_random_rearrangements(g, seed):
    """The batch wanders among the axes while they are regrouped, cut and summed."""
    random = np.random.default_rng(seed)
    batch = (BATCH, 1, 3)[seed % 3]
    x, shape = g.input(batch, 4, 2, 6), [None, 4, 2, 6]
    for _ in range(6):
        order = random.permutation(len(shape)).tolist()
        x, shape = g.Transpose(x, perm=order), [shape[axis] for axis in order]
        axis = int(random.choice([axis for axis, size in enumerate(shape) if size]))
        size, step = shape[axis], random.integers(4)
        if step == 0:
            shape[axis : axis + 1] = [2, size // 2] if size % 2 == 0 else [1, size]
            x = g.Reshape(x, ints(*(size or -1 for size in shape)))
        elif step == 1:
            x, shape[axis] = g.Concat(x, g.Slice(g.Tanh(x), ints(-1), ints(END), ints(axis)), axis=axis), size + 1
        elif step == 2:
            x = g.Sub(x, g.Mul(g.ReduceMax(x, ints(axis)), g.normal(size, *[1] * (len(shape) - axis - 1))))
        else:
            x = g.Add(x, g.Softmax(x, axis=axis))
    g.assert_same_answers(g.Transpose(x, perm=sorted(range(len(shape)), key=lambda axis: shape[axis] is not None)))


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize(
    "coordinates", ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]
)
def test_resize(g, mode, coordinates):
    g.opset, x = 19, g.input(BATCH, 2, 5, 6)
    settings = {"mode": mode, "coordinate_transformation_mode": coordinates}
    sizes = g.Concat(g.size(x, 0), ints(2, 8, 1), axis=0)
    scales = [floats([1, 1, 2, 3]), floats([1, 1, 0.7, 1.6])]
    g.assert_file_agrees(g.Resize(x, "", "", sizes, **settings), *(g.Resize(x, "", s, **settings) for s in scales))


@pytest.mark.parametrize(
    "settings",
    [
        *({"nearest_mode": rounding} for rounding in ("floor", "ceil", "round_prefer_ceil")),
        *({"mode": mode, "antialias": 1, "exclude_outside": flag} for mode in ("linear", "cubic") for flag in (0, 1)),
        {"mode": "cubic", "exclude_outside": 1, "cubic_coeff_a": -0.5},
        {"mode": "linear", "keep_aspect_ratio_policy": "not_larger"},
    ],
    ids=str,
)
def test_resize_settings(g, settings):
    g.assert_file_agrees(g.Resize(g.input(BATCH, 2, 9, 6), "", "", ints(4, 9), axes=[2, 3], **settings))


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize(("opset", "op"), [(9, "Upsample"), (10, "Resize")])
def test_resize_in_old_opsets(g, opset, op, mode):
    g.opset = opset
    scales = floats([1, 1, 2.5, 0.6 if op == "Resize" else 2])
    g.assert_file_agrees(*g.node(op, g.input(BATCH, 2, 5, 6), scales, mode=mode))


def test_erf_and_gelu_are_within_the_stated_error(g):
    g.opset = 20
    points = np.float32([*np.linspace(-12, 12, 2001), 1e-20, -1e4, 1e30])[None]
    x = g.input(BATCH, points.size, data=points)
    erf, gelu = convertor.run(g.translated(g.Erf(x), g.Gelu(x)), g.feed, keep_outputs=True).outputs.values()
    np.testing.assert_allclose(erf, np.vectorize(math.erf)(points), rtol=1e-6)
    np.testing.assert_allclose(gelu, points * np.vectorize(math.erfc)(-points / 2**0.5) / 2, rtol=1e-6, atol=1e-6)
    assert any("no error function" in note for note in g.report.notes)


def test_group_normalization(g):
    g.opset = 21
    g.assert_file_agrees(g.GroupNormalization(g.input(BATCH, 6, 2, 3), g.normal(6), g.normal(6), num_groups=2))


def test_large_stacks_of_matrices_use_times(g):
    x = g.input(BATCH, 2, 40, 32)
    assert g.assert_file_agrees(g.MatMul(x, g.Transpose(g.Sin(x), perm=[0, 1, 3, 2]))).count("Times") == 2


def test_a_branch_on_a_fixed_size(g):
    x = g.input(BATCH, 3)
    branches = {"then_branch": g.body([], lambda: [g.Sin(x)]), "else_branch": g.body([], lambda: [g.Cos(x)])}
    assert g.assert_file_agrees(g.If(g.Equal(g.size(x, 1), ints(2)), **branches)) == ["Cosine"]


def test_assignment_to_a_slice_as_pytorch_traces_it(g):
    x = g.input(BATCH, 5)
    shape = g.Concat(g.size(x, 0), ints(2, 1), axis=0)
    rows = g.Reshape(g.Range(np.array(0), g.Squeeze(g.size(x, 0)), np.array(1)), ints(-1, 1, 1))
    places = g.Concat(g.Expand(rows, shape), g.Expand(ints(3, 1).reshape(2, 1), shape), axis=-1)
    g.assert_file_agrees(g.ScatterND(x, places, g.Sin(g.Slice(x, ints(0), ints(2), ints(1)))))


@pytest.mark.parametrize("batch", [BATCH, -1])
def test_the_batch_size_as_a_number(g, batch):
    x = g.input(batch, 4, data=g.normal(3, 4))
    g.assert_same_answers(g.Div(g.Reshape(x, g.Concat(g.size(x, 0), ints(2, -1), axis=0)), g.Cast(g.size(x, 0), to=1)))


@pytest.mark.parametrize("opset", [7, 9])
def test_an_experimental_operator_of_early_files(g, opset):
    g.opset, x = opset, g.input(BATCH, 3, 2, 4)
    source = g.save(y := g.ImageScaler(x, scale=0.5, bias=[1.0, 2.0, 3.0]))
    convertor.convert(source, g.folder / "m.cntkmodel")
    actual = convertor.run(g.folder / "m.cntkmodel", g.feed, keep_outputs=True).outputs[y]
    np.testing.assert_allclose(actual, g.feed[x] * 0.5 + floats([1, 2, 3])[:, None, None], rtol=1e-6)


def test_an_operator_without_a_rule_goes_by_its_function_body(g):
    scores, labels = g.input(BATCH, 4), g.input(BATCH, data=ints(3, 0, 2))
    g.assert_file_agrees(g.SoftmaxCrossEntropyLoss(scores, labels, reduction="none"))


def test_a_softmax_of_an_old_opset_over_time_and_features(g):
    g.opset = 11
    g.assert_file_agrees(g.Softmax(g.input(BATCH, "time", 3), axis=1))


def test_formulas_that_resemble_cntks_nodes(g):
    x, y = g.input(BATCH, 4), g.input(BATCH, 4)
    gap = g.Neg(g.Abs(g.Sub(x, y)))
    g.assert_file_agrees(g.Sqrt(g.Max(x, floats(0))), g.Add(g.Max(x, y), g.Log(g.Add(g.Exp(gap), floats(1)))))


def test_erf_and_gelu_keep_the_precision_of_float64(g):
    g.opset, data = 20, np.linspace(-9, 9, 61)[None]
    x = g.input(BATCH, 61, data=data)
    outputs = g.Erf(x), g.Gelu(x)
    convertor.convert(g.save(*outputs), g.folder / "m.cntkmodel")
    actual, erf = convertor.run(g.folder / "m.cntkmodel", g.feed, keep_outputs=True).outputs, np.vectorize(math.erf)
    for name, expected in zip(outputs, (erf(data), data * (1 + erf(data / math.sqrt(2))) / 2), strict=True):
        np.testing.assert_allclose(actual[name], expected, rtol=0, atol=1e-13)


def test_nodes_that_cntk_miscomputes_are_avoided(g):
    steps, column, image = g.input(BATCH, "time", 4), g.input(BATCH, 4, 1), g.normal(1, 2, 5, 4)
    window = {"kernel_shape": [3, 2], "pads": [1, 0, 1, 1]}
    pooled = [g.AveragePool(image, **window), g.MaxPool(image, **window), g.GlobalAveragePool(image)]
    sums = [g.Add(g.input(BATCH, 2, 5, 4), each) for each in pooled]
    weights = g.Softmax(g.MatMul(steps, column), axis=1)
    assert not {"Pooling", "Times"} & set(g.assert_file_agrees(weights, *sums))
