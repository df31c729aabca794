"""--verify: holds the file just written to its source."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

from convertor.comparison.closest_output import with_heads_of
from convertor.comparison.comparer import Comparer
from convertor.comparison.tolerances import Tolerance
from convertor.conversion.comparing import compare_weights, holds_only_weights, whereabouts, with_outputs_of
from convertor.conversion.evaluation import prediction_runner
from convertor.conversion.reading import load, read_model
from convertor.core.errors import ConvertorError, about, listing
from convertor.core.files import map_file
from convertor.core.formats import Format
from convertor.core.options import Options
from convertor.core.report import Comparison, Report
from convertor.ir import Model
from convertor.running.onnx_runner import OnnxRunner
from convertor.running.runner import Runner


def check_verifiable(format: Format, options: Options) -> None:
    """Refuse what can be refused before the source is even read."""
    Tolerance(options.rtol, options.atol)
    if format.reader is None:
        raise ConvertorError(f"--verify must read the result back, and the format {format.name} can only be written")
    if format.dialect == "onnx":
        OnnxRunner.require_runtime()


class Verification:
    """It is made before the file is written, so that a source or data that cannot be run leaves nothing behind."""

    def __init__(self, reference: Model, prepared: Model, format: Format, options: Options, report: Report) -> None:
        self._reference, self._prepared = reference, prepared.copy()
        self._format, self._options, self._report = format, options, report
        self._tolerance = Tolerance(options.rtol, options.atol)
        self._runner: Runner | None = None
        if format.dialect and not holds_only_weights(reference):
            self._get_ready()

    def _get_ready(self) -> Runner:
        if self._runner:
            return self._runner
        with about("--verify cannot run the source"):
            if self._reference.dialect == "onnx":
                OnnxRunner.require_runtime()
            self._runner = prediction_runner(self._reference.copy())
        if self._options.data is not None:
            comparer = Comparer(self._runner, prediction_runner(self._prepared.copy()), self._tolerance, Report())
            next(comparer.trials(self._options.data))
        return self._runner

    def check_staged(self, file: BinaryIO) -> None:
        """A format that takes any dialect may hold a graph, weights, or both. Only its file tells."""
        if self._format.dialect:
            return
        file.flush()
        try:  # Not mapped, since Windows could not rename it then.
            staged = read_model(
                Path(file.name), self._format.name, Report(), lambda path: memoryview(bytes(map_file(path)))
            )
        except ConvertorError:  # It may need its companion files, which are not in place yet.
            return
        if any(value.tensor is None for value in staged.graph.parameters):
            raise ConvertorError(f"--verify cannot check the format {self._format.name}, which holds no weights")
        if not holds_only_weights(staged):
            self._get_ready()
        elif self._options.data is not None:
            raise ConvertorError(f"--data does not apply to the format {self._format.name}, which holds no graph")

    def run(self, path: Path, lead: str) -> None:
        """`lead` opens a refusal, and says what became of the file."""
        with about(f"{lead} could not be verified"):
            result = self._report.comparison = self._compare(path)
        if not result.agrees:
            raise ConvertorError(f"{lead} differs from its source{whereabouts(result)}")

    def _compare(self, path: Path) -> Comparison:
        written = load(path, format=self._format.name)
        if holds_only_weights(written):
            # Passes change weights on purpose, and with no graph to run only the writer is left to check.
            changed = self._report.lossy or self._options.passes
            return compare_weights(self._prepared if changed else self._reference, written, self._tolerance)
        reference, runner = self._get_ready(), prediction_runner(written.copy(), path)
        labels = {value.label for value in written.graph.values()}
        keeps_names = self._format.literal or all(
            each.label in labels for each in self._prepared.graph.values() if each.name
        )
        data = self._options.data
        if not keeps_names and (headed := with_heads_of(reference, written, data, self._report, softmax=True)):
            runner = headed
        elif len(runner.outputs) != len(reference.outputs):
            runner = with_outputs_of(reference, runner, written, path)
        comparer = Comparer(reference, runner, self._tolerance, self._report)
        result = comparer.compare(data)
        if result.agrees and (lost := [repr(slot.name) for slot in comparer.outputs.only_first]):
            return replace(result, agrees=False, reason=f"it lacks the output {listing(lost)}")
        return result
