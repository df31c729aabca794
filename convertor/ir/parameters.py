"""The keys under which parameters are saved and looked up."""

from __future__ import annotations

from collections import Counter

from convertor.ir.graph import Graph, Value
from convertor.ir.names import UniqueNames


def named_parameters(graph: Graph) -> dict[str, Value]:
    """Every parameter, those of subgraphs included, under a key of its own.

    The key is the parameter's name if no other has that name, or else its uid. Failing that it is made distinct by a
    number, in the order of the graph: `W`, `W_2`, `W_3`.
    """
    values = list(dict.fromkeys(value for each in graph.all_graphs() for value in each.parameters))
    names = Counter(value.name for value in values)
    keys = {value: value.name for value in values if value.name and names[value.name] == 1}
    taken = UniqueNames(keys.values())
    for value in values:
        if value not in keys and value.uid and value.uid not in taken:
            keys[value] = taken.claim(value.uid)
    return {keys.get(value) or taken.claim(value.label or "parameter"): value for value in values}
