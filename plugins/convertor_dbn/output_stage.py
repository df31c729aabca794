"""Finds what follows the last layer: a softmax, or the subtraction of log priors."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from convertor import ConvertorError, Report
from convertor.ir import Array, Graph, Node, Value
from convertor_dbn.dataflow import Dataflow, changes_nothing, is_op, refusal, shape_of, size_of
from convertor_dbn.network import prior_fault

# A bare constant passes for log priors only if it looks very much like them.
_FOLDED_TOLERANCE = 1e-3


class Head(NamedTuple):
    """`scores` is the result of the last layer, and `nodes` are those between it and the outputs."""

    scores: Value
    priors: Array | None
    nodes: list[Node]


def find_head(graph: Graph, flow: Dataflow, report: Report) -> Head:
    if not graph.outputs:
        raise ConvertorError("the model names no output", "choose one with --outputs")
    heads = [_behind(output, flow) for output in graph.outputs]
    scores, found = heads[0].scores, [head.priors for head in heads if head.priors is not None]
    if any(head.scores is not scores for head in heads) or not all(np.array_equal(each, found[0]) for each in found):
        labels = ", ".join(repr(value.label) for value in graph.outputs[:8])
        raise ConvertorError(f"the model has several outputs, {labels}, and DBN holds one", "choose it with --outputs")
    for output, head in zip(graph.outputs, heads, strict=True):
        if head.priors is not None:
            report.note(f"the file holds {scores.label!r} and the priors; {output.label!r} is its ScaledLogLikelihood")
        elif not all(map(changes_nothing, head.nodes)):
            report.note(f"the file holds the scores {scores.label!r}; a reader applies the softmax of {output.label!r}")
    priors = found[0] if found else _priors_beside(scores, flow, report)
    return Head(scores, priors, [node for head in heads for node in head.nodes])


def _behind(output: Value, flow: Dataflow) -> Head:
    nodes: list[Node] = []
    value, priors = _origin(output, nodes), None
    if node := value.producer:
        if softmax := _softmax(node):
            nodes += softmax
            value = _origin(softmax[-1].operands[0], nodes)
        elif (priors := _subtracted_priors(node, flow)) is not None:
            if fault := prior_fault(priors):
                raise refusal(node, f"the priors whose logarithm it subtracts are not probabilities: {fault}")
            nodes.append(node)
            value = _origin(node.operands[0], nodes)
    return Head(value, priors, nodes)


def _origin(value: Value, passed: list[Node]) -> Value:
    """Go back past the nodes that change nothing."""
    while value.type and value.producer and changes_nothing(value.producer):
        passed.append(value.producer)
        value = value.producer.operands[0]
    return value


def _softmax(node: Node) -> list[Node]:
    """The nodes, last first, of a softmax or log softmax over the whole sample that ends in `node`, if one does."""
    if node.output.type is None:
        return []
    if is_op(node, "Softmax", "LogSoftmax"):
        whole = node.output.tensor_type.batch or shape_of(node.output)[-1:] == (size_of(node.output),)
        return [node] if whole else []
    # Along a given axis, it is spelled exp(z - log(sum(exp(z)))).
    difference = node.operands[0].producer if is_op(node, "Exp") else node
    if difference is None or not is_op(difference, "Minus"):
        return []
    z, total = difference.operands
    reduction = total.producer
    if reduction is None or not is_op(reduction, "ReduceElements") or reduction.operands != [z]:
        return []
    per_sample = total.tensor_type.batch, total.tensor_type.sequence
    whole = size_of(total) == 1 and per_sample == (z.tensor_type.batch, z.tensor_type.sequence)
    return [node, difference] if whole and reduction.attributes["reduction"] == "LogSum" else []


def _subtracted_priors(node: Node, flow: Dataflow) -> Array | None:
    """p, if the node is z - log(p). The logarithm may have been computed ahead."""
    if node.output.type is None or not is_op(node, "Minus") or flow.variable_operands(node) != node.operands[:1]:
        return None
    z, subtrahend = node.operands
    if not size_of(z) == size_of(subtrahend) == size_of(node.output):
        return None
    log = _origin(subtrahend, []).producer
    if log and is_op(log, "Log"):
        return flow.array(log.operands[0]).reshape(-1)
    priors = np.exp(flow.array(subtrahend).reshape(-1), dtype=np.float64)
    return None if prior_fault(priors, _FOLDED_TOLERANCE) else priors.astype(np.float32)


def _priors_beside(scores: Value, flow: Dataflow, report: Report) -> Array | None:
    """The priors of a node that is no output, but subtracts their logarithm from the scores."""
    pending = [scores]
    for value in pending:
        for node, _ in value.uses:
            try:
                if node.output.type and changes_nothing(node):
                    pending.append(node.output)
                elif (priors := _subtracted_priors(node, flow)) is not None:
                    if not (fault := prior_fault(priors)):
                        return priors
                    report.warn(f"the priors of {node.label!r} are not probabilities ({fault}), and are left out")
            except ConvertorError as error:  # No output needs the node, so it must not stop the conversion.
                report.warn(f"{node.label!r} gives no priors: {error.message}")
    return None
