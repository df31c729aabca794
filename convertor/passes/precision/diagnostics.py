"""Refuses a plan that the format cannot hold, and reports what a plan costs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from convertor.core.errors import ConvertorError, listing
from convertor.core.formats import Format
from convertor.core.report import Report
from convertor.dialects.precision import Effect, TypeGroup, float_of
from convertor.ir import DType, Value
from convertor.passes.precision.plan import Plan
from convertor.passes.precision.type_graph import TypeGraph
from convertor.passes.precision.weight_statistics import Loss, can_represent, loss_of


def require_supported(plan: Plan, format: Format) -> None:
    for group, dtype in plan.dtypes.items():
        if format.dtypes and dtype not in format.dtypes:
            kept_port = group.effect is Effect.PORT and group.allowed is not None
            why = f", since {plan.kept[group]}" if group in plan.kept else ""
            raise ConvertorError(
                f"{group.label!r} has to stay {dtype}{why}, and {format.name} cannot hold that type",
                "leave out --keep-io-types" if kept_port else None,
            )


def require_one_type(types: TypeGraph, asked: DType, format: Format) -> None:
    """A format that has one type for the whole model cannot keep another for the inputs and outputs."""
    if port := next((each for each in types.groups if each.effect is Effect.PORT and each.dtype is not asked), None):
        raise ConvertorError(
            f"{port.label!r} cannot stay {port.dtype} in a {asked} model, since {format.name} has one type throughout",
            "leave out --keep-io-types",
        )


def require_exact(types: TypeGraph, plan: Plan, format: Format) -> None:
    """Without --dtype, a type that the format lacks is narrowed only if nothing is lost."""
    for value, tensor in types.constants.items():
        group = types.source[value]
        dtype = plan.dtypes[group]
        # A scalar constant that is wider than the node that reads it would be rounded by that node anyway.
        lacked = any(format.dtypes and each.dtype not in format.dtypes for each in types.readers[value])
        if lacked and not can_represent(dtype, group.dtype) and loss_of(tensor, dtype).error:
            raise ConvertorError(
                f"{format.name} cannot hold {group.dtype}, and {dtype} would round the parameter {value.label!r}",
                f"--dtype {dtype} allows that",
            )


def report_rounding(types: TypeGraph, plan: Plan, asked: DType, report: Report) -> None:
    losses: dict[Value, Loss] = {}
    for done, (value, tensor) in enumerate(types.constants.items(), 1):
        dtype = plan.dtypes[types.source[value]]
        if not can_represent(dtype, float_of(value.type) or dtype):
            losses[value] = loss_of(tensor, dtype)
            report.progress("rounding weights", done, len(types.constants))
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
    # Even if the weights are exact, results computed in a narrower type are rounded.
    if rounded or any(
        not can_represent(dtype, group.dtype) for group, dtype in plan.dtypes.items() if not group.takes_any_type
    ):
        report.lossy = True


def report_exceptions(types: TypeGraph, plan: Plan, asked: DType | None, report: Report) -> None:
    kept = {group: reason for group, reason in plan.kept.items() if not group.takes_any_type}
    clusters: dict[tuple[DType, str], list[TypeGroup]] = defaultdict(list)
    for group, reason in kept.items():
        clusters[plan.dtypes[group], reason].append(group)
    for (dtype, reason), groups in clusters.items():
        report.note(f"kept in {dtype}, since {reason}: {_listed(groups)}")
    rows = {(group.label, _op(group), str(plan.dtypes[group]), reason): None for group, reason in kept.items()}
    if rows:
        report.tables["precision"] = [dict(zip(("node", "op", "dtype", "reason"), row, strict=True)) for row in rows]
    left = [group for group in types.groups if group.node and group.node.domain and plan.dtypes[group] is not asked]
    if asked and left:
        report.note(f"operators of other domains keep their types: {_listed(left)}")
    for lacking in dict.fromkeys(plan.missing_kernel.values()):
        groups = [group for group, dtype in plan.missing_kernel.items() if dtype is lacking]
        report.warn(f"computed in float32, since ONNX Runtime has no {lacking} kernel: {_listed(groups)}")


def _op(group: TypeGroup) -> str:
    return group.node.op if group.node else "input" if group.results else "output"


def _listed(groups: Iterable[TypeGroup]) -> str:
    return listing(dict.fromkeys(f"{group.label!r} ({_op(group)})" for group in groups))
