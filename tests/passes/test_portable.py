import numpy as np
import pytest

import convertor
from passes.onnx_graphs import all_operators, assert_same, converted, inputs_for, nodes_in, run_in, weights, write
from support import CNTK, Net, assert_agrees, operators_in, recorded_runs, run_onnx

IMAGES = "(float[n,2,6,7] x) => (float[?,?,?,?] y)"
ROWS = "(float[n,2,7] x) => (float[?,?,?] y)"
CONSTANTS = {
    "k": weights(2, 2, 3, 3),
    "k1": weights(2, 2, 4),
    "back": np.int64([-1]),
    "start": np.int64([-99]),
    "pads": np.int64([0, 0, 2, 0, 1, 3]),
    "sample": np.int64([1, -1, 2]),
    "slopes": weights(2),
    "zero": np.float32(0),
    "large": np.float32(60),
}
FEED_FORWARD = [
    (IMAGES, "y = ConvTranspose<strides=[2,2], pads=[0,1,1,0]>(x, k)"),
    (IMAGES, "y = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1], count_include_pad=1>(x)"),
    (ROWS, "y = Conv<pads=[1,2]>(x, k1)"),
    (ROWS, "y = ConvTranspose<strides=[2], pads=[1,2]>(x, k1)"),
    (ROWS, "y = MaxPool<kernel_shape=[2], pads=[0,1]>(x)"),
    (ROWS, "m = Mul(x, large) y = Softplus(m)"),
    (ROWS, "m = Mul(x, large) y = ReduceLogSumExp(m, back)"),
    (ROWS, "y = Hardmax(x)"),
    ("(float[n,2,2] x) => (float[?,?,?] y)", "y = PRelu(x, slopes)"),
    (IMAGES, 'y = Conv<auto_pad="SAME_LOWER", strides=[2,2]>(x, k)'),
    (IMAGES, 'y = MaxPool<auto_pad="SAME_LOWER", kernel_shape=[2,3]>(x)'),
    (IMAGES, "y = ConvTranspose<dilations=[2,3]>(x, k)"),
    ("(float[n,4,6,7] x) => (float[?,?,?,?] y)", "y = ReduceMean(x, sample)"),
    ("(float[n,4,6,7] x) => (float[?] y)", "y = ReduceSumSquare<keepdims=0>(x, sample)"),
    ("(float[n,4,6,7] x) => (float[?,?,?,?] y)", "y = ReduceLogSumExp(x, sample)"),
    ("(float[n,4,6,7] x) => (float[?,?,?,?] y)", "y = ReduceMax(x)"),
    (ROWS, "y = Cast<to=1>(i) i = Cast<to=7>(x)"),
    (ROWS, "y = Cast<to=1>(i) r = Relu(x) i = Cast<to=9>(r)"),
    *(
        (ROWS, f"y = Cast<to=1>(c) s = Sin(x) a = Less(x, zero) b = Less(s, zero) c = {op}(a, b)")
        for op in ("And", "Or", "Xor")
    ),
    (ROWS, "steps = Constant<value=int64[1] {-2}>() y = Slice(x, back, start, back, steps)"),
    ("(float[n,2,7] x, float[n,3] z) => (float[n,17] y)", "f = Flatten(x) y = Concat<axis=1>(f, z)"),
    ("(float[n,3] x) => (float[n,6] y)", "m = Mul(x, large) r = Relu(m) y = Concat<axis=1>(x, r)"),
    (ROWS, "y = Slice(x, back, start, back, back)"),
    (ROWS, 'y = Pad<mode="reflect">(x, pads)'),
]


def recurrent(folder, kind, attributes="", *, lengths=False, directions=1):
    gates = {"LSTM": 4, "GRU": 3, "RNN": 1}[kind] * 2
    arrays = {"W": (gates, 4), "R": (gates, 2), "B": (2 * gates,), "P": (6,), "H": (3, 2)}
    rest = f"{'lengths' * lengths}, H{', H, P' * (kind == 'LSTM')}"
    body = f"y, last = {kind}<hidden_size=2 {attributes}>(x, W, R, B, {rest})"
    constants = {name: weights(directions, *shape) for name, shape in arrays.items()}
    signature = "(float[t,3,4] x) => (float[t,?,3,2] y, float[?,3,2] last)"
    return write(folder, signature, body, lengths=np.int32([5, 2, 3]), **constants)


def in_opencv(path, feeds, name):
    return run_in("opencv", path, feeds)[name]


@pytest.mark.parametrize(("signature", "body"), FEED_FORWARD)
def test_a_feature_goes_and_the_answers_stay(signature, body, tmp_path):
    source = write(tmp_path, signature, body, **CONSTANTS)
    result = converted(source, portable=True)
    assert list(nodes_in(source))[-1] not in list(nodes_in(result))
    assert_same(source, result)


@pytest.mark.parametrize(("signature", "body"), FEED_FORWARD)
def test_opencv_runs_the_result(signature, body, tmp_path):
    source = write(tmp_path, signature, body, **CONSTANTS)
    feeds = inputs_for(source)
    assert_agrees(in_opencv(converted(source, portable=True), feeds, "y"), run_onnx(source, feeds)["y"])


