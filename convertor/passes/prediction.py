"""Reduces a model to the graph that is exported or run: its prediction, or the nodes that the user names."""

from __future__ import annotations

from collections.abc import Sequence

from convertor.core.report import Report
from convertor.dialects.table import dialect_of
from convertor.ir import Model
from convertor.passes.interface import name_interface
from convertor.passes.select import keep_prediction, select_outputs
from convertor.passes.upgrade import upgrade


def extract_prediction(model: Model, report: Report, outputs: str | Sequence[str] = ()) -> None:
    """Afterwards the model is upgraded, has only the nodes that its outputs need, and has unique port names."""
    is_export = dialect_of(model).is_export
    if outputs:
        select_outputs(model, outputs)
    keep_prediction(model.graph, report)
    if not is_export:
        upgrade(model, report)
        # The upgrade replaces Mean and InvStdDev nodes by constants, so their inputs may be unused now.
        keep_prediction(model.graph, report)
        name_interface(model)
        if any(value.shape is None for value in model.graph.inputs):
            from convertor.dialects.cntk.placeholders import shape_placeholders

            shape_placeholders(model.graph)
