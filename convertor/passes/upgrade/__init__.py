"""Replaces the old nodes of a CNTK v1 file by current ones, so that no other code has to know of file versions."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from convertor.core.report import Report
from convertor.dialects.table import dialect_of
from convertor.ir import Graph, Model, Value

if TYPE_CHECKING:
    from convertor.passes.upgrade.reversal import OldNodes

__all__ = ["MODEL_VERSION", "old_nodes", "upgrade"]

MODEL_VERSION = "cntk.model_version"
"""In the metadata of an upgraded model: the version of its v1 file, which the v1 writer keeps."""


def upgrade(model: Model, report: Report | None = None) -> None:
    """Bring a model that was read from a CNTK v1 file up to date, in place. Any other model stays as it is.

    A node that cannot be brought up to date becomes a `Retired` node, which is an error only if an output needs it.
    """
    if dialect_of(model).holds_training and "" in model.opsets:
        from convertor.passes.upgrade.driver import upgrade_graph

        version = model.opsets.pop("")
        model.metadata[MODEL_VERSION] = str(version)
        upgrade_graph(model.graph, version, report or Report())


def old_nodes(graph: Graph, original: Model, edited: Mapping[Value, Value]) -> OldNodes:
    """Compare an upgraded and edited graph with `original`, the model as it was read from its v1 file.

    `edited` maps the original's values to those of the graph, as far as they are still there. The result's `unedited`
    lists the graph's nodes that only the upgrade changed, and `restore()` gives those their old form again and returns
    the problems. The other nodes may be changed in between.
    """
    from convertor.passes.upgrade.reversal import OldNodes

    return OldNodes(graph, original, edited)
