"""Which loops become LSTM, GRU or RNN, and that the answers stay the same either way."""

from functools import partial

import numpy as np
import onnx
import pytest

from convertor.dialects.cntk.operators.sequences import SequenceSlice
from support import assert_agrees, operators_in, run_onnx
from translate.to_onnx.recurrent.loops import (
    SIZE,
    WIDTH,
    Symbol,
    assert_runs_like,
    build_loop,
    call,
    export,
    new_sequence,
    parts,
    recurrent_operators,
    run_in_chunks,
    run_loop,
    sigmoid,
    splice,
    tanh,
    weights,
)


def gate(seed, x, h):
    return x @ weights(seed, WIDTH, SIZE) + h @ weights(seed, SIZE, SIZE) + weights(seed, SIZE)


def lstm(x, h, c, *, squash=tanh, keep=1.0, look=lambda seed, c: 0.0, late=True):
    admit, forget = (sigmoid(gate(seed, x, h) + look(seed, c)) for seed in (1, 2))
    new = keep * forget * c + admit * squash(gate(3, x, h))
    return sigmoid(gate(4, x, h) + look(4, new if late else c)) * squash(new), new


def diagonal(seed, c):
    return weights(seed + 10, SIZE) * c


def spliced_lstm(x, h, c):
    both = splice(call("Dropout", x), 1.5 * h) @ weights(1, WIDTH + SIZE, 4 * SIZE) + weights(1, 4 * SIZE)
    emit, forget, admit = parts(call("StableSigmoid", both[..., 0 : 3 * SIZE]), 3)
    new = call("Pass", tanh(parts(both, 4)[3]) * admit + c * forget)
    return call("Dropout", tanh(new) * emit), new


def gru(x, h, *, mix=lambda z, new, h: (1 - z) * new + z * h):
    z, r = sigmoid(gate(1, x, h)), sigmoid(gate(2, x, h))
    return (mix(z, tanh(gate(3, x, r * h)), h),)


def cudnn_gru(x, h, *, leak=None):
    z, r = sigmoid(gate(1, x, h)), sigmoid(gate(2, x, h))
    inner = gate(4, x, h) if leak else h @ weights(3, SIZE, SIZE) + weights(4, SIZE)
    return ((1 - z) * tanh(weights(3, SIZE) + x @ weights(3, WIDTH, SIZE) + inner * r) + z * h,)


def rnn(x, h, *, op="Tanh"):
    return (call(op, gate(1, x, h)),)


PLAIN = {
    "lstm": ("LSTM", lstm),
    "peepholes": ("LSTM", partial(lstm, look=diagonal)),
    "relu lstm": ("LSTM", partial(lstm, squash=partial(call, "RectifiedLinear"))),
    "all sigmoids": ("LSTM", partial(lstm, squash=sigmoid, look=diagonal)),
    "one product of a splice": ("LSTM", spliced_lstm),
    "gru": ("GRU", gru),
    "gru by difference": ("GRU", partial(gru, mix=lambda z, new, h: new + z * (h - new))),
    "gru with z reversed": ("GRU", partial(gru, mix=lambda z, new, h: z * new + (1 - z) * h)),
    "reset after the product": ("GRU", cudnn_gru),
    "rnn": ("RNN", rnn),
    "relu rnn": ("RNN", partial(rnn, op="RectifiedLinear")),
    "sigmoid rnn": ("RNN", partial(rnn, op="Sigmoid")),
    "column bias": ("RNN", lambda x, h: (tanh(weights(5, 1, SIZE) - gate(1, x, h)),)),
    "no input product": ("RNN", lambda x, h: (tanh(tanh(x @ weights(1, WIDTH, SIZE)) + h @ weights(1, SIZE, SIZE)),)),
    "two inputs": ("RNN", lambda x, h: (tanh(gate(1, x, h) + tanh(x) @ weights(2, WIDTH, SIZE)),)),
}
NEAR_MISSES = {
    "leaky memory": (2, partial(lstm, keep=0.9)),
    "full peepholes": (2, partial(lstm, look=lambda seed, c: c @ weights(seed + 10, SIZE, SIZE))),
    "output peephole on the old memory": (2, partial(lstm, look=diagonal, late=False)),
    "projection": (2, lambda x, h, c: (lambda h, c: (h @ weights(9, SIZE, SIZE), c))(*lstm(x, h, c))),
    "states swapped": (2, lambda x, h, c: lstm(x, h, c)[::-1]),
    "scaled state": (1, partial(gru, mix=lambda z, new, h: (1 - z) * new + z * (0.99 * h))),
    "mix that sums to more": (1, partial(gru, mix=lambda z, new, h: (1 + z) * new + z * h)),
    "input under the reset": (1, partial(cudnn_gru, leak=True)),
    "other activation": (1, partial(rnn, op="Sin")),
    "residual": (1, lambda x, h: (rnn(x, h)[0] + h,)),
    "shifted": (1, lambda x, h: (rnn(x, h)[0] + 0.25,)),
    "negated": (1, lambda x, h: (0 - rnn(x, h)[0],)),
    "square": (1, lambda x, h: rnn(x, h * h)),
    "factored matrix": (1, lambda x, h: (tanh(gate(1, x, h @ weights(1, SIZE, 2) @ weights(1, 2, SIZE))),)),
}


