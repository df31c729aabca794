"""Pairs outputs with a file that stores only a classifier's scores, under a name of its own, as DBN does."""

from __future__ import annotations

import math

from convertor.comparison.comparer import Comparer, Settings
from convertor.comparison.differences import difference
from convertor.core.report import Report
from convertor.dialects.cntk.inference import add_node, infer_types
from convertor.dialects.table import dialect_of
from convertor.ir import Model, Value, prune, upstream
from convertor.passes.interface import name_interface
from convertor.passes.upgrade import upgrade
from convertor.running.cntk_runner import CntkRunner
from convertor.running.runner import Runner


def with_closest_outputs(
    other: Runner, model: Model, settings: Settings, report: Report, *, softmax: bool
) -> Runner | None:
    """A runner for a CNTK model of one output, with the outputs of `other`. None if there is no choice to make.

    Each output is whichever comes closest to its partner: the scores, a node that the file derives from them, or with
    `softmax` the probabilities that the format leaves to the program that reads it.
    """
    if not dialect_of(model).holds_training or len(model.graph.outputs) != 1:
        return None
    model = model.copy()
    upgrade(model)
    graph = model.graph
    if infer_types(graph):
        return None
    (scores,) = graph.outputs
    ends = [node.output for node in graph.nodes if not node.output.uses and node.output.type == scores.type]
    leaves = {*graph.parameters, *upstream([scores])}
    derived = [end for end in ends if scores in (read := upstream([end])) and not (read - leaves) & {*graph.inputs}]
    choices = {value: repr(value.label) for value in (scores, *derived)}
    if softmax:
        for value, label in list(choices.items()):
            choices[add_node(graph, "Softmax", value)] = f"the softmax of {label}"
            choices[add_node(graph, "LogSoftmax", value)] = f"the log softmax of {label}"
    if len(choices) == 1:
        return None
    name_interface(model)
    graph.outputs = [add_node(graph, "Pass", scores, name=spec.name) for spec in other.outputs]
    comparer = Comparer(other, CntkRunner(model), settings, Report())
    trial, expected = comparer.first_run()
    results = comparer.pair.second.run(trial.second, list(choices))
    for ours, theirs in comparer.pair.outputs.both:
        errors: dict[Value, float] = {}
        for value in choices:
            found = difference(expected[ours.value], results[value])
            errors[value] = math.inf if found.mismatch else found.errors.max(initial=0)
        closest = min(errors, key=errors.__getitem__)
        assert theirs.value.producer is not None
        theirs.value.producer.set_input(0, closest)
        if closest.label != ours.name:
            report.note(f"paired the output {ours.name!r} with {choices[closest]}")
    prune(graph)
    return CntkRunner(model)
