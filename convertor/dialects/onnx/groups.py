"""Stores CNTK's root groups (features, labels, criteria and so on) in an ONNX model's metadata."""

from __future__ import annotations

import json
from collections.abc import Mapping

from convertor.core.errors import listing
from convertor.core.report import Report
from convertor.ir import GROUPS, Graph, Model, Value

KEY = "convertor.groups"
VERSION = 1


def groups_entry(graph: Graph, names: Mapping[Value, str]) -> dict[str, str]:
    members = {group: [names[value] for value in graph.groups.get(group, ()) if value in names] for group in GROUPS}
    groups = {group: values for group, values in members.items() if values}
    return {KEY: json.dumps({"version": VERSION, "groups": groups})} if groups else {}


def restore_groups(model: Model, report: Report) -> None:
    """Move the groups from the metadata into the graph. An entry that cannot be understood stays where it is."""
    if KEY not in model.metadata:
        return
    try:
        entry = json.loads(model.metadata[KEY])
    except (ValueError, RecursionError):
        entry = None
    match entry:
        case {"version": int(version)} if version > VERSION:
            report.warn(f"the root groups ({KEY}, version {version}) are from a newer convertor; kept as metadata")
        case {"version": 1, "groups": dict(groups)} if all(map(_is_group, groups, groups.values())):
            values = {value.name: value for value in model.graph.values()}
            for group, names in groups.items():
                model.graph.groups[group] = [values[name] for name in names if name in values]
                if gone := [repr(name) for name in names if name not in values]:
                    report.warn(f"the root group {group} lists {listing(gone)}, which the graph does not have")
            del model.metadata[KEY]
        case _:
            report.warn(f"the root groups ({KEY}) cannot be read; kept as metadata")


def _is_group(group: str, names: object) -> bool:
    return group in GROUPS and isinstance(names, list) and all(isinstance(name, str) for name in names)
