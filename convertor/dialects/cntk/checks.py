"""Refuses a `cntk` model whose nodes cannot be typed."""

from __future__ import annotations

from convertor.core.formats import Format
from convertor.dialects.cntk.binding import declaration_of
from convertor.dialects.cntk.inference import infer_types
from convertor.dialects.cntk.operators.retired import Retired
from convertor.ir import Model, refusal


def check(model: Model) -> None:
    """An unknown operator, or one that CNTK dropped, is no fault by itself."""
    if problems := [each for each in infer_types(model.graph) if declaration_of(each.node) not in (None, Retired)]:
        raise refusal(problems, "in the model cannot be right")


def require_types(model: Model, format: Format) -> None:
    """A format that keeps the whole graph decides for itself which untyped nodes it can write."""
    if (problems := infer_types(model.graph)) and not format.whole_graph:
        raise refusal(problems, f"cannot be converted to {format.name}")
