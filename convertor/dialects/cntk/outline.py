"""A model as CNTK's API showed it: functions that refer to each other by uid, with blocks still closed."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

from convertor.dialects.cntk.training import PRECOMPUTED
from convertor.ir import Alias, Graph, Node, UniqueNames, Value

_KEY = "cntk.outline"


@dataclass(frozen=True, eq=False)
class Call:
    """One of CNTK's functions. `inputs` are uids, in the node's order if there is a `node` that computes it.

    Any other function passes values on: a block those of its `root`, and an alias or a combination its inputs.
    """

    uid: str
    name: str
    inputs: tuple[str, ...]
    outputs: tuple[Alias, ...]
    _: KW_ONLY
    node: Node | None = None
    label: str = ""
    """Without a node, its kind: "Combine", "NoOp", or a block's, such as "Dense"."""
    root: str = ""
    arguments: tuple[tuple[Alias, str], ...] = ()
    """These two are a block's: its last function, and each placeholder with the uid that it stands for."""
    attributes: Mapping[str, Any] | None = None
    """Under CNTK's own keys, if the file has them so."""


@dataclass(frozen=True, eq=False)
class Outline:
    """`calls` and `variables`, the inputs and parameters, are by uid. `root` is the uid of the last call."""

    root: str
    calls: dict[str, Call]
    variables: dict[str, Value]
    placeholders: frozenset[str] = frozenset()
    """The variables that were saved unbound."""


def offer_outline(graph: Graph, make: Callable[[], Outline]) -> None:
    """For the reader of a format that has blocks. `make` is called only if someone asks for the outline."""
    graph.private[_KEY] = make


def outline_of(graph: Graph) -> Outline:
    """The outline that the graph's file had. If it had none, each node of the upgraded graph is a function."""
    if _KEY in graph.private:
        outline: Outline = graph.private[_KEY]()
        return outline
    names = UniqueNames()
    uids = {value: names.claim(value.uid or _new_uid(value, number)) for number, value in enumerate(graph.values())}
    calls, variables = {}, {uid: value for value, uid in uids.items() if value.producer is None}
    for node in graph.nodes:
        uid = uids[node.output].removesuffix("_Output_0")
        uids |= {value: f"{uid}_Output_{index}" for index, value in enumerate(node.results)}
    for node in graph.nodes:
        uid = uids[node.output].removesuffix("_Output_0")
        outputs = tuple(Alias(value.name, uids[value]) for value in node.results)
        calls[uid] = Call(uid, node.output.name, tuple(uids[value] for value in node.operands), outputs, node=node)
    root, roots = names.claim("Combine0"), _roots(graph)
    outputs = tuple(Alias(value.name, uids[value]) for value in roots)
    calls[root] = Call(root, "", tuple(uids[value] for value in roots), outputs, label="Combine")
    return Outline(root, calls, variables)


def _new_uid(value: Value, number: int) -> str:
    return f"{value.producer.op if value.producer else 'Input' if value.tensor is None else 'Parameter'}{number}"


def _roots(graph: Graph) -> list[Value]:
    """As CNTK loads a v1 file: what is listed, unread or precomputed, sorted by the names in the file."""
    listed = {value for group in ("criteria", "evaluation", "outputs") for value in graph.groups.get(group, [])}
    roots = [value for node in graph.nodes for value in node.results if value in listed or not value.uses]
    roots += [value for value in graph.parameters if PRECOMPUTED in value.metadata]
    return sorted(roots, key=lambda value: f"__v2libuid__{value.uid}__" if value.uid else value.name)
