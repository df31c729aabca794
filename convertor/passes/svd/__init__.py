"""Replaces weight matrices by pairs of thin ones."""

from __future__ import annotations

from convertor.errors import ConvertorError
from convertor.ir import Model
from convertor.options import Options
from convertor.report import Report


def compress(model: Model, options: Options, report: Report) -> None:
    raise ConvertorError("--svd is not available in this version")
