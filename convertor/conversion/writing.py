"""Writes a prepared model, and verifies the file."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, BinaryIO

from convertor.conversion.summary import describe_interface
from convertor.core.errors import ConvertorError, about
from convertor.core.files import InputFiles, map_file, staged_files
from convertor.core.formats import Format, Target
from convertor.core.options import Options
from convertor.core.registry import imported
from convertor.core.report import Report
from convertor.ir import Model

if TYPE_CHECKING:
    from convertor.conversion.verification import Verification


@dataclass
class Output:
    path: Path
    format: Format
    options: Options
    report: Report
    inputs: InputFiles

    def write(self, model: Model, reference: Model | None) -> None:
        self.report.target_format = self.format.name
        if not self.format.weights_only:
            self.report.inputs, self.report.outputs = describe_interface(model)
        if reference is None:
            self._write_to(self.path, model, None)
            return
        from convertor.conversion.verification import Verification

        verification = Verification(reference, model, self.format, self.options, self.report)
        if self.path not in self.inputs:
            self._write_to(self.path, model, verification)
            verification.run(self.path, f"{self.path} was written, but")
            return
        # The source may be the only copy, so the result is tried under its real name in a folder of its own first.
        with (
            staged_files(self.path) as stage,
            TemporaryDirectory(".tmp", ".convertor-", self.path.parent, True) as folder,
        ):
            trial = Path(folder, self.path.name)
            self._write_to(trial, model, verification)
            verification.run(trial, f"{self.path} was left as it was, since the result")
            for each in sorted(Path(folder).iterdir(), key=lambda each: each != trial):
                stage(self.path.with_name(each.name)).write(map_file(each))

    def _write_to(self, path: Path, model: Model, verification: Verification | None) -> None:
        def companion(name: str) -> BinaryIO:
            if path.with_name(name) in self.inputs and path not in self.inputs:
                raise ConvertorError(f"it would overwrite {name}, which the source needs", "choose another name")
            return stage(path.with_name(name))

        with staged_files(path) as stage, about(self.path):
            target = Target(
                path=path,
                file=stage(path),
                report=self.report,
                companion=companion,
                external_data=getattr(self.options.target_options, "external_data", self.options.external_data),
                options=self.options.target_options,
            )
            imported(self.format.writer)(model, target)
            if verification:
                verification.check_staged(target.file)
