"""--tune: trains a model towards its source's answers, the labels, or both, and keeps the result if it is better."""

from __future__ import annotations

from typing import Any

import numpy as np

from convertor.core.errors import ConvertorError
from convertor.core.options import Options
from convertor.core.report import Report
from convertor.data.dataset import DataSet
from convertor.data.options import DataOptions
from convertor.ir import Model
from convertor.passes.tuning.labels import Labels
from convertor.passes.tuning.minibatches import Minibatches
from convertor.passes.tuning.objective import Objective, Score
from convertor.passes.tuning.schedule import Schedule
from convertor.passes.tuning.trainable import Trainable, Translate, trainer_class
from convertor.passes.tuning.variations import Variations
from convertor.running.batches import batches_for

_DEFAULT_EPOCHS = 100
_FEW_SAMPLES = 30


def check_request(options: Options) -> None:
    """Raise the errors that can be found before the long work, such as a missing extra."""
    if DataOptions.of(options).over(options.tune).labels is None and not (options.compresses or options.passes):
        hint = "give --labels to learn from, or compress with --svd-size, whose loss it wins back"
        raise ConvertorError("--tune has nothing to learn", hint)
    trainer_class()


def tune(model: Model, source: Model, translate: Translate, options: Options, report: Report) -> None:
    """`source` is the model before the passes."""
    student, random = Trainable(model, translate), np.random.default_rng(0)
    if not student.trainer.weights():
        report.warn("--tune changed nothing, since the model has no parameter that is trained")
        return
    data = _data(student, options, report)
    labels = None if data.scored_labels is None else Labels([spec.name for spec in student.ports.outputs], data)
    batches = Minibatches(student, data, labels, random)
    teacher = Trainable(source, translate).trainer if report.lossy or not labels else None
    variations = Variations(student.ports.inputs, batches.held_back, random) if teacher else None
    with np.errstate(all="ignore"):  # The schedule looks for numbers that are not finite.
        objective = Objective(student.ports, batches, student.trainer, teacher, labels)
        schedule = Schedule(student.trainer, objective, batches, variations, random, report)
        schedule.run(options.epochs or _DEFAULT_EPOCHS)
        before = after = schedule.first
        if schedule.best is not before:
            after = _adopt(model, student, translate, objective, before)
    report.tables["tuning"] = _table(objective, before, after)
    epochs = f"{schedule.epochs:.3g} epoch{'s' * (schedule.epochs != 1)}"
    effort = f"{epochs} of {batches.steps:,} samples, on the device {student.trainer.device}"
    if after is before:
        report.note(f"tuning brought no gain on the held-back samples, so the untuned model is kept ({effort})")
        return
    report.lossy = True
    report.note(f"tuned for {effort}; the table is for the samples that were held back")
    if (count := max(each.samples for each in after.figures.values())) < _FEW_SAMPLES:
        report.warn(f"--tune could hold back only {count} of the samples; check the result on other data")


def _data(student: Trainable, options: Options, report: Report) -> DataSet:
    """--labels may be meant for the --data of --verify alone."""
    assert options.tune is not None
    labelled, unlabelled = (
        DataSet(options.tune, DataOptions.of(options), report, scored=each) for each in (True, False)
    )
    if labelled.labels is None:
        return unlabelled
    if options.data is not None and report.lossy:
        try:
            next(batches_for(student.reader, labelled, "reading the samples"))
        except ConvertorError as error:
            report.note(f"--tune goes without labels: {error.message}")
            return unlabelled
    return labelled


def _adopt(model: Model, student: Trainable, translate: Translate, objective: Objective, before: Score) -> Score:
    """Put the weights into the model and score that, in its own precision. If it is worse, take them out again."""
    tuned = student.tuned()
    untuned = {value: value.tensor for value in tuned}
    for value, tensor in tuned.items():
        value.tensor = tensor
    after = objective.score(Trainable(model, translate).trainer)
    if not after.is_worse_than(before):
        return after
    for value in tuned:
        value.tensor = untuned[value]
    return before


def _table(objective: Objective, before: Score, after: Score) -> list[dict[str, Any]]:
    rows = []
    for aim, old in before.figures.items():
        new = after.figures[aim]
        row = {"output": objective.name(aim), "against": aim.against, "samples": old.samples}
        figures = {"loss": (old.loss, new.loss), "errors": (old.errors, new.errors), "rmse": (old.rmse, new.rmse)}
        rows += [
            row | {"figure": name, "before": first, "after": last}
            for name, (first, last) in figures.items()
            if first is not None
        ]
    return rows
