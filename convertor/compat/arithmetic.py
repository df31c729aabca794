"""Python's operators on variables and functions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from convertor.compat.later import later


def _binary(name: str) -> tuple[Callable[[Any, Any], Any], Callable[[Any, Any], Any]]:
    def apply(left: Any, right: Any) -> Any:
        return getattr(later("ops.elementwise"), name)(left, right)

    return apply, lambda right, left: apply(left, right)


class Arithmetic:
    __array_ufunc__ = None  # So that `array * variable` comes here.

    __add__, __radd__ = _binary("plus")
    __sub__, __rsub__ = _binary("minus")
    __mul__, __rmul__ = _binary("element_times")
    __truediv__, __rtruediv__ = _binary("element_divide")

    def __matmul__(self, other: Any) -> Any:
        return later("ops.linear").times(self, other)

    def __rmatmul__(self, other: Any) -> Any:
        return later("ops.linear").times(other, self)

    def __neg__(self) -> Any:
        return later("ops.elementwise").negate(self)

    def __abs__(self) -> Any:
        return later("ops.elementwise").abs(self)

    def __getitem__(self, key: Any) -> Any:
        return later("ops.shapes").indexed(self, key)
