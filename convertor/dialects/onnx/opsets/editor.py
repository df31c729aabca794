"""Rewrites nodes of an ONNX model. Rules write opset 18, and each new node is converted to the model's opset."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from convertor.core.errors import ConvertorError
from convertor.dialects.onnx.builder import OPSET, Builder
from convertor.dialects.onnx.constants import Constants, shape_of
from convertor.dialects.onnx.functions import inline_call
from convertor.dialects.onnx.inference import constant_of
from convertor.dialects.onnx.opsets import schemas
from convertor.dialects.onnx.opsets.element_types import adapt_types, lowest_opset_for_types
from convertor.dialects.onnx.opsets.inference import definition, infer_node
from convertor.dialects.onnx.opsets.table import EXPERIMENTAL, EXTENDED, RULES, Direction, Result, Rule, require
from convertor.dialects.onnx.simplifying import redirect
from convertor.ir import Array, DType, Graph, Model, Node, Shape, TensorType, Value, sorted_nodes

_ANY_OPSET = 1000


class Obstacle(NamedTuple):
    """A node of the original model that cannot be carried past the change in opset `version`."""

    op: str
    label: str
    reason: str
    version: int


class Editor(Builder):
    """A builder that also types each new node, and replaces it by a constant where its inputs are known."""

    def __init__(self, model: Model, opset: int) -> None:
        super().__init__(model.graph)
        self.root, self.opset = model.graph, opset
        self.constants = Constants(model.graph)
        self.obstacles: list[Obstacle] = []
        graphs = list(model.graph.all_graphs())
        self.roots = {
            value for graph in graphs for values in (graph.outputs, *graph.groups.values()) for value in values
        }
        """The values that must stay the outputs of nodes."""
        self._made: set[Value] = set()
        """What the running rule has built. Such a value may hand its place to the output that it replaces."""
        self._shapes: dict[tuple[Graph, Value], list[Value]] = {}
        self._subject = ("", "")
        self._enough = _ANY_OPSET
        """From this opset on, the rules that are now running would not be needed."""

    def visit(self, graph: Graph, node: Node) -> None:
        """Make this node of the original model the one that new nodes and refusals are named after."""
        self.graph, self.scope, self._subject = graph, node.label, (node.op, node.label)

    def node(self, op: str, /, *inputs: Any, outputs: int | Sequence[DType] = 1, **attributes: Any) -> list[Value]:
        if op != "Shape" or attributes:
            return self._add(OPSET, op, inputs, outputs, attributes)
        if (key := (self.graph, inputs[0])) not in self._shapes:
            self._shapes[key] = self._add(OPSET, op, inputs, outputs, attributes)
            self._made.difference_update(self._shapes[key])
        return self._shapes[key]

    def native(self, op: str, /, *inputs: Any, outputs: int | Sequence[DType] = 1, **attributes: Any) -> list[Value]:
        """Add a node that is written for the model's opset already."""
        return self._add(self.opset, op, inputs, outputs, attributes)

    def _add(self, opset: int, op: str, inputs: Any, outputs: Any, attributes: dict[str, Any]) -> list[Value]:
        for item in inputs:
            if isinstance(item, Value):
                self.dtype(item)
        results = super().node(op, *inputs, outputs=outputs, **attributes)
        node = results[0].producer
        assert node is not None
        if (array := self.constants.of(results[0])) is not None:
            self.graph.remove(node)
            return [self.constant(array)]
        infer_node(node, opset, self.constants)
        self._made.update(results)
        return [*filter(None, self.convert(node, opset))]

    def cast(self, x: Value, dtype: DType) -> Value:
        if self.dtype(x) is dtype:
            return x
        is_default = x.tensor is not None and x in self.root.inputs
        return self.Cast(x, to=dtype) if is_default else super().cast(x, dtype)

    def retype(self, node: Node) -> None:
        """Infer the types of a node that is written for the model's opset."""
        infer_node(node, self.opset, self.constants)

    def reshaped(self, x: Value, shape: Any) -> Value | None:
        """Stored weights in another shape, without a copy. None for any other value."""
        tensor = constant_of(x, self.root)
        return self.root.add_parameter(x.name, tensor.reshape(shape)) if tensor else None

    def add_all(self, nodes: list[Node], opset: int) -> None:
        """Type and convert nodes that were put into the graph by other means."""
        graph = self.graph
        for node in sorted_nodes(nodes):
            for body in node.subgraphs():
                self.roots.update(body.outputs)
                with self.inside(body):
                    self.add_all(list(body.nodes), opset)
            if any(shape_of(value) is None for value in node.results):
                infer_node(node, opset, self.constants)
            if node.outputs and node.op != "Constant" and (array := self.constants.of(node.output)) is not None:
                self._replace(node, [self.constant(array)], set())
            elif node in graph.nodes:
                self.convert(node, opset)

    def convert(self, node: Node, opset: int) -> Sequence[Value | None]:
        """Take a node from `opset` to the model's, one version of its operator at a time. Returns its outputs."""
        direction: Direction = "down" if self.opset < opset else "up"
        outer, outputs = self._enough, node.outputs
        try:
            while version := schemas.next_version(node.op, opset, self.opset):
                self._enough = min(outer, version)
                following = version - (direction == "down")
                if (replaced := self._step(node, direction, version, opset, following)) is not None:
                    return replaced
                opset = following
            if (needed := lowest_opset_for_types(node, self.opset)) > self.opset:
                self._enough = min(outer, needed)
                return self.rewrite(node, adapt_types) or node.outputs
        except ConvertorError as error:
            reason = error.message if node.op == self._subject[0] else f"it needs {node.op}, and {error.message}"
            self.obstacles.append(Obstacle(*self._subject, reason, self._enough))
        finally:
            self._enough = outer
        return node.outputs or outputs

    def replace_experimental(self, node: Node, opset: int) -> None:
        """Some operators were taken out of ONNX altogether, but live on in old files."""
        try:
            rule = RULES.get(("up", node.op, EXPERIMENTAL))
            require(rule, f"opset {opset} has no such operator")
            require(node.operands and node.results, "it has no input or no output")
            assert rule is not None
            self.rewrite(node, rule)
        except ConvertorError as error:
            self.obstacles.append(Obstacle(*self._subject, error.message, 0))

    def _step(
        self, node: Node, direction: Direction, version: int, opset: int, following: int
    ) -> Sequence[Value | None] | None:
        old, rule = schemas.signature(node.op, opset), RULES.get((direction, node.op, version))
        require(old, f"opset {opset} has no such operator")
        if rule is None and (node.op, version) not in EXTENDED:
            is_new = schemas.signature(node.op, following) is None
            return self._expand(node, opset, f"that came with opset {version}" if is_new else "its meaning changed")
        if rule and (replaced := self.rewrite(node, rule)) is not None:
            return replaced
        new = schemas.signature(node.op, following)
        assert old is not None and new is not None
        schemas.fit(node, old, new)
        return None

    def _expand(self, node: Node, opset: int, reason: str) -> Sequence[Value | None]:
        """Replace the node by the function that defines its operator."""
        function, schema, outputs = definition(node, opset), schemas.signature(node.op, opset), node.outputs
        if function is None or schema is None:
            raise ConvertorError(reason)
        function.attributes |= schema.defaults
        kept = {value for value in outputs if value in self._made} - self.roots
        self.roots |= kept  # The rule that made them still holds them.
        self.add_all(inline_call(self.graph, node, function), function.opsets[""])
        self.roots -= kept
        return outputs

    def rewrite(self, node: Node, rule: Rule) -> list[Value | None] | None:
        """Apply a rule. Returns what took the place of the node's outputs, or None if the node stays."""
        outer, self._made = self._made, set()
        try:
            built: Result = rule(self, node)
        finally:
            made, self._made = self._made, outer
        if built is None:
            return None
        return self._replace(node, [built] if isinstance(built, Value) else built, made)

    def _replace(self, node: Node, built: Sequence[Value | None], made: set[Value]) -> list[Value | None]:
        outputs = list(node.outputs)
        node.attributes = {}  # A rule may have moved the node's subgraph to another node.
        self.graph.remove(node)
        adopted: dict[Value, Value] = {}
        for position, (old, new) in enumerate(zip(outputs, built, strict=False)):
            if old is None or new is None:
                continue
            new = adopted.get(new, new)
            if new in made and new.producer is not None:  # The old value moves over, with its name and type.
                new.producer.outputs = [old if each is new else each for each in new.producer.outputs]
                old.type = old.type if shape_of(old) is not None else new.type
                adopted[new] = old
                redirect(new, old)
            elif old in self.roots:
                self.graph.add(Node("Identity", [new], [old], name=node.name))
                old.type = old.type or new.type
            else:
                outputs[position] = new
                redirect(old, new)
        return outputs

    def dtype(self, x: Value) -> DType:
        if not isinstance(x.type, TensorType) or x.type.dtype is None:
            raise ConvertorError(f"the element type of {x.label!r} is unknown")
        return x.type.dtype

    def shape(self, x: Value) -> Shape:
        if (shape := shape_of(x)) is None:
            raise ConvertorError(f"the rank of {x.label!r} is unknown")
        return shape

    def rank(self, x: Value) -> int:
        return len(self.shape(x))

    def axis(self, axis: int, x: Value, added: int = 0) -> int:
        """An axis counted from the front. `added` is the number of axes that the operator adds to those of `x`."""
        return int(axis if axis >= 0 else axis + self.rank(x) + added)

    def size(self, x: Value, axis: int) -> Value:
        """The size of an axis as an int64 scalar."""
        return self.take(self.Shape(x), self.axis(axis, x))

    def take(self, x: Value, indices: Any, axis: int = 0) -> Value:
        """A Gather whose indices and axis are known not to be negative."""
        return self.native("Gather", x, indices, axis=axis)[0]

    def vector(self, *sizes: Value | int) -> Value:
        """An int64 vector of numbers and scalars."""
        return self.sizes(*(self.Unsqueeze(size, [0]) if isinstance(size, Value) else [size] for size in sizes))

    def integer(self, number: int) -> Value:
        return self.constant(number, DType.INT64)

    def known(self, x: Value, role: str) -> Array:
        """The elements of an input that an older opset takes only as an attribute."""
        if (array := self.constants.of(x)) is None:
            raise ConvertorError(f"its input {role!r} is computed at run time")
        return array

    def argument(self, node: Node, position: int, name: str, default: Any = None) -> Any:
        """A constant that is an input in some opsets and an attribute in others, as a number or a list."""
        given = optional_input(node, position)
        return np.asarray(node.attributes.get(name, default) if given is None else self.known(given, name)).tolist()


def optional_input(node: Node, position: int) -> Value | None:
    return node.inputs[position] if position < len(node.inputs) else None
