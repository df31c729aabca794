"""CNTK's own layers, held to its recorded answers."""

import pytest

import convertor
from support import CNTK, assert_gives_recorded_answers, operators_in, recorded_models
from translate.to_onnx.recurrent.loops import recurrent_operators

EXPECTED = {
    "seq_lstm": {"LSTM": 1},
    "seq_lstm_peepholes": {"LSTM": 1},
    "seq_lstm_stabilized": {"LSTM": 1},
    "seq_char_lstm": {"LSTM": 2},
    "seq_gru": {"GRU": 1},
    "seq_rnn": {"RNN": 2},
    "seq_embedding": {"RNN": 1},
    "seq_rnn_stack_lstm": {"LSTM": 2},
    "seq_rnn_stack_tanh": {"RNN": 2},
    "seq_rnn_stack_relu": {"RNN": 1},
    "seq_lstm_projection": {"Scan": 1},
    "seq_lstm_float64": {"Scan": 1},
    "seq_lstm_given_state": {"Scan": 1},
}


@pytest.mark.parametrize("path", [path for name in EXPECTED for path in recorded_models(name)], ids=lambda p: p.name)
def test_operator_and_answers(tmp_path, path):
    convertor.convert(path, tmp_path / "model.onnx")
    assert recurrent_operators(tmp_path / "model.onnx") == EXPECTED[path.stem]
    assert_gives_recorded_answers(tmp_path / "model.onnx", path)


def test_stacked_layers_stay_time_first(tmp_path):
    convertor.convert(CNTK / "seq_char_lstm.model", tmp_path / "model.onnx")
    assert operators_in(tmp_path / "model.onnx").count("Transpose") == 2


def test_report_says_why_a_loop_is_not_fused(tmp_path):
    report = convertor.convert(CNTK / "seq_lstm_projection.model", tmp_path / "model.onnx")
    assert any("its output is projected" in note for note in report.notes)
