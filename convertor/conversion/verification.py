"""--verify: compares the written file with its source."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

from convertor.comparison.closest_output import with_closest_outputs
from convertor.comparison.comparer import Comparer, Settings
from convertor.comparison.tolerances import UserTolerance
from convertor.conversion.comparisons import (
    compare_weights,
    holds_only_weights,
    where_and_how,
    with_outputs_of,
    with_runtime_blamed,
)
from convertor.conversion.evaluation import in_runtime, prediction_runner
from convertor.conversion.reading import load, read_model
from convertor.core.errors import ConvertorError, about, listing
from convertor.core.findings import Comparison
from convertor.core.formats import Format
from convertor.core.options import Options, check_tolerances
from convertor.core.report import Report
from convertor.data.options import DataOptions
from convertor.dialects.table import DIALECTS, ONNX
from convertor.ir import Model
from convertor.passes.axis_order import with_axis_order_of
from convertor.running.chosen_runtime import RuntimeRunner
from convertor.running.file_runner import FileRunner
from convertor.running.isolation import start_children
from convertor.running.runner import Runner
from convertor.running.runners import require_runtime

# Two runtimes may round a number to neighbouring levels, and later layers pass that on.
_QUANTIZED_RTOL = 0.1


def check_verifiable(format: Format, options: Options) -> None:
    """Raise the errors that can be found before the source is read."""
    check_tolerances(options.rtol, options.atol)
    if format.reader is None and format.runner is None:
        raise ConvertorError(f"--verify must read the result back, and the format {format.name} can only be written")
    if format.dialect and format.runner is None:
        require_runtime(DIALECTS[format.dialect])
        if DIALECTS[format.dialect] is ONNX:  # One process for the outputs, and one for the inner values.
            start_children(2, "onnxruntime")


class Verification:
    """One run of --verify. It is made before the file is written, so that a source that cannot be run leaves no file.

    `reference` is the source with only the interface options applied, and `prepared` is what the writer gets.
    """

    def __init__(self, reference: Model, prepared: Model, format: Format, options: Options, report: Report) -> None:
        self._reference, self._prepared = with_axis_order_of(prepared, reference), prepared.copy()
        self._format, self._options, self._report = format, options, report
        self._settings = Settings(UserTolerance(options.rtol, options.atol), options.data, DataOptions.of(options))
        self._runner: Runner | None = None
        self._result: Comparison | None = None
        self._cannot_verify: ConvertorError | None = None
        if (format.dialect or format.runner) and not holds_only_weights(reference):
            self._source_runner()

    def _source_runner(self) -> Runner:
        if self._runner is None:
            with about("--verify cannot run the source"):
                require_runtime(DIALECTS[self._reference.dialect])
                self._runner = prediction_runner(self._reference.copy())
        return self._runner

    def check_staged(self, file: BinaryIO) -> None:
        """A format that takes any dialect may hold a graph, weights, or both. Only the written file shows which."""
        if self._format.dialect or self._format.runner:
            return
        file.flush()
        try:  # Not mapped, since Windows could not rename it then.
            staged = read_model(
                Path(file.name), self._format.name, Report(), lambda path: memoryview(path.read_bytes())
            )
        except (ConvertorError, OSError):  # Its companion files may not be complete yet.
            return
        if any(value.tensor is None for value in staged.graph.parameters):
            raise ConvertorError(f"--verify cannot check the format {self._format.name}, which holds no weights")
        if not holds_only_weights(staged):
            self._source_runner()
        elif self._options.data is not None:
            raise ConvertorError(f"--data does not apply to the format {self._format.name}, which holds no graph")

    def compare(self, path: Path) -> Comparison:
        """Compare the file with the source, and remember the result. This does not raise if they differ."""
        if self._result is None:
            self._result = self._report.comparison = self._compare(path)
        return self._result

    def run(self, path: Path, lead: str) -> None:
        """Raise unless the file is verified. `lead` opens the message, and says what became of the file."""
        with about(f"{lead} could not be verified"):
            result = self.compare(path)
            if self._cannot_verify:
                raise self._cannot_verify
        if not result.agrees:
            raise ConvertorError(f"{lead} differs from its source{where_and_how(result)}")

    def _compare(self, path: Path) -> Comparison:
        runner: Runner
        if self._format.runner:
            title = f"the runner of the format {self._format.name}"
            runner = FileRunner(title, self._format.runner, path, prediction_runner(self._prepared.copy()))
        elif holds_only_weights(written := load(path, format=self._format.name)):
            # Passes change weights on purpose, and with no graph to run only the writer is left to check.
            changed = self._report.lossy or self._options.passes
            return compare_weights(self._prepared if changed else self._reference, written, self._settings.tolerance)
        else:
            runner = self._runner_for(written, path)
        with in_runtime(runner, self._options.runtime, self._report) as runner:
            comparer = Comparer(self._source_runner(), runner, self._settings, self._report)
            result, self._cannot_verify = comparer.compare(), comparer.runtime_failure
            if not result.agrees:
                return with_runtime_blamed(result, [self._source_runner(), runner], self._settings, self._report)
            if fault := self._fault_of_runtime(runner):
                return replace(result, agrees=False, reason=fault)
        if lost := [repr(spec.name) for spec in comparer.pair.outputs.only_first]:
            return replace(result, agrees=False, reason=f"it lacks the output {listing(lost)}")
        if comparer.doubts and not comparer.proves_something:
            self._cannot_verify = ConvertorError(comparer.doubts[0])
            return replace(result, agrees=False, reason=comparer.doubts[0])
        for doubt in comparer.doubts:
            self._report.warn(f"--verify is inconclusive: {doubt}")
        return result

    def _fault_of_runtime(self, runner: Runner) -> str:
        """After a lossy step the source allows any difference, so the chosen runtime is held to ONNX Runtime."""
        if not (self._report.lossy and isinstance(runner, RuntimeRunner)):
            return ""
        tolerance = UserTolerance(_QUANTIZED_RTOL if self._options.quantize else None, None)
        result = Comparer(runner.usual, runner, replace(self._settings, tolerance=tolerance), Report()).compare()
        return "" if result.agrees else f"{runner.runtime} disagrees with {runner.usual.runtime}{where_and_how(result)}"

    def _runner_for(self, written: Model, path: Path) -> Runner:
        source, runner = self._source_runner(), prediction_runner(written.copy(), path)
        if self._format.drops_softmax:
            return with_closest_outputs(source, written, self._settings, self._report, softmax=True) or runner
        return runner if len(runner.outputs) == len(source.outputs) else with_outputs_of(source, runner, written, path)
