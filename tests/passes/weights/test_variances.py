"""An old batch normalization's inverse standard deviation becomes a variance, and its key says so."""

import numpy as np
import pytest
from safetensors.numpy import load_file

import convertor
from support import FIXTURES, run_onnx

OLD = FIXTURES / "released/old_norm"
VARIANCE = np.float32([4.01, 16.01])


def assert_normalizes(path):
    x = np.float32([[1, 2], [-3, 8]])
    expected = (x - [0.5, 4]) / np.sqrt(VARIANCE + 0.01) * [2, 3] + [1, -1]
    np.testing.assert_allclose(run_onnx(path, {"x": x})["y"].reshape(2, 2), expected, rtol=1e-6)


def test_the_key_and_a_note_name_the_variance(tmp_path):
    report = convertor.convert(OLD.with_suffix(".dnn"), tmp_path / "new.safetensors")
    arrays = load_file(tmp_path / "new.safetensors")
    assert "bn.runInvStdDev" not in arrays
    np.testing.assert_allclose(arrays["bn.runInvStdDev.variance"].ravel(), VARIANCE)
    assert ["became variances" in note for note in report.notes] == [True]


@pytest.mark.parametrize("graph", [".dnn", ".dot", ".onnx"])
@pytest.mark.parametrize("released", [True, False])
def test_old_and_new_weights_load_into_old_and_new_graphs(graph, released, tmp_path):
    weights = OLD.with_suffix(".safetensors")
    if not released:
        convertor.convert(OLD.with_suffix(".dnn"), weights := tmp_path / "new.safetensors")
    report = convertor.convert(OLD.with_suffix(graph), tmp_path / "out.onnx", weights=weights)
    assert (report.warnings, f"loaded 4 of 4 parameters from {weights}" in report.notes) == ([], True)
    assert_normalizes(tmp_path / "out.onnx")


def test_a_variance_that_has_the_old_name_in_its_source_gets_a_note(tmp_path):
    report = convertor.convert(OLD.with_suffix(".onnx"), tmp_path / "new.safetensors")
    assert "'bn.runInvStdDev' hold a batch normalization's variance" in report.notes[0]
