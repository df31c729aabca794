"""Chooses the type of each group."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from convertor.dialects.precision import Effect, TypeGroup
from convertor.ir import DType
from convertor.passes.precision.keep_wide import groups_to_keep_wide
from convertor.passes.precision.type_graph import TypeGraph, connected
from convertor.passes.precision.weight_statistics import can_represent


@dataclass
class Plan:
    """`kept` says why a group stays wider than asked. `missing_kernel` has the type that it could not run in."""

    dtypes: dict[TypeGroup, DType] = field(default_factory=dict)
    kept: dict[TypeGroup, str] = field(default_factory=dict)
    missing_kernel: dict[TypeGroup, DType] = field(default_factory=dict)


def make_plan(types: TypeGraph, asked: DType | None, supported: tuple[DType, ...] | None) -> Plan:
    """`asked` is the user's type, and `supported` are the types of the format."""
    plan = Plan()
    too_narrow = {
        dtype: groups_to_keep_wide(types, dtype)
        for dtype in (DType.FLOAT16, DType.FLOAT32)
        if asked
        and can_represent(dtype, asked)
        and not all(can_represent(dtype, group.dtype) for group in types.groups)
    }
    for group in types.groups:
        # A type below 16 bits is a quantization, not a precision.
        dtype = asked if asked and group.dtype.bits >= 16 else _nearest(group.dtype, supported)
        dtype = _allowed_type(group, dtype)
        while reason := too_narrow.get(dtype, {}).get(group):
            wider = _allowed_type(group, DType.FLOAT32 if dtype is DType.FLOAT16 else group.dtype)
            if wider is dtype:
                break
            dtype, plan.kept[group] = wider, reason
        may_fall_back = all(each is None or DType.FLOAT32 in each for each in (group.allowed, supported))
        if dtype in group.without_kernel and may_fall_back:
            dtype, plan.missing_kernel[group] = DType.FLOAT32, dtype
        plan.dtypes[group] = dtype
    _avoid_casts_around_moves(types, plan)
    _follow_readers(types, plan, retyping=asked is not None)
    return plan


def _nearest(dtype: DType, supported: tuple[DType, ...] | None) -> DType:
    """The supported type to use for `dtype`. Of the wider ones float32 is preferred, since every runtime has it."""
    if not supported or dtype in supported:
        return dtype
    wider = [each for each in supported if can_represent(each, dtype)]
    if not wider:
        return max(supported, key=lambda each: each.bits)
    return DType.FLOAT32 if DType.FLOAT32 in wider else min(wider, key=lambda each: each.bits)


def _allowed_type(group: TypeGroup, dtype: DType) -> DType:
    if group.allowed is None or dtype in group.allowed or (group.dtype.bits < 16 and dtype is group.dtype):
        return dtype
    return DType.FLOAT32 if DType.FLOAT32 in group.allowed else group.dtype


def _avoid_casts_around_moves(types: TypeGraph, plan: Plan) -> None:
    """A node such as Reshape takes the type of its neighbours, if all of them have the same one."""
    moves = {
        group: None
        for group in types.groups
        if group.effect is Effect.MOVE
        and not (group.takes_any_type or group in plan.kept or types.holds_weights(group))
    }
    links: dict[TypeGroup, list[TypeGroup]] = defaultdict(list)
    before: dict[TypeGroup, list[TypeGroup]] = defaultdict(list)
    after: dict[TypeGroup, list[TypeGroup]] = defaultdict(list)
    for value, source in types.source.items():
        for reader in types.readers[value]:
            if source in moves and reader in moves:
                links[source].append(reader)
                links[reader].append(source)
            elif value not in types.constants and not (reader.takes_any_type and not reader.results):
                before[reader].append(source)
                after[source].append(reader)
    for cluster in connected(moves, links):
        sources = {plan.dtypes[each] for group in cluster for each in before[group]}
        readers = {plan.dtypes[each] for group in cluster for each in after[group]}
        if len(sources) == 1 and sources == readers:
            (dtype,) = sources
            narrows_more = any(
                not can_represent(dtype, group.dtype) and can_represent(plan.dtypes[group], group.dtype)
                for group in cluster
            )
            is_exact = not narrows_more or not any(
                each in types.constants for group in cluster for each in group.operands
            )
            if is_exact and all(_allowed_type(group, dtype) is dtype for group in cluster):
                plan.dtypes.update(dict.fromkeys(cluster, dtype))


def _follow_readers(types: TypeGraph, plan: Plan, *, retyping: bool) -> None:
    """A constant or a Cast produces the type that its readers need, so that no further Cast is required."""
    for group in types.groups:
        if not (group.takes_any_type and group.results) or group.dtype.bits < 16:
            continue
        (value,) = group.results
        is_constant = value in types.constants
        if not (retyping or is_constant):  # The model's own cast may be meant to round.
            continue
        readers = [each for each in types.readers[value] if each.results or not each.takes_any_type]
        # Where a kernel is missing, the file still keeps every bit of the weights.
        wanted = {
            plan.missing_kernel[each]
            if each in plan.missing_kernel and group.dtype is DType.FLOAT64
            else plan.dtypes[each]
            for each in readers
            if retyping or not each.takes_any_type
        }
        if (
            group in plan.kept
            or not wanted
            or (not retyping and any(each.takes_any_type for each in types.readers[value]))
        ):
            wanted.add(plan.dtypes[group])
        plan.dtypes[group] = _allowed_type(group, _widest(wanted))


def _widest(dtypes: Iterable[DType]) -> DType:
    dtypes = set(dtypes)
    return next((each for each in dtypes if all(can_represent(each, other) for other in dtypes)), DType.FLOAT32)
