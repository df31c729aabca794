"""Runs a model of either dialect, on arrays that are named and laid out as in the ONNX export."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from convertor.conversion.reading import load
from convertor.conversion.validation import check_structure
from convertor.core.errors import ConvertorError, about
from convertor.core.report import Report
from convertor.dialects.table import dialect_of
from convertor.ir import Array, Model
from convertor.passes.prediction import extract_prediction
from convertor.running.binding import bind
from convertor.running.npz import Data, read_inputs
from convertor.running.runner import Runner

ModelOrPath = Model | str | os.PathLike[str]


def evaluate(model: ModelOrPath, /, *inputs: Any, outputs: str | Sequence[str] = (), **named: Any) -> dict[str, Array]:
    """Run a model, or the model in a file, and return its outputs by name.

    Give the inputs by position, by keyword, or as one mapping. They are laid out as in the ONNX export: sequences are
    `[batch, time, ...]`, and `X_lengths` gives the lengths of those in `X` if they are padded. `outputs` names other
    nodes to return in place of the prediction.
    """
    mapping = inputs[0] if len(inputs) == 1 else None
    if isinstance(mapping, Mapping):
        if twice := mapping.keys() & named.keys():
            raise ConvertorError(f"input {min(twice)!r} is given twice")
        inputs, named = (), {**mapping, **named}
    with prediction_runner(*opened(model), outputs=outputs) as runner:
        return runner.outputs_for(bind(runner.inputs, inputs, named))


def opened(model: ModelOrPath, format: str | None = None, report: Report | None = None) -> tuple[Model, Path | None]:
    """A model that may be changed, and its file if it has one."""
    return (
        (model.copy(), None) if isinstance(model, Model) else (load(model, format=format, report=report), Path(model))
    )


def prediction_runner(model: Model, file: Path | None = None, *, outputs: str | Sequence[str] = ()) -> Runner:
    """A runner with the inputs and outputs of the export. The model, just as read from `file`, is changed."""
    check_structure(model)
    if not (outputs or model.graph.outputs or model.graph.nodes):
        raise ConvertorError("it holds only weights, and no graph to run", "put them into a model with --weights")
    dialect = dialect_of(model)
    if outputs or not dialect.is_export:
        extract_prediction(model, Report(), outputs)
    elif model.format == dialect.name:  # The runtime can load the very file.
        return dialect.runner(model, file)
    return dialect.runner(model)


def runner_for(model: Model) -> Runner:
    """A runner for a pass's own model, which must be upgraded. Its graph is not changed, but its values are typed.

    `runner.run(feeds_from(path, runner), values)` gives any values of the main graph.
    """
    return dialect_of(model).runner(model)


def feeds_from(data: Data, runner: Runner) -> dict[str, Any]:
    """The runner's inputs, checked, from an .npz file or a mapping."""
    given = read_inputs(data, [slot.name for slot in runner.inputs])
    with about("the data" if isinstance(data, Mapping) else data):
        return bind(runner.inputs, *given)
