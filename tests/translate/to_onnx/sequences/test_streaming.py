"""With --stateful, chunks give the answers of the whole sequence, or the model is refused."""

import numpy as np
import pytest

import convertor
from convertor import ConvertorError
from support import CNTK, assert_agrees, recorded_runs, run_onnx
from translate.to_onnx.sequences.building import SequenceNet, declared, sequences

pytestmark = pytest.mark.usefixtures("fusion")


def stream(path, chunks):
    """The outputs for each chunk. The states begin as NaN, which the first chunk must ignore."""
    batch = len(next(iter(chunks[0].values())))
    states = {name: sizes[1:] for name, sizes in declared(path).items() if name.startswith("state_")}
    state = {name: np.full((batch, *sizes), np.nan, np.float32) for name, sizes in states.items()}
    for number, chunk in enumerate(chunks):
        results = run_onnx(path, {"sequence_start": np.full(batch, number == 0), **state, **chunk})
        state = {name: results.pop(f"next_{name}") for name in state}
        yield results


@pytest.mark.parametrize("size", [1, 2, 5])
@pytest.mark.parametrize(
    ("name", "outputs"),
    [
        *((f"{name}.model", ()) for name in ("char_lstm", "gru", "lstm_given_state", "lstm_projection", "embedding")),
        *((f"{name}.dnn", ()) for name in ("lstm", "frames", "rnn_stack_tanh", "embedding")),
        ("window.model", ()),
        ("loops.model", ["running_sum", "two_steps"]),
        ("delays.model", ["past", "past_three", "past_tensor_state", "beyond_the_end"]),
        ("delays_input_state.model", ["past"]),
        ("ends.model", ["first", "last", "is_first"]),
    ],
)
def test_chunks_give_cntks_answers(name, outputs, size, tmp_path):
    path, exported = CNTK / f"seq_{name}", tmp_path / "out.onnx"
    convertor.convert(path, exported, outputs=outputs, stateful=True)
    run = recorded_runs(path)[0]
    chunks = [
        {key: x[:, start : start + size] if key in run.input_lengths else x for key, x in run.inputs.items()}
        for start in range(0, 5, size)
    ]
    results = list(stream(exported, chunks))
    for key in results[0]:
        parts = [each[key] for each in results]
        assert_agrees(np.concatenate(parts, 1) if key in run.output_lengths else parts[-1], run.outputs[key], name=key)


def causal_net():
    net = SequenceNet()
    shifted = net.add("PastValue", net.x, net.weight(3), steps=3)
    centred = net.add("Minus", shifted, net.broadcast(net.first(net.x), net.x))
    y = net.running(centred, net.weight(3), steps=2)
    return net, y, net.last(y)


def test_ragged_chunks_give_the_answers_of_whole_sequences(tmp_path):
    x, lengths = sequences(2, 7, 3), np.array([[1, 3], [4, 1], [2, 3]])
    net, *outputs = causal_net()
    whole = run_onnx(net.export(tmp_path, *outputs), {"x": x})
    chunks = []
    for own, stops in zip(lengths, lengths.cumsum(0), strict=True):
        chunks.append({"x": np.full((2, own.max(), 3), np.nan, np.float32), "x_lengths": own})
        for row, (length, stop) in enumerate(zip(own, stops, strict=True)):
            chunks[-1]["x"][row, :length] = x[row, stop - length : stop]
    results = list(stream(net.export(tmp_path, *outputs, stateful=True, ragged=True), chunks))
    for row in range(2):
        steps = [result["y"][row, :length] for result, length in zip(results, lengths[:, row], strict=True)]
        assert_agrees(np.concatenate(steps), whole["y"][row])
    assert_agrees(results[-1]["z"], whole["z"])


def test_each_row_starts_anew_on_its_own(tmp_path):
    x = sequences(2, 6, 3)
    net, y, _ = causal_net()
    path = net.export(tmp_path, y)
    continued, restarted = run_onnx(path, {"x": x})["y"][0, 3:], run_onnx(path, {"x": x[:, 3:]})["y"][1]
    chunks = [{"x": x[:, :3]}, {"x": x[:, 3:], "sequence_start": np.array([False, True])}]
    _, second = stream(net.export(tmp_path, y, stateful=True), chunks)
    assert_agrees(second["y"], np.stack([continued, restarted]))


def test_the_states_have_fixed_sizes(tmp_path):
    net = SequenceNet()
    assert declared(net.export(tmp_path, net.running(net.x, steps=2), stateful=True)) == {
        "x": ["batch", "time", 3],
        "state_0": ["batch", 2, 3],
        "sequence_start": ["batch"],
        "y": ["batch", "time", 3],
        "next_state_0": ["batch", 2, 3],
    }


REFUSED = {
    "FutureValue.*looks ahead": lambda n: n.add("FutureValue", n.x),
    "FutureValue.*'previous'.*looks ahead": lambda n: n.last(n.running(n.x, delay="FutureValue")),
    "ReconcileDynamicAxis.*last step": lambda n: n.broadcast(n.last(n.x), n.x),
    "ElementTimes.*last step": lambda n: n.add("ElementTimes", n.x, n.add("Tanh", n.last(n.x))),
    "PastValue.*last step": lambda n: n.running(n.x, n.last(n.x)),
    "PastValue.*end of a sequence": lambda n: n.add("PastValue", n.x, n.x),
    "UnpackSequence.*whole sequence": lambda n: n.total(n.x),
    "SumElements.*whole sequence": lambda n: n.add("SumElements", n.running(n.x)),
    "ReduceElements.*whole sequence": lambda n: n.add("ReduceElements", n.x, reduction="Max", over="time"),
    "slices the whole sequence": lambda n: n.skip(n.x, 1),
    "Where.*whole sequence": lambda n: n.gather(n.x, n.input("keep", 1, sequence="time")),
    "free size": lambda n: n.add("PastValue", n.input("free", "width", sequence="time")),
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_chunks_would_change_is_refused(message, tmp_path):
    net = SequenceNet()
    with pytest.raises(ConvertorError, match=message):
        net.export(tmp_path, REFUSED[message](net), stateful=True)


def test_a_model_without_state_gets_a_note_and_no_new_inputs(tmp_path):
    report = convertor.convert(CNTK / "mlp.model", tmp_path / "out.onnx", stateful=True)
    assert any("keeps no state" in note for note in report.notes)
    assert len(report.inputs) == len(report.outputs) == 1
