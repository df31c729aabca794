"""Finds the nodes that give wrong results in a narrower type, and the neighbours that must stay wide with them.

For example, a node that adds a mask of -1e9 overflows in float16, and so do the nodes after it, up to the softmax.
"""

from __future__ import annotations

import heapq
import math
from collections.abc import Callable, Iterable
from itertools import count

import numpy as np

from convertor.dialects.precision import Effect, TypeGroup
from convertor.ir import DType, Value
from convertor.passes.precision.type_graph import TypeGraph
from convertor.passes.precision.weight_statistics import can_represent, rounding_error

OVERFLOW = "values would overflow"
VANISHING = "an epsilon, threshold or scale would vanish"
VARIANCE = "its variances would be distorted"
INDICES = "floats are indices, coordinates or lengths"

_PLAIN = {Effect.MOVE, Effect.LIMIT, Effect.ARITHMETIC, Effect.SUM}
_ELEMENTARY = {*_PLAIN, Effect.PRODUCT}
_DEVIATIONS = 16  # How far from the mean a normalized value is taken to lie at most.
_VARIANCE_ERROR = 0.01


def groups_to_keep_wide(types: TypeGraph, dtype: DType) -> dict[TypeGroup, str]:
    """The groups that must stay wider than `dtype`, each with the reason."""
    search = _Search(types, dtype)
    search.overflows()
    search.vanishing()
    search.variances()
    if dtype is DType.FLOAT16:
        search.indices()
    else:
        search.running_counts()
    return {group: reason for group, reason in search.kept.items() if not can_represent(dtype, group.dtype)}


