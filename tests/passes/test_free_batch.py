import numpy as np
import onnx
import pytest

import convertor
from convertor import ConvertorError
from passes.onnx_graphs import KERAS_LOOP, all_operators, converted, inputs_for, weights, write
from support import CNTK, run_onnx

CONSTANTS = {
    "k": weights(2, 1, 3, 3),
    "m": weights(8, 3),
    "flat": np.int64([1, -1]),
    "rows": np.int64([-1, 1, 4, 4]),
    "steps": np.int64([-1, 1, 8]),
    "hidden": np.int64([0, 1, 2]),
    "W": weights(1, 8, 4),
    "R": weights(1, 8, 2),
    "start": weights(1, 1, 2),
    "zeros": np.zeros((1, 1, 2), np.float32),
    "bias": np.float32([0, 0, 0, 5]),
    "heads": np.int64([3, 2, 2]),
    "joined": np.int64([3, 1, 4]),
    "token": weights(1, 1, 4),
    "time_first": np.int64([3, 1, 4]),
    "batch_first": np.int64([1, 3, 2]),
    "head": weights(2, 3),
    "cells": np.int64([[[0, 0], [0, 2]]]),
    "pair": np.int64([1, 2]),
    "fill": np.float32([[7, 8]]),
    "zero": np.int64(0),
    "eight": np.int64([8, -1]),
    "states": np.repeat(weights(1, 1, 2), 8, 1),
    "offsets": np.repeat(weights(1, 3), 8, 0),
    "cells8": np.int64([[[row, 0], [row, 2]] for row in range(8)]),
    "two": weights(4, 2),
}
SCAN = """f, y = Scan<num_scan_inputs=1, body = step (float[1,4] a, float[1,4] b) => (float[1,4] c, float[1,4] d) {
    r = Reshape(b, flat) c = Add(a, r) d = Neg(c) }>(s, x) s = Reshape(token, flat)"""
ATTENTION = """s = Transpose<perm=[1,0,2]>(x) h = Reshape(s, heads) q = Transpose<perm=[1,0,2]>(h)
    a = Softmax<axis=1>(q) u = Transpose<perm=[1,0,2]>(a) v = Reshape(u, joined) y = Transpose<perm=[1,0,2]>(v)"""
KERAS_LSTM = "s = Reshape(x, time_first) h = LSTM<hidden_size=2>(s, W, R) y = Reshape(h, batch_first)"
# The opset, the interface, the nodes, and the batch axis.
EXPORTS = [
    (7, "(float[1,1,4,4] x) => (float[1,3] y)", "c = Conv(x, k) r = Reshape(c, flat) y = MatMul(r, m)", 0),
    (9, "(float[t,1,1,4,4] x) => (float[t,1,8] y)", "r = Reshape(x, rows) c = Conv(r, k) y = Reshape(c, steps)", 1),
    (
        7,
        "(float[t,1,4] x) => (float[t,1,2] y)",
        "h = LSTM<hidden_size=2>(x, W, R, , , start, zeros) y = Reshape(h, hidden)",
        1,
    ),
    (9, "(float[t,1,4] x) => (float[t,1,4] y)", SCAN, 1),
    (13, "(float[1,3,4] x) => (float[1,3,4] y)", ATTENTION, 0),
    (13, "(float[1,3,4] x, float[1,4] z) => (float[1,4,4] y)", "p = Mul(x, z) y = Concat<axis=1>(token, p)", 0),
    (13, "(float[1,3,4] x) => (float[1,3,2] y)", KERAS_LSTM, 0),
    (13, "(float[1,4] x) => (float[1,4] y)", "u = MatMul(x, two) r = Reshape(u, pair) y = ScatterND(x, cells, r)", 0),
    (13, "(float[1,4] x) => (float[1,4] y)", "y = ScatterND(x, cells, fill)", 0),
]


