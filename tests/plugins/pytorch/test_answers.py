"""A module computes what CNTK recorded."""

import numpy as np
import pytest

import convertor
from plugins.pytorch.modules import imported, needs_torch, run, written
from support import CNTK, assert_agrees, recorded_models, recorded_runs

pytestmark = needs_torch
FOUR_AXES = CNTK / "convolution_sliding_channels.model"


def assert_gives(path, report, runs, adapt=lambda array: array):
    model = imported(path).load()
    for each in runs:
        feed = {name: adapt(array) for name, array in each.inputs.items()}
        feed |= {f"{name}_lengths": lengths for name, lengths in each.input_lengths.items()}
        results = run(model, *(feed[port.name] for port in report.inputs))
        for port, actual in zip(report.outputs, results, strict=True):
            assert_agrees(actual, each.outputs[port.name], lengths=each.output_lengths.get(port.name), name=port.name)


@pytest.mark.parametrize("source", sorted(set(CNTK.glob("*.model")) - {FOUR_AXES}), ids=lambda path: path.stem)
def test_every_fixture(source, tmp_path):
    runs = recorded_runs(source)
    report = convertor.convert(source, tmp_path / "net.py", ragged=len(runs) > 2)
    assert_gives(tmp_path / "net.py", report, runs)


@pytest.mark.parametrize("source", [*recorded_models("seq_lstm"), *recorded_models("seq_attention")], ids=str)
def test_sequences_of_equal_length(source, tmp_path):
    report = convertor.convert(source, tmp_path / "net.py")
    assert_gives(tmp_path / "net.py", report, recorded_runs(source)[:2])


def test_a_convolution_over_four_axes_is_refused(tmp_path):
    with pytest.raises(convertor.ConvertorError, match="its window has 4 axes"):
        written(FOUR_AXES, tmp_path)


def test_ids_go_through_an_embedding(tmp_path):
    source = CNTK / "seq_embedding.model"
    report = convertor.convert(source, tmp_path / "net.py", sparse_as_ids=True)
    assert "nn.Embedding(" in (tmp_path / "net.py").read_text()
    assert_gives(tmp_path / "net.py", report, recorded_runs(source)[:2], lambda rows: rows.argmax(-1))


@pytest.mark.parametrize("name", ["seq_char_lstm", "seq_lstm_stabilized", "seq_gru"])
def test_a_stream_carries_its_state(name, tmp_path):
    source = CNTK / f"{name}.model"
    first = recorded_runs(source)[0]
    output = next(iter(first.outputs))
    report = convertor.convert(source, tmp_path / "net.py", stateful=True, outputs=[output])
    model, (x,) = imported(tmp_path / "net.py").load(), first.inputs.values()
    states = [np.full((len(x), *port.shape[1:]), 7, "float32") for port in report.inputs[1:-1]]
    chunks = []
    for number, chunk in enumerate([x[:, :2], x[:, 2:]]):
        result, *states = run(model, chunk, *states, np.full(len(x), number == 0))
        chunks.append(result)
    assert_agrees(np.concatenate(chunks, 1), first.outputs[output])


@pytest.mark.parametrize("name", ["resnet", "seq_lstm_stabilized", "seq_greedy_decoder", "comparisons", "one_hot"])
def test_the_module_follows_double(name, tmp_path):
    source = CNTK / f"{name}.model"
    report, first = convertor.convert(source, tmp_path / "net.py"), recorded_runs(source)[0]
    model = imported(tmp_path / "net.py").load().double()
    results = run(model, *(first.inputs[port.name].astype("float64") for port in report.inputs))
    for port, actual in zip(report.outputs, results, strict=True):
        assert actual.dtype == "float64"
        assert_agrees(actual, first.outputs[port.name], lengths=first.output_lengths.get(port.name), tolerance=2e-5)


@pytest.mark.parametrize("name", ["resnet", "seq_attention", "seq_bidirectional_stack", "constants_like", "one_hot"])
def test_the_module_follows_a_device(name, tmp_path):
    """PyTorch's meta device refuses any tensor that stayed on the CPU."""
    import torch

    source = CNTK / f"{name}.model"
    report, first = convertor.convert(source, tmp_path / "net.py"), recorded_runs(source)[0]
    model = imported(tmp_path / "net.py").load().to("meta")
    results = model(*(torch.tensor(first.inputs[port.name]).to("meta") for port in report.inputs))
    assert {each.device.type for each in (results if isinstance(results, tuple) else [results])} == {"meta"}


def test_the_module_can_be_pickled_and_exported(tmp_path):
    import torch

    source = CNTK / "resnet.model"
    model, first = imported(written(source, tmp_path)).load(), recorded_runs(source)[0]
    (x,), (expected,) = first.inputs.values(), first.outputs.values()
    torch.save(model, tmp_path / "whole.pt")
    exported = torch.export.export(model, (torch.tensor(x),)).module()
    for each in (torch.load(tmp_path / "whole.pt", weights_only=False), exported):
        assert_agrees(run(each, x)[0], expected)


def test_verify_runs_the_module(cli, tmp_path):
    outcome = cli(CNTK / "seq_lstm.model", "net.py", "--ragged", "--verify")
    assert (outcome.status, "verified" in outcome.out) == (0, True), outcome.err
    assert sorted(each.name for each in tmp_path.iterdir()) == ["net.py", "net.safetensors"]
