"""Unique names, for formats that connect nodes by name."""

from __future__ import annotations

from collections.abc import Callable, Iterable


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
