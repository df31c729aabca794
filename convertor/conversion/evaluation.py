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
from convertor.ir import Array, Model
from convertor.passes.interface import name_interface
from convertor.passes.select import keep_prediction, select_outputs
from convertor.passes.upgrade import upgrade
from convertor.running.binding import bind
from convertor.running.cntk_runner import CntkRunner
from convertor.running.npz import Data, read_inputs
from convertor.running.onnx_runner import OnnxRunner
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
    runner = prediction_runner(*opened(model), outputs=outputs)
    return runner.outputs_for(bind(runner.inputs, inputs, named))


def opened(model: ModelOrPath, format: str | None = None, report: Report | None = None) -> tuple[Model, Path | None]:
    """A model that may be changed, and its file if it has one."""
    return (
        (model.copy(), None) if isinstance(model, Model) else (load(model, format=format, report=report), Path(model))
    )


def prediction_runner(model: Model, file: Path | None = None, *, outputs: str | Sequence[str] = ()) -> Runner:
    """A runner with the inputs and outputs of the export. The model, just as read from `file`, is changed."""
    check_structure(model)
    if outputs:
        select_outputs(model, outputs)
    if not model.graph.outputs and not model.graph.nodes:
        raise ConvertorError("it holds only weights, and no graph to run", "put them into a model with --weights")
    if outputs or model.dialect == "cntk":
        keep_prediction(model.graph, Report())
    if model.dialect == "onnx":
        return OnnxRunner(model, file if model.format == "onnx" and not outputs else None)
    upgrade(model)
    keep_prediction(model.graph, Report())  # The upgrade frees what lay behind stored statistics.
    name_interface(model)
    return CntkRunner(model)


def runner_for(model: Model) -> Runner:
    """A runner for a pass's own model, which must be upgraded. Its graph is not changed, but its values are typed.

    `runner.run(feeds_from(path, runner), values)` gives any values of the main graph.
    """
    return CntkRunner(model) if model.dialect == "cntk" else OnnxRunner(model)


def feeds_from(data: Data, runner: Runner) -> dict[str, Any]:
    """The runner's inputs, checked, from an .npz file or a mapping."""
    given = read_inputs(data, [slot.name for slot in runner.inputs])
    with about("the data" if isinstance(data, Mapping) else data):
        return bind(runner.inputs, *given)
