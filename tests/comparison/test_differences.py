"""Faults are caught and located, and rounding is no fault."""

import json
from dataclasses import dataclass

import numpy as np
import onnx
import pytest

import convertor
from convertor.comparison.differences import agree
from convertor.ir import Tensor
from support import CNTK, Net


def nudged(array, generator):
    array = array.copy()
    array.flat[generator.integers(array.size)] += 0.01 * max(np.abs(array).max(), 1)
    return array


@dataclass
class Corruption:
    seed: int
    readers: tuple = ()

    def run(self, model, report):
        generator = np.random.default_rng(self.seed)
        weights = [value for value in model.graph.parameters if value.tensor.size > 1]
        victim = weights[generator.integers(len(weights))]
        victim.tensor = Tensor(nudged(victim.tensor.numpy(), generator))
        self.readers = [use.node.output.label for use in victim.uses]


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("name", ["mlp", "resnet", "seq_custom_cell", "seq_char_lstm"])
def test_a_changed_weight_is_caught_and_located(name, seed, tmp_path):
    corruption, report = Corruption(seed), convertor.Report()
    with pytest.raises(convertor.ConvertorError, match="was written, but differs from its source, first at"):
        convertor.convert(CNTK / f"{name}.model", tmp_path / "m.onnx", passes=[corruption], verify=True, report=report)
    assert (tmp_path / "m.onnx").exists()
    assert report.comparison.node in corruption.readers


def masked(*, change=0.0, weights="W", op="Plus"):
    """Whatever comes in, the ReLU is dead and the sigmoid saturated."""
    net, matrix = Net(), np.random.default_rng(0).normal(size=(4, 3))
    matrix[1, 2] += change
    product = net.add("Times", net.parameter(weights, matrix), net.input("x", 4), name="product")
    shifted = net.add(op, net.add("Tanh", product, name="bounded"), net.parameter("b", [0.5, 0.1, 0.2]), name="shifted")
    dead = net.add("RectifiedLinear", net.add("Minus", shifted, net.parameter("far", [9, 8, 7])))
    return net.model(net.add("Sigmoid", net.add("Plus", dead, net.parameter("c", [50, 60, 70])), name="y"))


@pytest.mark.parametrize(
    ("changes", "node"),
    [({"change": 1e-3}, "product"), ({"change": 1e-3, "weights": "V"}, "product"), ({"op": "Minus"}, "shifted")],
)
def test_saturation_hides_nothing(changes, node, tmp_path):
    convertor.save(masked(**changes), tmp_path / "m.onnx")
    result = convertor.compare(masked(), tmp_path / "m.onnx")
    assert (bool(result), result.node, result.outputs[0].error) == (False, node, 0)
    same = convertor.compare(masked(**changes), tmp_path / "m.onnx")
    assert (same.node, same.outputs[0].verdict) == (None, "inconclusive")


def test_the_command_exits_with_1_and_names_the_node(cli):
    convertor.save(masked(), "a.dnn")
    convertor.save(masked(change=1), "b.onnx")
    status, out, err = cli("compare", "a.dnn", "b.onnx", "--json")
    assert (status, json.loads(out)["node"]) == (1, "product")
    assert "b.onnx differs from a.dnn, first at 'product': in its parameter 'W'" in err


def test_an_export_of_inner_nodes_is_compared_with_those(tmp_path):
    convertor.save(masked(), tmp_path / "m.onnx", outputs=["bounded"])
    for result in (convertor.compare(masked(), tmp_path / "m.onnx"), convertor.compare(tmp_path / "m.onnx", masked())):
        assert (result.agrees, result.outputs[0].name) == (True, "bounded")


def edited(path, change):
    model = onnx.load(path)
    change(model.graph)
    onnx.save(model, path)
    return path


def test_a_stream_that_forgets_its_state_is_caught(tmp_path):
    def forget(graph):
        node = next(node for node in graph.node if "next_state_0" in node.output)
        node.op_type = "Neg"

    convertor.convert(CNTK / "seq_char_lstm.model", tmp_path / "m.onnx", stateful=True)
    assert convertor.compare(CNTK / "seq_char_lstm.model", tmp_path / "m.onnx")
    assert not convertor.compare(CNTK / "seq_char_lstm.model", edited(tmp_path / "m.onnx", forget))


