"""Writes a prepared model, and verifies the file."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from convertor.conversion.summary import describe_interface
from convertor.core.errors import about
from convertor.core.files import InputFiles, map_file, releasing_files
from convertor.core.formats import Format, Target
from convertor.core.options import Options
from convertor.core.registry import imported, installed
from convertor.core.report import Report
from convertor.core.staging import Stage, staged_files
from convertor.ir import Model

if TYPE_CHECKING:
    from convertor.conversion.verification import Verification


@dataclass(repr=False, eq=False)
class OutputFile:
    path: Path
    format: Format
    options: Options
    report: Report
    inputs: InputFiles

    def write(self, model: Model, reference: Model | None) -> None:
        """With a `reference`, the file is verified. If it replaces an input, that happens before the replacement."""
        with about(self.path):
            self.inputs.require_replaceable(self.path)
        self.report.target_format = self.format.name
        if not self.format.weights_only:
            self.report.inputs, self.report.outputs = describe_interface(model)
        old = installed().format_of_content(map_file(self.path)) if self.inputs.in_place else None
        with staged_files(self.path) as stage:
            pending = self._write_staged(stage, model, reference)
        if old and old.name != self.format.name:
            advice = f"; -t {old.name} keeps the format" if old.writer else ""
            self.report.warn(f"{self.path} was a {old.name} file, and is now a {self.format.name} file{advice}")
        if pending:
            pending.run(self.path, f"{self.path} was written, but")

    @releasing_files()
    def _write_staged(self, stage: Stage, model: Model, reference: Model | None) -> Verification | None:
        """Return the verification if it must still be run on the file in its final place."""
        verification = None
        if reference is not None:
            from convertor.conversion.verification import Verification

            verification = Verification(reference, model, self.format, self.options, self.report)
        with about(self.path):
            target = self._target(stage)
            imported(self.format.writer)(model, target)
            if verification:
                verification.check_staged(target.file)
        if not verification or not (self.inputs.in_place or self.options.data is not None):
            return verification
        stage.close()
        if not self.inputs.in_place:  # The last line of the data may be bad, and then nothing must be written.
            verification.compare(Path(target.file.name))
            return verification
        verification.run(Path(target.file.name), f"{self.path} was left as it was, since the result")
        return None

    def _target(self, stage: Stage) -> Target:
        def companion(name: str) -> BinaryIO:
            self.inputs.require_replaceable(self.path.with_name(name))
            return stage(self.path.with_name(name))

        return Target(
            path=self.path,
            file=stage(self.path),
            report=self.report,
            companion=companion,
            external_data=getattr(self.options.target_options, "external_data", self.options.external_data),
            options=self.options.target_options,
        )
