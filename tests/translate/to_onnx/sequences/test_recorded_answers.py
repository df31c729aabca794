"""Every fixture that depends on time gives the answers that CNTK recorded for it."""

import numpy as np
import onnx
import pytest

import convertor
from support import (
    CNTK,
    TOLERANCE,
    assert_agrees,
    assert_gives_recorded_answers,
    recorded_models,
    recorded_runs,
    run_onnx,
)

pytestmark = pytest.mark.usefixtures("fusion")
every_fixture = pytest.mark.parametrize("path", recorded_models("seq_*"), ids=lambda path: path.name)


def convert(path, folder, **options):
    report = convertor.convert(path, folder / "out.onnx", **options)
    assert not report.warnings
    onnx.checker.check_model(folder / "out.onnx", full_check=True)
    return folder / "out.onnx", report


def with_padding(array, lengths, fill):
    array = array.copy()
    array[np.arange(array.shape[1]) >= lengths[:, None]] = fill
    return array


@every_fixture
def test_equal_lengths(path, tmp_path):
    assert_gives_recorded_answers(convert(path, tmp_path)[0], path)


@every_fixture
def test_unequal_lengths_whatever_the_padding_holds(path, tmp_path):
    exported, report = convert(path, tmp_path, ragged=True)
    wanted = {port.name for port in report.inputs}
    for run in recorded_runs(path):
        feed = dict(run.inputs)
        for name, lengths in run.input_lengths.items():
            feed[name] = with_padding(feed[name], lengths, np.nan)
            if f"{name}_lengths" in wanted:
                feed[f"{name}_lengths"] = lengths.astype(np.int64)
        results = run_onnx(exported, feed)
        assert results.keys() == run.outputs.keys()
        for name, expected in run.outputs.items():
            assert_agrees(results[name], expected, name=name)  # The padding too: both have zeros there.


@every_fixture
def test_equal_symbols_are_equal_sizes(path, tmp_path):
    exported, report = convert(path, tmp_path)
    run = recorded_runs(path)[0]
    arrays, sizes = run.inputs | run_onnx(exported, run.inputs), {}
    for port in report.inputs + report.outputs:
        for declared, size in zip(port.shape, arrays[port.name].shape, strict=True):
            assert (sizes.setdefault(declared, size) if isinstance(declared, str) else declared or size) == size


def test_a_loop_keeps_the_precision_of_float64(tmp_path):
    path = CNTK / "seq_lstm_float64.model"
    assert_gives_recorded_answers(convert(path, tmp_path)[0], path, tolerance=TOLERANCE["float64"])
