"""Finds the slots that a narrower type would spoil, and as much around them as has to stay wide for that to help."""

from __future__ import annotations

import heapq
import math
from collections.abc import Callable, Iterable
from itertools import count

import numpy as np

from convertor.dialects.precision import Role, Slot
from convertor.ir import DType, Value
from convertor.passes.precision.network import Network
from convertor.passes.precision.numbers import holds, rounding_error

OVERFLOW = "values would overflow"
VANISHING = "an epsilon, threshold or scale would vanish"
VARIANCE = "its variances would be distorted"
INDICES = "floats are indices, coordinates or lengths"

_PLAIN = {Role.MOVE, Role.LIMIT, Role.ARITHMETIC, Role.SUM}
_ELEMENTARY = {*_PLAIN, Role.PRODUCT}
_DEVIATIONS = 16  # How far from the mean a normalized value is taken to lie at most.
_VARIANCE_ERROR = 0.01


def find_hazards(network: Network, dtype: DType) -> dict[Slot, str]:
    """The slots that must stay wider than `dtype`, each with the reason."""
    search = _Search(network, dtype)
    search.overflows()
    search.vanishing()
    search.variances()
    if dtype is DType.FLOAT16:
        search.indices()
    else:
        search.running_counts()
    return {slot: reason for slot, reason in search.kept.items() if not holds(dtype, slot.dtype)}


