"""Chooses a model's floating-point types. It widens freely, but narrows only if that is exact or the user asks."""

from __future__ import annotations

from convertor.core.errors import ConvertorError
from convertor.core.formats import Format
from convertor.core.options import Options
from convertor.core.report import Report
from convertor.dialects.table import dialect_of
from convertor.ir import DType, Model

_CHOICES = (DType.FLOAT64, DType.FLOAT32, DType.FLOAT16)


def reconcile_precision(model: Model, format: Format, options: Options, report: Report) -> None:
    """Convert to the type that --dtype names or, without it, to types that the format supports."""
    asked = _asked_dtype(options, format)
    rules = dialect_of(model).precision_rules(model, format, report)
    retyping = bool(asked or (format.dtypes and not rules.float_types() <= set(format.dtypes)))
    if retyping or rules.may_lack_kernels():
        from convertor.passes.precision.diagnostics import retype

        rules.prepare(retyping=retyping)
        retype(model, rules, asked, format, report, keep_interface=options.keep_io_types)
    rules.avoid_runtime_faults()


def _asked_dtype(options: Options, format: Format) -> DType | None:
    if options.dtype is None:
        return None
    choices = [each for each in _CHOICES if not format.dtypes or each in format.dtypes]
    if options.dtype not in choices:
        problem = f"{format.name} cannot hold" if options.dtype in _CHOICES else "--dtype cannot be"
        raise ConvertorError(f"{problem} {options.dtype}", f"choose from {', '.join(choices)}")
    return DType(options.dtype)
