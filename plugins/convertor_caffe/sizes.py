"""Sizes that follow from the input's free axes. Each axis stays free until a layer needs it fixed."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from operator import add, floordiv, mul, sub
from typing import Any

import numpy as np

from convertor import ConvertorError, require
from convertor.ir import Array

_CANDIDATES = np.arange(1, 1025, dtype=np.float64)


@dataclass(frozen=True, eq=False)
class Free:
    """A size that depends on the free `axes`. It has a `name` if it is one of them.

    `examples` is its value at the size that the file declares, or else at each of 1 to 1024.
    """

    axes: frozenset[str]
    examples: Array
    name: str | None = None

    def _with(self, operation: Callable[[Any, Any], Any], other: Size) -> Free:
        return Free(self.axes | axes_of([other]), operation(self.examples, examples_of(other)))

    def __add__(self, other: Size) -> Free:
        return self if other == 0 else self._with(add, other)

    def __sub__(self, other: Size) -> Free:
        return self if other == 0 else self._with(sub, other)

    def __mul__(self, other: Size) -> Free:
        return self if other == 1 else self._with(mul, other)

    def __floordiv__(self, other: Size) -> Free:
        return self if other == 1 else self._with(floordiv, other)

    __radd__, __rmul__ = __add__, __mul__


Size = int | Free


def axes_of(sizes: Iterable[Size]) -> frozenset[str]:
    return frozenset().union(*(size.axes for size in sizes if isinstance(size, Free)))


def examples_of(size: Size) -> Array:
    return size.examples if isinstance(size, Free) else np.array([size], np.float64)


def product(sizes: Iterable[Size]) -> Size:
    factors: Iterable[Any] = sizes
    return math.prod(factors)


def shape_text(shape: Iterable[Size]) -> str:
    return f"[{', '.join(f'{each[0]:.0f}' if len(each) == 1 else '?' for each in map(examples_of, shape))}]"


class AxesFixed(Exception):
    """A layer has fixed a free axis, so the graph must be built again."""


class InputSizes:
    """What is known of the inputs' axes: "batch", "time", "height", "width", and each input's channels."""

    def __init__(self) -> None:
        self._fixed: dict[str, int | None] = {}
        self._undeclared: set[str] = set()
        self._fitting = np.ones(len(_CANDIDATES), bool)

    def size(self, axis: str, name: str, declared: int | None) -> Size:
        if declared is None:
            self._undeclared.add(axis)
        if axis in self._fixed and (size := declared or self._fixed[axis]):
            return size
        return Free(frozenset([axis]), _CANDIDATES if declared is None else np.array([declared], np.float64), name)

    def fix(self, axes: frozenset[str]) -> None:
        """Go back to the declared sizes of these axes, as far as the file has them."""
        if declared := axes - self._undeclared - self._fixed.keys():
            self._fixed |= dict.fromkeys(declared)
            raise AxesFixed

    def fixed(self, size: Size) -> int:
        if isinstance(size, int):
            return size
        self.fix(size.axes)
        hint = "give a prototxt whose Input layer has the shape"
        raise ConvertorError("it depends on the size of the input, which the file does not declare", hint)

    def match(self, first: Size, second: Size) -> bool:
        """Whether the sizes can be equal. If only one is free, that decides its axes."""
        if isinstance(first, int) and isinstance(second, int):
            return first == second
        axes, equal = axes_of([first, second]), examples_of(first) == examples_of(second)
        if isinstance(first, int) or isinstance(second, int):
            self.fix(axes)
            if len(axes) == 1 and not axes & {"height", "width"} and equal.any():
                self._fixed[min(axes)] = int(_CANDIDATES[equal.argmax()])
                raise AxesFixed
        return self.allow(equal)

    def allow(self, holds: Array) -> bool:
        """Note the examples for which a condition holds. False if it fails at the declared size."""
        if len(holds) == 1:
            return bool(holds[0])
        self._fitting &= holds
        return True

    def require_positive(self, sizes: Iterable[Size], message: str) -> None:
        require(all(self.allow(examples_of(size) > 0) for size in sizes), message)

    def example(self, size: Size) -> int | None:
        """The declared size, or else a small, round one that all the layers take."""
        if len(examples := examples_of(size)) == 1:
            return int(examples[0])
        fitting = [int(side) for side in examples[self._fitting][:32]]
        return max(fitting, key=lambda side: side & -side, default=None)
