"""--test-data: writes inputs and the source's answers in the layout of ONNX's own tests."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

from onnx import numpy_helper

from convertor.comparison.examples import examples
from convertor.conversion.evaluation import prediction_runner
from convertor.core.errors import ConvertorError, about, listing
from convertor.core.files import InputFiles
from convertor.core.options import Options
from convertor.core.report import Report
from convertor.core.staging import Stage
from convertor.data.options import DataOptions
from convertor.ir import Model

_SET, _FILE = re.compile(r"test_data_set_\d+"), re.compile(r"(input|output)_\d+\.pb")


def stage_test_data(
    stage: Stage, reference: Model, prepared: Model, options: Options, inputs: InputFiles, report: Report
) -> None:
    """The sets are put in place together with the model, and what is left of earlier ones is removed."""
    assert options.test_data is not None
    folder, count = Path(options.test_data), 0
    old = {file for each in folder.iterdir() if _SET.fullmatch(each.name) and each.is_dir() for file in each.iterdir()}
    for file in old:
        if _FILE.fullmatch(file.name):
            inputs.require_replaceable(file)
    with about("--test-data cannot run the source"):
        source = prediction_runner(reference.copy())
    with source, prediction_runner(prepared.copy()) as export:
        for count, example in enumerate(examples(source, export, options.data, DataOptions.of(options), report), 1):
            stage.make_folder(own := folder / f"test_data_set_{count - 1}")
            for kind, values in (("input", example.inputs), ("output", example.outputs)):
                for number, (name, value) in enumerate(values.items()):
                    old.discard(path := own / f"{kind}_{number}.pb")
                    with stage(path, is_companion=False) as staged:
                        staged.write(_serialized(name, value))
    for stale in sorted(file for file in old if _FILE.fullmatch(file.name)):
        stage.remove(stale)
        old.remove(stale)
    if kept := sorted({file.parent.name for file in old if int(file.parent.name.rpartition("_")[2]) >= count}):
        report.warn(f"{listing(kept)} in {folder} is no longer a set, but stays since it holds other files")
    report.note(f"the test data is in {folder}: {count} set{'s' * (count > 1)}")
    if report.lossy:
        report.note("the test data has the source's answers, so replaying it shows the loss")


def _serialized(name: str, value: Any) -> bytes:
    if value is None:
        raise ConvertorError(f"--test-data cannot store {name!r}, which has no value")
    kinds: dict[type, Any] = {list: numpy_helper.from_list, dict: numpy_helper.from_dict}
    return kinds.get(type(value), numpy_helper.from_array)(value, name).SerializeToString()
