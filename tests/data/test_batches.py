"""Any data feeds any form of a model, and each sequence gets its own right answer."""

from dataclasses import replace

import numpy as np
import pytest
from onnx.helper import make_node

import convertor
from convertor import ConvertorError
from convertor.data import arrays, order
from data.helpers import ANSWERS, TAGGER, TEST, echo, outputs, running_sum, written
from passes.svd.matrices import noise, onnx_file
from support import CNTK, Net, assert_agrees, recorded_runs

LENGTHS = ANSWERS["tagger/lengths"]
LIVE = np.arange(LENGTHS.max()) < LENGTHS[:, None]
EXPORTS = [
    {},
    {"ragged": True},
    {"sparse_as_ids": True},
    {"ragged": True, "sparse_as_ids": True, "rename": {"words": "ids"}},
    {"stateful": True},
    {"dims": {"batch": 3}},
    {"dtype": "float64"},
]


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    for module in (arrays, order):
        monkeypatch.setattr(module, "MOST_SAMPLES", 16)
    monkeypatch.setattr(order, "_SORTED_NUMBERS", 3000)


@pytest.fixture(params=["ctf", "one-hot arrays", "arrays of ids"])
def data(request, tmp_path):
    if request.param == "ctf":
        return TEST
    words, tags = np.zeros((2, *LIVE.shape), np.int64)
    words[LIVE], tags[LIVE] = np.array([[int(n.split(":")[0]) for n in line.split()[2::4]] for line in TEST.open()]).T
    if request.param == "one-hot arrays":
        words, tags = np.eye(20)[words], np.eye(6)[tags]
    np.savez_compressed(tmp_path / "in.npz", words=words, words_lengths=LENGTHS, tags=tags)
    return tmp_path / "in.npz"


@pytest.mark.parametrize("options", EXPORTS, ids=str)
def test_every_export_scores_as_cntk_did(tmp_path, data, options):
    ids_for_one_hot_export = data != TEST and np.load(data)["words"].ndim == 2 and "sparse_as_ids" not in options
    report = convertor.convert(TAGGER, tmp_path / "m.onnx", verify=True, data=data, labels="tags", **options)
    for side in (report.accuracy.source, report.accuracy.target):
        assert (side.errors, side.samples) == (ANSWERS["tagger/errors"], LENGTHS.sum())
    assert report.accuracy.changed_predictions == 0
    if not ids_for_one_hot_export:  # Without the source, nothing says that these numbers are ids.
        scores = outputs(tmp_path / "m.onnx", data, labels="tags")["scores"]
        assert_agrees(scores[LIVE], ANSWERS["tagger/scores"], tolerance=2e-5)


def test_two_sequence_axes(tmp_path):
    net = Net()
    a, b = net.input("a", 1, sequence="time"), net.input("b", 1, sequence="other")
    delayed = [net.add("PastValue", each, initial_value=0.0, name=f"{each.name}_late") for each in (a, b)]
    path = written(tmp_path, "0 |a 1 |b 5\n0 |a 2\n0 |a 3\n1 |a 4 |b 6\n1 |b 7\n")
    for model in (net.model(*delayed), net.export(tmp_path, *delayed)):
        results = {name: each.squeeze().tolist() for name, each in outputs(model, path).items()}
        assert (results["a_late"], results["a_late_lengths"]) == ([[0, 1, 2], [0, 0, 0]], [3, 1])
        assert (results["b_late"], results["b_late_lengths"]) == ([[0, 0], [0, 6]], [1, 2])


def test_a_fixed_number_of_steps_refuses_other_sequences(tmp_path):
    for steps in (1, 7):
        convertor.convert(TAGGER, tmp_path / "m.onnx", dims={"time": steps})
        with pytest.raises(ConvertorError, match=rf"line \d+: stream 'words' has \d+ samples .* takes {steps}"):
            convertor.run(tmp_path / "m.onnx", TEST)


def pair():
    net = Net()
    return net.model(net.add("Minus", net.input("a", 2), net.input("b", 2), name="y"))


def test_streams_bind_by_flag_name_or_size(tmp_path):
    path = written(tmp_path, "|b 1 2 |p 10 20 |q 0 0 0 |r 0:1\n")
    assert outputs(pair(), path)["y"].tolist() == [[9, 18]]
    assert outputs(pair(), path, streams={"a": "b", "b": "r"})["y"].tolist() == [[0, 2]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, r"feeds 'a', 'b': .* 'a' \(float32 \[batch, 2\]\).* 'p' \(size 2\), 'q' \(size 2\)\nhint: .*--stream"),
        ({"streams": {"p": "a"}}, "the model has no input 'p'"),
        ({"streams": {"a": "P"}}, "there is no stream 'P'(?s:.*)did you mean 'p'"),
        ({"labels": "z"}, "--labels: there is no stream 'z'; the streams are 'p', 'q'"),
        ({"streams": {"a": "p"}, "crop": 0.5}, "apply only to images"),
    ],
)
def test_an_unclear_binding_is_refused(tmp_path, options, message):
    with pytest.raises(ConvertorError, match=message):
        convertor.run(pair(), written(tmp_path, "|p 1 2 |q 3 4\n"), **options)


@pytest.mark.parametrize("order", "CF")
def test_float64_and_flat_rows_feed_a_float32_image(tmp_path, order):
    x = np.random.default_rng(0).random((40, 24))
    np.save(tmp_path / "x.npy", np.asarray(x, ">f8", order=order))
    np.save(tmp_path / "y.npy", x.argmax(axis=1))
    result = convertor.run(echo(2, 3, 4), tmp_path / "x.npy", labels=tmp_path / "y.npy", keep_outputs=True)
    np.testing.assert_array_equal(result.outputs["y"], x.astype(np.float32).reshape(40, 2, 3, 4), strict=True)
    assert result.accuracy.errors == 0
    with pytest.raises(ConvertorError, match=r"takes \[batch, 2, 3, 4\], but is given \[\d+, 4, 3, 2\]"):
        convertor.run(echo(2, 3, 4), {"x": x.reshape(40, 4, 3, 2)})