@pytest.mark.parametrize("opset", [None, 7])
@pytest.mark.parametrize(
    ("attributes", "settings"),
    [
        ("", {}),
        (', direction="reverse"', {"lengths": True}),
        (', direction="bidirectional", clip=0.7', {"directions": 2}),
    ],
)
def test_peepholes_become_a_loop(attributes, settings, opset, tmp_path):
    source = recurrent(tmp_path, "LSTM", attributes, **settings)
    result = converted(source, portable=True, opset=opset)
    assert all_operators(result) & {"LSTM", "Scan", "Loop"} == {"Loop" if opset else "Scan"}
    assert_same(source, result)


def test_openvino_gets_peepholes_right(tmp_path):
    source = recurrent(tmp_path, "LSTM")
    feeds = inputs_for(source)
    assert_agrees(run_in("openvino", converted(source, portable=True), feeds)["y"], run_onnx(source, feeds)["y"])


@pytest.mark.parametrize(
    ("kind", "attributes"),
    [
        ("LSTM", ""),
        ("GRU", ""),
        ("GRU", ', linear_before_reset=1, direction="reverse"'),
        ("RNN", ', direction="reverse"'),
        ("LSTM", ", input_forget=1"),
        ("GRU", ', activations=["HardSigmoid", "Softsign"], activation_alpha=[0.3], activation_beta=[0.4]'),
    ],
)
def test_a_fixed_length_unrolls_recurrent_nodes(kind, attributes, tmp_path):
    source = recurrent(tmp_path, kind, attributes)
    result = converted(source, portable=True, dims={"t": 5})
    assert not all_operators(result) & {kind, "Scan", "Loop"}
    assert_same(source, result)


def test_a_gru_of_free_length_stays_with_a_note(tmp_path):
    report = convertor.convert(recurrent(tmp_path, "GRU"), tmp_path / "m.onnx", portable=True)
    assert operators_in(tmp_path / "m.onnx") == ["GRU"]
    assert report.notes[0].endswith("which stays in 'y'; fix the sizes with --dim t=N")


@pytest.mark.parametrize("opset", [None, 9])
def test_a_fixed_length_unrolls_the_loops_of_a_cntk_model(opset, tmp_path):
    run = recorded_runs(CNTK / "seq_loops.model")[0]
    steps = next(run.inputs[name].shape[1] for name in run.input_lengths)
    convertor.convert(CNTK / "seq_loops.model", tmp_path / "m.onnx", portable=True, dims={"time": steps}, opset=opset)
    assert not all_operators(tmp_path / "m.onnx") & {"Scan", "Loop"}
    results = run_onnx(tmp_path / "m.onnx", run.inputs)
    for name, expected in run.outputs.items():
        assert_agrees(results[name], expected, name=name)


def test_without_the_flag_one_note_names_the_runtimes(tmp_path):
    notes = convertor.convert(CNTK / "seq_loops.model", tmp_path / "m.onnx").notes
    assert "the file may not load in OpenCV 4 or tract unless you add --runtime" in notes


def test_every_export_pads_before_an_average_that_counts_the_padding(tmp_path):
    net, x = Net(), weights(2, 1, 3, 3)
    pooled = net.add(
        "Pooling",
        net.input("x", 1, 3, 3),
        name="y",
        kind="average",
        window=(3, 3),
        auto_pad=(False, True, True),
        include_pad=True,
    )
    report = convertor.save(net.model(pooled), tmp_path / "m.onnx")
    assert (operators_in(tmp_path / "m.onnx"), report.notes) == (["Pad", "AveragePool"], [])
    assert_agrees(run_onnx(tmp_path / "m.onnx", {"x": x})["y"][:, 0, 0, 0], x[:, 0, :2, :2].sum((1, 2)) / 9)


def test_opencv_gets_an_old_softmax_over_several_axes_right(tmp_path):
    source = write(tmp_path, IMAGES, "y = Softmax<axis=1>(x)", 11)
    feeds = inputs_for(source)
    assert_agrees(in_opencv(converted(source, portable=True), feeds, "y"), run_onnx(source, feeds)["y"])


def test_a_feature_without_another_form_stays_with_a_note(tmp_path):
    source = write(tmp_path, IMAGES, "y = MaxPool<kernel_shape=[2,2], dilations=[2,2]>(x)")
    (note,) = convertor.convert(source, tmp_path / "m.onnx", portable=True).notes
    assert note == "OpenCV 4 miscomputes dilated pooling, which stays in 'y'"


def test_every_export_truncates_indices_for_opencv(tmp_path):
    convertor.convert(CNTK / "gather.model", tmp_path / "m.onnx")
    run = recorded_runs(CNTK / "gather.model")[0]
    assert_agrees(in_opencv(tmp_path / "m.onnx", run.inputs, "rows"), run.outputs["rows"])


@pytest.mark.parametrize(
    ("options", "count"), [({}, 1), ({"portable": True, "opset": 13}, 1), ({"dtype": "float32"}, 0)]
)
def test_float64_gets_a_note(options, count, tmp_path):
    notes = convertor.convert(CNTK / "float64.model", tmp_path / "m.onnx", **options).notes
    assert notes.count("OpenCV and OpenVINO compute a float64 model in float32") == count


def test_old_opsets_count_steps_without_kernels_that_their_runtimes_lack(tmp_path):
    convertor.convert(CNTK / "seq_gather_scatter.model", tmp_path / "m.onnx", opset=12)
    assert {"Ceil", "Floor", "Relu"}.isdisjoint(all_operators(tmp_path / "m.onnx"))
