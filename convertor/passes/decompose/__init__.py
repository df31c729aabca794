"""Composes the nodes that a CNTK file cannot hold from nodes that it can. Both CNTK writers use it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping

from convertor.core.errors import ConvertorError
from convertor.core.report import Report
from convertor.ir import Graph, Node, Value

__all__ = ["decompose"]


def decompose(
    graph: Graph,
    faults: Mapping[Value, ConvertorError],
    report: Report,
    target: str,
    *,
    is_native: Callable[[Node], bool] = lambda node: False,
    unchanged: Collection[Node] = (),
) -> dict[Value, str]:
    """Rewrite a typed `cntk` graph, in place, with the basic nodes that CNTK loads from both of its formats.

    Nodes for which `is_native` holds keep their operator. Those in `unchanged` are not even checked. Outputs of
    replaced nodes remain the same objects. Returns each new value, with the label of the node that it helps to compute.

    Nodes that cannot be composed, and the values in `faults` (such as those that `infer_types` reports), are an error
    if an output needs them. Otherwise they are left out, with a note. `target` ends the message "cannot be written to".
    """
    from convertor.passes.decompose.decomposition import decompose_graph

    return decompose_graph(graph, dict(faults), report, target, is_native, unchanged)
