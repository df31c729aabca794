"""--rename reaches the inputs and outputs that --ragged and --stateful add."""

import json

import numpy as np
import onnx
import pytest

import convertor
from convertor.dialects.ports import added_ports
from support import CNTK, run_onnx

MODEL = CNTK / "seq_lstm.model"
(INPUT,) = convertor.load(MODEL).graph.inputs
X = np.random.default_rng(0).normal(size=(2, 4, *INPUT.type.shape)).astype(np.float32)


def names(path):
    graph = onnx.load(path).graph
    return [value.name for value in graph.input], [value.name for value in graph.output]


def test_the_lengths_follow_a_renamed_input_and_can_be_renamed(cli):
    assert cli(MODEL, "plain.onnx", "--ragged").status == 0
    assert cli(MODEL, "out.onnx", "--ragged", "--rename", f"{INPUT.name}=q", "--rename", "q_lengths=n").status == 0
    assert names("out.onnx")[0] == ["q", "n"]
    lengths = np.array([4, 2])
    expected = run_onnx("plain.onnx", {INPUT.name: X, f"{INPUT.name}_lengths": lengths})
    for name, array in run_onnx("out.onnx", {"q": X, "n": lengths}).items():
        np.testing.assert_array_equal(array, expected[name])
    assert {a.name: b.name for a, b in added_ports(convertor.load("out.onnx")).lengths.items()} == {"q": "n"}


def test_renamed_states_are_still_found(cli):
    renames = ["--rename=state_0=h", "--rename=next_state_0=h_out", "--rename=sequence_start=reset"]
    assert cli(MODEL, "out.onnx", "--stateful", *renames).status == 0
    found = added_ports(convertor.load("out.onnx"))
    assert {a.name: b.name for a, b in found.states.items()} == {"h": "h_out", "state_1": "next_state_1"}
    assert found.start.name == "reset"


def test_the_usual_names_need_no_metadata(cli):
    cli(MODEL, "out.onnx", "--stateful", "--ragged", "--rename", f"{INPUT.name}=q")
    assert "convertor.ports" not in convertor.load("out.onnx").metadata


def test_a_name_that_nothing_adds_is_refused_with_the_right_one(cli, tmp_path):
    status, _, err = cli(MODEL, "out.onnx", "--stateful", "--rename", "state0=h")
    assert (status, "did you mean 'state_0'" in err, list(tmp_path.iterdir())) == (1, True, [])


@pytest.mark.parametrize(("text", "message"), [(json.dumps({"version": 2}), "has version 2"), ("[", "is damaged")])
def test_metadata_that_cannot_be_read_is_refused(text, message):
    model = convertor.load(MODEL)
    model.metadata["convertor.ports"] = text
    with pytest.raises(convertor.ConvertorError, match=message):
        added_ports(model)
