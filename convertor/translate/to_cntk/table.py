"""The table of the ONNX operators that can be translated to CNTK."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

Rule = Callable[..., Any]
"""`rule(b, *inputs, **attributes)` returns an `Operand` for each output. An omitted input is None."""
_Rule = TypeVar("_Rule", bound=Rule)


class Translation(NamedTuple):
    rule: Rule
    limits: str
    """What the rule does not handle, as the documentation states it."""


TRANSLATIONS: dict[str, Translation] = {}


def translates(*ops: str, limits: str = "") -> Callable[[_Rule], _Rule]:
    def register(rule: _Rule) -> _Rule:
        TRANSLATIONS.update(dict.fromkeys(ops, Translation(rule, limits)))
        return rule

    return register