class _Search:
    def __init__(self, network: Network, dtype: DType) -> None:
        self.network, self.dtype = network, dtype
        limits = np.finfo(dtype.numpy)
        self.largest, self.normal = float(limits.max), float(limits.smallest_normal)
        self.smallest = float(limits.smallest_subnormal)
        self.kept: dict[Slot, str] = {}
        self.narrowed = [slot for slot in network.slots if not holds(dtype, slot.dtype)]
        self.constants = [value for value, held in network.constants.items() if not holds(dtype, held.dtype)]
        self.fixed = self._spread(network.constants, _copies)
        """Constants, also those that were reshaped or cast."""

    def overflows(self) -> None:
        """A huge value keeps all that it reaches, until something bounds it or scales it down."""
        network, order = self.network, count()
        heap: list[tuple[float, int, Value, bool]] = []
        for value in self.constants:
            if (extent := network.extent(value)).magnitude > self.largest:
                self.kept.setdefault(network.source[value], OVERFLOW)
                heap.append((-extent.magnitude, next(order), value, True))
                if extent.high > self.largest:  # What is divided by it or compared with it is huge too. Masks are not.
                    peers = [
                        slot for slot in network.data_readers(value) if slot.role in (Role.ARITHMETIC, Role.COMPARISON)
                    ]
                    self._keep_huge_operands(peers)
        for slot in self.narrowed:
            if (size := max(_numbers(slot), default=0)) > self.largest:
                self.kept.setdefault(slot, OVERFLOW)
                heap += [(-size, next(order), value, False) for value in slot.results if slot.role is not Role.LIMIT]
        heapq.heapify(heap)
        seen: set[Slot] = set()
        while heap:
            negated, _, value, is_constant = heapq.heappop(heap)
            for slot in network.data_readers(value):
                self.kept.setdefault(slot, OVERFLOW)
                is_bound = is_constant and slot.role is Role.LIMIT
                if slot in seen or is_bound or slot.role in (Role.BOUNDED, Role.COMPARISON):
                    continue
                seen.add(slot)
                scales = [network.extent(each).magnitude for each in slot.factors if each in network.constants]
                size = -negated * min([1.0, *scales])
                if size * _DEVIATIONS > self.largest:  # A margin for sums of many terms.
                    for result in slot.results:
                        heapq.heappush(heap, (-size, next(order), result, is_constant and slot.role is Role.MOVE))

    def _keep_huge_operands(self, slots: list[Slot]) -> None:
        operands = [value for slot in slots for value in slot.operands if value not in self.fixed]
        self._keep_upstream(operands, OVERFLOW, _PLAIN, lambda slot: slot.role is not Role.BOUNDED)

    def vanishing(self) -> None:
        """A tiny number keeps what makes its operand small (squares, a softmax) and what divides by the result."""
        network = self.network
        tiny = [value for value in self.constants if 0 < network.extent(value).magnitude < self.normal]
        # Where a tiny bias becomes zero nothing is lost, so only a single number counts, or a factor.
        single = [value for value in tiny if network.extent(value).low == network.extent(value).high]
        copies = self._spread(single, _copies)
        users = [slot for value in copies for slot in network.data_readers(value) if slot.role is not Role.LAYER]
        scaled = [slot for value in tiny for slot in network.data_readers(value) if value in slot.factors]
        stated = [slot for slot in self.narrowed if any(0 < each < self.smallest for each in _numbers(slot))]
        for slot in (*users, *scaled, *stated):
            self.kept.setdefault(slot, VANISHING)
        self._keep_huge_operands([slot for slot in scaled if slot.role is Role.PRODUCT])
        guards = [slot for slot in users if slot.role is not Role.PRODUCT] + [slot for slot in stated if slot.threshold]
        operands = [value for slot in guards for value in slot.operands if value not in self.fixed]
        self._keep_upstream(
            operands,
            VANISHING,
            _PLAIN,
            lambda slot: slot.role not in (Role.LAYER, Role.PORT) and not network.holds_weights(slot),
        )
        # What passes a threshold in one type must not be zero in another.
        tested = [value for slot in guards if slot.role is Role.COMPARISON for value in slot.operands]
        for slot in (slot for value in tested for slot in network.data_readers(value)):
            if slot.role not in (Role.LAYER, Role.PORT):
                self.kept.setdefault(slot, VANISHING)
        results = [
            value for slot in (*users, *scaled, *stated) if slot.role is not Role.BOUNDED for value in slot.results
        ]
        self._keep_downstream(results, VANISHING)

    def variances(self) -> None:
        for slot in self.narrowed:
            if slot.node and slot.variance is not None and slot.variance in self.network.constants:
                epsilon = slot.node.attributes.get("epsilon", 1e-5)
                error = rounding_error(self.network.constants[slot.variance], self.dtype, epsilon)
                if error > _VARIANCE_ERROR and slot.variance in slot.operands:
                    self.kept.setdefault(slot, VARIANCE)
                if math.sqrt(self.network.extent(slot.variance).magnitude) * _DEVIATIONS > self.largest:
                    self.kept.setdefault(slot, OVERFLOW)
                    self._keep_huge_operands([slot])

    def indices(self) -> None:
        """float16 counts only to 2048."""
        network = self.network
        marked = [slot for slot in network.slots if slot.indices]
        flags = [value for slot in network.slots for value in slot.flags]
        flagged = self._spread(flags, _copies)
        counts = [slot for value in flagged for slot in network.data_readers(value) if slot.role is Role.SUM]
        for slot in (*marked, *counts):
            self.kept.setdefault(slot, INDICES)
        read = [value for slot in marked for value in slot.indices if value not in slot.results]
        behind = self._keep_upstream(
            read, INDICES, _ELEMENTARY, lambda slot: slot.role in _ELEMENTARY or slot.role is Role.PORT
        )
        known = [value for slot in marked for value in slot.indices]
        known += [value for slot in counts for value in slot.results]
        known += [value for value in behind if network.source[value].role is Role.PORT]
        self._keep_downstream([value for value in known if value not in self.fixed], INDICES)

    def running_counts(self) -> None:
        """float32 counts far enough, but a running sum of fractions that ends as an index would drift in it."""
        read = [value for slot in self.narrowed for value in slot.indices if value not in slot.results]
        behind = self._upstream(read, _ELEMENTARY)
        slots = dict.fromkeys(self.network.source[value] for value in behind)
        sums = [value for slot in slots if slot.node and slot.node.op == "CumSum" for value in slot.results]
        for value in self._spread(sums, lambda slot, _: slot in slots):
            self.kept.setdefault(self.network.source[value], INDICES)

    def _keep_downstream(self, values: list[Value], reason: str) -> None:
        """Keep the readers of the values, and of what is computed from them and from constants alone."""

        def carries(slot: Slot, found: dict[Value, None]) -> bool:
            if slot.role is Role.MOVE:
                return any(value in found and value not in slot.indices for value in slot.operands)
            return slot.role in _ELEMENTARY and all(value in found or value in self.fixed for value in slot.operands)

        for value in self._spread(values, carries):
            for slot in self.network.data_readers(value):
                self.kept.setdefault(slot, reason)

    def _keep_upstream(
        self, values: list[Value], reason: str, through: set[Role], keeps: Callable[[Slot], bool]
    ) -> list[Value]:
        found = self._upstream(values, through, keeps)
        for value in found:
            if keeps(source := self.network.source[value]):
                self.kept.setdefault(source, reason)
        return found

    def _upstream(
        self, values: list[Value], through: set[Role], passes: Callable[[Slot], bool] = lambda _: True
    ) -> list[Value]:
        found, seen = list(values), set()
        for value in found:
            source = self.network.source[value]
            if source not in seen and source.role in through and passes(source):
                seen.add(source)
                found += source.operands
        return found

    def _spread(self, values: Iterable[Value], carries: Callable[[Slot, dict[Value, None]], bool]) -> dict[Value, None]:
        """The values, and the results of each of their readers that `carries` them on."""
        found = dict.fromkeys(values)
        pending, passed = list(found), set()
        while pending:
            for slot in self.network.data_readers(pending.pop()):
                if slot not in passed and carries(slot, found):
                    passed.add(slot)
                    pending += [value for value in slot.results if value not in found]
                    found.update(dict.fromkeys(slot.results))
        return found


def _copies(slot: Slot, found: dict[Value, None]) -> bool:
    return slot.role is Role.MOVE and all(read.value in found or read.value in slot.layouts for read in slot.reads)


def _numbers(slot: Slot) -> list[float]:
    """The magnitudes that a node's attributes bring into its arithmetic."""
    stated = slot.node.attributes.values() if slot.node and slot.results else ()
    return [abs(each) for each in (*stated, slot.threshold) if isinstance(each, float) and math.isfinite(each)]
