"""Each line of fixtures/compat/expressions.txt gives what it gave in CNTK 2.7, or fails as it did."""

import builtins
import json
import runpy
from functools import cache

import numpy as np
import pytest

from support import FIXTURES

pytest.importorskip("scipy")
ANSWERS = json.loads((FIXTURES / "compat" / "answers.json").read_text())


def assert_same(got, expected):
    if isinstance(expected, dict) and "numbers" in expected:
        assert got["type"] == expected["type"]
        np.testing.assert_allclose(got["numbers"], expected["numbers"], rtol=1e-4, atol=1e-5)
    elif isinstance(expected, dict):
        assert got.keys() == expected.keys()
        assert_same([got[key] for key in expected], list(expected.values()))
    elif isinstance(expected, list):
        assert isinstance(got, list)
        for pair in zip(got, expected, strict=True):
            assert_same(*pair)
    else:
        assert got == (pytest.approx(expected, rel=1e-5) if isinstance(expected, float) else expected)


@cache
def names_for(engine):
    """Each engine has its own models, since they stay prepared."""
    return runpy.run_path(str(FIXTURES / "compat" / "setting.py"))


@pytest.fixture
def setting(C, engine, monkeypatch):
    monkeypatch.chdir(FIXTURES / "data")
    return names_for(engine)


def test_every_expression_has_been_recorded(setting):
    assert setting["expressions"]() == list(ANSWERS)


@pytest.mark.parametrize("expression", ANSWERS, ids=[f"{n}-{line[:40]}" for n, line in enumerate(ANSWERS)])
def test_an_expression_gives_cntks_answer(expression, setting):
    expected = ANSWERS[expression]
    if "listed" in expression:
        pytest.importorskip("PIL")
    if isinstance(expected, dict) and "error" in expected:
        with pytest.raises(getattr(builtins, expected["error"])):
            setting["answer"](expression)
    else:
        assert_same(setting["answer"](expression), expected)
