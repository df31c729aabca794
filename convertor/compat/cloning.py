"""Copies functions, with some of their variables replaced."""

from __future__ import annotations

from collections.abc import Mapping
from copy import copy
from enum import Enum
from typing import TYPE_CHECKING, Any

from convertor.compat.variables import Variable, new_uid, new_variable

if TYPE_CHECKING:
    from convertor.compat.functions import Function


class CloneMethod(Enum):
    """Whether a copy has the same weights, copies of them, or copies that are constants."""

    share = "share"
    clone = "clone"
    freeze = "freeze"


def cloned(root: Function, method: CloneMethod, replacements: Mapping[Variable, Variable]) -> Function:
    """A copy of a primitive or block and of all that it reads, up to the replaced variables."""
    functions = {function: copy(function) for function in root._walk(stop=replacements)}
    variables = dict(replacements)

    def counterpart(old: Variable) -> Variable:
        if old not in variables:
            variables[old] = _leaf(old, method)
        return variables[old]

    for old, new in functions.items():
        new._uid = new_uid("Block" if old.is_block else old.op_name)
        if not old._combines:
            new._outputs = tuple(
                new_variable("Output", each.name, f"{new._uid}_Output_{index}", owner=new, **_kept(each))
                for index, each in enumerate(old._outputs)
            )
            variables |= {a: b for a, b in zip(old._outputs, new._outputs, strict=True) if a not in replacements}
    for old, new in functions.items():
        new._operands = [*map(counterpart, old._operands)]
        new._placeholders = [*map(counterpart, old._placeholders)]
        new._body = old._body and functions[old._body]
    for new in functions.values():
        new._connect()
    return functions[root]


def _kept(old: Variable) -> dict[str, Any]:
    return {"origin": old._origin, "sparse": old._sparse}


def _leaf(old: Variable, method: CloneMethod) -> Variable:
    if old._tensor is not None and method is CloneMethod.share:
        return old
    kind = "Constant" if old.is_parameter and method is CloneMethod.freeze else old._kind
    return new_variable(kind, old.name, type=old._type, tensor=old._tensor, **_kept(old))
