import sys

import onnx
import onnxruntime

import convertor
from support import CNTK


def warnings_for(opset, folder):
    return convertor.convert(CNTK / "mlp.model", folder / "out.onnx", opset=opset).warnings


def test_an_opset_that_the_installed_runtime_cannot_load_is_a_warning(tmp_path, monkeypatch):
    load = onnxruntime.InferenceSession

    def load_up_to_20(content, *arguments, **keywords):
        if onnx.load_from_string(content).opset_import[0].version > 20:
            raise RuntimeError("Opset 21 is under development")
        return load(content, *arguments, **keywords)

    monkeypatch.setattr(onnxruntime, "InferenceSession", load_up_to_20)
    assert warnings_for(20, tmp_path) == []
    (warning,) = warnings_for(22, tmp_path)
    assert warning.endswith("cannot load opset 22; upgrade it, or use --opset 20")


def test_without_onnx_runtime_there_is_nothing_to_warn_of(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert warnings_for(22, tmp_path) == []
