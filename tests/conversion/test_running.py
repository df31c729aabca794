"""`convertor.evaluate` and `convertor run`."""

import sys
import tracemalloc

import numpy as np
import pytest

import convertor
from convertor import ConvertorError
from support import CNTK, UNANSWERED, Net, assert_agrees, recorded_runs

A, B = np.float32([[1, 2, 3]]), np.float32([[10, 20, 40]])


@pytest.fixture(params=["model", "onnx", "dnn"])
def difference(request, tmp_path):
    net = Net()
    inner = net.add("Minus", net.input("a", 3), net.input("b", 3), name="inner")
    model = net.model(net.add("Negate", inner, name="y"))
    if request.param == "model":
        return model
    convertor.save(model, tmp_path / f"m.{request.param}")
    return tmp_path / f"m.{request.param}"


def test_inputs_bind_by_position_keyword_or_mapping(difference):
    for results in (
        convertor.evaluate(difference, A, B),
        convertor.evaluate(difference, A, b=B),
        convertor.evaluate(difference, {"b": B, "a": A}),
        convertor.evaluate(difference, [[1, 2, 3]], B.astype(np.float64)),
    ):
        np.testing.assert_array_equal(results["y"], B - A, strict=True)
    np.testing.assert_equal(convertor.evaluate(difference, A, B, outputs="inner"), {"inner": A - B})


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"a": A}, r"nothing is given for 'b'; the model takes 'a' \(float32 \[batch, 3\]\)"),
        ({"a": A, "B": B}, "there is no input 'B'(?s:.*)did you mean 'b'"),
        ({"a": A[0], "b": B}, r"takes \[batch, 3\], but is given \[3\]\nhint: .*x\[None\]"),
        ({"a": A[:, :2], "b": B}, r"takes \[batch, 3\], but is given \[1, 2\]"),
        ({"a": A, "b": np.tile(B, (2, 1))}, "'batch' is 1 in 'a', but 2 in 'b'"),
        ({"a": [[0.1, 0, 0]], "b": B}, r"cannot hold, such as 0.1\nhint: .*astype\('float32'\)"),
        ({"a": [[2**24 + 1, 0, 0]], "b": B}, "cannot hold, such as 16777217"),
        ({"a": [[1j, 0, 0]], "b": B}, "cannot hold"),
        ({"a": [["x", "y", "z"]], "b": B}, "is given list of <U1"),
        ({"a": [[1, 2, 3], [1]], "b": B}, "rows of different sizes"),
    ],
)
def test_wrong_inputs_say_what_was_expected(difference, inputs, message):
    with pytest.raises(ConvertorError, match=message):
        convertor.evaluate(difference, inputs)


def test_lengths_must_fit_the_padding():
    x = np.zeros((2, 4, 7), np.float32)
    with pytest.raises(ConvertorError, match="must hold 2 lengths from 1 to 4"):
        convertor.evaluate(CNTK / "seq_char_lstm.model", characters=x, characters_lengths=[2, 5])
    results = convertor.evaluate(CNTK / "seq_char_lstm.model", characters=x, characters_lengths=[2, 1])
    assert results["scores"].shape == (2, 4, 7)


def test_a_node_that_cannot_run_is_named():
    with pytest.raises(ConvertorError, match=r"cannot be evaluated(?s:.*)user-defined function"):
        convertor.evaluate(UNANSWERED / "user_function.model")
    net = Net()
    model = net.model(net.add("Gather", net.input("i"), net.parameter("table", np.eye(3)), name="row"))
    with pytest.raises(ConvertorError, match=r"Gather \(node 'row'\): an index lies outside 0 to 2"):
        convertor.evaluate(model, [3])


def test_a_long_chain_holds_only_the_values_in_use():
    net = Net()
    value = net.input("x", 10_000)
    for _ in range(2001):
        value = net.add("Negate", value)
    value.name, x = "y", np.ones((1, 10_000), np.float32)
    tracemalloc.start()
    results = convertor.evaluate(net.model(value), x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_array_equal(results["y"], -x)
    assert peak < 500 * x.nbytes


def test_missing_onnx_runtime_names_the_extra(tmp_path, monkeypatch):
    convertor.convert(CNTK / "mlp.model", tmp_path / "m.onnx")
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(ConvertorError, match=r"model-convertor\[verify\]"):
        convertor.evaluate(tmp_path / "m.onnx", recorded_runs(CNTK / "mlp.model")[0].inputs)


def test_run_gives_the_same_for_a_model_and_its_export(cli):
    source = CNTK / "seq_char_lstm.model"
    run = recorded_runs(source)[2]
    np.savez("in.npz", **run.inputs, characters_lengths=run.input_lengths["characters"])
    assert cli(source, "m.onnx", "--ragged").status == 0
    for model in (source, "m.onnx"):
        assert cli("run", model, "in.npz", "out.npz").status == 0
        with np.load("out.npz") as results:
            assert_agrees(results["scores"], run.outputs["scores"])


@pytest.mark.parametrize("name", ["file", "allow_pickle", "../a/b", "größe.npy"])
def test_run_takes_unnamed_arrays_and_writes_any_name(cli, tmp_path, name):
    net = Net()
    convertor.save(net.model(net.add("Negate", net.input("x", 3), name=name)), "m.onnx")
    np.savez("in.npz", A)
    assert cli("run", "m.onnx", "in.npz", "out.NPZ").status == 0
    with np.load(tmp_path / "out.NPZ") as results:
        np.testing.assert_equal(dict(results), {name: -A})


def test_bad_data_files_leave_the_output_alone(cli, tmp_path):
    np.savez_compressed("good.npz", **recorded_runs(CNTK / "mlp.model")[0].inputs)
    np.savez("objects.npz", x=np.array([{}], object))
    np.save("plain.npy", A)
    good = (tmp_path / "good.npz").read_bytes()
    (tmp_path / "cut.npz").write_bytes(good[:-30])
    (tmp_path / "flipped.npz").write_bytes(good[:90] + bytes(8) + good[98:])
    (tmp_path / "out.npz").write_bytes(b"old")
    for name in ("objects.npz", "plain.npy", "cut.npz", "flipped.npz", "absent.npz"):
        status, _, err = cli("run", CNTK / "mlp.model", name, "out.npz")
        assert (status, name in err, "bug" in err) == (1, True, False), err
    assert (tmp_path / "out.npz").read_bytes() == b"old"
