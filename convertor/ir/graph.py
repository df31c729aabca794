"""Values, nodes and graphs. A value knows its producer and its uses, so names carry no structure."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, KeysView, Mapping
from dataclasses import KW_ONLY, dataclass, field
from itertools import count, takewhile
from typing import Any, NamedTuple

from convertor.ir.tensor import SparseTensor, Tensor
from convertor.ir.types import DType, Shape, TensorType, Type

GROUPS = ("features", "labels", "criteria", "evaluation", "outputs")
_PLAIN = (int, float, str)
_new_tuple = tuple.__new__  # Several times faster than calling a NamedTuple class.
_serial_numbers = count(1)


class Alias(NamedTuple):
    """Another name and uid by which a value can be selected, such as those of the block that outputs it."""

    name: str
    uid: str


class Use(NamedTuple):
    node: Node
    position: int


@dataclass(frozen=True, slots=True)
class AttributeRef:
    """In a function's body: the value of the function's attribute `name`, whose type `kind` names."""

    name: str
    kind: str


@dataclass(eq=False, slots=True, repr=False)
class Value:
    """An edge: a graph's input, a parameter (it has a `tensor`), or a node's output.

    `name` may be empty or shared; `uid`, where the file has one, is unique. On every part of the IR, `metadata` is
    text that belongs to the model, and `private` holds what one format needs to rewrite its file exactly, under
    that format's name. Entries of `private` are shared between copies: replace them, never change them.
    """

    name: str = ""
    type: Type | None = None
    _: KW_ONLY
    tensor: Tensor | SparseTensor | None = None
    uid: str = ""
    aliases: tuple[Alias, ...] = ()
    doc: str = ""
    metadata: dict[str, str] = field(default_factory=dict)
    private: dict[str, Any] = field(default_factory=dict)
    producer: Node | None = field(default=None, init=False)
    _uses: dict[Use, None] = field(default_factory=dict, init=False)

    @property
    def uses(self) -> KeysView[Use]:
        """The node inputs that read this value, those in subgraphs included."""
        return self._uses.keys()

    @property
    def readers(self) -> list[Node]:
        """The nodes that read this value, each once."""
        return list({use.node: None for use in self._uses})

    @property
    def label(self) -> str:
        """What to call the value in a message."""
        return self.name or self.uid

    @property
    def tensor_type(self) -> TensorType:
        """The type, for code that has made sure that it is a tensor's."""
        if not isinstance(self.type, TensorType):
            raise ValueError(f"{self.label!r} has no tensor type")
        return self.type

    @property
    def known_type(self) -> TensorType | None:
        """The tensor type that the value has, or else that of its data. None for any other value."""
        if self.type is None:
            return None if self.tensor is None else self.tensor.type
        return self.type if isinstance(self.type, TensorType) else None

    @property
    def dtype(self) -> DType | None:
        """The element type; None if it is unknown, or the value is no tensor."""
        return None if (type := self.known_type) is None else type.dtype

    @property
    def shape(self) -> Shape | None:
        """The shape, without dynamic axes; None if the rank is unknown, or the value is no tensor."""
        return None if (type := self.known_type) is None else type.shape

    @property
    def rank(self) -> int | None:
        return None if (shape := self.shape) is None else len(shape)

    @property
    def fixed_shape(self) -> tuple[int, ...] | None:
        """The shape, if every size in it is a number."""
        shape = self.shape
        sizes = tuple(size for size in shape or () if isinstance(size, int))
        return sizes if sizes == shape else None

    @property
    def dense(self) -> Tensor | None:
        """A parameter's data, unless it is sparse."""
        return self.tensor if isinstance(self.tensor, Tensor) else None

    def redirect(self, new: Value) -> None:
        """Make the nodes that read this value read `new`. Roots stay; `Graph.replace` changes those too."""
        for reader in self.readers:
            reader.inputs = [new if value is self else value for value in reader.inputs]

    def __repr__(self) -> str:
        return f"Value({self.label!r}, {self.type})"


class Node:
    """An operator applied to values. An input or output that is left out is None.

    `domain` is empty for the operators of the model's own dialect. An attribute is a bool, int, float, str, bytes,
    tensor, type, graph or `AttributeRef`, or a tuple or dict of attributes.
    """

    __slots__ = ("_inputs", "_outputs", "attributes", "doc", "domain", "metadata", "name", "op", "private")

    def __init__(
        self,
        op: str,
        inputs: Iterable[Value | None] = (),
        outputs: Iterable[Value | None] | None = None,
        attributes: Mapping[str, Any] | None = None,
        *,
        name: str = "",
        domain: str = "",
    ) -> None:
        self.op = op
        self.name = name
        self.domain = domain
        self.attributes: dict[str, Any] = dict(attributes or {})
        self.doc = ""
        self.metadata: dict[str, str] = {}
        self.private: dict[str, Any] = {}
        self._inputs: tuple[Value | None, ...] = ()
        self._outputs: tuple[Value | None, ...] = ()
        self.inputs = inputs
        self.outputs = [Value(name)] if outputs is None else outputs

    @property
    def inputs(self) -> tuple[Value | None, ...]:
        return self._inputs

    @inputs.setter
    def inputs(self, values: Iterable[Value | None]) -> None:
        values = tuple(values)
        for position, value in enumerate(self._inputs):
            if value is not None:
                del value._uses[_new_tuple(Use, (self, position))]
        self._inputs = values
        for position, value in enumerate(values):
            if value is not None:
                value._uses[_new_tuple(Use, (self, position))] = None

    @property
    def outputs(self) -> tuple[Value | None, ...]:
        return self._outputs

    @outputs.setter
    def outputs(self, values: Iterable[Value | None]) -> None:
        values = tuple(values)
        for value in self._outputs:
            if value is not None and value.producer is self:
                value.producer = None
        self._outputs = values
        for value in values:
            if value is not None:
                value.producer = self

    @property
    def operands(self) -> list[Value]:
        """The inputs that are not left out."""
        return [*filter(None, self._inputs)]

    @property
    def results(self) -> list[Value]:
        """The outputs that are not left out."""
        return [*filter(None, self._outputs)]

    @property
    def output(self) -> Value:
        """The first output."""
        return self.results[0]

    @property
    def label(self) -> str:
        """What to call the node in a message."""
        return self.name or next((value.label for value in self.results), "") or self.op

    def input(self, position: int) -> Value | None:
        """The input at that position; None if it is left out, or the node has fewer."""
        return self._inputs[position] if position < len(self._inputs) else None

    def set_input(self, position: int, value: Value | None) -> None:
        self.inputs = (*self._inputs[:position], value, *self._inputs[position + 1 :])

    def subgraphs(self) -> Iterator[Graph]:
        for attribute in self.attributes.values():  # Every walk asks every node, and nearly all have only numbers.
            if not isinstance(attribute[0] if type(attribute) is tuple and attribute else attribute, _PLAIN):
                return _graphs_in(self.attributes)
        return iter(())

    def __repr__(self) -> str:
        return f"Node({self.op!r}, {self.label!r})"


