"""A large model gets a head start in its runtime, shares its weights with that, and has fewer inner values compared."""

import os

import numpy as np
import pytest

import convertor
from convertor.comparison import inner_values
from convertor.core import files
from convertor.running import runner
from convertor.running.cntk_runner import CntkRunner
from convertor.running.mapped_arrays import arrays_at, place_of
from support import Net


@pytest.fixture(autouse=True)
def everything_is_large(monkeypatch):
    monkeypatch.setattr(runner, "LARGE_BYTES", 0)
    monkeypatch.setattr(files, "SMALLEST_MAPPED", 1)
    monkeypatch.setattr(inner_values, "_MOST_ELEMENTS", 300)


def layers(activation):
    """The hidden layer moves the output by less than the tolerance."""
    net, generator = Net(), np.random.default_rng(0)
    x = net.input("x", 64)
    product = net.add("Times", net.parameter("W", generator.normal(size=(64, 64))), x, name="product")
    faint = net.add("ElementTimes", net.add(activation, product, name="hidden"), net.parameter("k", np.full(64, 1e-9)))
    return net.model(net.add("Plus", x, faint, name="y"))


@pytest.mark.parametrize("target", ["m.onnx", "m.model"])
def test_a_fault_that_only_an_inner_value_shows_is_found(target, tmp_path):
    verified = convertor.save(layers("Tanh"), tmp_path / target, verify=True)
    assert (verified.comparison.trials, verified.warnings) == (3, [])
    assert verified.comparison.inner_values >= 2
    assert convertor.compare(layers("Sigmoid"), tmp_path / target).node == "hidden"


def test_inputs_that_the_source_refuses_leave_no_trace(tmp_path, monkeypatch):
    refusals, run = iter([True, True]), CntkRunner.run

    def picky(self, *arguments):
        if next(refusals, False):
            raise convertor.ConvertorError("not this size")
        return run(self, *arguments)

    monkeypatch.setattr(CntkRunner, "run", picky)
    report = convertor.save(layers("Tanh"), tmp_path / "m.onnx", verify=True)
    assert (report.comparison.trials, report.comparison.inner_values >= 2, report.warnings) == (3, True, [])


def test_a_weight_is_passed_by_its_place_only_while_the_file_stays(tmp_path):
    (path := tmp_path / "weights").write_bytes(b"odd" + np.arange(6, dtype=np.float32).tobytes())
    weights = np.frombuffer(files.map_file(path)[7:], np.float32)[1:].reshape(2, 2)
    assert arrays_at({"w": place_of(weights)})["w"].tolist() == [[2, 3], [4, 5]]
    assert place_of(weights.copy()) is None
    os.utime(path, (0, 0))
    assert place_of(weights) is None
