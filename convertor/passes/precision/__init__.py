"""Reconciles the element types of a model with its format and with --dtype."""

from __future__ import annotations

from convertor.errors import ConvertorError
from convertor.formats import Format
from convertor.ir import Model
from convertor.options import Options
from convertor.report import Report


def reconcile_precision(model: Model, format: Format, options: Options, report: Report) -> None:
    if options.dtype:
        raise ConvertorError("--dtype is not available in this version")
