"""`evaluate` and `run`: a model's results for arrays, or for a data file."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np

from convertor.comparison.expected import Expected
from convertor.conversion.configs.jobs import required_data
from convertor.conversion.configs.reading import Settings
from convertor.conversion.evaluation import ModelOrPath, in_runtime, opened, prediction_runner
from convertor.core.data_jobs import DataFile, DataJob, paths_in
from convertor.core.errors import ConvertorError, about
from convertor.core.files import InputFiles, StrPath, releasing_files
from convertor.core.findings import Prediction, RunResult
from convertor.core.report import Report
from convertor.data.accuracy import AccuracyMeter
from convertor.data.dataset import DataSet
from convertor.data.given_inputs import checked_inputs
from convertor.data.options import Data, DataOptions
from convertor.data.predictions import Predictions
from convertor.data.results import STEPS_VERSION, Reorderer, Stretch, joined, sequence_arrays, write_arrays
from convertor.dialects.ports import added_ports, lengths_name
from convertor.dialects.table import ONNX, dialect_of
from convertor.ir import Array, DType, Model, refusal
from convertor.running.batches import batches_for
from convertor.running.cores import blas_on_half_the_cores
from convertor.running.runner import Runner, is_large


@releasing_files()
def evaluate(model: ModelOrPath, /, *inputs: Any, outputs: str | Sequence[str] = (), **named: Any) -> dict[str, Array]:
    """Run a model, or the model in a file, and return its outputs by name.

    Give the inputs by position, by keyword, or as one mapping. They are laid out as in the ONNX export: sequences are
    `[batch, time, ...]`, and `X_lengths` gives the lengths of those in `X` if they are padded. `outputs` names other
    nodes to return in place of the prediction.

    Data files may replace the inputs. The keywords are then `streams`, `mean`, `crop` and `reader`.
    """
    only = inputs[0] if len(inputs) == 1 else None
    if isinstance(only, Mapping):
        if twice := only.keys() & named.keys():
            raise ConvertorError(f"input {min(twice)!r} is given twice")
        inputs, named = (), {**only, **named}
    with _faithful(prediction_runner(*opened(model), outputs=outputs)) as runner:
        takes_text = any(spec.dtype is DType.STRING for spec in runner.inputs)
        paths = only if isinstance(only, list | tuple) and only else [only]
        is_file = (os.PathLike, DataFile, DataJob)
        if all(isinstance(each, is_file) or (isinstance(each, str) and not takes_text) for each in paths):
            return (
                _Run(runner, DataSet(inputs[0], DataOptions(**named), Report(), scored=False), keep=True).run().outputs
            )
        return runner.outputs_for(checked_inputs(runner.inputs, inputs, named))


@releasing_files()
def run(
    model: ModelOrPath,
    data: Data | None = None,
    target: StrPath | None = None,
    *,
    outputs: str | Sequence[str] = (),
    streams: Mapping[str, str] | None = None,
    labels: StrPath | None = None,
    label_names: StrPath | Sequence[str] | None = None,
    mean: Any = None,
    crop: float | None = None,
    reader: Mapping[str, Any] | str | None = None,
    config: StrPath | None = None,
    set: Settings = (),
    expect: StrPath | Mapping[str, Any] | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    keep_outputs: bool = False,
    force: bool = False,
    on_prediction: Callable[[Prediction], None] | None = None,
    top: int | None = None,
    source_format: str | None = None,
    runtime: str | None = None,
    report: Report | None = None,
) -> RunResult:
    """Run a model on a data file, or on a mapping of arrays, in batches. The keywords are the flags of `convertor run`.

    The outputs are kept only if they are written to the .npz file `target`, or with `keep_outputs`. `on_prediction` is
    called for each sample or sequence, in order, with the `top` best classes if that is given. A difference from
    `expect` does not raise: see `comparison`.
    """
    report = report or Report()
    if expect is None and (rtol is not None or atol is not None):
        raise ConvertorError("--rtol and --atol apply only with --expect")
    if top is not None and (top < 1 or on_prediction is None):
        raise ConvertorError("top takes a number from 1 up, and applies only with on_prediction")
    if target is not None and Path(target).suffix.lower() != ".npz":
        raise ConvertorError(f"cannot write {target}: run writes only .npz files", "the order is MODEL DATA OUT.npz")
    options = DataOptions(streams, labels, label_names, mean, crop, reader)
    data = required_data(model, data, config, set, options, report, outputs=outputs, source_format=source_format)
    if target is not None:
        read = [each for each in paths_in(model, data, labels, label_names, mean, expect) if os.path.exists(each)]
        with about(f"cannot write {target}"):
            InputFiles(Path(target), others=read).require_replaceable(Path(target))
    dataset = DataSet(data, options, report)
    expected = None if expect is None else Expected(expect, dataset.label_names, rtol, atol)
    source, subject = opened(model, source_format, report), "the model" if isinstance(model, Model) else model
    with about(subject):
        runner = _faithful(prediction_runner(*source, outputs=outputs))
    # A small model's products take less time than BLAS threads need to agree on them.
    threads = nullcontext() if dialect_of(runner.model) is ONNX or is_large(runner.model) else blas_on_half_the_cores()
    with in_runtime(runner, runtime, report) as runner, threads:
        predictions = Predictions(dataset.label_names, on_prediction, top) if on_prediction else None
        keep = keep_outputs or target is not None
        result = _Run(runner, dataset, keep=keep, subject=subject).run(expected, predictions)
    if target is not None:
        write_arrays(Path(target), result.outputs, force=force)
    return result


def _faithful(runner: Runner) -> Runner:
    if problems := dialect_of(runner.model).deviations(runner.model):
        raise refusal(problems, "cannot be evaluated as CNTK does")
    return runner


class _Run:
    """One pass of a model over the data. `keep` collects the outputs, and `subject` names the model in errors."""

    def __init__(self, runner: Runner, data: DataSet, *, keep: bool, subject: object = "the model") -> None:
        self._runner, self._data, self._keep, self._subject = runner, data, keep, subject
        self._values = [spec.value for spec in runner.outputs]
        self._states = {value.label for value in added_ports(runner.model).states.values()}
        runner.preload(self._values)

    def run(self, expected: Expected | None = None, predictions: Predictions | None = None) -> RunResult:
        runner, report = self._runner, self._data.report
        meter = AccuracyMeter(self._data.label_names, report) if self._data.scored_labels is not None else None
        reorderer, stretches, sequences = Reorderer(), list[Stretch](), 0
        unjoined: dict[str, Any] = {}
        ahead = dialect_of(runner.model) is ONNX  # NumPy's evaluator would only compete with the reader.
        for number, batch in enumerate(batches_for(runner, self._data, "running", ahead=ahead)):
            with about(self._subject):
                computed = runner.run(batch.feeds[0], self._values)
            results = {spec.name: computed[spec.value] for spec in runner.outputs}
            rows = batch.rows(0, results)
            unjoined = {
                name: each.array
                for name, each in results.items()
                if number == 0 and (batch.is_whole or name not in rows)
            }
            sequences = max(sequences, int(batch.sequences.max(initial=-1)) + 1)
            if meter:
                meter.add(batch, self._without_states(rows))
            if (self._keep or expected or predictions) and (stretch := reorderer.add(batch, rows)):
                if self._keep:
                    stretches.append(stretch)
                stretch = stretch._replace(outputs=self._without_states(stretch.outputs))
                if expected:
                    expected.add(stretch)
                if predictions:
                    predictions.add(stretch, meter.matcher if meter else None)
        if predictions:
            predictions.finish()
        names = [spec.name for spec in runner.outputs]
        return RunResult(
            count=sequences,
            outputs=self._arrays(names, unjoined, stretches) if self._keep else {},
            accuracy=meter.result() if meter else None,
            comparison=expected.result(report, [name for name in names if name not in self._states])
            if expected
            else None,
            runtime=runner.runtime,
        )

    def _without_states(self, outputs: dict[str, Any]) -> dict[str, Any]:
        return {name: each for name, each in outputs.items() if name not in self._states}

    def _arrays(self, names: list[str], unjoined: dict[str, Any], stretches: list[Stretch]) -> dict[str, Any]:
        """`unjoined` has the results to keep as they are, if there was only one batch. Sequences get their lengths."""
        arrays, lengths = {}, {}
        for name in names:
            if name in unjoined:  # It may be a view of an input or of the model's file.
                arrays[name] = unjoined[name].copy() if hasattr(unjoined[name], "copy") else unjoined[name]
            elif (packed := joined(name, stretches)).lengths is None:
                arrays[name] = packed.rows
            else:
                arrays |= sequence_arrays(name, packed, self._data.report)
                lengths[lengths_name(name)] = packed.lengths
                lengths |= {} if name in arrays else {STEPS_VERSION: np.array(1)}
        return arrays | {name: each for name, each in lengths.items() if name not in arrays}