def test_arrays_are_not_cut_where_samples_affect_each_other(tmp_path):
    x = noise(40, 3)
    nodes = [make_node("ReduceMean", "x", "m", axes=[0]), make_node("Sub", "xm", "y")]
    centring = onnx_file(tmp_path, nodes, {"x": ("batch", 3)}, {"y": ("batch", 3)}, opset=13)
    assert_agrees(outputs(centring, {"x": x})["y"], x - x.mean(axis=0))
    summing = onnx_file(
        tmp_path, [make_node("CumSum", "xa", "y")], {"x": ("steps", 3)}, {"y": ("steps", 3)}, {"a": np.array(0)}
    )
    assert_agrees(outputs(summing, {"x": x})["y"], x.cumsum(axis=0))


def test_a_misspelt_array_of_lengths_is_refused():
    run = recorded_runs(CNTK / "seq_char_lstm.model")[2]
    with pytest.raises(ConvertorError, match="did you mean 'characters_lengths'"):
        convertor.run(
            CNTK / "seq_char_lstm.model", run.inputs | {"characters_lenghts": run.input_lengths["characters"]}
        )


def test_calibration_gives_the_same_from_a_data_file_as_from_arrays(tmp_path):
    net, x = Net(), noise(80, 30) * np.logspace(0, -2, 30, dtype=np.float32)
    model = net.model(net.add("Times", net.parameter("W", noise(30, 50) / 9), net.input("x", 30), name="y"))
    path = written(tmp_path, "".join(f"|in {' '.join(map(str, row))} |other {'0 ' * 30}\n" for row in x))
    errors = []
    for options in ({}, {"calibrate": {"x": x}}, {"calibrate": path, "streams": {"x": "in"}}):
        convertor.save(model, tmp_path / "m.dnn", svd=0.2, **options)
        errors.append(np.linalg.norm(convertor.evaluate(tmp_path / "m.dnn", x)["y"] - x @ noise(30, 50) / 9))
    assert errors[2] == pytest.approx(errors[1], rel=1e-4)
    assert errors[2] < errors[0] / 2


def with_weight():
    net = Net()
    return net.model(net.add("ElementTimes", net.input("x", 2), net.input("weight", 1), name="y"))


def of_words():
    model = echo(2)
    model.graph.inputs[0].type = replace(model.graph.inputs[0].type, sparse=True)
    return model


@pytest.mark.parametrize(
    ("model", "text"),
    [
        (lambda: echo(4), "|words 9:1 |intent 1:1"),
        (lambda: echo(4), "|pixels 1 2 3 |digit 1:1"),
        (lambda: echo(4), "|Labels 0 1 0 0"),
        (of_words, "|words 1:1 |intent 0 1"),
        (pair, "|a 1 2 |intent 1:1"),
        (pair, "|a 1 2 |raw_labels 0 1"),
        (with_weight, "|x 1 2 |price 3"),
    ],
)
def test_no_stream_is_fed_on_a_weak_guess(tmp_path, model, text):
    with pytest.raises(ConvertorError, match="not clear which stream"):
        convertor.run(model(), written(tmp_path, text))


def test_labels_of_the_right_size_do_not_stand_in_for_features_of_the_wrong_size(tmp_path):
    with pytest.raises(ConvertorError, match="line 1: stream 'features' has 3 values, but input 'x' has the size 2"):
        convertor.run(echo(2), written(tmp_path, "|labels 0 1 |features 1 2 3"))


@pytest.mark.parametrize(
    ("text", "options"),
    [("|words 1:1", {}), ("|words 1:1 |intent 0:1", {"labels": "intent"}), ("|row 0 1 |digit 0:1 |id 7", {})],
)
def test_an_input_takes_the_only_stream_or_the_only_one_of_its_size(tmp_path, text, options):
    assert outputs(echo(2), written(tmp_path, text), **options)["y"].tolist() == [[0, 1]]


def test_an_unnamed_array_is_taken_for_lengths_only_if_asked(tmp_path):
    np.savez(path := tmp_path / "data.npz", [[[1], [2], [3]]], [2])
    with pytest.raises(ConvertorError, match="--labels arr_1, or --stream x_lengths=arr_1"):
        convertor.run(running_sum(1), path)
    assert outputs(running_sum(1), path, streams={"x_lengths": "arr_1"})["y"].ravel().tolist() == [1, 3, 0]


def test_unnamed_labels_are_not_taken_for_lengths(tmp_path):
    np.savez(tmp_path / "data.npz", [[[1, 0], [0, 2], [0, 0]]], [[0, 1, 0]])
    accuracy = convertor.run(running_sum(2), tmp_path / "data.npz", labels="arr_1").accuracy
    assert (accuracy.errors, accuracy.samples) == (1, 3)


@pytest.mark.parametrize("name", ["tags_lengths", "seq_len", "x_length"])
def test_lengths_under_another_name_are_refused(tmp_path, name):
    convertor.save(running_sum(2), tmp_path / "sum.onnx")
    data = {"x": noise(2, 3, 2), "tags": np.zeros((2, 3), int), name: np.array([3, 1])}
    for model in (running_sum(2), tmp_path / "sum.onnx"):
        with pytest.raises(ConvertorError, match=f"'{name}'(?s:.*)'x_lengths'"):
            convertor.run(model, data, labels="tags")
