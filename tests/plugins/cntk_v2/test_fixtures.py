"""Files that CNTK wrote."""

import random
import shutil
from pathlib import Path

import numpy as np
import pytest

import convertor
from convertor import ConvertorError
from convertor.cntk import USER_DOMAIN
from convertor.dialects.cntk.binding import operator_of
from convertor.dialects.cntk.inference import infer_types
from convertor.ir.structure import structural_problems
from convertor_cntk_v2 import looks_like_v2
from plugins.cntk_v2.encoding import read

FIXTURES = Path(__file__).parents[3] / "fixtures" / "cntk"
ANSWERED = [path for path in sorted(FIXTURES.glob("*.model")) if path.with_suffix(".npz").exists()]


def names(values):
    return [value.name for value in values]


@pytest.mark.parametrize("path", ANSWERED, ids=lambda path: path.stem)
def test_inputs_and_outputs_have_the_names_and_shapes_that_cntk_recorded(path):
    graph = convertor.load(path).graph
    assert structural_problems(graph) == []
    assert infer_types(graph) == []
    uids = [value.uid for value in graph.values()]
    assert len(set(uids)) == len(uids)
    ports = {f"0/in/{value.name}": value for value in graph.inputs}
    ports |= {f"0/out/{v.name}": v for group in ("outputs", "criteria", "evaluation") for v in graph.groups[group]}
    with np.load(path.with_suffix(".npz")) as recorded:
        for key in [key for key in recorded if key.startswith(("0/in/", "0/out/"))]:
            type = ports[key].type
            sample = recorded[key].shape[type.batch + bool(type.sequence and path.stem.startswith("seq_")) :]
            assert len(sample) == len(type.shape), key
            assert all(a == b for a, b in zip(type.shape, sample, strict=True) if isinstance(a, int)), key


def test_a_checkpoint_predicts_without_its_labels():
    model = convertor.load(FIXTURES / "checkpoint.model")
    groups = model.graph.groups
    assert (model.format, model.format_version, model.dialect, model.opsets) == ("cntk-v2", "3", "cntk", {})
    assert names(model.graph.outputs) == names(groups["outputs"]) == ["scores"]
    assert (names(groups["features"]), names(groups["labels"])) == (["features"], ["labels"])
    assert names(groups["criteria"])[1:] == ["aggregateLoss"]
    assert names(groups["evaluation"])[1:] == ["aggregateEvalMetric"]


def test_trainer_state_points_to_its_model(tmp_path):
    with pytest.raises(ConvertorError, match="this is trainer state; the model is the file beside it") as caught:
        convertor.load(FIXTURES / "checkpoint.model.ckp")
    assert caught.value.hint == f"use {FIXTURES / 'checkpoint.model'}"
    for name, hint in [("alone.ckp", "alone, which is missing"), ("renamed.model", "as MODEL.ckp")]:
        with pytest.raises(ConvertorError, match=f"(?s)trainer state.*{hint}"):
            convertor.load(shutil.copy(FIXTURES / "checkpoint.model.ckp", tmp_path / name))


def test_a_user_function_keeps_its_state():
    graph = convertor.load(FIXTURES / "unanswered" / "user_function.model").graph
    (node,) = [node for node in graph.nodes if node.domain == USER_DOMAIN]
    assert (node.op, node.name, node.attributes) == ("ScaledTanh", "squashed", {"scale": 1.5})
    assert node.metadata == {"module": "build_unanswered", "class": "ScaledTanh"}


@pytest.mark.parametrize("name", ["random", "training_only", "unsupported"])
def test_operators_without_answers_fit_their_declarations(name):
    for node in convertor.load(FIXTURES / "unanswered" / f"{name}.model").graph.nodes:
        assert node.op == "CustomProxyOp[Custom]" or operator_of(node).op == node.op


def test_weights_are_views_of_the_file():
    data = (FIXTURES / "mlp.model").read_bytes()
    parameters = read(data).graph.parameters
    assert parameters
    assert all(np.shares_memory(value.tensor.numpy(), np.frombuffer(data, np.uint8)) for value in parameters)


@pytest.mark.parametrize("start", [b"", b"\x08\x02\x12\x04CNTK\x3a\x00", b"\x08\x01\x12\x00\x1a\x00", b"B\0C\0N\0"])
def test_other_formats_are_not_claimed(start):
    assert not looks_like_v2(memoryview(start))


def test_a_truncated_file_is_claimed_and_refused_or_else_whole():
    data = (FIXTURES / "mlp.model").read_bytes()
    node_count = len(read(data).graph.nodes)
    for length in [*range(8, 200), *range(200, len(data), 61), *range(len(data) - 200, len(data))]:
        assert looks_like_v2(memoryview(data)[:length])
        try:
            graph = read(data[:length]).graph
        except ConvertorError as error:
            assert "truncated" in error.message
        else:  # Only an optional entry was lost.
            assert len(graph.nodes) == node_count


@pytest.mark.filterwarnings("ignore:overflow encountered in cast")
@pytest.mark.parametrize("name", ["checkpoint", "seq_rnn", "float16", "unanswered/user_function"])
def test_a_mutated_file_is_refused_or_gives_a_sound_graph(name):
    original, generator, refused = (FIXTURES / f"{name}.model").read_bytes(), random.Random(name), 0
    for _ in range(200):
        data = bytearray(original)
        position = generator.randrange(len(data))
        data[position] = generator.choice([data[position] ^ 1, data[position] ^ 0x80, generator.randrange(256)])
        try:
            graph = read(bytes(data)).graph
        except ConvertorError:
            refused += 1
        else:
            assert structural_problems(graph) == []
            assert all(value.tensor.numpy().shape == value.type.shape for value in graph.parameters)
    assert refused > 50
