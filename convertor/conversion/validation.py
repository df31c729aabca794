"""Checks a model without writing it."""

from __future__ import annotations

from convertor.core.errors import ConvertorError, NotAModelError, listing
from convertor.dialects.table import dialect_of
from convertor.ir import Model
from convertor.ir.structure import structural_problems
from convertor.passes.upgrade import upgrade


def validate(model: Model) -> None:
    """Raise a `ConvertorError` for dangling edges, wrong arities, shapes or attributes, or the lack of an output.

    An unknown operator, or one that CNTK dropped, is not an error by itself: it stays in the graph.
    """
    check_structure(model)
    if not model.graph.outputs:
        raise ConvertorError("the model names no output", "add one to graph.outputs")
    model = model.copy()
    upgrade(model)
    dialect_of(model).check(model)


def require_graph(model: Model) -> None:
    """Refuse a file that holds only weights, for a conversion that needs a graph."""
    graph = model.graph
    if graph.parameters and not (graph.nodes or graph.inputs or graph.outputs or any(graph.groups.values())):
        raise NotAModelError("it holds weights, but no graph", "load it into one: convertor GRAPH OUT --weights FILE")


def check_structure(model: Model) -> None:
    dialect_of(model)  # Raises for an unknown dialect.
    if empty := [repr(value.label) for value in model.graph.parameters if value.tensor is None]:
        raise ConvertorError(f"there is no data for the parameters {listing(empty)}", "give them with --weights FILE")
    if problems := structural_problems(model.graph):
        raise ConvertorError("\n  ".join(["the graph is malformed:", *problems[:20]]))