def test_lengths_that_are_ignored_are_caught(tmp_path):
    def ignore_lengths(graph):
        graph.input.append(onnx.helper.make_tensor_value_info(f"{graph.input[0].name}_lengths", 7, ["batch"]))

    source = CNTK / "seq_bidirectional_stack.model"
    convertor.convert(source, tmp_path / "m.onnx")
    assert not convertor.compare(source, edited(tmp_path / "m.onnx", ignore_lengths))


@pytest.mark.parametrize(("ours", "theirs"), [(np.inf, -np.inf), (np.nan, 1), (1, np.nan), (np.inf, np.nan)])
def test_nans_and_infinities_must_match(ours, theirs):
    def model(number):
        net = Net()
        return net.model(net.add("ConstantOp", net.input("x", 2), value=number, name="y"))

    assert convertor.compare(model(ours), model(ours))
    assert "in place of" in convertor.compare(model(ours), model(theirs), rtol=1e9).reason


def near_ties(op, *, reordered):
    """Each score is the same sum, up to the order in which it is added."""
    net, generator = Net(), np.random.default_rng(1)
    x, column = net.input("x", 1), generator.uniform(0.1, 1, 64)
    weights = np.stack([np.random.default_rng(seed + 9 * reordered).permutation(column) for seed in range(8)], 1)
    spread = net.add("Times", net.parameter("ones", np.ones((1, 64))), x)
    scores = net.add("Times", net.parameter(f"W{reordered}", weights / column.sum()), spread, name="scores")
    return net.model(net.add(op, *[scores, x][: 1 + (op == "Less")], name="y"))


@pytest.mark.parametrize("op", ["Hardmax", "Less"])
def test_a_tie_that_falls_the_other_way_is_no_fault(op):
    first, second = near_ties(op, reordered=False), near_ties(op, reordered=True)
    result = convertor.compare(first, second)
    assert (result.agrees, result.outputs[0].verdict, result.outputs[0].error) == (True, "rounding", 1)
    assert not convertor.compare(first, second, rtol=0)


def test_a_product_that_is_whole_by_chance_may_fall_either_way():
    def model(third):
        """In float32, 3 * (1 / 3) is rounded to exactly 1. The second column keeps the output from being constant."""
        net = Net()
        x = net.input("x", 1)
        tripled = net.add("Times", net.parameter("three", [[3]]), x)
        return net.model(net.add("Greater", net.add("Times", net.parameter("W", [[third, 1]]), tripled), x, name="y"))

    data = {"x": np.array([[1], [2], [-1], [-2]], np.float32)}
    assert convertor.compare(model(1 / 3), model(1 / 3 + 1e-7), data=data).outputs[0].verdict == "rounding"
    assert not convertor.compare(model(1 / 3), model(1 / 3 + 1e-3), data=data)


def test_a_jump_excuses_no_fault_beside_it():
    def floor_of(op):
        net = Net()
        return net.model(net.add("Floor", net.add(op, net.input("x", 50)), name="y"))

    assert convertor.compare(floor_of("Sin"), floor_of("Tanh")).node == "y"


@pytest.mark.parametrize("most_elements", [20, 10])
def test_a_large_model_is_compared_on_its_first_samples(most_elements, monkeypatch, tmp_path):
    monkeypatch.setattr("convertor.comparison.inner_values._MOST_ELEMENTS", most_elements)
    convertor.save(masked(op="Minus"), tmp_path / "m.onnx")
    assert convertor.compare(masked(), tmp_path / "m.onnx").node == "shifted"


@pytest.mark.parametrize(
    ("expected", "actual", "verdict"),
    [
        (np.float32([1, np.nan]), np.float32([1.00005, np.nan]), True),
        (np.float32([1, 0.5]), np.float32([1, 0.5002]), False),
        (np.float16([1, 0.5]), np.float16([1, 0.505]), True),
        (np.float32([-1e9, 0.5]), np.float32([-1e9, 0.9]), False),
        (np.float32([1, 2]), np.float32([[1, 2]]), False),
        (np.int64([10**6]), np.int64([10**6 + 1]), False),
        (np.array(["a"], object), np.array(["b"], object), False),
        ([{"cat": 0.25, "dog": 0.75}], [{"cat": 0.25, "dog": 0.75001}], True),
        ([{"cat": 0.25, "dog": 0.75}], [{"cat": 0.25, "fox": 0.75}], False),
    ],
)
def test_two_results_of_any_kind_are_judged(expected, actual, verdict):
    assert agree(expected, actual) == verdict
