"""Finds a node's operator, and checks the node's inputs and attributes against the operator's declaration."""

from __future__ import annotations

import dataclasses
import inspect
import math
from collections.abc import Callable, Hashable
from functools import cache, reduce
from operator import call
from types import NoneType, UnionType
from typing import Any, Literal, NamedTuple, Union, cast, get_args, get_origin, get_type_hints

from convertor.core.errors import ConvertorError
from convertor.core.registry import installed
from convertor.dialects.cntk import operators  # noqa: F401 - Registers the built-in operators.
from convertor.dialects.cntk.operator import BUILT_IN, Operator
from convertor.ir import Node

USER_DOMAIN = "user"
"""The domain of user-defined functions. It keeps them apart from built-in operators of the same name."""


class _Signature(NamedTuple):
    fewest: int
    most: float
    attributes: dict[str, Callable[[Any], bool]]
    required: frozenset[str]


def declaration_of(node: Node) -> type[Operator] | None:
    """The class that declares the node's operator; None if the operator is unknown."""
    if not node.domain and node.op in BUILT_IN:
        return BUILT_IN[node.op]
    registered = installed().operators.get(node.op)
    return registered.declaration if registered else None


def traits_of(node: Node) -> type[Operator]:
    """The class whose attributes give the node's traits. An unknown operator has those of `Operator`: none."""
    return declaration_of(node) or Operator


def operator_of(node: Node) -> Operator:
    declaration = declaration_of(node)
    if declaration is None:
        kind = "a user-defined function" if node.domain == USER_DOMAIN else "an unknown operator"
        raise ConvertorError(f"it is {kind}", "a plugin can declare the operator and its ONNX form")
    signature = _signature(cast(Hashable, declaration))
    if None in node.inputs or not signature.fewest <= len(node.inputs) <= signature.most:
        raise ConvertorError(f"it takes {_arity(signature)}, but has {len(node.operands)}")
    if missing := signature.required - node.attributes.keys():
        hint = "a v1 file does not store the settings of every operator; convert the model's v2 file if there is one"
        raise ConvertorError(f"it lacks the attribute {min(missing)!r}", hint)
    for name, value in node.attributes.items():
        if name not in signature.attributes:
            raise ConvertorError(f"it has no attribute {name!r}")
        if not signature.attributes[name](value):
            raise ConvertorError(f"its attribute {name!r} cannot be {value!r}")
    operator = declaration(**node.attributes)
    operator.node = node
    return operator


@cache
def _signature(declaration: Any) -> _Signature:
    inputs = list(inspect.signature(declaration.infer).parameters.values())[1:]
    named = [each for each in inputs if each.kind is each.POSITIONAL_OR_KEYWORD]
    fields = dataclasses.fields(declaration) if dataclasses.is_dataclass(declaration) else ()
    hints = get_type_hints(declaration) if fields else {}
    return _Signature(
        fewest=sum(each.default is each.empty for each in named),
        most=len(named) if len(named) == len(inputs) else math.inf,
        attributes={field.name: _test_for(hints[field.name]) for field in fields},
        required=frozenset(each.name for each in fields if each.default is each.default_factory),  # Both MISSING.
    )


def _arity(signature: _Signature) -> str:
    fewest, most = signature.fewest, signature.most
    count = f"{fewest}" if fewest == most else f"{fewest} or more" if most == math.inf else f"{fewest} to {most}"
    return f"{count} input{'s' * (most != 1)}"


def conforms(value: object, hint: Any) -> bool:
    return _test_for(hint)(value)


@cache
def _test_for(hint: Any) -> Callable[[Any], bool]:
    """A function that tests a value against a type hint. Analysing the hint is slow, so it is cached."""
    origin, arguments = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType):
        options = [_test_for(option) for option in arguments]
        return reduce(lambda first, second: lambda value: first(value) or second(value), options)
    if origin is tuple and arguments[-1] is Ellipsis:
        item = _test_for(arguments[0])
        return lambda value: isinstance(value, tuple) and all(map(item, value))
    if origin is tuple:
        items = [_test_for(each) for each in arguments]
        return lambda value: isinstance(value, tuple) and len(value) == len(items) and all(map(call, items, value))
    if origin is Literal:
        return lambda value: value in arguments
    if hint in (bool, str, NoneType):
        return lambda value: isinstance(value, hint)
    kinds = (int, float) if hint is float else int if hint is int else object
    # No file has an integer beyond 64 bits.
    return lambda value: -(2**64) < value < 2**64 if isinstance(value, int) else isinstance(value, kinds)
