"""Operators along a free time axis. Each sequence of a batch must get what ONNX gives for it alone."""

import numpy as np
import pytest

import convertor
from support import assert_agrees, run_onnx
from translate.to_cntk.graphs import BATCH, END, TIME, floats, ints

SWAP = [0, 2, 1]
SLICES = [(1, END, 1), (0, -2, 1), (1, 3, 1), (-3, END, 1), (-3, -1, 1), (1, END, 2), (-1, -END, -1), (-2, 0, -2)]


def length(g, x):
    return g.size(x, 1)


def steps(g, x):
    return g.Range(np.array(0), g.Squeeze(length(g, x)), np.array(1))


def along_time(g, x, op, *inputs, **attributes):
    return g.Transpose(g.node(op, g.Transpose(x, perm=SWAP), *inputs, **attributes)[0], perm=SWAP)


def cut(g, x, start, stop, stride=1):
    return g.Slice(x, ints(start), ints(stop), ints(1), ints(stride))


def last_valid(g, x):
    """`x[arange(batch), index]`, as each of PyTorch's exporters writes it."""
    rows = g.Range(np.array(0), g.Squeeze(g.size(x, 0)), np.array(1))
    index = g.ArgMax(g.ReduceSum(x, ints(2), keepdims=0), axis=1, keepdims=0)
    pairs = g.Concat(g.Unsqueeze(rows, ints(1)), g.Unsqueeze(index, ints(1)), axis=1)
    return [g.GatherND(x, pairs), g.Gather(g.Flatten(x, axis=2), g.Add(index, g.Mul(rows, length(g, x))))]


def causal_attention(g, x):
    square = g.Concat(length(g, x), length(g, x), axis=0)
    mask = g.Trilu(g.Expand(floats(-np.inf), square), np.array(1))
    scores = g.MatMul(g.MatMul(x, g.normal(4, 4)), g.Transpose(x, perm=SWAP))
    return [g.MatMul(g.Softmax(g.Add(scores, mask)), x), g.ReduceMean(scores, ints(1), keepdims=0)]


def relative_positions(g, x):
    distances = g.Abs(g.Sub(g.Unsqueeze(steps(g, x), ints(1)), steps(g, x)))
    scores = g.Add(g.MatMul(x, g.Transpose(x, perm=SWAP)), g.Gather(g.normal(3), g.Min(distances, np.array(2))))
    return [g.MatMul(g.Softmax(scores), x)]


# On `[batch, time, 4]`.
CASES = {
    "slices": lambda g, x: [cut(g, x, *bounds) for bounds in SLICES],
    "single steps": lambda g, x: [g.Gather(x, ints(0, 2, -1, -2), axis=1), cut(g, x, -1, END), cut(g, x, 1, 2)],
    "computed bounds": lambda g, x: [
        g.Slice(x, ints(1), g.Sub(length(g, x), ints(1)), ints(1)),
        g.Gather(x, g.Squeeze(g.Sub(length(g, x), ints(2))), axis=1),
    ],
    "differences": lambda g, x: [g.Sub(cut(g, x, 1, END), cut(g, x, 0, -1))],
    "padding": lambda g, x: [g.Pad(x, ints(0, 2, 1, 0, 1, 0), floats(3)), g.Pad(x, ints(0, -1, 0, 0, 2, 0))],
    "padding with steps": lambda g, x: [g.Pad(x, ints(0, 3, 1, 0, 2, 0), mode=mode) for mode in ("edge", "reflect")],
    "concat": lambda g, x: [g.Concat(g.Sin(g.Gather(x, ints(1, 0), axis=1)), x, g.ReduceMax(x, ints(1)), axis=1)],
    "reductions": lambda g, x: [
        g.node(f"Reduce{op}", x, ints(1), keepdims=0)[0] for op in ("Sum", "Mean", "Max", "Min", "Prod", "LogSumExp")
    ],
    "softmax": lambda g, x: [g.Softmax(x, axis=1), g.LogSoftmax(x, axis=1), g.ArgMax(x, axis=1)],
    "the length as a number": lambda g, x: [g.Div(x, g.Sqrt(g.Cast(length(g, x), to=1)))],
    "running sum": lambda g, x: [g.CumSum(x, np.array(1)), g.CumSum(x, np.array(1), reverse=1, exclusive=1)],
    "position embeddings": lambda g, x: [
        g.Add(x, g.Gather(g.normal(9, 4), steps(g, x))),
        g.Add(x, g.Slice(g.normal(1, 9, 4), ints(0), length(g, x), ints(1))),
    ],
    "repeated vector": lambda g, x: [g.Tile(cut(g, x, -1, END), g.Concat(ints(1), length(g, x), ints(2), axis=0))],
    "batch and time merged": lambda g, x: [
        cut(g, g.Reshape(g.Gemm(g.Reshape(x, ints(-1, 4)), g.normal(4, 4)), g.Shape(x)), 1, END)
    ],
    "convolution": lambda g, x: [
        along_time(g, x, "Conv", g.normal(2, 4, 3), g.normal(2), **settings)
        for settings in (
            {},
            {"pads": [4, 0], "dilations": [2]},
            {"pads": [1, 1], "strides": [2]},
            {"auto_pad": "SAME_UPPER"},
        )
    ],
    "pooling": lambda g, x: [
        along_time(g, x, op, kernel_shape=[3], strides=[2], pads=[1, 1], ceil_mode=ceil, **settings)
        for op, settings in (("MaxPool", {}), ("AveragePool", {}), ("AveragePool", {"count_include_pad": 1}))
        for ceil in (0, 1)
    ],
    "normalization": lambda g, x: [along_time(g, x, "InstanceNormalization", g.normal(4), g.normal(4))],
    "attention pooling": lambda g, x: [g.MatMul(g.Softmax(g.Transpose(g.MatMul(x, g.normal(4, 2)), perm=SWAP)), x)],
    "last valid step": last_valid,
    "causal attention": causal_attention,
    "relative positions": relative_positions,
}