def check(folder, step, starts, *, read=(0,), ragged=False, **loop):
    results = build_loop(new_sequence(), step, starts, **loop)
    path = export(folder, [results[index] for index in read], ragged=ragged)
    assert_runs_like(path, lambda x: [run_loop(x, step, starts, **loop)[index] for index in read], ragged=ragged)
    return recurrent_operators(path)


def starts_of(kind):
    return [0.1, weights(7, SIZE)][: 2 if kind == "LSTM" else 1]


@pytest.mark.parametrize("backward", [False, True], ids=["forward", "backward and ragged"])
@pytest.mark.parametrize("name", PLAIN)
def test_plain_cell_is_fused(tmp_path, name, backward):
    kind, step = PLAIN[name]
    assert check(tmp_path, step, starts_of(kind), backward=backward, ragged=backward) == {kind: 1}


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_near_miss_stays_a_scan(tmp_path, name):
    states, step = NEAR_MISSES[name]
    assert check(tmp_path, step, [0.1] * states) == {"Scan": 1}


def test_longer_delay_stays_a_scan(tmp_path):
    assert check(tmp_path, rnn, [0.1], steps=2) == {"Scan": 1}


def test_memory_that_is_read_blocks_the_fusion(tmp_path):
    assert check(tmp_path, lstm, [0.1, 0.2], read=(0, 1)) == {"Scan": 1}


def test_gate_and_delayed_state_can_be_read(tmp_path):
    def step(x, h):
        z, r = sigmoid(gate(1, x, h)), sigmoid(gate(2, x, h))
        return (1 - z) * tanh(gate(3, x, r * h)) + z * h, r, h

    assert check(tmp_path, step, [0.1], read=(0, 1, 2), ragged=True, backward=True) == {"GRU": 1}


def test_each_sequence_has_its_own_start_and_context(tmp_path):
    def step(context, x, h):
        return (tanh(gate(1, x, h) + context @ weights(2, SIZE, SIZE)),)

    x = new_sequence()
    given = Symbol(x.net, x.net.input("given", SIZE))
    path = export(tmp_path, build_loop(x, partial(step, given), [given]))
    assert recurrent_operators(path) == {"RNN": 1}
    assert_runs_like(path, lambda x, given: run_loop(x, partial(step, given), [given]), given=weights(3, 3, SIZE))


def test_lstm_reads_the_real_input(tmp_path):
    path = export(tmp_path, build_loop(new_sequence(), lstm, [0.0, 0.0])[:1])
    assert operators_in(path) == ["Transpose", "LSTM", "Squeeze", "Transpose"]
    assert [tuple(each.dims) for each in onnx.load(path).graph.initializer if each.name == "y0.W"] == [(1, 16, WIDTH)]


@pytest.mark.parametrize("name", ["peepholes", "gru", "relu rnn"])
def test_spliced_directions_share_a_node(tmp_path, name):
    kind, step = PLAIN[name]

    def both(run, x):
        forward = run(x, step, starts_of(kind))[0]
        backward = run(x, lambda x, *states: step(-1.5 * x, *states), [0.3] * len(starts_of(kind)), backward=True)[0]
        return [splice(forward, backward), backward]

    path = export(tmp_path, both(build_loop, new_sequence()), ragged=True, runtime="onnxruntime")
    assert recurrent_operators(path) == {kind: 1}
    assert_runs_like(path, partial(both, run_loop), ragged=True)


@pytest.mark.parametrize("name", ["peepholes", "gru", "rnn"])
def test_chunks_give_the_whole_sequence(tmp_path, name):
    kind, step = PLAIN[name]
    path = export(tmp_path, build_loop(new_sequence(), step, starts_of(kind))[:1], stateful=True)
    assert recurrent_operators(path) == {kind: 1}
    x = weights(8, 2, 6, WIDTH)
    expected = np.stack([run_loop(each, step, starts_of(kind))[0] for each in x])
    assert_agrees(run_in_chunks(path, "x", x, [1, 4])["y0"], expected)


@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.parametrize("step", [0, -1])
def test_only_the_final_memory_comes_from_an_lstm(tmp_path, backward, step):
    h, c = build_loop(new_sequence(), lstm, [0.1, 0.2], backward=backward)
    path = export(tmp_path, [h, c.node(SequenceSlice.op, c, begin=step, end=step + 1 or None, axis=None)], ragged=True)
    assert recurrent_operators(path) == {"LSTM" if backward == (step == 0) else "Scan": 1}

    def reference(x):
        h, c = run_loop(x, lstm, [0.1, 0.2], backward=backward)
        return h, c[step]

    assert_runs_like(path, reference, ragged=True)


@pytest.mark.parametrize("backward", [False, True])
def test_loop_goes_on_from_another_sequence(tmp_path, backward):
    x = new_sequence()
    path = export(tmp_path, build_loop(x, gru, [x @ weights(5, WIDTH, SIZE)], backward=backward), ragged=True)
    assert recurrent_operators(path) == {"GRU": 1}

    def reference(x):
        return run_loop(x, gru, [x[0 if backward else -1] @ weights(5, WIDTH, SIZE)], backward=backward)

    assert_runs_like(path, reference, ragged=True)


def test_column_bias_leaves_no_stray_axis(tmp_path):
    path = export(tmp_path, build_loop(new_sequence(), PLAIN["column bias"][1], [0.1]))
    assert run_onnx(path, {"x": weights(1, 2, 5, WIDTH)})["y0"].shape == (2, 5, SIZE)
