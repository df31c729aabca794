"""Every fixture, converted to ONNX, gives the answers that CNTK recorded for it."""

import pytest

import convertor
from support import TOLERANCE, assert_agrees, assert_gives_recorded_answers, recorded_models, recorded_runs, run_onnx

STATIC = [path for path in recorded_models() if not path.name.startswith(("seq_", "float64"))]


@pytest.mark.parametrize("path", STATIC, ids=lambda path: path.name)
def test_gives_cntks_answers(path, tmp_path):
    report = convertor.convert(path, tmp_path / "out.onnx")
    assert not report.warnings
    assert_gives_recorded_answers(tmp_path / "out.onnx", path)


@pytest.mark.parametrize("path", recorded_models("float64*"), ids=lambda path: path.name)
def test_float64_is_kept_except_where_a_warning_says(path, tmp_path):
    (warning,) = convertor.convert(path, tmp_path / "out.onnx").warnings
    assert "no float64 kernel" in warning
    for run in recorded_runs(path):
        for name, result in run_onnx(tmp_path / "out.onnx", run.inputs).items():
            assert result.dtype == "float64"
            precision = "float32" if path.stem == "float64_rare" or name == "sinh" else "float64"
            assert_agrees(result, run.outputs[name], tolerance=TOLERANCE[precision], name=name)
