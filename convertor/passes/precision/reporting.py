"""Refuses a plan that breaks the policy, and reports what any other one costs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from convertor.core.errors import ConvertorError, listing
from convertor.core.formats import Format
from convertor.core.report import Report
from convertor.dialects.precision import Role, Slot, float_of
from convertor.ir import DType, Value
from convertor.passes.precision.network import Network
from convertor.passes.precision.numbers import Loss, holds, loss_of
from convertor.passes.precision.plan import Plan


def require_held(plan: Plan, format: Format) -> None:
    for slot, dtype in plan.dtypes.items():
        if format.dtypes and dtype not in format.dtypes:
            kept_port = slot.role is Role.PORT and slot.allowed is not None
            why = f", since {plan.kept[slot]}" if slot in plan.kept else ""
            raise ConvertorError(
                f"{slot.label!r} has to stay {dtype}{why}, and {format.name} cannot hold that type",
                "leave out --keep-io-types" if kept_port else None,
            )


def require_exact(network: Network, plan: Plan, format: Format) -> None:
    """Without --dtype, a type that the format lacks is narrowed only if nothing is lost."""
    for value, tensor in network.constants.items():
        slot = network.source[value]
        dtype = plan.dtypes[slot]
        # A bare number is rounded to the type of the node that reads it in any case.
        lacked = any(format.dtypes and each.dtype not in format.dtypes for each in network.readers[value])
        if lacked and not holds(dtype, slot.dtype) and loss_of(tensor, dtype).error:
            raise ConvertorError(
                f"{format.name} cannot hold {slot.dtype}, and {dtype} would round the parameter {value.label!r}",
                f"--dtype {dtype} allows that",
            )


def report_rounding(network: Network, plan: Plan, asked: DType, report: Report) -> None:
    losses: dict[Value, Loss] = {}
    for done, (value, tensor) in enumerate(network.constants.items(), 1):
        dtype = plan.dtypes[network.source[value]]
        if not holds(dtype, float_of(value.type) or dtype):
            losses[value] = loss_of(tensor, dtype)
            report.progress("rounding weights", done, len(network.constants))
    if rounded := {value: loss for value, loss in losses.items() if loss.error}:
        worst = max(rounded, key=lambda value: rounded[value].error)
        zeroed = sum(loss.zeroed for loss in rounded.values())
        report.note(
            f"rounded to {asked}: the worst error is {rounded[worst].error:.1e} of the largest weight in "
            f"{worst.label!r}; {zeroed:,} value{'s' * (zeroed != 1)} became zero"
        )
        report.tables["rounding"] = [
            {"tensors": len(rounded), "worst_error": rounded[worst].error, "worst_in": worst.label, "zeroed": zeroed}
        ]
    # Exact weights are not enough: what is computed from them is rounded too.
    if rounded or any(not holds(dtype, slot.dtype) for slot, dtype in plan.dtypes.items() if not slot.adapts):
        report.lossy = True


def report_exceptions(network: Network, plan: Plan, asked: DType | None, report: Report) -> None:
    kept = {slot: reason for slot, reason in plan.kept.items() if not slot.adapts}
    groups: dict[tuple[DType, str], list[Slot]] = defaultdict(list)
    for slot, reason in kept.items():
        groups[plan.dtypes[slot], reason].append(slot)
    for (dtype, reason), slots in groups.items():
        report.note(f"kept in {dtype}, since {reason}: {_listed(slots)}")
    rows = {(slot.label, _op(slot), str(plan.dtypes[slot]), reason): None for slot, reason in kept.items()}
    if rows:
        report.tables["precision"] = [dict(zip(("node", "op", "dtype", "reason"), row, strict=True)) for row in rows]
    left = [slot for slot in network.slots if slot.node and slot.node.domain and plan.dtypes[slot] is not asked]
    if asked and left:
        report.note(f"operators of other domains keep their types: {_listed(left)}")
    for lacking in dict.fromkeys(plan.bridged.values()):
        slots = [slot for slot, dtype in plan.bridged.items() if dtype is lacking]
        report.warn(f"computed in float32, since ONNX Runtime has no {lacking} kernel: {_listed(slots)}")


def _op(slot: Slot) -> str:
    return slot.node.op if slot.node else "input" if slot.results else "output"


def _listed(slots: Iterable[Slot]) -> str:
    return listing(dict.fromkeys(f"{slot.label!r} ({_op(slot)})" for slot in slots))
