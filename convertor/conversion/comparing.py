"""Tells whether two models compute the same."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from convertor.comparison.closest_output import with_heads_of
from convertor.comparison.comparer import Comparer
from convertor.comparison.parameters import stored_differences
from convertor.comparison.streams import Side, is_stream
from convertor.comparison.tolerances import Tolerance
from convertor.conversion.evaluation import ModelOrPath, opened, prediction_runner
from convertor.core.errors import ConvertorError, about, listing
from convertor.core.report import Comparison, Report
from convertor.ir import Model
from convertor.passes.upgrade import upgrade
from convertor.running.npz import Data
from convertor.running.onnx_runner import OnnxRunner
from convertor.running.runner import Runner


def compare(
    first: ModelOrPath,
    second: ModelOrPath,
    /,
    *,
    data: Data | None = None,
    outputs: str | Sequence[str] = (),
    rtol: float | None = None,
    atol: float | None = None,
    report: Report | None = None,
) -> Comparison:
    """Run two models, or the models in two files, on the same inputs. The result is true if they agree.

    `data` is an .npz file or a mapping of inputs, in place of seeded ones. An error may be `atol` plus `rtol` times
    the largest magnitude in the first model's value; both default by precision. `report` gets notes and warnings.
    """
    tolerance, report = Tolerance(rtol, atol), report or Report()
    report.lossy = False  # An earlier conversion may have set it, and it would excuse any difference.
    sources = [opened(each, report=report) for each in (first, second)]
    if any(holds_only_weights(model) for model, _ in sources):
        if data is not None or outputs:
            raise ConvertorError("--data and --outputs do not apply to a file of weights, which cannot be run")
        report.comparison = compare_weights(sources[0][0], sources[1][0], tolerance)
        return report.comparison
    if any(model.dialect == "onnx" for model, _ in sources):
        OnnxRunner.require_runtime()
    runners = []
    for (model, file), name in zip(sources, ("the first model", "the second model"), strict=True):
        with about(file or name):
            runners.append(prediction_runner(model.copy(), file, outputs=outputs))
    for index in () if outputs else (0, 1):
        other = runners[1 - index]
        runners[index] = with_outputs_of(other, runners[index], *sources[index])
        if len(other.outputs) == 1 and other.outputs[0].name != runners[index].outputs[0].name:
            runners[index] = with_heads_of(other, sources[index][0], data, report, softmax=False) or runners[index]
    comparer = Comparer(runners[0], runners[1], tolerance, report)
    if alone := [repr(slot.name) for slot in (*comparer.outputs.only_first, *comparer.outputs.only_second)]:
        report.warn(f"not compared, since only one model has such an output: {listing(alone)}")
    report.comparison = comparer.compare(data)
    return report.comparison


def whereabouts(result: Comparison) -> str:
    """The end of a sentence that says that two models differ."""
    return f"{'' if result.node is None else f', first at {result.node!r}'}: {result.reason}"


def holds_only_weights(model: Model) -> bool:
    return not model.graph.nodes and not model.graph.outputs


def compare_weights(first: Model, second: Model, tolerance: Tolerance) -> Comparison:
    for model in (first, second):
        upgrade(model)
    count, changed = stored_differences(first, second, tolerance)
    result = Comparison(agrees=not changed, parameters=count)
    return next((replace(result, node=value.label, reason=reason) for value, reason in changed.items()), result)


def with_outputs_of(other: Runner, runner: Runner, model: Model, file: Path | None) -> Runner:
    """The runner, or if the other was exported from other nodes of this CNTK model, one for those."""
    names = [slot.name for slot in Side(other, streams=is_stream(other)).outputs]
    own = [slot.name for slot in runner.outputs]
    if model.dialect == "cntk" and set(names) - set(own) and (other.model.dialect == "onnx" or len(names) != len(own)):
        with suppress(ConvertorError):
            return prediction_runner(model.copy(), file, outputs=names)
    return runner
