"""Divides a budget of bytes among matrices, so that the sum of their squared relative errors is small."""

from __future__ import annotations

import heapq
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from convertor.ir import Array


class Choices(NamedTuple):
    """The possible ranks of one matrix, with the bytes and the loss of each. The last one leaves it unfactored."""

    ranks: Array
    costs: Array
    losses: Array


def ranks_and_costs(shape: tuple[int, int], element_bytes: int, alignment: int) -> tuple[Array, Array]:
    rows, columns = shape
    thin = np.array(range(alignment, -(-rows * columns // (rows + columns)), alignment), np.int64)
    return np.append(thin, min(shape)), np.append(thin * (rows + columns), rows * columns) * element_bytes


def allocate_ranks(matrices: Sequence[Choices], budget: int) -> list[int]:
    """Each matrix starts at its lowest rank. Then the increase that gains most per byte is taken, while bytes last."""
    chosen = [0] * len(matrices)
    spare = budget - sum(int(each.costs[0]) for each in matrices)
    steps: list[tuple[float, int, int, int]] = []

    def offer(index: int) -> None:
        (_, costs, losses), now = matrices[index], chosen[index]
        prices = costs[now + 1 :] - costs[now]
        gains = ((losses[now] - losses[now + 1 :]) / prices)[prices <= spare]
        if len(gains) and gains.max() > 0:
            best = int(gains.argmax())
            heapq.heappush(steps, (-gains[best], index, now + 1 + best, int(prices[best])))

    for index in range(len(matrices)):
        offer(index)
    while steps:
        _, index, choice, price = heapq.heappop(steps)
        if price <= spare:
            chosen[index], spare = choice, spare - price
        offer(index)
    return [int(each.ranks[choice]) for each, choice in zip(matrices, chosen, strict=True)]