class _Search:
    def __init__(self, types: TypeGraph, dtype: DType) -> None:
        self.types, self.dtype = types, dtype
        limits = np.finfo(dtype.numpy)
        self.largest, self.normal = float(limits.max), float(limits.smallest_normal)
        self.smallest = float(limits.smallest_subnormal)
        self.kept: dict[TypeGroup, str] = {}
        self.narrowed = [group for group in types.groups if not can_represent(dtype, group.dtype)]
        self.constants = [value for value, held in types.constants.items() if not can_represent(dtype, held.dtype)]
        self.fixed = self._spread(types.constants, _copies)
        """Constants, also those that were reshaped or cast."""

    def overflows(self) -> None:
        """Keep wide every node that a huge value reaches, up to one that bounds it or scales it down."""
        types, order = self.types, count()
        heap: list[tuple[float, int, Value, bool]] = []
        for value in self.constants:
            if (extent := types.extent(value)).magnitude > self.largest:
                self.kept.setdefault(types.source[value], OVERFLOW)
                heap.append((-extent.magnitude, next(order), value, True))
                if extent.high > self.largest:  # What is divided by it or compared with it is huge too. Masks are not.
                    peers = [
                        group
                        for group in types.data_readers(value)
                        if group.effect in (Effect.ARITHMETIC, Effect.COMPARISON)
                    ]
                    self._keep_huge_operands(peers)
        for group in self.narrowed:
            if (size := max(_attribute_magnitudes(group), default=0)) > self.largest:
                self.kept.setdefault(group, OVERFLOW)
                heap += [
                    (-size, next(order), value, False) for value in group.results if group.effect is not Effect.LIMIT
                ]
        heapq.heapify(heap)
        seen: set[TypeGroup] = set()
        while heap:
            negated, _, value, is_constant = heapq.heappop(heap)
            for group in types.data_readers(value):
                self.kept.setdefault(group, OVERFLOW)
                is_bound = is_constant and group.effect is Effect.LIMIT
                if group in seen or is_bound or group.effect in (Effect.BOUNDED, Effect.COMPARISON):
                    continue
                seen.add(group)
                scales = [types.extent(each).magnitude for each in group.factors if each in types.constants]
                size = -negated * min([1.0, *scales])
                if size * _DEVIATIONS > self.largest:  # A margin for sums of many terms.
                    for result in group.results:
                        heapq.heappush(heap, (-size, next(order), result, is_constant and group.effect is Effect.MOVE))

    def _keep_huge_operands(self, groups: list[TypeGroup]) -> None:
        operands = [value for group in groups for value in group.operands if value not in self.fixed]
        self._keep_upstream(operands, OVERFLOW, _PLAIN, lambda group: group.effect is not Effect.BOUNDED)

    def vanishing(self) -> None:
        """Keep wide the readers of a tiny constant, such as an epsilon, and the nodes around them.

        These are the nodes that make the other operand small (squares, a softmax), and those that divide by the result.
        """
        types = self.types
        tiny = [value for value in self.constants if 0 < types.extent(value).magnitude < self.normal]
        # Where a tiny bias becomes zero nothing is lost, so only a single number counts, or a factor.
        single = [value for value in tiny if types.extent(value).low == types.extent(value).high]
        copies = self._spread(single, _copies)
        users = [group for value in copies for group in types.data_readers(value) if group.effect is not Effect.LAYER]
        scaled = [group for value in tiny for group in types.data_readers(value) if value in group.factors]
        stated = [
            group for group in self.narrowed if any(0 < each < self.smallest for each in _attribute_magnitudes(group))
        ]
        for group in (*users, *scaled, *stated):
            self.kept.setdefault(group, VANISHING)
        self._keep_huge_operands([group for group in scaled if group.effect is Effect.PRODUCT])
        guards = [group for group in users if group.effect is not Effect.PRODUCT] + [
            group for group in stated if group.threshold
        ]
        operands = [value for group in guards for value in group.operands if value not in self.fixed]
        self._keep_upstream(
            operands,
            VANISHING,
            _PLAIN,
            lambda group: group.effect not in (Effect.LAYER, Effect.PORT) and not types.holds_weights(group),
        )
        # A value that is above a threshold in float32 must not become zero for its other readers.
        tested = [value for group in guards if group.effect is Effect.COMPARISON for value in group.operands]
        for group in (group for value in tested for group in types.data_readers(value)):
            if group.effect not in (Effect.LAYER, Effect.PORT):
                self.kept.setdefault(group, VANISHING)
        results = [
            value
            for group in (*users, *scaled, *stated)
            if group.effect is not Effect.BOUNDED
            for value in group.results
        ]
        self._keep_downstream(results, VANISHING)

    def variances(self) -> None:
        for group in self.narrowed:
            if group.node and group.variance is not None and group.variance in self.types.constants:
                epsilon = group.node.attributes.get("epsilon", 1e-5)
                error = rounding_error(self.types.constants[group.variance], self.dtype, epsilon)
                if error > _VARIANCE_ERROR and group.variance in group.operands:
                    self.kept.setdefault(group, VARIANCE)
                if math.sqrt(self.types.extent(group.variance).magnitude) * _DEVIATIONS > self.largest:
                    self.kept.setdefault(group, OVERFLOW)
                    self._keep_huge_operands([group])

    def indices(self) -> None:
        """Keep indices and counts wide, since float16 represents whole numbers only up to 2048."""
        types = self.types
        marked = [group for group in types.groups if group.indices]
        flags = [value for group in types.groups for value in group.flags]
        flagged = self._spread(flags, _copies)
        counts = [group for value in flagged for group in types.data_readers(value) if group.effect is Effect.SUM]
        for group in (*marked, *counts):
            self.kept.setdefault(group, INDICES)
        read = [value for group in marked for value in group.indices if value not in group.results]
        behind = self._keep_upstream(
            read, INDICES, _ELEMENTARY, lambda group: group.effect in _ELEMENTARY or group.effect is Effect.PORT
        )
        known = [value for group in marked for value in group.indices]
        known += [value for group in counts for value in group.results]
        known += [value for value in behind if types.source[value].effect is Effect.PORT]
        self._keep_downstream([value for value in known if value not in self.fixed], INDICES)

    def running_counts(self) -> None:
        """Keep in float64 a running sum that becomes an index: its rounding errors would add up in float32."""
        read = [value for group in self.narrowed for value in group.indices if value not in group.results]
        behind = self._upstream(read, _ELEMENTARY)
        groups = dict.fromkeys(self.types.source[value] for value in behind)
        sums = [value for group in groups if group.node and group.node.op == "CumSum" for value in group.results]
        for value in self._spread(sums, lambda group, _: group in groups):
            self.kept.setdefault(self.types.source[value], INDICES)

    def _keep_downstream(self, values: list[Value], reason: str) -> None:
        """Keep the readers of the values, and of what is computed from them and from constants alone."""

        def carries(group: TypeGroup, found: dict[Value, None]) -> bool:
            if group.effect is Effect.MOVE:
                return any(value in found and value not in group.indices for value in group.operands)
            return group.effect in _ELEMENTARY and all(
                value in found or value in self.fixed for value in group.operands
            )

        for value in self._spread(values, carries):
            for group in self.types.data_readers(value):
                self.kept.setdefault(group, reason)

    def _keep_upstream(
        self, values: list[Value], reason: str, through: set[Effect], keeps: Callable[[TypeGroup], bool]
    ) -> list[Value]:
        found = self._upstream(values, through, keeps)
        for value in found:
            if keeps(source := self.types.source[value]):
                self.kept.setdefault(source, reason)
        return found

    def _upstream(
        self, values: list[Value], through: set[Effect], passes: Callable[[TypeGroup], bool] = lambda _: True
    ) -> list[Value]:
        found, seen = list(values), set()
        for value in found:
            source = self.types.source[value]
            if source not in seen and source.effect in through and passes(source):
                seen.add(source)
                found += source.operands
        return found

    def _spread(
        self, values: Iterable[Value], carries: Callable[[TypeGroup, dict[Value, None]], bool]
    ) -> dict[Value, None]:
        """The values, and the results of each of their readers for which `carries` is true, repeatedly."""
        found = dict.fromkeys(values)
        pending, passed = list(found), set()
        while pending:
            for group in self.types.data_readers(pending.pop()):
                if group not in passed and carries(group, found):
                    passed.add(group)
                    pending += [value for value in group.results if value not in found]
                    found.update(dict.fromkeys(group.results))
        return found


def _copies(group: TypeGroup, found: dict[Value, None]) -> bool:
    return group.effect is Effect.MOVE and all(
        read.value in found or read.value in group.layouts for read in group.reads
    )


def _attribute_magnitudes(group: TypeGroup) -> list[float]:
    """The magnitudes that a node's attributes bring into its arithmetic."""
    stated = group.node.attributes.values() if group.node and group.results else ()
    return [abs(each) for each in (*stated, group.threshold) if isinstance(each, float) and math.isfinite(each)]
