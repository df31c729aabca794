"""--sparse-as-ids."""

from dataclasses import replace

import numpy as np
import onnx
import pytest

import convertor
from support import CNTK, Net, assert_agrees, operators_in, recorded_models, recorded_runs, run_onnx
from translate.to_onnx.recurrent.loops import recurrent_operators, weights

IDS = np.array([[4, 0, 6, 2], [1, 1, 5, 3]])


def sparse_input(net, name, *shape, **axes):
    value = net.input(name, *shape, **axes)
    value.type = replace(value.type, sparse=True)
    return value


@pytest.mark.parametrize(
    ("path", "wanted"),
    [*((path, True) for path in recorded_models("seq_embedding")), (CNTK / "seq_char_lstm.model", "characters")],
    ids=lambda each: getattr(each, "name", ""),
)
def test_recorded_answers(tmp_path, path, wanted):
    report = convertor.convert(path, tmp_path / "model.onnx", sparse_as_ids=wanted)
    (port,) = report.inputs
    assert (port.dtype, len(port.shape)) == ("int64", 2)
    assert "Scan" not in recurrent_operators(tmp_path / "model.onnx")
    run = recorded_runs(path)[0]
    results = run_onnx(tmp_path / "model.onnx", {port.name: run.inputs[port.name].argmax(-1)})
    assert_agrees(results["scores"], run.outputs["scores"])


def test_large_vocabulary_is_one_gather(tmp_path):
    net, table = Net(), weights(1, 100_000, 2)
    words = net.add("Dropout", sparse_input(net, "words", 100_000))
    path = net.export(tmp_path, net.add("Times", net.parameter("E", table), words, name="y"), sparse_as_ids=True)
    assert operators_in(path) == ["Gather"]
    assert_agrees(run_onnx(path, {"words": np.array([99_999, 3])})["y"], table[[99_999, 3]])


@pytest.mark.parametrize(("op", "shape"), [("Times", (4, 7)), ("TransposeTimes", (4, 7)), ("LookupTable", (28,))])
def test_several_words_in_a_sample(tmp_path, op, shape):
    net, table = Net(), weights(1, 7, 3)
    stored = net.parameter("E", table.T if op == "TransposeTimes" else table)
    path = net.export(tmp_path, net.add(op, stored, net.input("words", *shape), name="y"), sparse_as_ids=["words"])
    assert_agrees(run_onnx(path, {"words": IDS})["y"].reshape(2, 4, 3), table[IDS])


def test_delays_scales_gathers_and_layouts_give_what_rows_give(tmp_path):
    net = Net()
    words, table = sparse_input(net, "words", 7, sequence="time"), net.parameter("E", weights(1, 7, 3))
    before = net.add("PastValue", words, initial_value=0.1)
    after = net.add(
        "FutureValue",
        net.add("ElementTimes", net.parameter("scale", [1.5]), before),
        net.parameter("start", weights(2, 7)),
        steps=2,
    )
    flags = net.add("PastValue", net.add("ReconcileDynamicAxis", net.parameter("one", [1]), after))
    rest = net.add("GatherPacked", net.add("PackedIndex", after, net.add("Where", flags, axis="rest")), after)
    outputs = [net.add("Times", table, x, name=f"y{number}") for number, x in enumerate([words, before, after, rest])]
    expected = run_onnx(net.export(tmp_path, *outputs), {"words": np.eye(7, dtype=np.float32)[IDS]})
    path = net.export(tmp_path, *outputs, sparse_as_ids=True)
    assert "MatMul" not in operators_in(path)
    for name, actual in run_onnx(path, {"words": IDS}).items():
        assert_agrees(actual, expected[name])


def test_look_up_behind_a_delay_is_not_compared_with_the_product(tmp_path):
    net = Net()
    before = net.add("PastValue", sparse_input(net, "words", 7, sequence="time"), name="before")
    embedded = net.add("Times", net.parameter("E", weights(1, 7, 7)), before, name="embedded")
    model = net.model(net.add("Tanh", embedded, name="y"))
    assert convertor.save(model, tmp_path / "net.onnx", sparse_as_ids=True, verify=True).comparison


def two_inputs(declare):
    net = Net()
    words, counts = declare(net, "words", 7), declare(net, "counts", 3)
    embedded = net.add("Times", net.parameter("E", weights(1, 7, 3)), words)
    return net.model(net.add("Plus", embedded, counts, name="sum"))


def test_sparse_input_that_cannot_be_taken_gets_a_warning(tmp_path):
    report = convertor.save(two_inputs(sparse_input), tmp_path / "y.onnx", sparse_as_ids=True)
    assert [each.type.tensor_type.elem_type for each in onnx.load(tmp_path / "y.onnx").graph.input] == [7, 1]
    assert "'counts' cannot be given as ids: node 'sum' (Plus)" in report.warnings[0]


@pytest.mark.parametrize(
    ("wanted", "message"),
    [
        ("words, counts", r"'counts' cannot be given as ids: node 'sum' \(Plus\)"),
        (["wrods"], "no input is called 'wrods'\nhint: did you mean 'words'"),
        ("", "no input is called ''"),
        (True, "no input that is declared sparse\nhint: give the names"),
    ],
)
def test_refusals(tmp_path, wanted, message):
    with pytest.raises(convertor.ConvertorError, match=message):
        convertor.save(two_inputs(Net.input), tmp_path / "y.onnx", sparse_as_ids=wanted)
