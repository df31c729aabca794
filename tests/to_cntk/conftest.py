import pytest

from to_cntk.graphs import Onnx


@pytest.fixture
def g(tmp_path):
    return Onnx(tmp_path)
