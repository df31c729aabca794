"""What the upgrade rules edit a graph with. A value that remains is still the same object, with the same names."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, Literal

from convertor.core.errors import ConvertorError
from convertor.core.report import Report
from convertor.dialects.cntk.binding import conforms
from convertor.dialects.cntk.builder import Builder, Sizes
from convertor.ir import Dim, Graph, Node, Rule, Rules, SparseTensor, Tensor, UniqueNames, Value, rewrite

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


class Editor(Builder):
    """A builder for graphs that may be damaged, or not typed yet."""

    def __init__(self, graph: Graph, version: int, report: Report) -> None:
        super().__init__(graph, report=report)
        self.version = version
        self.roots = graph.roots()
        self.names = UniqueNames(value.label for value in graph.values())
        self.axes = UniqueNames(type.sequence or "" for value in graph.inputs if (type := value.known_type))
        self.stands_for: dict[Value, Value] = {}
        """For a parameter that a rule added, the one that it was computed from."""
        self.way_back: dict[Value, Callable[[Tensor], Tensor]] = {}
        """For a parameter that was rearranged in place, what gives a tensor the old layout."""

    def upgrade(self, rules: Rules, nodes: Iterable[Node]) -> None:
        """Apply the rules. A node that one refuses becomes a `Retired` node."""
        for node, error in rewrite(self.graph, rules, self, nodes=nodes, roots=self.roots):
            replace_operator(node, "Retired", operation=node.op, reason=error.message)

    def apply_rule(self, rule: Rule, node: Node) -> None:
        """A rule changes its node. Its refusal follows the operation's name, as in "RowSlice takes no rows"."""
        for name, value in node.attributes.items():
            if not conforms(value, _KINDS.get(name)) and value is not None:
                raise ConvertorError(f"cannot have {value!r} as its attribute {name!r}")
        rule(self, node)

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
        return value.dense is not None and len(value.uses) == 1 and value not in self.roots

    def rearranged(self, value: Value, shape: Sizes, permutation: Sizes | None = None) -> Value:
        """The value reshaped and then transposed. A parameter with one reader is changed in place."""
        stored = value.dense
        if stored is None or not self.has_one_reader(value):
            value = self.reshape(value, shape)
            return self.transposed(value, permutation) if permutation else value
        set_tensor(value, _permuted(stored.reshape(shape), permutation))
        back = permutation and tuple(map(permutation.index, range(len(permutation))))
        self.way_back[value] = lambda tensor: _permuted(tensor, back).reshape(stored.shape)
        return value

    def make_parameter(self, node: Node, tensor: Tensor) -> Value:
        """Put a parameter in the place of a node."""
        value = node.output
        self.graph.remove(node)
        set_tensor(value, tensor)
        self.graph.parameters.append(value)
        return value


def _permuted(tensor: Tensor, permutation: Sizes | None) -> Tensor:
    if not permutation:
        return tensor
    shape = tuple(tensor.shape[axis] for axis in permutation)
    return Tensor.lazy(tensor.dtype, shape, lambda: tensor.numpy().transpose(permutation))


def replace_operator(node: Node, op: str, *inputs: Value, **attributes: Any) -> None:
    node.op, node.attributes = op, attributes
    if inputs:
        node.inputs = inputs


def set_tensor(value: Value, tensor: Tensor | SparseTensor) -> None:
    value.tensor, value.type = tensor, tensor.type


def operands(node: Node, count: int) -> list[Value]:
    if len(node.operands) != count:
        raise ConvertorError(f"takes {count} input{'s' * (count != 1)}, but has {len(node.operands)}")
    return node.operands


def attribute(node: Node, name: str) -> Any:
    if name not in node.attributes or (name in _KINDS and node.attributes[name] is None):
        raise ConvertorError(f"lacks the attribute {name!r}")
    return node.attributes[name]


def known_shape(value: Value) -> Sizes | None:
    shape = value.fixed_shape
    return None if shape is None or min(shape, default=1) < 1 else shape


def shape_of(value: Value) -> Sizes:
    shape = known_shape(value)
    if shape is None:
        raise ConvertorError(f"needs the shape of {value.label!r}, which is unknown")
    return shape


def is_vector(shape: Sizes) -> bool:
    return math.prod(shape[:-1]) == 1
