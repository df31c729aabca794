"""Turns one-hot inputs into int64 ids, and their products into look-ups."""

from __future__ import annotations

from collections.abc import Sequence

from convertor.ir import Graph
from convertor.report import Report


def take_ids(graph: Graph, wanted: bool | Sequence[str], report: Report) -> None:
    """Rewrite a typed graph."""
