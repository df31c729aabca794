"""--verify, for a reader that translates: compares its graph with what another program makes of the same file.

The rest of --verify starts from the reader's graph, and so cannot find a mistake in it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from time import monotonic
from typing import Any

from convertor.comparison.comparer import Comparer, Settings
from convertor.comparison.tolerances import UserTolerance
from convertor.conversion.comparisons import where_and_how
from convertor.conversion.evaluation import prediction_runner
from convertor.core.errors import ConvertorError
from convertor.core.files import map_file
from convertor.core.formats import Format, Source
from convertor.core.options import Options
from convertor.core.registry import imported, installed
from convertor.core.report import Report
from convertor.data.options import DataOptions
from convertor.dialects.table import dialect_of
from convertor.ir import Model
from convertor.running.file_runner import FileRunner
from convertor.running.runners import require_runtime

# The other program may loop for ever on a file. It gets so many seconds, and a multiple of our own time.
_LEAST_PATIENCE, _SLOWER = 60, 20


def check_reader(
    model: Model, format: Format, path: Path, weights: Path | None, options: Options, report: Report
) -> None:
    """Raise if the two differ, and warn if they cannot be compared. `model` is as the reader returned it."""
    title = format.source_runtime
    require_runtime(dialect_of(model))
    with prediction_runner(model.copy(), outputs=options.outputs) as ours:
        names = [spec.name for spec in ours.outputs]
        theirs = FileRunner(title, _load, path, ours, format.name, weights and weights.absolute(), names)
        settings = Settings(UserTolerance(options.rtol, options.atol), None, DataOptions.of(Options()))
        try:
            comparer = Comparer(ours, theirs, settings, Report())
            started = monotonic()
            trial, _ = comparer.first_run()
            theirs.patience = _LEAST_PATIENCE + _SLOWER * (monotonic() - started)
            theirs.outputs_for(trial.second)
        except ConvertorError as error:
            theirs.close()
            report.warn(f"the reader went unchecked: {'; '.join(filter(None, [error.message, error.hint]))}")
            return
        result = comparer.compare()
    if comparer.runtime_failure:
        report.warn(f"the reader went partly unchecked: {comparer.runtime_failure.message}")
        return
    if not result.agrees:
        raise ConvertorError(
            f"convertor and {title} read it differently{where_and_how(result)}",
            "either may be wrong; without --verify, the file is written",
        )
    if comparer.doubts:
        report.warn(f"the reader went partly unchecked: {comparer.doubts[0]}")
    else:
        report.note(f"{title} gives the same results for the source file")


def _load(path: Path, format: str, weights: Path | None, outputs: Sequence[str]) -> Callable[..., Any]:
    """This runs in the child process."""
    source = Source(path=path, data=map_file(path), report=Report(), map=map_file, weights=weights)
    return imported(installed().format_named(format).source_runner)(source, outputs)
