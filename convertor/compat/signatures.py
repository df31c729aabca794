"""`@Function`, and the types of `cntk.layers.typing` that give its arguments their shapes and axes."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from convertor.compat.axes import UNKNOWN_SHAPE, Axis, shape_tuple
from convertor.compat.errors import UnsupportedError
from convertor.compat.functions import Function, as_block, combine
from convertor.compat.variables import Record, Variable, input_variable, placeholder


class _Generic:
    """`generic[key]` is a record of the arguments of `input_variable`, or another generic."""

    def __init__(self, specialize: Callable[[Any], Any]) -> None:
        self._specialize = specialize

    def __getitem__(self, key: Any) -> Any:
        return self._specialize(key)


def _tensors(*axes: Axis, is_sparse: bool = False) -> _Generic:
    return _Generic(lambda shape: Record(shape=shape_tuple(shape), is_sparse=is_sparse, dynamic_axes=axes))


def _sequences(axis: Axis) -> _Generic:
    return _Generic(lambda item: Record(_type(item), dynamic_axes=(Axis.default_batch_axis(), axis)))


def _type(given: Any) -> Record:
    """A shape stands for a tensor, and a class of numbers for a scalar."""
    if isinstance(given, Record):
        return given
    return Record(Tensor[()], dtype=given) if isinstance(given, type) else Record(Tensor[given])


ParameterTensor, Tensor = _tensors(), _tensors(Axis.default_batch_axis())
SparseTensor = _tensors(Axis.default_batch_axis(), is_sparse=True)
Sequence, SequenceOver = _sequences(Axis.default_dynamic_axis()), _Generic(_sequences)
tensor = Tensor[UNKNOWN_SHAPE]


def Signature(*types: Any, **named: Any) -> Callable[[Any], Any]:
    """A decorator that annotates a function's arguments, which Python 2 could not."""

    def annotate(definition: Any) -> Any:
        definition.__annotations__ = dict(zip(_argument_names(definition), types, strict=False)) | named
        return definition

    return annotate


def _argument_names(definition: Callable[..., Any]) -> list[str]:
    return [name for name, each in inspect.signature(definition).parameters.items() if each.default is each.empty]


def typed_input(name: str, given: Any) -> Variable:
    if isinstance(given, Variable):
        return input_variable(given.shape, given.dtype, False, given.is_sparse, given.dynamic_axes, name)
    if (fields := _type(given)).shape == UNKNOWN_SHAPE:
        raise UnsupportedError(f"an input {name!r} whose shape is to be inferred")
    return input_variable(name=name, **fields)


def defined_by(definition: Callable[..., Any]) -> Function:
    """What a Python function builds. Its arguments are inputs if they have types, and otherwise placeholders."""
    names, types = _argument_names(definition), getattr(definition, "__annotations__", {})
    arguments = [
        typed_input(name, types[name]) if isinstance(types.get(name), Record) else placeholder(name=name)
        for name in names
    ]
    function = _result(definition(*arguments))
    if set(function.arguments) != set(arguments):
        raise TypeError(f"the function must depend on exactly its arguments {names}")
    if list(function.arguments) != arguments:
        function = function.clone("share", dict(zip(arguments, _in_order(arguments), strict=True)))
    return function


def _result(returned: Any) -> Function:
    return returned if isinstance(returned, Function) else combine(returned)


def _in_order(arguments: list[Variable]) -> tuple[Variable, ...]:
    """The same values from one block, so that a walk meets all arguments at once and in this order."""
    inner = [placeholder(name=each.name) for each in arguments]
    return as_block(combine(inner), zip(inner, arguments, strict=True), "Tuple").outputs
