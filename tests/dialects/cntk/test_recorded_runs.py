"""The evaluator and the type rules, held to CNTK's answers without any ONNX."""

import numpy as np
import pytest

import convertor
from convertor.conversion.evaluation import opened, prediction_runner
from support import assert_agrees, recorded_models, recorded_runs


def feeds_of(runner, run):
    lengths = {slot.name: run.input_lengths[slot.lengths_of] for slot in runner.inputs if slot.lengths_of}
    return run.inputs | lengths


@pytest.mark.parametrize("path", recorded_models(), ids=lambda path: path.name)
def test_gives_cntks_answers(path):
    runner = prediction_runner(*opened(path))
    for run in recorded_runs(path):
        results = convertor.evaluate(path, feeds_of(runner, run))
        assert results.keys() == run.outputs.keys()
        for name, expected in run.outputs.items():
            assert_agrees(results[name], expected, lengths=run.output_lengths.get(name), name=name)


@pytest.mark.parametrize("path", recorded_models(), ids=lambda path: path.name)
def test_every_value_has_its_inferred_type(path):
    runner = prediction_runner(*opened(path))
    inner = [value for value in runner.model.graph.values() if value not in runner.model.graph.outputs]
    for value, result in runner.run(feeds_of(runner, recorded_runs(path)[-1]), inner).items():
        sample = result.live.shape[value.type.batch :]
        assert result.array.dtype == value.type.dtype, value
        assert all(not isinstance(n, int) or n == size for size, n in zip(sample, value.type.shape, strict=True)), value


@pytest.mark.parametrize("path", recorded_models("seq_*"), ids=lambda path: path.name)
def test_padding_is_never_read(path):
    runner, run = prediction_runner(*opened(path)), recorded_runs(path)[-1]
    feeds = feeds_of(runner, run)
    clean = runner.outputs_for(feeds)
    for name, lengths in run.input_lengths.items():
        feeds[name][np.arange(feeds[name].shape[1]) >= lengths[:, None]] = np.nan
    np.testing.assert_equal(runner.outputs_for(feeds), clean)
