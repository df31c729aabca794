"""Finds what follows the last layer: a softmax, or the subtraction of log priors."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from convertor import ConvertorError, Report
from convertor.ir import Array, Graph, Node, OneOf, Op, Value, match
from convertor_dbn.dataflow import Dataflow, is_identity, is_op, node_error, shape_of, size_of
from convertor_dbn.network import prior_fault

# A plain constant counts as log priors only if its exponentials sum to 1 within this tolerance.
_FOLDED_TOLERANCE = 1e-3
_FALSE_PRIORS = "the priors whose logarithm it subtracts are not probabilities"
_LOG_SOFTMAX = Op("Minus", "z", Op("ReduceElements", "z", name="total", others=True, reduction="LogSum"))
_SOFTMAX_ALONG_AN_AXIS = OneOf(Op("Exp", _LOG_SOFTMAX), _LOG_SOFTMAX)


class OutputStage(NamedTuple):
    """`scores` is the result of the last layer, and `nodes` are those between it and the outputs."""

    scores: Value
    priors: Array | None
    nodes: list[Node]


def find_output_stage(graph: Graph, flow: Dataflow, report: Report) -> OutputStage:
    if not graph.outputs:
        raise ConvertorError("the model names no output", "choose one with --outputs")
    stages = [_stage_of(output, flow) for output in graph.outputs]
    scores, found = stages[0].scores, [stage.priors for stage in stages if stage.priors is not None]
    if any(stage.scores is not scores for stage in stages) or not all(np.array_equal(each, found[0]) for each in found):
        labels = ", ".join(repr(value.label) for value in graph.outputs[:8])
        raise ConvertorError(f"the model has several outputs, {labels}, and DBN holds one", "choose it with --outputs")
    for output, stage in zip(graph.outputs, stages, strict=True):
        if stage.priors is not None:
            report.note(f"the file holds {scores.label!r} and the priors; {output.label!r} is its ScaledLogLikelihood")
        elif not all(map(is_identity, stage.nodes)):
            report.note(f"the file holds the scores {scores.label!r}; a reader applies the softmax of {output.label!r}")
    priors = found[0] if found else _priors_elsewhere(scores, flow, report)
    return OutputStage(scores, priors, [node for stage in stages for node in stage.nodes])


def _stage_of(output: Value, flow: Dataflow) -> OutputStage:
    nodes: list[Node] = []
    value, priors = _before_identities(output, nodes), None
    if node := value.producer:
        if softmax := _softmax(node):
            nodes += softmax
            value = _before_identities(softmax[-1].operands[0], nodes)
        elif (priors := _subtracted_priors(node, flow)) is not None:
            if fault := prior_fault(priors):
                raise node_error(node, f"{_FALSE_PRIORS}: {fault}")
            nodes.append(node)
            value = _before_identities(node.operands[0], nodes)
    return OutputStage(value, priors, nodes)


def _before_identities(value: Value, passed: list[Node]) -> Value:
    """Skip back over identity nodes, and append them to `passed`."""
    while value.type and value.producer and is_identity(value.producer):
        passed.append(value.producer)
        value = value.producer.operands[0]
    return value


def _softmax(node: Node) -> list[Node]:
    """If `node` ends a softmax or log softmax over the whole sample, the nodes that compute it, last first."""
    if node.output.type is None:
        return []
    if is_op(node, "Softmax", "LogSoftmax"):
        whole = node.output.tensor_type.batch or shape_of(node.output)[-1:] == (size_of(node.output),)
        return [node] if whole else []
    if not (found := match(_SOFTMAX_ALONG_AN_AXIS, node.output)):
        return []
    z, total = found["z"].tensor_type, found["total"].tensor_type
    whole = size_of(found["total"]) == 1 and (total.batch, total.sequence) == (z.batch, z.sequence)
    return [node, found.node("Minus")] if whole else []


def _subtracted_priors(node: Node, flow: Dataflow) -> Array | None:
    """p, if the node is z - log(p). The logarithm may already be folded into a constant."""
    if node.output.type is None or not is_op(node, "Minus") or flow.variable_operands(node) != node.operands[:1]:
        return None
    z, subtrahend = node.operands
    if not size_of(z) == size_of(subtrahend) == size_of(node.output):
        return None
    if log := match(Op("Log", "priors"), _before_identities(subtrahend, [])):
        return flow.array(log["priors"]).reshape(-1)
    priors = np.exp(flow.array(subtrahend).reshape(-1), dtype=np.float64)
    return None if prior_fault(priors, _FOLDED_TOLERANCE) else priors.astype(np.float32)


def _priors_elsewhere(scores: Value, flow: Dataflow, report: Report) -> Array | None:
    """Look for a node outside the outputs that subtracts log priors from the scores, and return the priors."""
    pending = [scores]
    for value in pending:
        for node, _ in value.uses:
            try:
                if node.output.type and is_identity(node):
                    pending.append(node.output)
                    continue
                priors = _subtracted_priors(node, flow)
            except ConvertorError as error:  # Its operand has no value, such as a mean that was never computed.
                report.warn(f"{node.label!r} gives no priors: {error.message}")
                continue
            if priors is not None and (fault := prior_fault(priors)):
                hint = f"--outputs {scores.label} leaves them out, and the file gets uniform priors"
                raise node_error(node, f"{_FALSE_PRIORS}: {fault}", hint)
            if priors is not None:
                return priors
    return None
