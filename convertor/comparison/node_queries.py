"""What a comparison of two models needs to know of their operators. Each dialect gives its own answers."""

from __future__ import annotations

from typing import Literal, NamedTuple

from convertor.ir import Dim, DType, Node, Value

# A limit that is safe for indices into an axis of unknown size.
SMALL = 3


class Meaning(NamedTuple):
    """What an input's numbers mean. Ids lie below `limit`, lengths reach up to it, and boxes lie within it."""

    kind: Literal["plain", "one-hot", "ids", "flags", "lengths", "boxes", "relative boxes"]
    limit: int = 0


PLAIN = Meaning("plain")


class NodeQueries:
    def meaning(self, node: Node, position: int) -> Meaning | None:
        """The meaning of a node's input, if it takes anything but plain numbers."""
        raise NotImplementedError

    def passes_on(self, node: Node, position: int) -> bool:
        """Whether the node's result holds the numbers of that input, at most rearranged."""
        raise NotImplementedError

    def data_inputs(self, node: Node) -> list[Value]:
        """The values whose elements the node reads, as opposed to only their shape."""
        raise NotImplementedError

    def delay(self, node: Node) -> int:
        """By how many time steps the node may shift a sequence."""
        raise NotImplementedError

    def has_ties(self, node: Node) -> bool:
        """Whether the node treats equal or whole numbers in a special way, which random numbers never show."""
        raise NotImplementedError

    def is_random(self, node: Node) -> bool:
        raise NotImplementedError

    def inner_dtypes(self, node: Node) -> list[DType | None]:
        """The element types that the node computes in, beyond those that its inputs and results declare."""
        return []


def size_along(value: Value, axis: int) -> int:
    shape = value.shape or ()
    size: Dim = shape[axis] if -len(shape) <= axis < len(shape) else None
    return size if isinstance(size, int) and size > 0 else SMALL
