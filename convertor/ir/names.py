"""Distinct names, for formats that wire by name."""

from __future__ import annotations

from collections.abc import Callable, Iterable


class UniqueNames:
    """Hands out each name once. `fold` maps names that the format takes for equal to one key."""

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