def formats_for(case):
    return ["cntk-v2"] if case in ("causal attention", "relative positions") else ["cntk-v1", "cntk-v2"]


@pytest.mark.parametrize("case", CASES)
def test_a_batch_of_unequal_lengths(g, case):
    x, lengths = g.input(BATCH, TIME, 4), ints(6, 4, 7)
    outputs = CASES[case](g, x)
    model = g.translated(*outputs)
    alone = [run_onnx(g.folder / "source.onnx", {x: row[None, :n]}) for row, n in zip(g.feed[x], lengths, strict=True)]
    for format in formats_for(case):
        convertor.save(model, g.folder / format, format=format)
        actual = convertor.run(g.folder / format, {x: g.feed[x], f"{x}_lengths": lengths}, keep_outputs=True).outputs
        for name in outputs:
            for row, expected in zip(actual[name], alone, strict=True):
                wanted = expected[name][0]
                assert_agrees(row[: len(wanted)], wanted, tolerance=1e-5, name=name)


@pytest.mark.parametrize("batch", [1, 3])
@pytest.mark.parametrize("case", [case for case in CASES if case != "last valid step"])
def test_a_fixed_batch(g, case, batch):
    g.assert_file_agrees(*CASES[case](g, g.input(batch, TIME, 4)), formats=["cntk-v2"])


def test_squeeze_without_axes_keeps_batch_and_time(g):
    g.assert_file_agrees(g.Softmax(g.Squeeze(g.input(BATCH, TIME, 1, 4, 1)), axis=1))
    assert any("keeps a batch or time axis" in note for note in g.report.notes)


def test_an_index_into_the_whole_batch_is_not_compared_with_one_into_the_sample(g):
    x = g.input(BATCH, TIME, 4)
    _, y = last_valid(g, x)
    assert convertor.convert(g.save(y), g.folder / "m.cntkmodel", verify=True).comparison


def test_attention_in_v1_asks_for_a_fixed_length(g):
    y, _ = causal_attention(g, g.input(BATCH, TIME, 4))
    with pytest.raises(convertor.ConvertorError, match=r"--dim.*-t cntk-v2"):
        convertor.save(g.translated(y), g.folder / "m.dnn")


def test_a_shift_is_one_delay_node(g):
    y = cut(g, g.Pad(g.input(BATCH, TIME, 4), ints(0, 2, 0, 0, 0, 0), floats(0.5)), 0, -2)
    assert g.assert_file_agrees(y) == ["PastValue"]


def test_time_moves_in_front_of_the_channels(g):
    y = g.Conv(g.input(BATCH, 4, TIME), g.normal(2, 4, 3), pads=[1, 1])
    report = convertor.convert(g.save(y), g.folder / "m.dnn", verify=True)
    assert [port.shape for port in report.inputs + report.outputs] == [("batch", "time", 4), ("batch", "time", 2)]
    assert "input 'x0' now has its axes in the order [0, 2, 1]: CNTK puts batch and time first" in report.notes


def test_a_sequence_beyond_its_position_table_gives_nan(g):
    x = g.input(BATCH, TIME, 4)
    y = g.Add(x, g.Slice(g.normal(7, 4), ints(0), length(g, x)))
    result = convertor.run(g.translated(y), {x: g.normal(1, 9, 4)}, keep_outputs=True).outputs[y]
    assert np.isnan(result[0, :, 0]).tolist() == [False] * 7 + [True] * 2


@pytest.mark.parametrize(("batch", "steps"), [(BATCH, TIME), (BATCH, 5), (2, 5), (1, TIME)])
def test_the_fused_transformer_operators(g, batch, steps):
    g.opset, x = 23, g.input(batch, steps, 8)
    places = g.Expand(g.Range(np.array(0), g.Squeeze(length(g, x)), np.array(1)), g.Shape(x, end=2))
    turned = [g.RotaryEmbedding(x, g.normal(9, 2), g.normal(9, 2), places, num_heads=2, interleaved=n) for n in (0, 1)]
    shared = g.Slice(turned[1], ints(0), ints(4), ints(2))
    y = g.Attention(turned[0], shared, shared, q_num_heads=2, kv_num_heads=1, is_causal=1, softcap=3.0)
    g.assert_file_agrees(y, formats=["cntk-v2"] if steps == TIME else ["cntk-v1", "cntk-v2"])
