"""Chooses a model's floating-point types. It widens freely, but narrows only if that is exact or the user asks."""

from __future__ import annotations

from typing import TYPE_CHECKING

from convertor.core.errors import ConvertorError
from convertor.core.formats import Format
from convertor.core.options import Options
from convertor.core.report import Report
from convertor.dialects.table import dialect_of
from convertor.ir import DType, Model

if TYPE_CHECKING:
    from convertor.dialects.precision import PrecisionRules

_CHOICES = (DType.FLOAT64, DType.FLOAT32, DType.FLOAT16)


def reconcile_precision(model: Model, format: Format, options: Options, report: Report) -> None:
    """Convert to the type that --dtype names or, without it, to types that the format supports."""
    asked = _asked_dtype(options, format)
    rules = dialect_of(model).precision_rules(model, format, report)
    retyping = bool(asked or (format.dtypes and not rules.float_types() <= set(format.dtypes)))
    if retyping or rules.may_lack_kernels():
        rules.prepare(retyping=retyping)
        _retype(model, rules, asked, format, report, keep_interface=options.keep_io_types)
    rules.avoid_runtime_faults()


def _retype(
    model: Model, rules: PrecisionRules, asked: DType | None, format: Format, report: Report, *, keep_interface: bool
) -> None:
    from convertor.passes.precision import casts, diagnostics  # Most conversions need none of these.
    from convertor.passes.precision.plan import make_plan
    from convertor.passes.precision.type_graph import TypeGraph

    types = TypeGraph(model.graph, rules, keep_interface=keep_interface)
    if asked and keep_interface and not format.mixes_dtypes:
        diagnostics.require_one_type(types, asked, format)
    plan = make_plan(types, asked, tuple(map(DType, format.dtypes)) if format.dtypes else None)
    diagnostics.require_supported(plan, format)
    if asked:
        diagnostics.report_rounding(types, plan, asked, report)
    else:
        diagnostics.require_exact(types, plan, format)
    diagnostics.report_exceptions(types, plan, asked, report)
    casts.apply_plan(types, plan, rules)


def _asked_dtype(options: Options, format: Format) -> DType | None:
    if options.dtype is None:
        return None
    choices = [each for each in _CHOICES if not format.dtypes or each in format.dtypes]
    if options.dtype not in choices:
        problem = f"{format.name} cannot hold" if options.dtype in _CHOICES else "--dtype cannot be"
        raise ConvertorError(f"{problem} {options.dtype}", f"choose from {', '.join(choices)}")
    return DType(options.dtype)
