"""Reduces a model to the graph that is exported or run: its prediction, or the nodes that the user names."""

from __future__ import annotations

from collections.abc import Sequence

from convertor.core.errors import ConvertorError, listing, suggestion
from convertor.core.report import Report
from convertor.dialects.table import dialect_of
from convertor.ir import Alias, Graph, Model, Node, Problem, Value, prune, refusal
from convertor.passes.interface import name_interface
from convertor.passes.upgrade import upgrade

_REFUSAL = "convertor.refusal"
_Index = dict[str, dict[Value, Alias]]


def extract_prediction(model: Model, report: Report, outputs: str | Sequence[str] = ()) -> None:
    """Afterwards the model is upgraded, has only the nodes that its outputs need, and has unique port names."""
    holds_training = dialect_of(model).holds_training
    if outputs:
        select_outputs(model, outputs)
    keep_prediction(model.graph, report)
    _require_no_refusals(model.graph)
    if holds_training:
        upgrade(model, report)
        # The upgrade replaces Mean and InvStdDev nodes by constants, so their inputs may be unused now.
        keep_prediction(model.graph, report)
        name_interface(model)
        if any(value.shape is None for value in model.graph.inputs):
            from convertor.dialects.cntk.placeholders import shape_placeholders

            shape_placeholders(model.graph)


def _require_no_refusals(graph: Graph) -> None:
    """A reader may keep what it cannot convert as a node. Its reason is empty if the node only follows such a one."""
    refused = {node: reason for node in graph.nodes if (reason := node.metadata.get(_REFUSAL))}
    if not refused:
        return
    problems = [Problem(node, ConvertorError(*reason.split("\nhint: ", 1))) for node, reason in refused.items()]
    before = [value for node in refused for value in node.operands]
    names = dict.fromkeys(value.label for value in before if value.producer and _REFUSAL not in value.producer.metadata)
    hint = f"--outputs {','.join(list(names)[:8])} converts what comes before" if names else None
    raise refusal(problems, "cannot be converted", hint)


def select_outputs(model: Model, wanted: str | Sequence[str]) -> None:
    """Make the named values the outputs. An entry may list several names, with commas between."""
    graph = model.graph
    index = _index(graph)
    entries = [wanted] if isinstance(wanted, str) else wanted
    names = [name for entry in entries for name in _split(entry, index)]
    if not names:
        raise ConvertorError("--outputs names no node")
    own = {*graph.outputs, *_listed_results(graph)}
    outputs: list[Value] = []
    for value, alias in dict.fromkeys(_find(name, index, own) for name in names):
        if alias != (value.name, value.uid) and (value.producer is None or value in outputs):
            value = graph.add(Node(dialect_of(model).identity, [value], [Value(type=value.type)])).output
        value.name, value.uid = alias
        outputs.append(value)
    graph.outputs = outputs
    graph.groups["outputs"] = list(outputs)


def keep_prediction(graph: Graph, report: Report) -> None:
    """Prune the graph, and note which of the file's roots and inputs were dropped."""
    if not graph.outputs:
        ends = [repr(value.label) for node in graph.nodes for value in node.results if not value.uses]
        raise ConvertorError(
            "the model names no output", f"choose with --outputs{', such as ' * bool(ends)}{listing(ends)}"
        )
    computed, inputs = [value for value in _listed_results(graph) if value.producer], list(graph.inputs)
    prune(graph)
    kept = {*graph.outputs, *graph.inputs}
    results = [repr(value.label) for value in dict.fromkeys(computed) if value not in kept]
    unread = [repr(value.label) for value in inputs if value not in kept]
    unread_text = f"the input{'s' * (len(unread) > 1)} {listing(unread)}" if unread else ""
    if results:
        report.note(f"left out {listing(results)}{' and ' * bool(unread)}{unread_text}; --outputs exports other nodes")
    elif unread:
        report.note(f"left out {unread_text}, which no output needs")


def _listed_results(graph: Graph) -> list[Value]:
    """The members of the root groups, without the features and labels."""
    return [value for group in ("outputs", "criteria", "evaluation") for value in graph.groups.get(group, [])]


def _index(graph: Graph) -> _Index:
    """For each name or uid, the values that have it, each with the alias that matched."""
    index: _Index = {}
    for value in graph.values():
        own = Alias(value.name, value.uid)
        for alias in (own, *value.aliases):
            for key in (alias.name, alias.uid, alias.uid.removesuffix("_Output_0")):
                if key:
                    index.setdefault(key, {}).setdefault(value, alias)
            # v1 stores a node's uid, not its output's.
            if alias.uid and "_Output_" not in alias.uid and value.producer:
                index.setdefault(f"{alias.uid}_Output_0", {}).setdefault(value, alias)
    for node in graph.nodes:
        if node.name and node.name not in index:
            index[node.name] = {value: Alias(value.name, value.uid) for value in node.results}
    return index


def _split(entry: str, index: _Index) -> list[str]:
    """Split at the commas that are no part of a name."""
    pieces, names = entry.split(","), []
    while pieces:
        count = next((n for n in range(len(pieces), 1, -1) if ",".join(pieces[:n]).strip() in index), 1)
        name, pieces = ",".join(pieces[:count]), pieces[count:]
        names.append(name if name in index else name.strip())
    return [name for name in names if name]


def _find(name: str, index: _Index, own_outputs: set[Value]) -> tuple[Value, Alias]:
    if name not in index:
        hint = suggestion(name, index) or "`convertor inspect MODEL --nodes` lists the nodes"
        raise ConvertorError(f"there is no node {name!r}", hint)
    found = list(index[name].items())
    preferred = [each for each in found if each[0] in own_outputs] or found
    if len(preferred) > 1:
        uids = listing((alias.uid or value.label for value, alias in preferred), 20)
        raise ConvertorError(f"{len(preferred)} nodes are named {name!r}", f"choose by uid: {uids}")
    return preferred[0]
