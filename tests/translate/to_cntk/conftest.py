import pytest

from translate.to_cntk.graphs import Onnx


@pytest.fixture
def g(tmp_path):
    return Onnx(tmp_path)
