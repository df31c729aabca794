"""Types a model of either dialect."""

from __future__ import annotations

from convertor.dialects.cntk import inference as cntk
from convertor.ir import Model


def infer_types(model: Model) -> None:
    """Give every value the type that can be worked out for it. A `cntk` model must be upgraded."""
    if model.dialect == "cntk":
        cntk.infer_types(model.graph)
    else:
        from convertor.dialects.onnx import inference as onnx

        onnx.infer_types(model)
