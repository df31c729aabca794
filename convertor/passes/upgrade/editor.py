"""What the upgrade rules edit a graph with. A value that remains is still the same object, with the same names."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Literal

from convertor.core.errors import ConvertorError
from convertor.core.report import Report
from convertor.dialects.cntk.binding import conforms
from convertor.dialects.cntk.builder import Builder, Sizes
from convertor.ir import Dim, Graph, Node, Tensor, TensorType, UniqueNames, Value

Rule = Callable[["Editor", Node], None]

LAST_FLAT_VERSION = 2
"""Up to this version a sample was one column of a matrix, whatever shape it declared."""

# The types that the rules expect of old attributes. The v1 reader gives no others, but a DOT file or a program may.
_KINDS: dict[str, Any] = {
    **dict.fromkeys(("image", "maps", "strides", "window"), Sizes),
    **dict.fromkeys(("begin", "length", "rows"), int),
    "auto_pad": tuple[bool, ...],
    "dtype": Literal["float16", "float32", "float64"],
    "epsilon": float,
    "shape": tuple[Dim, ...],
}


class NoEquivalent(Exception):
    """A rule cannot upgrade its node. The message follows the operation's name, as in "RowSlice takes no rows"."""


class Editor(Builder):
    """A builder for graphs that may be damaged, or not typed yet."""

    def __init__(self, graph: Graph, version: int, report: Report) -> None:
        super().__init__(graph, report=report)
        self.version = version
        self.roots = {value for group in (graph.outputs, *graph.groups.values()) for value in group}
        self.names = UniqueNames(value.label for value in graph.values())
        self.axes = UniqueNames(type.sequence or "" for value in graph.inputs if (type := known_type(value)))

    def apply(self, rule: Rule, node: Node) -> None:
        try:
            for name, value in node.attributes.items():
                if not conforms(value, _KINDS.get(name)) and value is not None:
                    raise NoEquivalent(f"cannot have {value!r} as its attribute {name!r}")
            rule(self, node)
        except NoEquivalent as reason:
            replace_operator(node, "Retired", operation=node.op, reason=str(reason))

    def infer(self, node: Node) -> None:
        with suppress(ConvertorError):  # The error comes up again if an output needs the node.
            super().infer(node)

    def derived(self, op: str, value: Value, suffix: str, **attributes: Any) -> Value:
        """Add a node that reads `value` and is named after it."""
        return self.add(op, value, name=self.names.claim(f"{value.label}.{suffix}"), **attributes)

    def reshape(self, x: Value, shape: Sizes) -> Value:
        return x if known_shape(x) == shape else self.derived("Reshape", x, "reshaped", shape=shape)

    def transposed(self, value: Value, permutation: Sizes) -> Value:
        return self.derived("TransposeDimensions", value, "transposed", permutation=permutation)

    def has_one_reader(self, value: Value) -> bool:
        """Whether it is a dense parameter that only one node reads, so that its tensor can be changed in place."""
        return isinstance(value.tensor, Tensor) and len(value.uses) == 1 and value not in self.roots

    def rearranged(self, value: Value, shape: Sizes, permutation: Sizes | None = None) -> Value:
        """The value reshaped and then transposed. A parameter with one reader is changed in place."""
        if not (self.has_one_reader(value) and isinstance(value.tensor, Tensor)):
            value = self.reshape(value, shape)
            return self.transposed(value, permutation) if permutation else value
        stored = value.tensor.reshape(shape)
        if permutation:
            shape = tuple(shape[axis] for axis in permutation)
            set_tensor(value, Tensor.lazy(stored.dtype, shape, lambda: stored.numpy().transpose(permutation)))
        else:
            set_tensor(value, stored)
        return value

    def make_parameter(self, node: Node, tensor: Tensor) -> Value:
        """Put a parameter in the place of a node."""
        value = node.output
        self.graph.remove(node)
        set_tensor(value, tensor)
        self.graph.parameters.append(value)
        return value


def replace_operator(node: Node, op: str, *inputs: Value, **attributes: Any) -> None:
    node.op, node.attributes = op, attributes
    if inputs:
        node.inputs = inputs


def set_tensor(value: Value, tensor: Tensor) -> None:
    value.tensor, value.type = tensor, tensor.type


def operands(node: Node, count: int) -> list[Value]:
    if len(node.operands) != count:
        raise NoEquivalent(f"takes {count} input{'s' * (count != 1)}, but has {len(node.operands)}")
    return node.operands


def attribute(node: Node, name: str) -> Any:
    if name not in node.attributes or (name in _KINDS and node.attributes[name] is None):
        raise NoEquivalent(f"lacks the attribute {name!r}")
    return node.attributes[name]


def known_type(value: Value) -> TensorType | None:
    return value.type if isinstance(value.type, TensorType) else None


def known_shape(value: Value) -> Sizes | None:
    type = known_type(value)
    if type is None or type.shape is None:
        return None
    sizes = tuple(size for size in type.shape if isinstance(size, int) and size > 0)
    return sizes if len(sizes) == len(type.shape) else None


def shape_of(value: Value) -> Sizes:
    shape = known_shape(value)
    if shape is None:
        raise NoEquivalent(f"needs the shape of {value.label!r}, which is unknown")
    return shape


def is_vector(shape: Sizes) -> bool:
    return math.prod(shape[:-1]) == 1
