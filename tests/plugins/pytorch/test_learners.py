"""Learning rate multipliers, losses, and the translation of CNTK's learners that docs/pytorch.md gives."""

import math

import numpy as np
import pytest

import convertor
from plugins.pytorch.modules import TRAINING, imported, needs_torch, written

pytestmark = needs_torch
TAGGER = TRAINING / "tagger.model"
N = 12  # The steps in a minibatch.


def with_unit_gain(momentum, **more):
    return "SGD", {"lr": 0.02 * (1 - momentum), "momentum": momentum, **more}


BETAS = 0.9, math.exp(-N / 500)
LEARNERS = {
    "for a sample": ("SGD", {"lr": 0.02}),
    "for a minibatch": ("SGD", {"lr": 0.3 / N}),
    "for 32 samples": ("SGD", {"lr": 0.3 / 32}),
    "unit gain": with_unit_gain(0.9),
    "no unit gain": ("SGD", {"lr": 0.02, "momentum": 0.9}),
    "time constant": with_unit_gain(math.exp(-N / 40)),
    "momentum for 32 samples": with_unit_gain(0.5 ** (N / 32)),
    "nesterov": with_unit_gain(0.9, nesterov=True),
    "l2": ("SGD", {"lr": 0.02, "weight_decay": 0.1 * N}),
    "clipping": ("SGD", {"lr": 0.02}),
    "adam": ("Adam", {"lr": 0.02, "betas": BETAS}),
    "adam for a minibatch": ("Adam", {"lr": 0.02 / N, "betas": BETAS}),
    "adam on the mean": ("Adam", {"lr": 0.02, "betas": (0.9, 0.99)}),
}


@pytest.mark.parametrize("name", LEARNERS)
def test_the_translated_learner_gives_cntks_parameters(name, tmp_path):
    import torch

    recorded, module = np.load(TRAINING / "learners.npz"), imported(written(TAGGER, tmp_path))
    model, (kind, settings) = module.load(), LEARNERS[name]
    optimizer = getattr(torch.optim, kind)(model.parameters(), **settings)
    minibatches = zip(torch.tensor(recorded["words"]), torch.tensor(recorded["tags"]).long(), strict=True)
    for step, (words, tags) in enumerate(minibatches, 1):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(words).flatten(0, 1), tags.flatten(), reduction="sum").backward()
        if name == "clipping":
            torch.nn.utils.clip_grad_value_(model.parameters(), 0.01 * N)
        if kind == "Adam":  # CNTK adds its epsilon before the bias correction.
            epsilon = 1e-8 * (N if name == "adam on the mean" else 1)
            optimizer.param_groups[0]["eps"] = epsilon / math.sqrt(1 - settings["betas"][1] ** step)
        optimizer.step()
    module.save(model, tmp_path / "tuned.safetensors")
    convertor.convert(TAGGER, tmp_path / "new.cntkmodel", weights=tmp_path / "tuned.safetensors")
    found = {value.uid: value.tensor.numpy() for value in convertor.load(tmp_path / "new.cntkmodel").graph.parameters}
    trained = [found[uid].ravel() for uid in sorted(found) if uid.startswith("Parameter")]
    np.testing.assert_allclose(np.concatenate(trained), recorded[name], atol=2e-5)


@pytest.mark.parametrize("source", [TAGGER, TRAINING / "cells.model"])
def test_each_parameter_moves_by_its_multiplier(source, tmp_path):
    import torch

    original, recorded = convertor.load(source), np.load(source.with_suffix(".npz"))
    trained = [value for value in original.graph.parameters if value.uid in recorded]
    for index, value in enumerate(trained):
        value.metadata["cntk.learning_rate"] = str([2, 0.1, 1][index % 3])
    module = imported(written(original, tmp_path))
    model = module.load()
    (model(torch.tensor(recorded["inputs"])) * torch.tensor(recorded["weight"])).sum().backward()
    torch.optim.SGD(module.parameter_groups(model, float(recorded["rate"]))).step()
    module.save(model, tmp_path / "tuned.safetensors")
    convertor.convert(source, tmp_path / "new.cntkmodel", weights=tmp_path / "tuned.safetensors")
    found = {value.uid: value.tensor.numpy() for value in convertor.load(tmp_path / "new.cntkmodel").graph.parameters}
    for value in trained:
        before = value.tensor.numpy()
        step = float(value.metadata["cntk.learning_rate"]) * (recorded[value.uid].reshape(before.shape) - before)
        np.testing.assert_allclose(found[value.uid], before + step, atol=4e-5, err_msg=value.uid)
