"""`Session`. The tests of `convertor.compat` hold its results to CNTK's."""

import numpy as np
import pytest

import convertor
from support import FIXTURES

TAGGER = FIXTURES / "data" / "tagger.model"
ROWS = np.eye(20, dtype=np.float32)


@pytest.mark.parametrize("onnx_runtime", [True, False])
def test_indices_lists_and_arrays_give_the_results_of_evaluate(onnx_runtime):
    session, ids = convertor.Session(TAGGER, onnx_runtime=onnx_runtime), np.array([[3, 1, 7], [9, 9, 0]])
    expected = convertor.evaluate(TAGGER, ROWS[ids])["scores"]
    for words in (ids, ROWS[ids], list(ROWS[ids])):
        np.testing.assert_allclose(session.run({"words": words})["scores"], expected, atol=1e-5)
    long, short = session.run({"words": [ids[0], ids[1, :2]]})["scores"]
    np.testing.assert_allclose(np.concatenate([long, short]), expected.reshape(6, -1)[:5], atol=1e-5)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({}, "'words' is missing"),
        ({"words": []}, "empty"),
        ({"words": [ROWS[:0]]}, "empty"),
        ({"words": [np.array([20])]}, "indices below 20"),
        ({"words": [ROWS[:, :3]]}, r"float32 samples of \[20\], not float32 \[3\]"),
        ({"words": [ROWS.astype(float)]}, "not float64"),
        ({"words": ROWS[0]}, "axes"),
    ],
)
def test_unsuitable_inputs_are_refused(inputs, message):
    with pytest.raises(convertor.ConvertorError, match=message):
        convertor.Session(TAGGER).run(inputs)


@pytest.mark.parametrize("words", [[ROWS], [ROWS, ROWS[:2]], [np.arange(3)]], ids=["plain", "ragged", "indices"])
def test_onnx_runtime_does_the_work(words, monkeypatch):
    session = convertor.Session(TAGGER)
    monkeypatch.delattr("convertor.conversion.session.CntkRunner")
    assert [len(each) for each in session.run({"words": words})["scores"]] == [len(each) for each in words]


def test_a_model_loads_from_bytes():
    assert convertor.Session(convertor.load(TAGGER.read_bytes())).outputs["scores"].shape == (6,)
