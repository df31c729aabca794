"""Rewrites an ONNX model without the features that OpenCV 4 or OpenVINO lack or get wrong."""

from __future__ import annotations

from collections import defaultdict

from convertor.core.errors import listing
from convertor.core.report import Report
from convertor.ir import Model
from convertor.passes.portable.features import FEATURES, rules_for


def apply_free_workarounds(model: Model, report: Report) -> None:
    """Avoid the features where that costs nothing, and name the others in one note."""
    rules = rules_for(FEATURES, model.opsets[""], lambda feature: feature)
    found = [(node, rule()) for node in model.graph.all_nodes() for rule in rules.for_node(node)]
    labels = defaultdict(list)
    for node, each in found:
        if not each.is_free:
            labels[each.problem].append(repr(node.label.removesuffix(f"/{node.op}")))
    if labels:
        problems = "; ".join(f"{problem} ({listing(names, 3)})" for problem, names in labels.items())
        has_loops = any(node.op in ("GRU", "RNN", "Scan") for node, _ in found)
        report.note(f"{problems}. For those runtimes use --portable{', with --dim time=N for OpenCV' * has_loops}")
    if any(each.is_free for _, each in found):
        from convertor.passes.portable.rewriting import avoid_features

        avoid_features(model, report, only_free=True)
