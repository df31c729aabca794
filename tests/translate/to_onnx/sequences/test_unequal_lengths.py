"""Padding takes no part in a result, whether --ragged or a data-dependent Where brings it."""

import numpy as np
import pytest

from support import assert_agrees, run_onnx
from translate.to_onnx.sequences.building import SequenceNet, sequences

LENGTHS = np.array([4, 1, 3])
REDUCTIONS = {
    "Sum": np.sum,
    "Mean": np.mean,
    "Max": np.max,
    "Min": np.min,
    "Prod": np.prod,
    "LogSum": np.logaddexp.reduce,
}


def padded_and_whole():
    x = sequences(3, 4, 3)
    x[np.arange(4) >= LENGTHS[:, None]] = np.nan
    return x, [row[:length] for row, length in zip(x, LENGTHS, strict=True)]


@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_reductions(reduction, tmp_path):
    net, (x, whole), reduce = SequenceNet(), padded_and_whole(), REDUCTIONS[reduction]
    outputs = [net.add("ReduceElements", net.x, reduction=reduction, over=over) for over in ("time", "all")]
    results = run_onnx(net.export(tmp_path, *outputs, ragged=True), {"x": x, "x_lengths": LENGTHS})
    assert_agrees(results["y"], np.array([reduce(row, 0) for row in whole]))
    assert_agrees(results["z"], reduce(np.concatenate(whole).ravel()))


def test_criteria(tmp_path):
    net, (x, whole) = SequenceNet(), padded_and_whole()
    negated = net.add("Negate", net.x)
    outputs = [net.add(op, net.x, negated) for op in ("SquareError", "ClassificationError")]
    results = run_onnx(net.export(tmp_path, *outputs, ragged=True), {"x": x, "x_lengths": LENGTHS})
    assert_agrees(results["y"], np.square(2 * np.concatenate(whole)).sum())
    assert results["z"] == LENGTHS.sum()


@pytest.mark.parametrize(
    ("counts", "steps"),
    [
        ([[1, 0, 1, 1], [0, 1, 0, 0]], [[0, 2, 3], [1]]),
        ([[2, -3, 3, 1], [-1, 1, 1, 0]], [[0, 0, 3], [2]]),
        ([[0, 0, 0, 0], [0, 0, 2, 0]], [[], [2, 2]]),
        ([[0, 0, 0, 0], [0, 0, 0, 0]], [[], []]),
    ],
)
def test_a_gather_makes_unequal_lengths_of_equal_ones(counts, steps, tmp_path):
    net, x = SequenceNet(), sequences(2, 4, 3)
    kept = net.gather(net.x, net.input("counts", sequence="time"))
    backward_sum = net.loop(lambda y: net.add("Plus", kept, y), delay="FutureValue")
    results = run_onnx(net.export(tmp_path, backward_sum, net.total(kept)), {"x": x, "counts": np.float32(counts)})
    for row, own in enumerate(steps):
        assert_agrees(results["y"][row, : len(own)], x[row, own][::-1].cumsum(0)[::-1])
        assert not results["y"][row, len(own) :].any()
        assert_agrees(results["z"][row], x[row, own].sum(0))
