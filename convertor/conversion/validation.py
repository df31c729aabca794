"""Checks a model without writing it."""

from __future__ import annotations

from convertor.core.errors import ConvertorError, listing
from convertor.dialects.cntk.binding import declaration_of
from convertor.dialects.cntk.inference import infer_types
from convertor.dialects.cntk.operators.retired import Retired
from convertor.dialects.cntk.problems import refusal
from convertor.ir import Model
from convertor.ir.structure import structural_problems
from convertor.passes.upgrade import upgrade


def validate(model: Model) -> None:
    """Raise a `ConvertorError` for dangling edges, wrong arities, shapes or attributes, or the lack of an output.

    An operator that nobody declares, or that CNTK gave up, is no fault by itself: it stays in the graph, opaque.
    """
    check_structure(model)
    if not model.graph.outputs:
        raise ConvertorError("the model names no output", "add one to graph.outputs")
    if model.dialect == "onnx":
        from convertor.dialects.onnx.inference import check

        check(model)
        return
    model = model.copy()
    upgrade(model)
    problems = [each for each in infer_types(model.graph) if declaration_of(each.node) not in (None, Retired)]
    if problems:
        raise refusal(problems, "in the model cannot be right")


def check_structure(model: Model) -> None:
    if model.dialect not in ("cntk", "onnx"):
        raise ConvertorError(f"the model's dialect is {model.dialect!r}, not 'cntk' or 'onnx'")
    if empty := [repr(value.label) for value in model.graph.parameters if value.tensor is None]:
        raise ConvertorError(f"there is no data for the parameters {listing(empty)}", "give them with --weights FILE")
    if problems := structural_problems(model.graph):
        raise ConvertorError("\n  ".join(["the graph is malformed:", *problems[:20]]))
