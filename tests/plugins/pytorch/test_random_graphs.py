"""Random graphs must compute as modules what they compute in NumPy. CONVERTOR_SEEDS=3000 tries more of them."""

import os

import numpy as np
import pytest

import convertor
from plugins.pytorch.modules import imported, needs_torch, run
from round_trips.random_graphs import random_case, with_unequal_lengths


@needs_torch
@pytest.mark.parametrize("seed", range(int(os.environ.get("CONVERTOR_SEEDS", "40"))))
def test_a_random_graph(seed, tmp_path):
    case = random_case(seed)
    is_ragged = bool(case.is_timed and seed % 2)
    case = with_unequal_lengths(case) if is_ragged else case
    report = convertor.save(case.model, tmp_path / "net.py", ragged=is_ragged)
    expected = convertor.evaluate(case.model, case.inputs)
    results = run(imported(tmp_path / "net.py").load(), *(case.inputs[port.name] for port in report.inputs))
    for port, result in zip(report.outputs, results, strict=True):
        np.testing.assert_allclose(result, expected[port.name], rtol=0, atol=2e-5 * case.scale, strict=True)
