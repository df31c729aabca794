"""The summary says when padding a batch would change the answers."""

import numpy as np
import pytest

import convertor
from support import CNTK, recorded_runs, run_onnx


def mentions_padding(report):
    return any("padding would change" in note and "--ragged" in note for note in report.notes)


# seq_reconcile has an input that must keep its single step, and the other two only give more steps.
MODELS = [
    path for path in sorted(CNTK.glob("seq_*.model")) if path.stem not in ("seq_reconcile", "seq_unpack", "seq_where")
]


@pytest.mark.parametrize("model", MODELS, ids=lambda path: path.stem)
def test_the_note_is_given_exactly_where_padding_changes_the_answers(model, tmp_path):
    report = convertor.convert(model, path := tmp_path / "out.onnx")
    inputs = recorded_runs(model)[0].inputs
    timed = {port.name for port in report.inputs if "time" in str(port.shape[1:2])}
    padded = {name: np.concatenate([x, x - 3, x + 3], 1) if name in timed else x for name, x in inputs.items()}
    plain, longer = run_onnx(path, inputs), run_onnx(path, padded)
    same = all(np.allclose(longer[name][tuple(map(slice, y.shape))], y, atol=1e-6) for name, y in plain.items())
    assert mentions_padding(report) is not same


def test_a_ragged_export_has_no_such_note(tmp_path):
    assert not mentions_padding(convertor.convert(CNTK / "seq_attention.model", tmp_path / "out.onnx", ragged=True))
