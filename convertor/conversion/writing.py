"""Writes a prepared model, and verifies the file."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from convertor.conversion.reading import format_of_file, load
from convertor.conversion.summary import describe_interface
from convertor.core.errors import ConvertorError, about
from convertor.core.files import InputFiles, map_file, releasing_files
from convertor.core.formats import Format, Target
from convertor.core.options import Options
from convertor.core.overwriting import OverwriteGuard
from convertor.core.registry import imported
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
    source: Path | None = None
    named: bool = True

    def write(self, model: Model, reference: Model | None) -> None:
        """`reference` serves --verify and --test-data. A file that replaces an input is verified before it does."""
        with about(self.path):
            self.inputs.require_replaceable(self.path)
        self.report.target_format = self.format.name
        if not self.format.weights_only:
            self.report.inputs, self.report.outputs = describe_interface(model)
        with staged_files(self.path, guard=self._guard()) as stage:
            pending = self._write_staged(stage, model, reference)
        if pending:
            pending.run(self.path, f"{self.path} was written, but")

    def _guard(self) -> OverwriteGuard:
        """A model that the user named is replaced, as `cp` would. So are the files of one converted in place."""
        main, in_place = Path(os.path.realpath(self.path)), self.inputs.in_place

        def expendable(old: Path) -> bool:
            return self.inputs.is_rewritten(old) or (old == main and self.named and _holds_model(old))

        return OverwriteGuard(
            force=self.options.force,
            named=self.named,
            source=self.source,
            expendable=expendable,
            # What is rewritten in place may hold the user's edits, and stays the user's.
            needs_record=lambda new: not in_place and not _is_model_format(format_of_file(new)),
        )

    @releasing_files()
    def _write_staged(self, stage: Stage, model: Model, reference: Model | None) -> Verification | None:
        """Return the verification if it must still be run on the file in its final place."""
        verification = None
        if reference is not None and self.options.verify:
            from convertor.conversion.verification import Verification

            verification = Verification(reference, model, self.format, self.options, self.report)
        if self.options.test_data is not None:  # The model may be written into it too.
            self._make_folder(stage, Path(self.options.test_data))
        with about(self.path):
            target = self._target(stage)
            imported(self.format.writer)(model, target)
            if verification:
                verification.check_staged(target.file)
        if reference is not None and self.options.test_data is not None:
            from convertor.conversion.replay_folder import stage_test_data

            stage_test_data(stage, reference, model, self.options, self.inputs, self.report)
        if not verification or not (self.inputs.in_place or self.options.data is not None):
            return verification
        stage.close()
        if not self.inputs.in_place:  # The last line of the data may be bad, and then nothing must be written.
            verification.compare(Path(target.file.name))
            return verification
        verification.run(Path(target.file.name), f"{self.path} was left as it was, since the result")
        return None

    def _make_folder(self, stage: Stage, folder: Path) -> None:
        if os.path.realpath(folder) == os.path.realpath(self.path):
            raise ConvertorError(f"--test-data needs a folder, but {folder} is the model", "choose another name")
        stage.make_folder(folder)

    def _target(self, stage: Stage) -> Target:
        def companion(name: str) -> BinaryIO:
            self.inputs.require_replaceable(self.path.with_name(name))
            return stage(self.path.with_name(name))

        return Target(
            path=self.path,
            file=stage(self.path),
            report=self.report,
            companion=companion,
            options=self.options.target_options,
        )


def _is_model_format(format: Format | None) -> bool:
    return bool(format and format.reader and not (format.weights_only or format.graph_only or format.weights_format))


@releasing_files()
def _holds_model(path: Path) -> bool:
    format = format_of_file(path)
    if format is None:
        from convertor.core.diagnosis import stands_for_model

        return stands_for_model(path, map_file(path))
    if not _is_model_format(format) or format.has_ending_of(path):
        return _is_model_format(format)
    try:  # Other files start as models do: a trainer's state, or a tensor of test data.
        load(path)
    except ConvertorError:
        return False
    return True
