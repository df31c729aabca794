"""Chooses a model's floating-point types. It widens freely, but narrows only if that is exact or the user asks."""

from __future__ import annotations

from convertor.core.errors import ConvertorError
from convertor.core.formats import Format
from convertor.core.options import Options
from convertor.core.report import Report
from convertor.dialects.table import dialect_of
from convertor.ir import DType, Model
from convertor.passes.precision.casting import apply_plan
from convertor.passes.precision.plan import make_plan
from convertor.passes.precision.reporting import report_exceptions, report_rounding, require_exact, require_supported
from convertor.passes.precision.type_graph import TypeGraph

_CHOICES = (DType.FLOAT64, DType.FLOAT32, DType.FLOAT16)


def reconcile_precision(model: Model, format: Format, options: Options, report: Report) -> None:
    """Convert to the type that --dtype names or, without it, to types that the format supports."""
    asked = _asked_dtype(options, format)
    supported = tuple(map(DType, format.dtypes)) if format.dtypes else None
    rules = dialect_of(model).precision_rules(model, format, report)
    retyping = asked is not None or (supported is not None and not rules.float_types() <= set(supported))
    if retyping or rules.may_lack_kernels():
        rules.prepare(retyping=retyping)
        types = TypeGraph(model.graph, rules, keep_interface=options.keep_io_types)
        plan = make_plan(types, asked, supported)
        require_supported(plan, format)
        if asked:
            report_rounding(types, plan, asked, report)
        else:
            require_exact(types, plan, format)
        report_exceptions(types, plan, asked, report)
        apply_plan(types, plan, rules)
    rules.avoid_runtime_faults()


def _asked_dtype(options: Options, format: Format) -> DType | None:
    if options.dtype is None:
        return None
    choices = [each for each in _CHOICES if not format.dtypes or each in format.dtypes]
    if options.dtype not in choices:
        problem = f"{format.name} cannot hold" if options.dtype in _CHOICES else "--dtype cannot be"
        raise ConvertorError(f"{problem} {options.dtype}", f"choose from {', '.join(choices)}")
    return DType(options.dtype)