@dataclass(eq=False, slots=True, repr=False, kw_only=True)
class Graph:
    """Nodes in no particular order, with the values that enter and leave them.

    `outputs` is what the graph predicts. `groups` holds the roots as the file lists them, under the names in `GROUPS`;
    nodes that no output needs, such as training criteria, may be there too. A parameter that is also among the
    `inputs` is an input with a default. A subgraph may read the values of the graphs around it.
    """

    name: str = ""
    inputs: list[Value] = field(default_factory=list)
    parameters: list[Value] = field(default_factory=list)
    outputs: list[Value] = field(default_factory=list)
    groups: dict[str, list[Value]] = field(default_factory=dict)
    doc: str = ""
    metadata: dict[str, str] = field(default_factory=dict)
    private: dict[str, Any] = field(default_factory=dict)
    _nodes: dict[Node, int] = field(default_factory=dict, init=False)

    @property
    def nodes(self) -> KeysView[Node]:
        """The nodes, as they were added. Take a list of them before changing the graph in a loop."""
        return self._nodes.keys()

    def add(self, node: Node) -> Node:
        if node not in self._nodes:
            self._nodes[node] = next(_serial_numbers)
        return node

    def mark(self) -> int:
        """A point in time for `nodes_since`."""
        return next(reversed(self._nodes.values()), 0)

    def nodes_since(self, mark: int) -> list[Node]:
        """The nodes that were added after `mark()` gave this number."""
        return list(takewhile(lambda node: self._nodes[node] > mark, reversed(self._nodes)))[::-1]

    def add_parameter(self, name: str, tensor: Tensor | SparseTensor) -> Value:
        self.parameters.append(Value(name, tensor.type, tensor=tensor))
        return self.parameters[-1]

    def remove(self, node: Node) -> None:
        """Take the node out, and release the values that it and its subgraphs read."""
        del self._nodes[node]
        for each in [node, *(inner for body in node.subgraphs() for inner in body.all_nodes())]:
            each.inputs = ()
        node.outputs = ()

    def replace(self, replacements: Mapping[Value, Value]) -> None:
        """Make the readers, outputs and groups that refer to each key refer to its value."""
        for old, new in replacements.items():
            old.redirect(new)
        for roots in (self.outputs, *self.groups.values()):
            roots[:] = [replacements.get(value, value) for value in roots]

    def roots(self) -> set[Value]:
        """The outputs and the members of the groups, those of subgraphs included. They count as read."""
        return {
            value
            for graph in self.all_graphs()
            for values in (graph.outputs, *graph.groups.values())
            for value in values
        }

    def values(self) -> list[Value]:
        """Every value that this graph itself defines."""
        results = (value for node in self._nodes for value in node.results)
        return list(dict.fromkeys([*self.inputs, *self.parameters, *results]))

    def all_graphs(self) -> Iterator[Graph]:
        """This graph and every graph nested in it, outer ones first."""
        pending = [self]
        while pending:
            graph = pending.pop()
            yield graph
            pending.extend(reversed([body for node in graph._nodes for body in node.subgraphs()]))

    def all_nodes(self) -> Iterator[Node]:
        return (node for graph in self.all_graphs() for node in graph._nodes)

    def __repr__(self) -> str:
        return f"Graph({self.name!r}, {len(self._nodes)} nodes)"


def _graphs_in(attribute: Any) -> Iterator[Graph]:
    pending = [attribute]
    while pending:
        attribute = pending.pop()
        if isinstance(attribute, tuple):
            if attribute and not isinstance(attribute[0], _PLAIN):
                pending.extend(reversed(attribute))
        elif isinstance(attribute, dict):
            pending.extend(reversed(attribute.values()))
        elif isinstance(attribute, Graph):
            yield attribute


def map_subgraphs(attribute: Any, change: Callable[[Graph], Graph]) -> Any:
    """The attribute with each graph in it passed through `change`."""
    if isinstance(attribute, Graph):
        return change(attribute)
    if isinstance(attribute, dict):
        return {key: map_subgraphs(item, change) for key, item in attribute.items()}
    if isinstance(attribute, tuple) and attribute and not isinstance(attribute[0], _PLAIN):
        return tuple(map_subgraphs(item, change) for item in attribute)
    return attribute
