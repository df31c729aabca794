import pytest


@pytest.fixture
def unfused(monkeypatch):
    """Makes every loop a Scan."""
    monkeypatch.setattr("convertor.translate.to_onnx.sequences.fuse_cells", lambda *_: None)


@pytest.fixture(params=["fused", "unfused"])
def fusion(request):
    if request.param == "unfused":
        request.getfixturevalue("unfused")
