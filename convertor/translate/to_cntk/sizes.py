"""Sizes that are known only at run time: the batch size, sequence lengths, and their products."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, replace


@dataclass(frozen=True, slots=True)
class Length:
    """The batch size or the length of a sequence axis. Equal objects stand for equal numbers.

    A length either has a `name`, or is derived from another as `min((base + offset) // divisor, limit)`. So a
    sequence that is padded and then cut by the same amount is back on its original axis.
    """

    name: str = ""
    base: Length | None = None
    offset: int = 0
    divisor: int = 1
    limit: int | None = None

    @property
    def root(self) -> Length:
        """The named length that this one is derived from."""
        length = self
        while length.base is not None:
            length = length.base
        return length

    def plus(self, steps: int) -> Length:
        if self.base is None or self.limit is not None:
            return Length(base=self, offset=steps) if steps else self
        offset = self.offset + steps * self.divisor
        return self.base if (offset, self.divisor) == (0, 1) else replace(self, offset=offset)

    def divided(self, divisor: int) -> Length:
        """Rounded down."""
        if self.base is None or self.limit is not None:
            return Length(base=self, divisor=divisor) if divisor > 1 else self
        return replace(self, divisor=self.divisor * divisor)

    def at_most(self, limit: int) -> Length:
        return Length(base=self, limit=limit)

    def excess_over(self, other: Length) -> int | None:
        """`self - other`, if that is a constant."""
        steps = self.offset // self.divisor - other.offset // other.divisor
        return steps if other.plus(steps) == self else None


BATCH = Length("batch")


@dataclass(frozen=True, slots=True)
class Product:
    """`factor` times one or more lengths, in a canonical order."""

    factor: int
    lengths: tuple[Length, ...]


Size = int | Product
"""An element of a shape."""


def size(factor: int, *lengths: Length) -> Size:
    return Product(factor, tuple(sorted(lengths, key=repr))) if factor and lengths else factor


def factor_of(x: Size) -> int:
    return x.factor if isinstance(x, Product) else x


def lengths_of(x: Size) -> tuple[Length, ...]:
    return x.lengths if isinstance(x, Product) else ()


def sequence_length(x: Size) -> Length | None:
    """The length of a sequence axis, if `x` is exactly that."""
    lengths = lengths_of(x)
    return lengths[0] if factor_of(x) == len(lengths) == 1 and lengths[0] != BATCH else None


def product(*sizes: Size) -> Size:
    factor = 1
    for each in sizes:
        factor *= factor_of(each)
    return size(factor, *(length for each in sizes for length in lengths_of(each)))


def quotient(a: Size, b: Size) -> Size | None:
    """`a // b`. Here and below, None means that the result cannot be written as a `Size`."""
    if isinstance(b, int) and b > 0 and (length := sequence_length(a)):
        return size(1, length.divided(b))
    left, right = Counter(lengths_of(a)), Counter(lengths_of(b))
    if not factor_of(b) or factor_of(a) % factor_of(b) or right - left:
        return None
    return size(factor_of(a) // factor_of(b), *(left - right).elements())


def total(a: Size, b: Size) -> Size | None:
    if lengths_of(a) == lengths_of(b) or 0 in (a, b):
        return size(factor_of(a) + factor_of(b), *(lengths_of(a) or lengths_of(b)))
    for first, second in ((a, b), (b, a)):
        if length := sequence_length(first):
            if isinstance(second, int):
                return size(1, length.plus(second))
            if other := sequence_length(product(-1, second)):
                return length.excess_over(other)
    return None


def difference(a: Size, b: Size) -> Size | None:
    return total(a, product(-1, b))


def order(a: Size, b: Size) -> int | None:
    """The sign of `a - b`, given that the size of an axis is at least 1."""
    gap = difference(a, b)
    if isinstance(gap, int):
        return (gap > 0) - (gap < 0)
    for first, second, sign in ((a, b, 1), (b, a, -1)):
        # A length from which something was subtracted may be 0 or negative.
        is_size = isinstance(first, Product) and all(length.offset >= 0 for length in first.lengths)
        if is_size and factor_of(first) > 0 and isinstance(second, int) and second <= 0:
            return sign
    return None
