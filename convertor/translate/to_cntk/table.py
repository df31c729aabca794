"""The ONNX operators that have a CNTK form."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

Rule = Callable[..., Any]
"""`rule(b, *inputs, **attributes)` gives an `Operand` for each output. An input that is left out is None."""
_Rule = TypeVar("_Rule", bound=Rule)


class Translation(NamedTuple):
    rule: Rule
    limits: str


TRANSLATIONS: dict[str, Translation] = {}


def translates(*ops: str, limits: str = "") -> Callable[[_Rule], _Rule]:
    def register(rule: _Rule) -> _Rule:
        TRANSLATIONS.update(dict.fromkeys(ops, Translation(rule, limits)))
        return rule

    return register
