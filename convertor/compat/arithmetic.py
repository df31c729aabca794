"""Python's operators on variables and functions."""

from __future__ import annotations

from collections.abc import Callable
from importlib import import_module
from typing import Any


def _op(module: str, name: str) -> Any:
    return getattr(import_module(f"convertor.compat.ops.{module}"), name)  # Those modules build on this one.


def _binary(name: str) -> tuple[Callable[[Any, Any], Any], Callable[[Any, Any], Any]]:
    return lambda a, b: _op("elementwise", name)(a, b), lambda b, a: _op("elementwise", name)(a, b)


class Arithmetic:
    __array_ufunc__ = None  # So that `array * variable` comes here.

    __add__, __radd__ = _binary("plus")
    __sub__, __rsub__ = _binary("minus")
    __mul__, __rmul__ = _binary("element_times")
    __truediv__, __rtruediv__ = _binary("element_divide")

    def __matmul__(self, other: Any) -> Any:
        return _op("linear", "times")(self, other)

    def __rmatmul__(self, other: Any) -> Any:
        return _op("linear", "times")(other, self)

    def __neg__(self) -> Any:
        return _op("elementwise", "negate")(self)

    def __abs__(self) -> Any:
        return _op("elementwise", "abs")(self)

    def __getitem__(self, key: Any) -> Any:
        return _op("shapes", "indexed")(self, key)
