"""Opens a model and makes a runner for its prediction."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from convertor.conversion.plan import prepare_to_run
from convertor.conversion.reading import load
from convertor.conversion.temporary_onnx import temporary_onnx
from convertor.conversion.validation import check_structure
from convertor.core.errors import ConvertorError
from convertor.core.options import Options
from convertor.core.report import Report
from convertor.dialects.table import ONNX, dialect_of
from convertor.ir import Model
from convertor.running.chosen_runtime import RuntimeRunner, other_runtime
from convertor.running.runner import Runner
from convertor.running.runners import runner_of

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
    changed = prepare_to_run(model, Options(outputs=outputs), Report())
    return runner_of(model, file if not changed and model.format == model.dialect else None)


@contextmanager
def in_runtime(runner: Runner, name: str | None, report: Report) -> Iterator[Runner]:
    """The runner for `--runtime name`, which is closed at the end."""
    if name is not None and dialect_of(runner.model) is not ONNX:
        raise ConvertorError("--runtime applies only to an ONNX model", f"make one: convertor IN OUT --runtime {name}")
    with ExitStack() as stack:
        if runtime := other_runtime(name, report):
            # A model has no file if it is in memory, or was cut by --outputs.
            file = runner.file or stack.enter_context(temporary_onnx(runner.model))
            runner = RuntimeRunner(runtime, file, runner)
        yield stack.enter_context(runner)