@pytest.mark.parametrize(("opset", "signature", "body", "axis"), EXPORTS)
def test_each_sample_of_a_batch_gets_the_answer_that_it_got_alone(opset, signature, body, axis, tmp_path):
    source = write(tmp_path, signature, body, opset, **CONSTANTS)
    result = converted(source, free_batch=True)
    graph, feeds = onnx.load(result).graph, inputs_for(result, batch=4)
    assert [port.type.tensor_type.shape.dim[axis].dim_param for port in (graph.input[0], *graph.output)] == [
        "batch"
    ] * 2
    assert ("Scan" in all_operators(result)) == (body == SCAN)
    alone = [run_onnx(source, {name: x.take([row], axis) for name, x in feeds.items()})["y"] for row in range(4)]
    np.testing.assert_allclose(run_onnx(result, feeds)["y"], np.concatenate(alone, axis), 1e-5, 1e-6)


@pytest.mark.parametrize(
    "body",
    [
        "y = Softmax<axis=0>(x)",
        "a = ReduceMean<axes=[0]>(x) y = Add(x, a)",
        "a = ReduceMean<axes=[0]>(x) s = Add(a, x) z = Add(s, bias) y = Hardmax(z)",
    ],
)
def test_samples_that_mix_are_refused(body, tmp_path):
    with pytest.raises(ConvertorError, match="samples mix, so output 'y'"):
        converted(write(tmp_path, "(float[1,4] x) => (float[1,4] y)", body, 13, **CONSTANTS), free_batch=True)
    assert not (tmp_path / "result.onnx").exists()


def test_a_file_of_opset_1_can_be_freed_and_raised_and_fixed_at_another_size(tmp_path):
    source = write(tmp_path, "(float[1,2,4] x) => (float[1,8] y)", "y = Reshape<shape=[1,8]>(x)", 1)
    result = converted(source, free_batch=True, opset=18, dims={"batch": 5})
    x = weights(5, 2, 4)
    np.testing.assert_array_equal(run_onnx(result, {"x": x})["y"], x.reshape(5, 8))


def test_a_batch_that_is_free_already_gets_a_note(tmp_path):
    source = write(tmp_path, "(float[n,1,4,4] x) => (float[n,2,2,2] y)", "y = Conv(x, k)", **CONSTANTS)
    assert "changes nothing" in convertor.convert(source, tmp_path / "m.onnx", free_batch=True).notes[0]


def test_the_flag_is_for_onnx_files(tmp_path):
    with pytest.raises(ConvertorError, match="--free-batch does not apply"):
        convertor.convert(CNTK / "seq_loops.model", tmp_path / "m.onnx", free_batch=True)


def assert_rows_are_the_sources(source, result, shape, size=1, axis=0):
    """Five samples, each against the source's first row for a batch that is filled with it."""
    x = weights(*shape[:axis], 5, *shape[axis:])
    alone = [run_onnx(source, {"x": x.take([row] * size, axis)})["y"] for row in range(5)]
    actual = np.moveaxis(run_onnx(result, {"x": x})["y"], axis, 0)
    expected = [each.take(0, axis) if size > 1 else each for each in alone]
    np.testing.assert_allclose(actual, np.reshape(expected, actual.shape), 1e-5, 1e-6)
    assert onnx.load(result).graph.output[0].type.tensor_type.shape.dim[axis].dim_param == "batch"


FLATTENED = "c = Conv(x, k) r = Reshape(c, {}) p = MatMul(r, m) y = {}"


