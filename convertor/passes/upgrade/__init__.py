"""Replaces the old nodes of a CNTK v1 file by current ones, so that no other code has to know of file versions."""

from __future__ import annotations

from convertor.core.report import Report
from convertor.dialects.table import dialect_of
from convertor.ir import Model

__all__ = ["upgrade"]


def upgrade(model: Model, report: Report | None = None) -> None:
    """Bring a model that was read from a CNTK v1 file up to date, in place. Any other model stays as it is.

    A node that cannot be brought up to date becomes a `Retired` node, which is an error only if an output needs it.
    """
    if not dialect_of(model).is_export and "" in model.opsets:
        from convertor.passes.upgrade.driver import upgrade_graph

        upgrade_graph(model.graph, model.opsets.pop(""), report or Report())
