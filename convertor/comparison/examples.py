"""Inputs for an ONNX model with the answers of its source, for a runtime that cannot be run from here to replay."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from convertor.comparison.layouts import converted
from convertor.comparison.model_pair import ModelPair, Results, Trial
from convertor.comparison.stateful import Chunk, WholeSequences
from convertor.comparison.tolerances import RANDOM
from convertor.comparison.trials import RandomTrials, Run
from convertor.core.errors import listing
from convertor.core.report import Report
from convertor.data.dataset import DataSet
from convertor.data.options import Data, DataOptions
from convertor.dialects.cntk.evaluation.packing import live_steps
from convertor.running.runner import Feeds, Runner


class Example(NamedTuple):
    """The arrays of one run by name, in the order of the model's inputs and outputs."""

    inputs: dict[str, Any]
    outputs: dict[str, Any]


def examples(
    source: Runner, export: Runner, data: Data | None, options: DataOptions, report: Report
) -> Iterator[Example]:
    """One for each batch of the data, or else for each of --verify's usual runs. A stream gives one for each chunk."""
    pair = ModelPair(source, export, report, on_data=data is not None)
    if random := [repr(ours.name) for ours, _ in pair.outputs.both if pair.tolerances[ours.value] == RANDOM]:
        report.warn(f"no runtime will reproduce the test data for {listing(random)}, which depends on random numbers")
    if added := [spec for spec in export.outputs if spec.value not in pair.second_outputs]:
        names = listing(repr(spec.name) for spec in added)
        report.note(f"the source has no output {names}, so the test data has ONNX Runtime's values there")

    def example(feeds: Feeds, answers: dict[str, Any], own: Results) -> Example:
        inputs = {spec.name: feeds[spec.name] for spec in export.inputs if spec.name in feeds}
        outputs = {spec.name: own[spec.value].array for spec in added} | answers
        return Example(inputs, {spec.name: outputs[spec.name] for spec in export.outputs})

    for trial, expected in _runs(pair, data, options, report):
        if isinstance(pair.second, WholeSequences):
            for chunk in pair.second.chunks(trial.second):
                answers = _chunk_answers(pair, pair.second, trial, chunk) if chunk.ends else _answers(pair, expected)
                yield example(chunk.feeds, answers, chunk.results)
        else:
            own = export.run(trial.second, [spec.value for spec in export.outputs]) if added else {}
            yield example(trial.second, _answers(pair, expected), own)


def _runs(pair: ModelPair, data: Data | None, options: DataOptions, report: Report) -> Iterator[Run]:
    if data is None:
        yield from RandomTrials(pair, pair.run_first, options.preprocessing(None), report).usual()
        return
    for batch in DataSet(data, options, report).batches(*pair.runners, task="writing test data"):
        yield (trial := Trial(*batch.feeds)), pair.run_first(trial)


def _answers(pair: ModelPair, results: Results) -> dict[str, Any]:
    """The source's outputs, with the names, shapes and types of the export's."""
    arrays = {(ours, theirs): results[ours.value].array for ours, theirs in pair.outputs.both}
    return {
        theirs.name: converted(array, ours, theirs) if isinstance(array, np.ndarray) else array
        for (ours, theirs), array in arrays.items()
    }


def _chunk_answers(pair: ModelPair, stream: WholeSequences, trial: Trial, chunk: Chunk) -> dict[str, Any]:
    """The source runs on the sequences up to the end of the chunk, and the chunk's steps are taken from that."""
    feeds, axes = dict(trial.first), {spec.name: axis for spec, axis in stream.input_axes.items()}
    for ours, theirs in pair.inputs.both:
        if theirs.name in axes:
            ends = np.maximum(chunk.ends[axes[theirs.name]], 1)
            feeds[ours.name] = feeds[ours.name][:, : ends.max()]
            feeds |= {spec.name: ends for spec in pair.first.inputs if spec.lengths_of == ours.name}
    so_far, answers = pair.first.run(feeds, pair.first_outputs), {}
    for ours, theirs in pair.outputs.both:
        whole, axis = so_far[ours.value].array, stream.output_axes[theirs.value]
        answer = answers[theirs.name] = chunk.results[theirs.value].array.copy()  # For its form, and its padding.
        if axis in chunk.ends:
            rows = whole[chunk.places(axis, whole.shape[1])]
            answer[live_steps(chunk.steps(axis), answer.shape[1])] = rows.reshape(len(rows), *answer.shape[2:])
        else:
            answer[...] = whole.reshape(answer.shape)
    return answers
