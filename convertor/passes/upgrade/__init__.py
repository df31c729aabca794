"""Turns the nodes of a CNTK v1 file into today's, so that no other code knows of old versions."""

from __future__ import annotations

from convertor.core.report import Report
from convertor.ir import Model

__all__ = ["upgrade"]


def upgrade(model: Model, report: Report | None = None) -> None:
    """Bring a model that was read from a CNTK v1 file up to date, in place. Any other model stays as it is.

    A node that cannot be brought up to date becomes one that is refused if an output needs it.
    """
    if model.dialect == "cntk" and "" in model.opsets:
        from convertor.passes.upgrade.driver import upgrade_graph

        upgrade_graph(model.graph, model.opsets.pop(""), report or Report())
