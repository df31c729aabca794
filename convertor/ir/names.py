"""Unique names: for formats that connect nodes by name, and for the keys under which parameters are saved."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable

from convertor.ir.graph import Graph, Value


class UniqueNames:
    """Hands out each name once. `fold` gives equal keys to names that the format treats as equal."""

    def __init__(self, taken: Iterable[str] = (), fold: Callable[[str], str] = str) -> None:
        self._fold = fold
        self._next_suffix = dict.fromkeys(map(fold, taken), 2)

    def __contains__(self, name: str) -> bool:
        return self._fold(name) in self._next_suffix

    def claim(self, wanted: str) -> str:
        """`wanted`, or if that is taken `wanted_2`, `wanted_3` and so on."""
        name, key = wanted, self._fold(wanted)
        while name in self:
            name = f"{wanted}_{self._next_suffix[key]}"
            self._next_suffix[key] += 1
        self._next_suffix[self._fold(name)] = 2
        return name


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
