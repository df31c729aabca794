"""Hands a model in memory to a library that takes only ONNX files."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from convertor.core.errors import ConvertorError
from convertor.core.formats import Target
from convertor.core.options import Options
from convertor.core.registry import imported, installed
from convertor.core.report import Report
from convertor.core.settings import format_settings
from convertor.ir import Model


@contextmanager
def temporary_onnx(model: Model) -> Iterator[Path]:
    """A file that holds the model as it is, in a folder of its own."""
    format = installed().format_named("onnx")
    with ExitStack() as cleanup:
        try:
            path = Path(cleanup.enter_context(TemporaryDirectory(prefix="convertor-")), "model.onnx")
            with ExitStack() as files:
                target = Target(
                    path=path,
                    file=files.enter_context(path.open("wb")),
                    report=Report(),
                    companion=lambda name: files.enter_context(path.with_name(name).open("wb")),
                    options=format_settings(format, None, Options()),
                )
                imported(format.writer)(model, target)
        except OSError as error:
            hint = "set TMPDIR to a folder with enough room"
            raise ConvertorError(f"cannot write a temporary copy of the model: {error.strerror}", hint) from error
        yield path
