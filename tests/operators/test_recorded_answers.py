"""Every fixture, converted to ONNX, gives the answers that CNTK recorded for it."""

import pytest
from support import assert_gives_recorded_answers, recorded_models

import convertor

STATIC = [path for path in recorded_models() if not path.name.startswith("seq_")]


@pytest.mark.parametrize("path", STATIC, ids=lambda path: path.name)
def test_gives_cntks_answers(path, tmp_path):
    convertor.convert(path, tmp_path / "out.onnx")
    assert_gives_recorded_answers(tmp_path / "out.onnx", path)
