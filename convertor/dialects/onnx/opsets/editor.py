"""Rewrites nodes of an ONNX model. Rules write opset 18, and each new node is converted to the model's opset."""

from __future__ import annotations

from collections.abc import Collection, Container, Iterable, Sequence
from typing import Any

from convertor.core.errors import ConvertorError, require
from convertor.dialects.onnx.builder import OPSET, Builder
from convertor.dialects.onnx.facts import Facts
from convertor.dialects.onnx.functions import inline_call
from convertor.dialects.onnx.opsets import schemas
from convertor.dialects.onnx.opsets.element_types import adapt_types, lowest_opset_for_types
from convertor.dialects.onnx.opsets.table import EXTENDED, RULES, Direction, as_rule
from convertor.dialects.onnx.single_node import definition
from convertor.ir import Array, DType, Graph, Model, Node, Rule, Shape, Value, replace_node, sorted_nodes
from convertor.ir.rewriting import rewrite_node


class OpsetError(ConvertorError):
    """A node cannot be carried past the change in opset `version`."""

    def __init__(self, reason: str, hint: str | None, version: int) -> None:
        super().__init__(reason, hint)
        self.version = version


class Editor(Builder):
    """The builder for `rewrite` on a typed ONNX model of any opset.

    It types each new node, converts it to `opset`, which is by default the model's, and replaces it by a constant
    where its inputs are known. `translating` says that a translation will read the result, and no runtime.
    Then trained weights stay as they are.
    """

    def __init__(self, model: Model, opset: int | None = None, *, translating: bool = False) -> None:
        super().__init__(model.graph)
        self.facts = Facts(model)
        self.root, self.opset = model.graph, opset or self.facts.opset
        self.roots = model.graph.roots()
        """The values that must stay the outputs of nodes. A rule adds the outputs of the subgraphs that it makes."""
        self.translating = translating
        self._shapes: dict[tuple[Graph, Value], list[Value]] = {}
        self._shared: set[Value] = set()
        self._subject: str | None = None
        """The operator of the model's own node that is being rewritten."""

    def apply_rule(self, rule: Rule, node: Node) -> Any:
        if self._subject:  # What a rule builds may need rules too, but all is named after the first node.
            return rule(self, node, *node.inputs)
        self._subject = node.op
        try:
            return super().apply_rule(rule, node)
        finally:
            self._subject = None

    def replace(
        self, node: Node, results: Sequence[Value | None], built: Collection[Node], roots: Container[Value] = ()
    ) -> list[Value | None]:
        node.attributes = {}  # A rule may have moved the node's subgraph, or the nodes in it.
        kept = [value for value in node.results if value in roots or value in self.roots]
        unshared = [each for each in built if self._shared.isdisjoint(each.results)]
        return replace_node(self.graph, node, results, unshared, kept)

    def node(self, op: str, /, *inputs: Any, outputs: int | Sequence[DType] = 1, **attributes: Any) -> list[Value]:
        if op != "Shape" or attributes:
            return self._add(OPSET, op, inputs, outputs, attributes)
        if (key := (self.graph, inputs[0])) not in self._shapes:
            self._shapes[key] = self._add(OPSET, op, inputs, outputs, attributes)
            self._shared.update(self._shapes[key])
        return self._shapes[key]

    def native(self, op: str, /, *inputs: Any, outputs: int | Sequence[DType] = 1, **attributes: Any) -> list[Value]:
        """Add a node that is written for the model's opset already."""
        return self._add(self.opset, op, inputs, outputs, attributes)

    def _add(self, opset: int, op: str, inputs: Any, outputs: Any, attributes: dict[str, Any]) -> list[Value]:
        for item in inputs:
            if isinstance(item, Value):
                self.dtype(item)
        node = super().node(op, *inputs, outputs=outputs, **attributes)[0].producer
        assert node is not None
        if (array := self._folded(node)) is not None:
            self.graph.remove(node)
            return [self.constant(array)]
        self.facts.infer(node, opset)
        return [*filter(None, self.convert(node, opset))]

    def _folded(self, node: Node) -> Array | None:
        array = self.facts.constant(node.output)
        return None if array is None or (array.dtype.kind == "f" and any(map(self._is_kept, node.operands))) else array

    def _is_kept(self, x: Value) -> bool:
        if not (self.translating and x.dtype and x.dtype.is_float):
            return False
        return self.facts.is_trained(x) if self.facts.stored(x) else self.facts.constant(x) is not None

    def constant(self, data: Any, dtype: DType | None = None) -> Value:
        value = super().constant(data, dtype)
        self.facts.set_untrained(value)
        return value

    def cast(self, x: Value, dtype: DType) -> Value:
        if self.dtype(x) is dtype:
            return x
        needs_node = x.tensor is not None and (self.translating or x in self.root.inputs)
        return self.Cast(x, to=dtype) if needs_node else super().cast(x, dtype)

    def reshaped(self, x: Value, shape: Any) -> Value | None:
        """Stored weights in another shape, without a copy. None for any other value."""
        tensor = self.facts.stored(x)
        return self.root.add_parameter(x.name, tensor.reshape(shape)) if tensor else None

    def convert(self, node: Node, opset: int) -> Sequence[Value | None]:
        """Take a node from `opset` to the model's, one version of its operator at a time. Returns its outputs."""
        direction: Direction = "down" if self.opset < opset else "up"
        op, version = node.op, 0
        try:
            while version := schemas.next_version(node.op, opset, self.opset) or 0:
                following = version - (direction == "down")
                if (replaced := self._step(node, direction, version, opset, following)) is not None:
                    return replaced
                opset = following
            if (version := lowest_opset_for_types(node, self.opset)) > self.opset:
                return self.change(node, [as_rule(adapt_types)]) or node.outputs
        except OpsetError as error:  # From `version` on, the rule that built the failing node is not needed.
            raise OpsetError(error.message, error.hint, min(error.version, version)) from None
        except ConvertorError as error:
            reason = error.message if op == self._subject else f"it needs {node.op}, and {error.message}"
            raise OpsetError(reason, error.hint, version) from None
        return node.outputs

    def change(self, node: Node, rules: Iterable[Rule]) -> list[Value | None] | None:
        """Try the rules on a node. Returns what took the place of its outputs, or None if it stays."""
        return rewrite_node(node, rules, self, self.roots)

    def _step(
        self, node: Node, direction: Direction, version: int, opset: int, following: int
    ) -> Sequence[Value | None] | None:
        old, rules = schemas.signature(node.op, opset), RULES[direction, version].for_op(node.op)
        require(old, f"opset {opset} has no such operator")
        if not rules and (node.op, version) not in EXTENDED:
            replaced = self.change(node, [as_rule(lambda b, node: b.expand(node, opset))])
            is_new = replaced is None and schemas.signature(node.op, following) is None
            require(replaced is not None, f"that came with opset {version}" if is_new else "its meaning changed")
            return replaced
        if rules and (replaced := self.change(node, rules)) is not None:
            return replaced
        new = schemas.signature(node.op, following)
        assert old is not None and new is not None
        schemas.fit(node, old, new)
        return None

    def expand(self, node: Node, opset: int) -> list[Value | None] | None:
        """Build the function by which `opset` defines the node's operator, and return its results. None if none."""
        function, schema = definition(node, opset), schemas.signature(node.op, opset)
        if function is None or schema is None:
            return None
        function.attributes |= schema.defaults
        outputs = [value and Value(f"{value.name}/{node.op}", value.type) for value in node.outputs]
        call = self.graph.add(Node(node.op, node.inputs, outputs, node.attributes, name=node.label))
        reader = Node("", outputs)  # Its inputs follow each replacement.
        self._adopt(inline_call(self.graph, call, function), function.opsets[""])
        results, reader.inputs = list(reader.inputs), ()
        return results

    def _adopt(self, nodes: list[Node], opset: int) -> None:
        """Type and convert nodes that were put into the graph by other means."""
        errors = []
        for node in sorted_nodes(nodes):
            for body in node.subgraphs():
                self.roots.update(body.outputs)
                with self.inside(body):
                    self._adopt(list(body.nodes), opset)
            self.facts.fill_gaps(node, opset)
            if node.op == "Constant":
                self.facts.set_untrained(node.output)
            try:
                if node.results and node.op != "Constant" and (array := self._folded(node)) is not None:
                    self.replace(node, [self.constant(array)], ())
                else:
                    self.convert(node, opset)
            except OpsetError as error:
                errors.append(error)
        if errors:
            raise max(errors, key=lambda error: error.version)

    def dtype(self, x: Value) -> DType:
        if (dtype := x.dtype) is None:
            raise ConvertorError(f"the element type of {x.label!r} is unknown")
        return dtype

    def shape(self, x: Value) -> Shape:
        if (shape := x.shape) is None:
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
