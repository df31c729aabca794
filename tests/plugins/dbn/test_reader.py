import random
import struct

import numpy as np
import pytest

import convertor
from support import assert_agrees

from .files import DEVIATION, MEAN, PRIORS, activation_block, affine, answer, dbn, layer, matrix, numbers, sigmoid

X = numbers(5, 6)
NORMALIZED = (X - np.tile(MEAN, 3)) / np.tile(DEVIATION, 3)
PLAIN = (layer("rbmgaussbernoulli", 6, 4), layer("perceptron", 4, 3))
SCORES = affine(sigmoid(affine(NORMALIZED, 4)), 3)
TRAINING_BLOCK = b"BMVN" + matrix("mean", numbers(5)) + matrix("var", numbers(5)) + b"EMVN"
EVERYTHING = dbn(
    layer("rbmisalinearbernoulli", 6, 2),
    layer("relunetwork", 2, 5),
    layer("linearnetwork", 5, 7, TRAINING_BLOCK, b"BFLR" + struct.pack("<ii", 1, 0) + b"EFLR"),
    layer("softplusnetwork", 7, 4),
    layer("rbmbernoullibernoulli", 4, 2, activation_block(2) + TRAINING_BLOCK),
    layer("perceptron", 2, 3),
    start=b"DBN\ncomment=caf\xe9\niter.state.frameacc=0.5\0",
    ivector=([3, 4], [0, 0.7]),
)


@pytest.fixture
def saved(tmp_path):
    def save(data):
        (path := tmp_path / f"{len(list(tmp_path.iterdir()))}.dbn").write_bytes(data)
        return path

    return save


def test_the_output_is_the_last_affine_result_of_tiled_statistics(saved):
    path = saved(dbn(*PLAIN))
    assert_agrees(answer(path, X), SCORES)
    assert_agrees(answer(path, X, outputs="ScaledLogLikelihood"), SCORES - np.log(PRIORS))
    groups = convertor.load(path).graph.groups
    assert [value.name for value in groups["features"] + groups["outputs"]] == ["features", "output"]


def test_the_layers_and_blocks_that_only_dbn_exe_knows(saved):
    x = (X - [1, -2, 1, -2, 3, 4]) / [0.3, 7, 0.3, 7, 1, 0.7]
    x = np.logaddexp(affine(affine(np.maximum(affine(affine(x, 2), 5), 0), 7), 4), 0)
    assert_agrees(answer(saved(EVERYTHING), X), affine(np.maximum(affine(x, 2), 0), 3))


def test_a_pretrained_stack_ends_at_its_last_activation(saved):
    assert_agrees(answer(saved(dbn(PLAIN[0], priors=None)), X), sigmoid(affine(NORMALIZED, 4)))


def test_the_defects_of_cntks_later_writer_are_accepted_and_mended(saved, tmp_path):
    path = saved(dbn(*PLAIN, start=b"DBN\0", priors=None))
    assert_agrees(answer(path, X), SCORES)
    convertor.convert(path, tmp_path / "out.dbn")
    assert (tmp_path / "out.dbn").read_bytes() == dbn(*PLAIN, priors=[1 / 3] * 3)


@pytest.mark.parametrize(
    "data",
    [
        dbn(*PLAIN),
        dbn(*PLAIN, mean=[0, 0], deviation=[1, 1]),
        dbn(*PLAIN, mean=np.tile(MEAN, 3), deviation=-np.tile(DEVIATION, 3)),
        dbn(PLAIN[0], priors=None),
        dbn(layer("rbmisalinearbernoulli", 6, 2), priors=None),
        EVERYTHING,
    ],
    ids=["plain", "unnormalized", "whole window", "stack", "linear stack", "everything"],
)
def test_a_rewrite_gives_the_same_bytes(data, saved):
    convertor.convert(path := saved(data), path)
    assert path.read_bytes() == data


@pytest.mark.parametrize("priors", [np.log(PRIORS), 100 * PRIORS, [np.nan, 0, 1]])
def test_priors_that_are_no_probabilities_give_no_likelihood(priors, saved):
    path, report = saved(dbn(*PLAIN, priors=priors)), convertor.Report()
    assert_agrees(answer(path, X), SCORES)
    with pytest.raises(convertor.ConvertorError, match="ScaledLogLikelihood"):
        answer(path, X, outputs="ScaledLogLikelihood", report=report)
    assert "not probabilities" in report.warnings[0]


REFUSED = {
    "does not divide 6 inputs": dbn(*PLAIN, mean=[0] * 4, deviation=[1] * 4),
    "not a vector of 2": dbn(*PLAIN, deviation=[1]),
    "not a finite number": dbn(*PLAIN, mean=[0, np.nan]),
    "not a vector of 3": dbn(*PLAIN, priors=[0.5, 0.5]),
    "layer 2 .*takes 5 inputs": dbn(PLAIN[0], layer("perceptron", 5, 3)),
    "type 'maxoutnetwork'": dbn(layer("maxoutnetwork", 6, 3)),
    "leaky root": dbn(layer("relunetwork", 6, 3, activation_block(4))),
    "further layers follow": dbn(layer("perceptron", 6, 4), PLAIN[1]),
    "0 layers": dbn(),
    "follow the end": dbn(*PLAIN) + b"more",
}


@pytest.mark.parametrize("message", REFUSED)
def test_refusals(message, saved):
    with pytest.raises(convertor.ConvertorError, match=message):
        convertor.load(saved(REFUSED[message]))


def test_every_truncation_is_refused(tmp_path):
    for length in range(len(EVERYTHING)):
        (path := tmp_path / str(length)).write_bytes(EVERYTHING[:length])
        with pytest.raises(convertor.ConvertorError):
            convertor.load(path, format="dbn")


@pytest.mark.filterwarnings("error")
def test_damage_gives_a_model_or_a_refusal(tmp_path):
    rng, refused = random.Random(1), 0
    for trial in range(400):
        damaged, place = bytearray(EVERYTHING), rng.randrange(len(EVERYTHING) - 4)
        patch = rng.choice([rng.randbytes(1), bytes(4), b"\xff" * 4, b"\xff\xff\xff\x7f"])
        damaged[place : place + len(patch)] = patch
        (path := tmp_path / str(trial)).write_bytes(damaged)
        try:
            convertor.convert(path, tmp_path / "out.dbn")
        except convertor.ConvertorError:
            refused += 1
    assert 100 < refused < 300
