"""`convertor.compare`: tells whether two models compute the same."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from convertor.comparison.closest_output import with_closest_outputs
from convertor.comparison.comparer import Comparer, Settings
from convertor.comparison.parameters import stored_differences
from convertor.comparison.stateful import results_of
from convertor.comparison.tolerances import UserTolerance
from convertor.conversion.configs import reading
from convertor.conversion.configs.jobs import required_data
from convertor.conversion.evaluation import ModelOrPath, in_runtime, opened, prediction_runner
from convertor.core.errors import ConvertorError, about, listing
from convertor.core.files import StrPath, releasing_files
from convertor.core.findings import Comparison
from convertor.core.report import Report
from convertor.data.images import takes_images
from convertor.data.options import Data, DataOptions
from convertor.dialects.table import ONNX, dialect_of
from convertor.ir import Model
from convertor.passes.upgrade import upgrade
from convertor.running.chosen_runtime import RuntimeRunner
from convertor.running.runner import Runner
from convertor.running.runners import require_runtime


@releasing_files()
def compare(
    first: ModelOrPath,
    second: ModelOrPath,
    /,
    *,
    data: Data | None = None,
    outputs: str | Sequence[str] = (),
    rtol: float | None = None,
    atol: float | None = None,
    runtime: str | None = None,
    report: Report | None = None,
    streams: Mapping[str, str] | None = None,
    labels: StrPath | None = None,
    label_names: StrPath | Sequence[str] | None = None,
    mean: Any = None,
    crop: float | None = None,
    reader: Mapping[str, Any] | str | None = None,
    config: StrPath | None = None,
    set: reading.Settings = (),
) -> Comparison:
    """Run two models, or the models in two files, on the same inputs. The result is true if they agree.

    It is false if they differ, and also if an output stays constant or NaN. `data` is a data file or a mapping
    of arrays, in place of seeded inputs; the last eight keywords say how to read it. An error may be `atol` plus `rtol`
    times the largest magnitude in the first model's value; both default by precision. `report` gets the notes and
    warnings, and with `labels` the `accuracy` of both models. `runtime` runs the second model, or the first if only
    that one is ONNX.
    """
    data_options = DataOptions(streams, labels, label_names, mean, crop, reader)
    report = report or Report()
    if config is not None or set:
        data = required_data(first, data, config, set, data_options, report, outputs=outputs)
    settings = Settings(UserTolerance(rtol, atol), data, data_options)
    report.lossy, report.accuracy = False, None  # After an earlier conversion, `lossy` would let any difference pass.
    if data is None and (streams or labels is not None or label_names is not None):
        raise ConvertorError("--stream, --labels and --label-names apply only with --data")
    sources = [opened(each, report=report) for each in (first, second)]
    if any(holds_only_weights(model) for model, _ in sources):
        if data is not None or outputs or runtime:
            raise ConvertorError("--data, --outputs and --runtime do not apply to a file of weights, which cannot run")
        report.comparison = compare_weights(sources[0][0], sources[1][0], settings.tolerance)
        return report.comparison
    with ExitStack() as stack:
        runners = []
        for (model, file), name in zip(sources, ("the first model", "the second model"), strict=True):
            with about(file or name):
                runners.append(stack.enter_context(prediction_runner(model.copy(), file, outputs=outputs)))
            require_runtime(dialect_of(model))
        if data is None and (mean is not None or crop is not None or reader):
            _require_image_input(runners)
        if not outputs:
            for index, (model, file) in enumerate(sources):
                other = runners[1 - index]
                own = runners[index] = with_outputs_of(other, runners[index], model, file)
                if len(other.outputs) == 1 and other.outputs[0].name != own.outputs[0].name:
                    runners[index] = with_closest_outputs(other, model, settings, report, softmax=False) or own
        chosen = int(dialect_of(runners[1].model) is ONNX)
        runners[chosen] = stack.enter_context(in_runtime(runners[chosen], runtime, report))
        result = _judged(Comparer(runners[0], runners[1], settings, report), report)
        report.comparison = with_runtime_blamed(result, runners, settings, report)
    return report.comparison


def _judged(comparer: Comparer, report: Report) -> Comparison:
    paired = comparer.pair.outputs
    if alone := [repr(spec.name) for spec in (*paired.only_first, *paired.only_second)]:
        report.warn(f"not compared, since only one model has such an output: {listing(alone)}")
    result = comparer.compare()
    return replace(result, agrees=False, reason=comparer.doubts[0]) if result and comparer.doubts else result


def with_runtime_blamed(result: Comparison, runners: list[Runner], settings: Settings, report: Report) -> Comparison:
    """If two models differ only in the runtime that --runtime names, the reason says so."""
    first, second = (each.usual if isinstance(each, RuntimeRunner) else each for each in runners)
    if result.agrees or [first, second] == runners:
        return result
    with suppress(ConvertorError):
        usual = Comparer(first, second, settings, Report(lossy=report.lossy)).compare()
        if usual.agrees and (result.node is not None or not result.outputs):
            return replace(result, reason=f"{result.reason}; that is in {result.runtime}, and {usual.runtime} agrees")
    return result


def _require_image_input(runners: list[Runner]) -> None:
    if not any(takes_images(spec) for runner in runners for spec in runner.inputs):
        raise ConvertorError(
            "--mean, --crop and --reader apply only with --data, or to a model made with --image-input"
        )


def where_and_how(result: Comparison) -> str:
    """The end of a sentence that says that two models differ."""
    return f": {result.reason}" if result.node is None else f", first at {result.node!r}: {result.reason}"


def holds_only_weights(model: Model) -> bool:
    return not model.graph.nodes and not model.graph.outputs


def compare_weights(first: Model, second: Model, tolerance: UserTolerance) -> Comparison:
    for model in (first, second):
        upgrade(model)
    count, changed = stored_differences(first, second, tolerance)
    if not changed:
        return Comparison(agrees=True, parameters=count)
    value, reason = next(iter(changed.items()))
    return Comparison(agrees=False, parameters=count, node=value.label, reason=reason)


def with_outputs_of(other: Runner, runner: Runner, model: Model, file: Path | None) -> Runner:
    """If `other` was exported from inner nodes of this CNTK model, a runner for those nodes. Otherwise `runner`."""
    names, own = [spec.name for spec in results_of(other)], [spec.name for spec in runner.outputs]
    may_be_inner = not dialect_of(other.model).holds_training or len(names) != len(own)
    if dialect_of(model).holds_training and set(names) - set(own) and may_be_inner:
        with suppress(ConvertorError):
            return prediction_runner(model.copy(), file, outputs=names)
    return runner
