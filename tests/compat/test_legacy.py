"""The oldest v1 files have the shapes that CNTK showed, and keep their results."""

import numpy as np
import pytest

from plugins.cntk_v1.old_models import CASES, LEGACY, start
from support import recorded_runs


@pytest.mark.parametrize(("build", "version"), [case for case in CASES if case[0].__name__ != "criteria"])
def test_an_old_file_gives_the_recorded_answers(C, build, version, tmp_path):
    model, run = C.load_model(build(version).save(tmp_path)), recorded_runs(LEGACY / build.__name__)[0]
    outputs = [each for each in model.outputs if each.name in run.outputs]
    feeds = {each: run.inputs[each.name].reshape(-1, 1, *each.shape) for each in C.combine(outputs).arguments}
    results = model.forward(feeds, outputs)[1]
    assert outputs
    for output in outputs:
        np.testing.assert_allclose(np.ravel(results[output]), run.outputs[output.name].ravel(), rtol=1e-4, atol=1e-4)


def test_a_vector_and_its_weight_keep_their_unit_axes(C, tmp_path):
    file = start("criteria", 1)
    model = C.load_model(file.predicts(file.times("z", "W", file.input("x", 5))).save(tmp_path))
    assert (model.arguments[0].shape, model.parameters[0].shape) == ((5, 1, 1), (5, 1, 1, 3))
