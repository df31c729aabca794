import sys

import pytest

from convertor.compat.modules import package


@pytest.fixture
def C(monkeypatch):
    """The package `cntk`, which other tests must not find."""
    for name, module in package().items():
        monkeypatch.setitem(sys.modules, name, module)
    return sys.modules["cntk"]


@pytest.fixture(params=["ONNX Runtime", "NumPy"])
def engine(request, monkeypatch):
    if request.param == "NumPy":
        monkeypatch.setitem(sys.modules, "onnxruntime", None)
    return request.param
