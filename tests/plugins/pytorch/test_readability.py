"""Modules read as handwritten ones do, and still compute what their source does."""

import re

import numpy as np
import pytest

import convertor
from convertor.ir import Node
from plugins.pytorch.modules import imported, needs_torch, run, written
from support import CNTK, Net, assert_agrees

pytestmark = needs_torch
RANDOM = np.random.default_rng(0)
X, V = RANDOM.normal(size=(3, 4, 2)).astype("f"), RANDOM.normal(size=(3, 2)).astype("f")
DELAYS = ["PastValue", "FutureValue"]


def checked(source, folder, *, ragged=False, **inputs):
    """The text of the module, once it has given the source's results."""
    path, lengths = written(source, folder, ragged=ragged), np.array([4, 1, 3] if ragged else [4] * 3)
    results = run(imported(path).load(), *inputs.values(), *[lengths] * ragged)
    for row, length in enumerate(lengths):
        alone = {
            name: each[row : row + 1, :length] if name == "x" else each[row : row + 1] for name, each in inputs.items()
        }
        for actual, wanted in zip(results, convertor.evaluate(source, alone).values(), strict=True):
            assert_agrees(actual[row : row + 1, : wanted.shape[1]], wanted)
    return path.read_text()


def classes(text):
    return re.findall(r"^class (\w+)", text, re.MULTILINE)


def loop(net, like, step, *start, delay="PastValue", **attributes):
    node = net.graph.add(Node(delay, [like], attributes={"shape": (2,), **attributes}))
    node.output.type = like.type
    result = step(node.output)
    node.inputs = [result, *start]
    return result


def edge_flag(net, x, delay):
    total = net.add("SumColumnElements", x)
    return net.add(delay, net.add("Minus", total, total), initial_value=1.0)


def scattered(net, x, vector, delay):
    where = net.add("Where", edge_flag(net, x, delay), axis=None)
    return net.add("ScatterPacked", x, net.add("PackedIndex", x, where), vector)


def cell(net, x, h, activation="Softsign"):
    """No layer of PyTorch computes this."""
    total = net.add("Plus", net.add("Times", net.parameter("", RANDOM.normal(size=(2, 2))), h), x)
    return net.add("ElementTimes", net.add(activation, total), net.add("Sigmoid", h))


@pytest.mark.parametrize("ragged", [False, True])
@pytest.mark.parametrize("delay", DELAYS)
def test_an_old_decoder_starts_from_a_plain_state(delay, ragged, tmp_path):
    net = Net()
    x, v = net.input("x", 2, sequence="time"), net.input("v", 2)
    flag, first = edge_flag(net, x, delay), scattered(net, x, v, delay)
    spread = loop(net, x, lambda held: net.add("If", flag, first, held), delay=delay)
    h = loop(net, x, lambda h: cell(net, x, net.add("If", flag, spread, h), "Tanh"), delay=delay)
    text = checked(net.model(h), tmp_path, ragged=ragged, x=X, v=V)
    assert len(classes(text)) == 2
    assert not re.search(r"F\.pad|scatter|bool\(\)", text)


@pytest.mark.parametrize(
    ("flagged", "placed", "delay", "steps"), [(0, 1, 0, 1), (1, 1, 0, 1), (0, 0, 1, 1), (0, 0, 0, 2)]
)
def test_a_choice_that_is_no_initial_state_stays(flagged, placed, delay, steps, tmp_path):
    net = Net()
    x, v = net.input("x", 2, sequence="time"), net.input("v", 2)
    delayed = net.add(DELAYS[delay], x, steps=steps)
    result = net.add("If", edge_flag(net, x, DELAYS[flagged]), scattered(net, x, v, DELAYS[placed]), delayed)
    assert not re.search(r"\b(\w+) - \1\b", checked(net.model(result), tmp_path, x=X, v=V))


def test_a_loop_keeps_the_flag_that_gives_it_its_length(tmp_path):
    net = Net()
    x, v = net.input("x", 2, sequence="time"), net.input("v", 2)
    h = loop(net, x, lambda h: net.add("Tanh", net.add("If", edge_flag(net, x, "PastValue"), v, h)))
    checked(net.model(h), tmp_path, x=X, v=V)


def test_cells_that_differ_in_their_start_and_activation_are_one_class(tmp_path):
    net = Net()
    x, v = net.input("x", 2, sequence="time"), net.input("v", 2)
    first = loop(net, x, lambda h: cell(net, x, h, "Tanh"), initial_value=0.1)
    second = loop(net, x, lambda h: cell(net, first, h, "RectifiedLinear"), v)
    text = checked(net.model(second), tmp_path, x=X, v=V)
    assert classes(text) == ["Recurrence", "Net"]
    assert "Recurrence(F.relu)" in text


@pytest.mark.parametrize(
    ("op", "start", "delay", "call"),
    [("Plus", 0, 0, "cumsum"), ("ElementTimes", 1, 0, "cumprod"), ("Plus", 1, 0, "for "), ("Plus", 0, 1, "for ")],
)
def test_a_running_total_needs_no_loop(op, start, delay, call, tmp_path):
    net = Net()
    x = net.input("x", 2, sequence="time")
    total = loop(net, x, lambda total: net.add(op, total, x), delay=DELAYS[delay], initial_value=float(start))
    assert call in checked(net.model(total), tmp_path, x=X)


def test_svd_factors_are_named_after_their_layer(tmp_path):
    net = Net()
    left, right = RANDOM.normal(size=(64, 4)), RANDOM.normal(size=(4, 48))
    hidden = net.add("Tanh", net.add("Times", net.parameter("", left @ right), net.input("x", 64)))
    text = written(net.model(hidden), tmp_path, svd=0.9).read_text()
    assert re.findall(r"self\.(\w+) = ", text) == ["output_v", "output_u"]


def test_a_checkpoints_loss_and_metric_convert(tmp_path):
    source = CNTK / "checkpoint.model"
    groups = convertor.load(source).graph.groups
    outputs = [groups["criteria"][0].uid, groups["evaluation"][0].uid]
    report = convertor.convert(source, tmp_path / "net.py", outputs=outputs, verify=True)
    assert len(report.inputs) == 2
    assert re.search(r"return (loss|ce)\w*, (metric|err)\w*\n", (tmp_path / "net.py").read_text())


def test_the_converted_loss_has_the_gradient_of_a_summed_cross_entropy(tmp_path):
    import torch

    net = Net()
    x, labels = net.input("x", 2, sequence="time"), net.input("labels", 3, sequence="time")
    scores = net.add("Times", net.parameter("W", RANDOM.normal(size=(2, 3))), x, name="z")
    source = net.model(scores, net.add("CrossEntropyWithSoftmax", labels, scores, name="ce"))
    path = written(source, tmp_path, outputs=["z", "ce"])
    assert "return output, ce" in path.read_text()
    model, tags = imported(path).load(), torch.tensor(RANDOM.integers(3, size=(3, 4)))
    scores, loss = model(torch.tensor(X), torch.eye(3)[tags])
    wanted = torch.nn.functional.cross_entropy(scores.flatten(0, 1), tags.flatten(), reduction="sum")
    gradients = [torch.autograd.grad(each, [*model.parameters()], retain_graph=True) for each in (loss, wanted)]
    torch.testing.assert_close((loss, gradients[0]), (wanted, gradients[1]))
