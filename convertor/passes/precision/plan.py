"""Chooses the type of each slot."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from convertor.dialects.precision import Role, Slot
from convertor.ir import DType
from convertor.passes.precision.hazards import find_hazards
from convertor.passes.precision.network import Network, connected
from convertor.passes.precision.numbers import holds


@dataclass
class Plan:
    """`kept` gives the reason why a slot stays wider than asked; `bridged`, the type that it has no kernel for."""

    dtypes: dict[Slot, DType] = field(default_factory=dict)
    kept: dict[Slot, str] = field(default_factory=dict)
    bridged: dict[Slot, DType] = field(default_factory=dict)


def make_plan(network: Network, asked: DType | None, held: tuple[DType, ...] | None) -> Plan:
    """`asked` is the user's type, and `held` are those of the format."""
    plan = Plan()
    hazards = {
        dtype: find_hazards(network, dtype)
        for dtype in (DType.FLOAT16, DType.FLOAT32)
        if asked and holds(dtype, asked) and not all(holds(dtype, slot.dtype) for slot in network.slots)
    }
    for slot in network.slots:
        # A type below 16 bits is a quantization, not a precision.
        dtype = asked if asked and slot.dtype.bits >= 16 else _nearest(slot.dtype, held)
        dtype = _defined(slot, dtype)
        while reason := hazards.get(dtype, {}).get(slot):
            wider = _defined(slot, DType.FLOAT32 if dtype is DType.FLOAT16 else slot.dtype)
            if wider is dtype:
                break
            dtype, plan.kept[slot] = wider, reason
        if dtype in slot.without_kernel and (slot.allowed is None or DType.FLOAT32 in slot.allowed):
            dtype, plan.bridged[slot] = DType.FLOAT32, dtype
        plan.dtypes[slot] = dtype
    _spare_casts_around_moves(network, plan)
    _adapt(network, plan, retyping=asked is not None)
    return plan


def _nearest(dtype: DType, held: tuple[DType, ...] | None) -> DType:
    """Widening goes to float32 where it can, which every runtime computes in."""
    if not held or dtype in held:
        return dtype
    wider = [each for each in held if holds(each, dtype)]
    if not wider:
        return max(held, key=lambda each: each.bits)
    return DType.FLOAT32 if DType.FLOAT32 in wider else min(wider, key=lambda each: each.bits)


def _defined(slot: Slot, dtype: DType) -> DType:
    if slot.allowed is None or dtype in slot.allowed or (slot.dtype.bits < 16 and dtype is slot.dtype):
        return dtype
    return DType.FLOAT32 if DType.FLOAT32 in slot.allowed else slot.dtype


def _spare_casts_around_moves(network: Network, plan: Plan) -> None:
    """Nodes that only move elements between others of one type take that type."""
    moves = {
        slot: None
        for slot in network.slots
        if slot.role is Role.MOVE and not (slot.adapts or slot in plan.kept or network.holds_weights(slot))
    }
    links: dict[Slot, list[Slot]] = defaultdict(list)
    before: dict[Slot, list[Slot]] = defaultdict(list)
    after: dict[Slot, list[Slot]] = defaultdict(list)
    for value, source in network.source.items():
        for reader in network.readers[value]:
            if source in moves and reader in moves:
                links[source].append(reader)
                links[reader].append(source)
            elif value not in network.constants and not (reader.adapts and not reader.results):
                before[reader].append(source)
                after[source].append(reader)
    for group in connected(moves, links):
        sources = {plan.dtypes[each] for slot in group for each in before[slot]}
        readers = {plan.dtypes[each] for slot in group for each in after[slot]}
        if len(sources) == 1 and sources == readers:
            (dtype,) = sources
            narrows_more = any(not holds(dtype, slot.dtype) and holds(plan.dtypes[slot], slot.dtype) for slot in group)
            is_exact = not narrows_more or not any(
                each in network.constants for slot in group for each in slot.operands
            )
            if is_exact and all(_defined(slot, dtype) is dtype for slot in group):
                plan.dtypes.update(dict.fromkeys(group, dtype))


def _adapt(network: Network, plan: Plan, *, retyping: bool) -> None:
    """A constant or a cast gives the type that its readers want, and so needs no further cast."""
    for slot in network.slots:
        if not (slot.adapts and slot.results) or slot.dtype.bits < 16:
            continue
        (value,) = slot.results
        is_constant = value in network.constants
        if not (retyping or is_constant):  # The model's own cast may be meant to round.
            continue
        readers = [each for each in network.readers[value] if each.results or not each.adapts]
        # Where a kernel is missing, the file still keeps every bit of the weights.
        wanted = {
            plan.bridged[each] if each in plan.bridged and slot.dtype is DType.FLOAT64 else plan.dtypes[each]
            for each in readers
            if retyping or not each.adapts
        }
        if slot in plan.kept or not wanted or (not retyping and any(each.adapts for each in network.readers[value])):
            wanted.add(plan.dtypes[slot])
        plan.dtypes[slot] = _defined(slot, _widest(wanted))


def _widest(dtypes: Iterable[DType]) -> DType:
    dtypes = set(dtypes)
    return next((each for each in dtypes if all(holds(each, other) for other in dtypes)), DType.FLOAT32)
