"""Sorts a file's outputs into the prediction, the losses and the metrics."""

from __future__ import annotations

from typing import NamedTuple

from convertor_cntk_v2.primitives import BLOCK, PRIMITIVES, REDUCE, SUM_ALL, decode_primitive
from convertor_cntk_v2.wiring import Function, Wiring


def _codes(*ops: str) -> set[int]:
    return {code for code, primitive in PRIMITIVES.items() if primitive.op in ops}


# Primitives by their code, and blocks by their label.
_LOSSES = {
    *_codes("CrossEntropyWithSoftmax", "Logistic", "SquareError"),
    *_codes("ForwardBackward", "LambdaRank", "LatticeSequenceWithSoftmax"),
    *("BinaryCrossEntropy", "CrossEntropyWithSoftmax", "SquaredError"),
}
_METRICS = {*_codes("ClassificationError", "EditDistanceError", "NDCG1Eval"), "ClassificationError"}
_CRITERIA = _LOSSES | _METRICS


class Roots(NamedTuple):
    """The uids in each root group."""

    outputs: list[str]
    criteria: list[str]
    evaluation: list[str]


def find_roots(wiring: Wiring) -> Roots:
    criterion_of = _criteria(wiring)
    sums = _sums(wiring)
    # A trainer saves its loss, the loss's sum, its metric and the metric's sum, in that order.
    is_loss = {uid: _kind(criterion_of[uid]) in _LOSSES for uid in wiring.outputs if uid in criterion_of}
    for position, (total, summed) in enumerate(sums.items()):
        is_loss[total] = is_loss[summed] = position == 0
    prediction = [uid for uid in wiring.outputs if uid not in is_loss]
    if sums and not prediction:
        criteria = [criterion_of.get(uid) or wiring.links[uid].function for uid in wiring.outputs if uid not in sums]
        scores = [uid for function in dict.fromkeys(criteria) if function for uid in _computed_inputs(wiring, function)]
        training = {wiring.links[uid].source for uid in is_loss}
        prediction = [uid for uid in dict.fromkeys(scores) if wiring.links[uid].source not in training]
    return Roots(
        prediction or wiring.outputs,
        [uid for uid in wiring.outputs if is_loss.get(uid) is True],
        [uid for uid in wiring.outputs if is_loss.get(uid) is False],
    )


def _kind(function: Function) -> int | str | None:
    return function.label if function.code == BLOCK else function.code


def _criteria(wiring: Wiring) -> dict[str, Function]:
    """For each uid that stands for a loss or a metric, the outermost primitive or block that is one."""
    found: dict[str, Function] = {}
    for uid, link in wiring.links.items():  # A link comes after its target.
        if link.function and _kind(link.function) in _CRITERIA:
            found[uid] = link.function
        elif link.target in found:
            found[uid] = found[link.target]
    return found


def _sums(wiring: Wiring) -> dict[str, str]:
    """Each output that sums another over the whole minibatch, with that other one."""
    by_source = {wiring.links[uid].source: uid for uid in wiring.outputs}
    outputs, sums = set(wiring.outputs), {}
    for uid in wiring.outputs:
        function = wiring.links[wiring.links[uid].source].function
        if function and len(function.inputs) == 1 and _sums_everything(function):
            operand = function.inputs[0]
            summed = operand if operand in outputs else by_source.get(wiring.links[operand].source)
            if summed is not None:
                sums[uid] = summed
    return sums


def _sums_everything(function: Function) -> bool:
    if function.code != REDUCE:
        return function.code == SUM_ALL
    attributes = decode_primitive(REDUCE, function.attributes, function.inputs).attributes
    return attributes.get("over") == "all" and attributes["reduction"] == "Sum"


def _computed_inputs(wiring: Wiring, function: Function) -> list[str]:
    computed = []
    for uid in function.operands:
        while (link := wiring.links[uid]).function is None and link.target is not None:
            uid = link.target  # An argument of the block around it has no name of its own.
        if wiring.links[link.source].function:
            computed.append(uid)
    return computed
