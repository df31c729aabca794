"""Opens a model and makes a runner for its prediction."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from convertor.conversion.reading import load
from convertor.conversion.validation import check_structure
from convertor.core.errors import ConvertorError
from convertor.core.report import Report
from convertor.dialects.table import dialect_of
from convertor.ir import Model
from convertor.passes.prediction import extract_prediction
from convertor.running.runner import Runner

ModelOrPath = Model | str | os.PathLike[str]


def opened(model: ModelOrPath, format: str | None = None, report: Report | None = None) -> tuple[Model, Path | None]:
    """A model that may be changed, and its file if it has one."""
    if isinstance(model, Model):
        return model.copy(), None
    return load(model, format=format, report=report), Path(model)


def prediction_runner(model: Model, file: Path | None = None, *, outputs: str | Sequence[str] = ()) -> Runner:
    """A runner with the inputs and outputs of the export. The model, just as read from `file`, is changed."""
    check_structure(model)
    if not (outputs or model.graph.outputs or model.graph.nodes):
        raise ConvertorError("it holds only weights, and no graph to run", "put them into a model with --weights")
    dialect = dialect_of(model)
    if outputs or not dialect.is_export:
        extract_prediction(model, Report(), outputs)
    elif model.format == dialect.name:  # The runtime can load the file itself.
        return dialect.runner(model, file)
    return dialect.runner(model)
