"""Plans the new types, reports their cost, and applies them. Most conversions never import this module."""

from __future__ import annotations

from convertor.core.formats import Format
from convertor.core.report import Report
from convertor.dialects.precision import PrecisionRules
from convertor.ir import DType, Model
from convertor.passes.precision.casts import apply_plan
from convertor.passes.precision.plan import make_plan
from convertor.passes.precision.reporting import (
    report_exceptions,
    report_rounding,
    require_exact,
    require_one_type,
    require_supported,
)
from convertor.passes.precision.type_graph import TypeGraph


def retype(
    model: Model, rules: PrecisionRules, asked: DType | None, format: Format, report: Report, *, keep_interface: bool
) -> None:
    types = TypeGraph(model.graph, rules, keep_interface=keep_interface)
    if asked and keep_interface and not format.mixes_dtypes:
        require_one_type(types, asked, format)
    plan = make_plan(types, asked, tuple(map(DType, format.dtypes)) if format.dtypes else None)
    require_supported(plan, format)
    if asked:
        report_rounding(types, plan, asked, report)
    else:
        require_exact(types, plan, format)
    report_exceptions(types, plan, asked, report)
    apply_plan(types, plan, rules)