@pytest.mark.parametrize(
    ("signature", "body", "size", "shape", "axis"),
    [
        ("(float[8,1,4,4] x) => (float[8,3] y)", FLATTENED.format("eight", "Add(p, offsets)"), 8, (1, 4, 4), 0),
        ("(float[n,1,4,4] x) => (float[n,3] y)", FLATTENED.format("eight", "Neg(p)"), 8, (1, 4, 4), 0),
        ("(float[n,1,4,4] x) => (float[n,3] y)", FLATTENED.format("flat", "Neg(p)"), 1, (1, 4, 4), 0),
        ("(float[3,8,4] x) => (float[1,8,2] y)", "h, y = LSTM<hidden_size=2>(x, W, R, , , states)", 8, (3, 4), 1),
        ("(float[8,4] x) => (float[8,4] y)", "u = MatMul(x, two) y = ScatterND(x, cells8, u)", 8, (4,), 0),
        (
            "(float[1,1,4,4] x) => (float[3] y)",
            "c = Conv(x, k) g = GlobalAveragePool(c) s = Squeeze(g) p = MatMul(s, head) y = Softmax<axis=0>(p)",
            1,
            (1, 4, 4),
            0,
        ),
    ],
)
def test_other_batch_sizes_and_squeezed_ones_are_repaired(signature, body, size, shape, axis, tmp_path):
    source = write(tmp_path, signature, body, 13, **CONSTANTS)
    result = converted(source, free_batch=True)
    assert "Scan" not in all_operators(result)
    assert_rows_are_the_sources(source, result, shape, size, axis)


@pytest.mark.parametrize(
    ("opset", "output", "body"),
    [
        (13, "float[2]", "first = Gather(x, zero) y = MatMul(first, two)"),
        (7, "float[1,4]", "most = ReduceMax(x) y = Sub(x, most)"),
    ],
)
def test_what_cannot_be_repaired_runs_sample_by_sample(opset, output, body, tmp_path):
    source = write(tmp_path, f"(float[1,4] x) => ({output} y)", body, opset, **CONSTANTS)
    report = convertor.convert(source, tmp_path / "m.onnx", free_batch=True)
    assert "one sample after another" in report.notes[-1]
    assert_rows_are_the_sources(source, tmp_path / "m.onnx", (4,))


def test_a_batch_of_eight_whose_samples_mix_is_refused(tmp_path):
    body = "a = ReduceMean<axes=[0]>(x) y = Sub(x, a)"
    with pytest.raises(ConvertorError, match="samples mix") as caught:
        converted(write(tmp_path, "(float[8,4] x) => (float[8,4] y)", body, 13), free_batch=True)
    assert "CNTK" not in str(caught.value)


