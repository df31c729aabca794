"""Random graphs must compute in every format what they compute in NumPy. CONVERTOR_SEEDS=3000 tries more of them."""

import os
import re
import shutil
from functools import cache

import numpy as np
import pytest

import convertor
from round_trips import routes
from round_trips.random_graphs import random_case, with_unequal_lengths
from support import Net

SEEDS = range(int(os.environ.get("CONVERTOR_SEEDS", "40")))
UNTRANSLATED = r"Scan .*control flow|RNN .*recurrent nodes|GatherND .*no CNTK form|Conv .*several images"
case_for = cache(random_case)


def check(route, cases, folder, *, same_ranks, refusals=None):
    """A refusal must be one of the known ones, and rare."""
    refused = []
    for seed, case in cases.items():
        (folder / str(seed)).mkdir()
        try:
            try:
                path = route(case, folder / str(seed))
            except convertor.ConvertorError as error:
                if not re.search("|".join(filter(None, ["with several free sizes", refusals])), error.message):
                    raise
                refused.append(seed)
            else:
                routes.assert_same_answers(case, path, same_ranks=same_ranks)
        except Exception as error:
            error.add_note(f"for the seed {seed}")
            raise
    assert len(refused) < len(cases) * (0.2 if refusals else 0.01)


def cases(seeds=SEEDS):
    return {seed: case_for(seed) for seed in seeds}


def test_the_graphs_have_many_operators():
    assert len({node.op for case in cases().values() for node in case.model.graph.nodes}) >= 40


def test_to_onnx(tmp_path):
    check(routes.to_onnx, cases(), tmp_path, same_ranks=True)


def test_to_onnx_with_unequal_lengths(tmp_path):
    ragged = {seed: with_unequal_lengths(case) for seed, case in cases().items() if case.is_timed}
    check(routes.to_onnx, ragged, tmp_path, same_ranks=True)


def test_through_v1(tmp_path):
    check(routes.through_v1, cases(), tmp_path, same_ranks=False)


def test_to_v2(tmp_path):
    check(routes.to_v2, cases(), tmp_path, same_ranks=False, refusals="fixed sizes|free sizes")


def test_through_onnx_and_v1(tmp_path):
    check(routes.through_onnx_and_v1, cases(), tmp_path, same_ranks=False, refusals=UNTRANSLATED)


@pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")
def test_through_dot(tmp_path):
    check(routes.through_dot, cases(SEEDS[::4]), tmp_path, same_ranks=True)


def test_a_diagonal_that_may_turn_out_too_long_is_refused():
    net = Net()
    with pytest.raises(convertor.ConvertorError, match="does not fit"):
        net.add("DiagTimes", net.input("diagonal", "width"), net.input("x", 1))


def test_a_free_size_does_not_change_which_axes_a_product_sums():
    net = Net()
    model = net.model(net.add("Times", net.input("weights", "depth", 2), net.input("x", 3, 1), name="output"))
    assert convertor.evaluate(model, np.ones((1, 1, 2)), np.ones((1, 3, 1)))["output"].shape == (1, 3, 2)
    with pytest.raises(convertor.ConvertorError, match="free sizes do not fit"):
        convertor.evaluate(model, np.ones((1, 3, 2)), np.ones((1, 3, 1)))


def test_a_stack_of_one_keeps_its_free_sizes(tmp_path):
    net, x = Net(), np.arange(12.0).reshape(2, 2, 3)
    stacked = net.add("RowStack", net.input("x", "height", "width"), axis=0)
    path = net.export(tmp_path, net.add("ReduceElements", stacked, name="y", reduction="Sum", axes=(1,)))
    np.testing.assert_array_equal(convertor.evaluate(path, x)["y"], x.sum(2, keepdims=True))


def test_the_unused_second_result_of_an_output_stays_out_of_a_v1_file(tmp_path):
    net = Net()  # The names differ only in case, so the output gets a uid, and every loose end would be an output.
    path = net.export(tmp_path, net.add("TopK", net.input("x", 3), name="X", count=2))
    convertor.convert(path, tmp_path / "net.dnn")
    results = convertor.evaluate(tmp_path / "net.dnn", [[1, 3, 2]])
    assert {name: array.tolist() for name, array in results.items()} == {"X": [[3, 2]]}


def test_weights_with_a_free_size_multiply_a_constant(tmp_path):
    net, weights, constant = Net(), np.arange(6.0).reshape(1, 3, 2), np.arange(12.0).reshape(4, 3)
    y = net.add("Times", net.input("weights", "depth", 2), net.parameter("c", constant), name="y")
    np.testing.assert_array_equal(convertor.evaluate(net.export(tmp_path, y), weights)["y"], constant @ weights)


def test_an_initial_state_cannot_widen_an_input_with_a_free_size():
    net = Net()
    with pytest.raises(convertor.ConvertorError, match="larger than its input"):
        net.add("PastValue", net.input("x", "width", 2, sequence="time"), net.parameter("state", np.ones((2, 1, 2))))


def test_a_free_size_that_turns_out_too_short_to_mirror_is_refused():
    net = Net()
    model = net.model(net.add("Padding", net.input("x", "width"), head=(1,), foot=(0,), mode="reflect"))
    with pytest.raises(convertor.ConvertorError, match="too short to mirror"):
        convertor.evaluate(model, np.ones((1, 1)))
