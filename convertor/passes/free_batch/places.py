"""The place of the batch in a value, and where a reshape takes it."""

from __future__ import annotations

import math
from typing import NamedTuple

from convertor.dialects.onnx.cell import RECURRENT
from convertor.ir import Node

# Primes, so that no product of a model's own sizes is mistaken for them.
FACTOR, FREE_SIZE = 101, 211
_BATCH_FIRST = {"AveragePool", "BatchNormalization", "Conv", "ConvTranspose", "GlobalAveragePool", "LRN", "MaxPool"}


class Place(NamedTuple):
    """The axis that holds the batch. Where it holds time too, `outer` is the size that comes before the batch."""

    axis: int
    outer: int = 1


def as_target(sizes: list[int]) -> list[int]:
    """Traced sizes as the target of a Reshape."""
    return [size if size % FREE_SIZE else -1 for size in sizes]


def moved_axis(node: Node, source: list[int], place: Place, target: list[int]) -> int | None:
    """The batch's new axis, if a reshape of one sample goes between batch first and time first."""
    if source[place.axis] != 1 or any(reader.op in _BATCH_FIRST for reader in node.output.readers):
        return None
    feeds_recurrence = any(reader.op in RECURRENT for reader in node.output.readers)
    if node.op == "Reshape" and source == target and source[:2] == [1, 1] and len(source) == 3:  # One time step
        return int(feeds_recurrence)
    if place.axis == 0 and target == source[1:] and not feeds_recurrence:  # The batch joins attention's heads.
        return None
    before = math.prod(source[: place.axis])
    lone = [axis for axis, size in enumerate(target) if size == 1]
    is_swap = place.axis < 2 and source != target and [*source[1::-1], *source[2:]] == target
    if is_swap or not any(math.prod(target[:axis]) == before for axis in lone):
        return next((axis for axis in lone if axis < 2), None)
    return None


def after_reshape_of_several(source: list[int], place: Place, target: list[int]) -> Place:
    before = math.prod(source[: place.axis]) * place.outer
    axis = next((axis for axis in range(len(target)) if math.prod(target[: axis + 1]) > before), 0)
    return Place(axis, max(before // max(math.prod(target[:axis]), 1), 1))


def after_reshape(node: Node, source: list[int], place: Place, target: list[int]) -> Place:
    """The batch goes where as many elements come before it as in the source."""
    before = math.prod(source[: place.axis]) * place.outer
    starts = [math.prod(target[:axis]) for axis in range(len(target))]
    if before % target[0] == 0 and any(reader.op in _BATCH_FIRST for reader in node.output.readers):
        return Place(0, before)
    if alone := [axis for axis, size in enumerate(target) if size == 1 and starts[axis] == before]:
        kept = place.axis in alone and (
            len(target) == len(source) or math.prod(target[place.axis + 1 :]) > 1 < len(alone)
        )
        return Place(place.axis if kept else alone[0])
    if len(target) == len(source) and target[: place.axis] == source[: place.axis] and before % FREE_SIZE:
        return place  # PyTorch's attention joins the batch with its heads, where CNTK would join it with time.
    axis = next((axis for axis, size in enumerate(target) if starts[axis] * size >= before), len(target) - 1)
    return Place(axis, max(before // max(starts[axis], 1), 1))
