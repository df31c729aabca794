"""Typing and lowering of loops that the fixtures do not have."""

import numpy as np
import pytest

from convertor import ConvertorError, Report
from support import assert_agrees, operators_in, run_onnx
from translate.to_onnx.sequences.building import SequenceNet, sequences

CUBE = """
import convertor
from convertor.cntk import Operator

class Cube(Operator):
    def infer(self, x):
        return x

@convertor.hookimpl
def register_operators(register):
    register(Cube, lowering=lambda b, op, x: b.Mul(b.Mul(x, x), x))
"""
REVERSED = """
import convertor
from convertor.cntk import Operator

class Reversed(Operator):
    temporal = True

    def infer(self, x, scale):
        return x

@convertor.hookimpl
def register_operators(register):
    register(Reversed, lowering=lambda b, op, x, scale: b.Mul(b.Slice(x, [-1], [-(2**62)], [1], [-1]), scale))
"""


def stepped(x, step, state=0):
    return np.stack([state := step(each, state) for each in x.swapaxes(0, 1)], 1)


def test_a_plugins_rule_works_inside_a_loop(install_plugin, tmp_path):
    install_plugin("cube_plugin", CUBE)
    net, x = SequenceNet(), sequences(2, 4, 3)
    path = net.export(tmp_path, net.loop(lambda y: net.add("Cube", net.add("Sin", net.add("Plus", net.x, y)))))
    assert_agrees(run_onnx(path, {"x": x})["y"], stepped(x, lambda x, y: np.sin(x + y) ** 3))


def test_a_plugins_rule_along_time_sees_no_padding(install_plugin, tmp_path):
    install_plugin("reversed_plugin", REVERSED)
    net, x, lengths = SequenceNet(), sequences(3, 4, 3), np.array([2, 4, 1])
    path = net.export(tmp_path, net.add("Reversed", net.x, net.parameter("scale", [1, 2, 3])), ragged=True)
    results = run_onnx(path, {"x": x, "x_lengths": lengths})["y"]
    for result, sequence, length in zip(results, x, lengths, strict=True):
        assert_agrees(result[:length], sequence[:length][::-1] * [1, 2, 3])


def test_a_remaining_scan_is_noted(tmp_path):
    net, report = SequenceNet(), Report()
    net.export(tmp_path, net.running(net.x), report=report)
    assert any("--runtime" in note and "OpenCV 4" in note for note in report.notes)


@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_a_loop_runs_in_its_inputs_precision(dtype, tmp_path):
    net, x = SequenceNet(dtype=dtype), sequences(2, 4, 3, dtype=dtype)
    path = net.export(tmp_path, net.running(net.x, delay="FutureValue", initial_value=0.1), ragged=True)
    result = run_onnx(path, {"x": x, "x_lengths": np.array([4, 4])})["y"]
    assert result.dtype == dtype
    assert_agrees(result[:, ::-1], stepped(x[:, ::-1], lambda x, y: np.sin(x + y), 0.1))


def test_a_state_may_have_a_free_size(tmp_path):
    net, x = SequenceNet("width"), sequences(2, 4, 5)
    result = run_onnx(net.export(tmp_path, net.running(net.x)), {"x": x})["y"]
    assert_agrees(result, stepped(x, lambda x, y: np.sin(x + y)))


def test_a_state_may_span_another_sequence(tmp_path):
    """As attention with coverage has it."""
    net, x, source = SequenceNet(), sequences(2, 4, 3), sequences(2, 6, 3)
    memory = net.broadcast(net.add("UnpackSequence", net.input("source", 3, sequence="other")), net.x)
    path = net.export(tmp_path, net.running(net.add("ElementTimes", memory, net.x)))
    expected = stepped(x, lambda x, y: np.sin(source * x[:, None] + y))
    assert_agrees(run_onnx(path, {"x": x, "source": source})["y"], expected)


def test_a_long_chain_of_delays_is_typed(tmp_path):
    net, x = SequenceNet(), sequences(1, 90, 3)

    def step(y):
        for _ in range(39):
            y = net.add("PastValue", y)
        return net.add("Plus", net.x, y)

    result = run_onnx(net.export(tmp_path, net.loop(step)), {"x": x})["y"]
    assert_agrees(result[:, 85], x[:, 85] + x[:, 45] + x[:, 5])


def test_reading_only_the_axes_of_a_state_makes_no_loop(tmp_path):
    net, x = SequenceNet(), sequences(2, 4, 3)
    path = net.export(tmp_path, net.loop(lambda y: net.add("Plus", net.x, net.broadcast(net.number(2), y))))
    assert operators_in(path) == ["Add"]
    assert_agrees(run_onnx(path, {"x": x})["y"], x + 2)


REFUSED = {
    "runs both ways": lambda n, y: n.add("Plus", n.x, n.add("FutureValue", y)),
    "reads no sequence": lambda n, y: n.add("Plus", n.input("v", 3), y),
    "cannot be worked out": lambda n, y: n.add("RowStack", n.x, y, axis=-1),
    "SumElements.*cannot be part of a loop": lambda n, y: n.add("Plus", n.x, n.add("SumElements", y)),
    "Assign": lambda n, y: n.add("Assign", n.weight(3), n.add("Plus", n.x, y)),
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_faulty_loop_is_refused(message, tmp_path):
    net = SequenceNet()
    with pytest.raises(ConvertorError, match=message):
        net.export(tmp_path, net.loop(lambda y: REFUSED[message](net, y)))
