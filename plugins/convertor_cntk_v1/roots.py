"""The root groups of a file, and the default outputs that follow from them."""

from __future__ import annotations

from collections.abc import Mapping

from convertor.ir import Graph, Value

SECTIONS = {
    "FeatureNodes": "features",
    "LabelNodes": "labels",
    "CriterionNodes": "criteria",
    "CriteriaNodes": "criteria",
    "NodesReqMultiSeqHandling": None,
    "EvalNodes": "evaluation",
    "OutputNodes": "outputs",
    "PairNodes": None,
}
"""In the order in which CNTK expects them. None marks the obsolete ones."""


def prediction(graph: Graph, groups: Mapping[str, list[Value]]) -> list[Value]:
    """The default outputs of a file with these nodes and `groups`."""
    outputs = list(groups.get("outputs", ()))
    if any(value.uid for node in graph.nodes for value in node.results):
        # Saved from a v2 model, the group lists only those outputs that another node reads too.
        judges = {*groups.get("criteria", ()), *groups.get("evaluation", ())}
        ends = (node.output for node in graph.nodes if node.op != "DynamicAxis" and not node.output.uses)
        outputs += [value for value in ends if value not in judges]
    elif not outputs:
        criteria = [value.producer for value in groups.get("criteria", ()) if value.producer]
        outputs = [value for node in criteria for value in node.operands if value.producer]
    return list(dict.fromkeys(outputs))
