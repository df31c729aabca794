"""Names the inputs and outputs, and fixes their symbolic sizes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from convertor.core.errors import ConvertorError, listing, suggestion
from convertor.dialects.ports import keeping_roles
from convertor.dialects.table import dialect_of
from convertor.ir import Graph, Model, Node, UniqueNames, Value


def name_interface(model: Model) -> None:
    """Give each input and output a name of its own: its uid, where its name is missing or shared."""
    graph = model.graph
    seen = set(graph.inputs)
    for position, value in enumerate(graph.outputs):
        if value in seen:
            copy = Value(f"{value.label}_output", value.type)
            graph.outputs[position] = graph.add(Node(dialect_of(model).identity, [value], [copy])).output
        seen.add(value)
    interface = [*graph.inputs, *graph.outputs]
    counts = Counter(value.name for value in interface)
    names = UniqueNames(name for name, count in counts.items() if count == 1)
    for value in interface:
        if not value.name or counts[value.name] > 1:
            value.name = names.claim(value.uid or value.name or ("output" if value.producer else "input"))


def port_named(graph: Graph, name: str) -> Value | None:
    """The one input or output that has this name, or else this uid."""
    ports = dict.fromkeys([*graph.inputs, *graph.outputs])
    found = [value for value in ports if value.name == name] or [value for value in ports if value.uid == name]
    return found[0] if name and len(found) == 1 else None


def rename_interface(model: Model, renames: Mapping[str, str]) -> None:
    ports = list(dict.fromkeys([*model.graph.inputs, *model.graph.outputs]))
    chosen: dict[Value, str] = {}
    for old, new in renames.items():
        if (value := port_named(model.graph, old)) is None:
            labels = [value.label for value in ports]
            hint = suggestion(old, labels) or f"they are {listing(map(repr, labels))}"
            raise ConvertorError(f"cannot rename {old!r}: no single input or output has that name", hint)
        if not new:
            raise ConvertorError(f"cannot rename {old!r} to an empty name")
        chosen[value] = new
    counts = Counter(chosen.get(value, value.name) for value in ports)
    with keeping_roles(model):
        for value, new in chosen.items():
            if counts[new] > 1:
                message = f"cannot rename {value.label!r} to {new!r}: another input or output has that name"
                raise ConvertorError(message)
            value.name = new


def symbolic_sizes(graph: Graph) -> list[str]:
    return list(dict.fromkeys(size for value in graph.inputs for size in value.shape or () if isinstance(size, str)))


def fix_sizes(graph: Graph, sizes: Mapping[str, int]) -> None:
    """Put numbers in place of symbolic sizes."""
    known = symbolic_sizes(graph)
    for name, size in sizes.items():
        if name not in known:
            hint = suggestion(name, known) or f"its symbolic sizes are: {listing(known) or 'none'}"
            raise ConvertorError(f"no input has a size called {name!r}", hint)
        if not 0 < size < 2**63:
            raise ConvertorError(f"the size {name!r} cannot be {size}", "give a whole number from 1 up")
    for each in graph.all_graphs() if sizes else ():
        for value in each.values():
            if value.type and value.shape:
                shape = tuple(sizes.get(size, size) if isinstance(size, str) else size for size in value.shape)
                value.type = replace(value.tensor_type, shape=shape)