def test_a_classifier_of_texts_that_ends_in_a_zip_map(tmp_path):
    text = """<ir_version: 4, opset_import: ["ai.onnx.ml": 1]> main (string[1] x) => (seq(map(string, float[])) y) {
        hot = ai.onnx.ml.OneHotEncoder<cats_strings=["red", "blue"]>(x)
        y = ai.onnx.ml.ZipMap<classlabels_strings=["warm", "cold"]>(hot) }"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "m.onnx")
    result = converted(tmp_path / "m.onnx", free_batch=True)
    assert run_onnx(result, {"x": np.array(["blue", "red"])})["y"] == [{"warm": 0, "cold": 1}, {"warm": 1, "cold": 0}]


OWN_ROW = "s = ReduceMax<axes=[2], keepdims=0>(x) i = ArgMax<axis=1, keepdims=0>(s) "
EXPORTERS_FORMS = {
    "loop": KERAS_LOOP,
    "expanded state": """t = Transpose<perm=[1,0,2]>(x) s = Shape(t) n = Gather(s, one)
        z = Concat<axis=0>(one, n, width) e = Expand(state, z)
        o, h = LSTM<hidden_size=2>(t, W, R, , , e) y = Squeeze(h, front)""",
    "flat rows": OWN_ROW + "f = Flatten<axis=2>(x) j = Add(i, firsts) y = Gather(f, j)",
    "coordinates": OWN_ROW + "u = Unsqueeze(i, one) j = Concat<axis=1>(samples, u) y = GatherND(x, j)",
    "assigned step": "u = ReduceMax<axes=[1]>(x) y = ScatterElements<axis=1>(x, step, u)",
    "stack of weights": "y = MatMul(x, stack)",
    "mask for each head": """u = ReduceMax<axes=[2]>(x) v = Transpose<perm=[0,2,1]>(u) e = Unsqueeze(v, one)
        both = Concat<axis=1>(e, e) mask = Reshape(both, by_head) q = Reshape(x, halves) s = Add(q, mask)
        y = Reshape(s, whole)""",
    "end for each axis": "s = Slice(x, corner, ends) y = Squeeze(s, one)",
    "reversed": "r = ReverseSequence<batch_axis=0, time_axis=1>(x, lengths) y = Flatten(r)",
    "bias for each sample": "u = ReduceMax<axes=[1], keepdims=0>(x) y = Gemm(u, two, start)",
    "squeezed and joined": """u = ReduceMax<axes=[1]>(x) s = Squeeze(u) j = Concat<axis=-1>(s, s)
        a = ReduceMean<axes=[-1]>(j) y = Sub(j, a)""",
    "squeezed scalar": "u = ReduceMax<axes=[1,2]>(x) y = Squeeze(u)",
}


@pytest.mark.parametrize("size", [1, 8])
@pytest.mark.parametrize("form", EXPORTERS_FORMS)
def test_forms_of_the_exporters_need_no_scan(form, size, tmp_path):
    constants = CONSTANTS | {
        **{name: np.int64([value]) for name, value in {"front": 0, "one": 1, "width": 2}.items()},
        "start": np.zeros((size, 2), np.float32),
        "state": np.ones((1, size, 2), np.float32),
        "stack": np.repeat(weights(1, 4, 2), size, 0),
        "by_head": np.int64([size * 2, 1, 3]),
        "halves": np.int64([size * 2, 2, 3]),
        "whole": np.int64([size, 12]),
        "corner": np.int64([0, 2, 0]),
        "ends": np.int64([size, 3, 4]),
        "lengths": np.full(size, 3),
        "square": weights(2, 2),
        "firsts": np.arange(size) * 3,
        "samples": np.arange(size)[:, None],
        "step": np.ones((size, 1, 4), np.int64),
    }
    rank = {"loop": 3, "assigned step": 3, "stack of weights": 3, "squeezed scalar": 1}.get(form, 2)
    sizes = [str(size), "?", "?"][form.startswith("squeezed") and size == 1 : rank]
    output = f"float[{','.join(sizes)}]" if sizes else "float"
    source = write(tmp_path, f"(float[{size},3,4] x) => ({output} y)", EXPORTERS_FORMS[form], 13, **constants)
    result = converted(source, free_batch=True)
    assert "Scan" not in all_operators(result)
    assert_rows_are_the_sources(source, result, (3, 4), size)


def test_a_keras_layer_of_one_time_step_keeps_its_batch_first(tmp_path):
    body = "s = Reshape(x, a) h = LSTM<hidden_size=2>(s, W, R) q = Squeeze(h, one) y = Reshape(q, b)"
    sizes = {"a": np.int64([1, 1, 4]), "b": np.int64([1, 1, 2]), "one": np.int64([1])}
    source = write(tmp_path, "(float[1,1,4] x) => (float[1,1,2] y)", body, 13, **CONSTANTS, **sizes)
    result = converted(source, free_batch=True)
    assert "Scan" not in all_operators(result)
    assert_rows_are_the_sources(source, result, (1, 4))


def test_a_reshape_after_an_operator_without_shape_inference(tmp_path):
    text = """<ir_version: 6, opset_import: ["": 13, "ai.onnx.ml": 1]> main (float[1,2] x) => (float[1,1] y) {
        p = ai.onnx.ml.LinearRegressor<coefficients=[1.0, 2.0], intercepts=[0.5]>(x)
        shape = Constant<value_ints=[1, 1]>() y = Reshape(p, shape) }"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "m.onnx")
    result = converted(tmp_path / "m.onnx", free_batch=True)
    assert "Scan" not in all_operators(result)
    assert_rows_are_the_sources(tmp_path / "m.onnx", result, (2,))
