"""What a rule works with: it looks up a node's inputs, and adds statements and members to the program."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from convertor import ConvertorError, require
from convertor.cntk import LEARNING_RATE, training_setting
from convertor.ir import (
    Array,
    DType,
    Graph,
    Match,
    Node,
    Op,
    Rule,
    Rules,
    SparseTensor,
    SubgraphError,
    Tensor,
    Translation,
    Value,
    match,
    reads,
    sorted_nodes,
    translate,
)
from convertor.onnx import Facts
from convertor_pytorch.names import layer_path, value_path, weight_path
from convertor_pytorch.program import (
    BUFFER,
    PARAMETER,
    Argument,
    Member,
    Program,
    Statement,
    literal,
    tuple_text,
)
from convertor_pytorch.stored import Initializer, Stored
from convertor_pytorch.syntax import parse, placeholders
from convertor_pytorch.values import dims, dtype_of, rank, torch_type

Size: TypeAlias = int | str
"""A number, or a Python expression that gives one."""


class Sizes(NamedTuple):
    """A short int64 vector, or with `scalar` one number, that the module holds as Python ints."""

    items: tuple[Size, ...]
    scalar: bool = False


@dataclass(frozen=True)
class Switch:
    """A number that is 1 in training, and 0 in prediction."""


Symbol: TypeAlias = str | Stored | Sizes | Switch
"""What stands for an ONNX value. A string is a variable or member that holds a tensor."""

RULES = Rules()
"""A rule gets the translator and a node, and gives a symbol or an expression for each output that it has not bound."""
rule = RULES.on

MOST_SIZES = 16


class Translator(Translation[Symbol]):
    """`pinned` weights must stay one tensor in their own shape, because layers could not share them otherwise."""

    def __init__(self, facts: Facts, origins: dict[Value, Initializer], pinned: Container[Initializer]) -> None:
        self.facts, self.program = facts, Program()
        self.graph, self.outputs = Graph(), set[Value]()
        self.statements: list[Statement] = []
        self.symbols = {}
        self.values: dict[str, Value] = {}
        """The first value that each variable stood for."""
        self.dtypes: ChainMap[str, DType] = ChainMap()
        """The element types of the variables that are in scope."""
        self.shapes: dict[str, list[Size]] = {}
        """The sizes of some variables in terms of earlier ones."""
        self.swaps: dict[str, str] = {}
        """For a variable that is another with its first two axes swapped, that other one."""
        self.reshapes: dict[str, tuple[str, int]] = {}
        """For a variable that is another in a new shape, that other one and its rank."""
        self.slices: dict[str, tuple[str, dict[int, str]]] = {}
        """For a variable that is a slice of another, that other one and the subscript of each axis."""
        self.fills: dict[str, Any] = {}
        """For a variable whose elements are all one number, that number."""
        self.gates: dict[Node, str] = {}
        """The letter of each activation that is a gate of a cell."""
        self.unsplit: set[tuple[Value, int]] = set()
        """The values and axes whose slices were found not to be the parts of one split."""
        self._origins, self._pinned = origins, pinned
        self._anchors: dict[DType, str] = {}
        """For each element type, the variable to take a device or that type from."""
        self._emitted: ChainMap[tuple[str, int], list[str]] = ChainMap()
        self._members: dict[object, str] = {}
        self._counters: dict[tuple[str, float], Stored] = {}

    def add_graph(self, graph: Graph) -> None:
        """Add the statements for a graph whose inputs are bound. Raises a `SubgraphError` with all refusals."""
        outer, self.graph, self.outputs = (self.graph, self.outputs), graph, set(graph.outputs)
        problems = translate(graph, RULES, self, nodes=self._open_nodes(graph))
        self.graph, self.outputs = outer
        if problems:
            raise SubgraphError(problems)

    def _open_nodes(self, graph: Graph) -> Iterator[Node]:
        """A rule may bind the results of the nodes that follow its own."""
        for node in _in_reading_order(graph):
            self.facts.fill_gaps(node)
            if any(self.symbol(value) is None for value in node.results):
                yield node

    def is_ready(self, node: Node) -> bool:
        return all(self.symbol(value) is not None for value in reads(node))

    def apply_rule(self, rule: Rule, node: Node) -> Any:
        return rule(self, node)

    def lacking(self, node: Node) -> ConvertorError:
        return ConvertorError("PyTorch has no such operator")

    def define(self, node: Node, result: Any) -> None:
        for value, symbol in zip(node.outputs, result if type(result) is list else [result], strict=False):
            if value is not None and symbol is not None:
                self.bind(value, symbol)
        unbound = (value for value in node.outputs[1:] if value and value not in self.symbols)
        require(not any(map(self.is_read, unbound)), "one of its further outputs is used")

    def is_read(self, value: Value | None) -> bool:
        return value is not None and bool(value.uses or value in self.outputs)

    def only_reader(self, value: Value) -> Node | None:
        """The node that alone needs the value, if it is in the same graph."""
        reader = next(iter(value.uses)).node if len(value.uses) == 1 and value not in self.outputs else None
        return reader if reader in self.graph.nodes else None

    def match(self, pattern: Op, value: Value) -> Match | None:
        """The pattern's numbers stand for constants that training does not change."""
        return match(pattern, value, lambda each: None if (array := self.constant(each)) is None else Tensor(array))

    def symbol(self, value: Value) -> Symbol | None:
        """None for a value that has not been computed yet."""
        if value not in self.symbols:
            if value.metadata.get("convertor.training_switch") == "true":
                self.symbols[value] = Switch()
            elif origin := self._origin(value):
                stored = Stored.whole(origin)
                self.symbols[value] = self._tensor_member(stored) if origin in self._pinned else as_symbol(stored)
        return self.symbols.get(value)

    def _origin(self, value: Value) -> Initializer | None:
        if value not in self._origins and (tensor := self.facts.stored(value)) is not None:
            key, is_trained = value.metadata.get("convertor.source", ""), self.facts.is_trained(value)
            if isinstance(value.tensor, SparseTensor):  # Training would fill it, and --weights could not put it back.
                key, is_trained = "", False
            multiplier = training_setting(value, LEARNING_RATE, 1) if is_trained else 1.0
            require(0 <= multiplier < np.inf, f"{value.label!r} has the learning rate multiplier {multiplier}")
            self._origins[value] = Initializer(tensor, value.name, key, is_trained, multiplier)
        return self._origins.get(value)

    def stored(self, value: Value | None) -> Stored | None:
        symbol = value and self.symbol(value)
        if isinstance(symbol, Sizes) and all(isinstance(item, int) for item in symbol.items):
            return Stored.constant(np.array(symbol.items[0] if symbol.scalar else symbol.items, np.int64))
        return symbol if isinstance(symbol, Stored) else None

    def constant(self, value: Value | None) -> Array | None:
        """The elements, if they are known and training does not change them."""
        stored = self.stored(value)
        return stored.array() if stored and not stored.trained else None

    def number(self, value: Value | None) -> Any:
        stored = self.stored(value)
        return stored.array().reshape(-1)[0] if stored and stored.size == 1 and not stored.trained else None

    def scalar(self, value: Value) -> str | None:
        """A Python number that can stand for a value with one element."""
        symbol, number = self.symbol(value), self.number(value)
        if number is not None:
            return f"({literal(number)})"
        return f"({symbol.items[0]})" if isinstance(symbol, Sizes) and len(symbol.items) == 1 else None

    def setting(self, node: Node, name: str) -> list[Any]:
        """The numbers in an input that PyTorch needs as a constant; none if it is left out."""
        return list(np.ravel(self.facts.argument(node, name, ())).tolist())

    def sizes(self, value: Value) -> list[Size]:
        """The elements of an integer scalar or vector as Python ints."""
        if isinstance(symbol := self.symbol(value), Sizes):
            return list(symbol.items)
        if (constant := self.constant(value)) is not None:
            return [int(each) for each in constant.reshape(-1)]
        (count,), tensor = dims(value) or (1,), self.tensor(value)
        if not isinstance(count, int):
            raise ConvertorError(f"the length of {value.label!r} is unknown")
        return [self.emit(f"int({tensor})" if count == 1 else f"int({tensor}[{i}])", role="size") for i in range(count)]

    def shape(self, value: Value) -> list[Size]:
        if stored := self.stored(value):
            return list(stored.shape)
        sizes = self.shape_of(self.tensor(value), rank(value))
        return [fixed if isinstance(fixed, int) else size for fixed, size in zip(dims(value), sizes, strict=True)]

    def shape_of(self, variable: str, axes: int) -> list[Size]:
        return self.shapes.get(variable) or [f"{variable}.shape[{axis}]" for axis in range(axes)]

    def tensor(self, value: Value) -> str:
        symbol = self.symbol(value)
        if isinstance(symbol, Sizes):
            items = symbol.items[0] if symbol.scalar else f"[{', '.join(map(str, symbol.items))}]"
            return self.emit(f"torch.tensor({items}{self.placement(DType.INT64, typed=not symbol.items)})")
        if isinstance(symbol, Stored):
            if (number := self.number(value)) is not None:
                return self.emit(self.filled(symbol.shape, number, symbol.dtype))
            return self._tensor_member(symbol)
        if isinstance(symbol, Switch):
            dtype = dtype_of(value)
            return self.emit(f"torch.full({tuple_text([1] * rank(value))}, self.training{self.placement(dtype)})")
        assert symbol is not None
        return symbol

    def emit(self, text: str, role: str = "", *, repeatable: bool = True) -> str:
        """A variable for the expression. Unless it draws random numbers or keeps statistics, one serves for all."""
        return self.emit_several(text, [role], repeatable=repeatable)[0]

    def emit_several(self, text: str, roles: Sequence[str], *, repeatable: bool = True) -> list[str]:
        if not repeatable or (text, len(roles)) not in self._emitted:
            variables = self._emitted[text, len(roles)] = [self.program.new_variable(role=role) for role in roles]
            self.statements.append(Statement(tuple(variables), text))
        return self._emitted[text, len(roles)]

    def bind(self, value: Value, symbol: Symbol) -> None:
        if isinstance(symbol, str) and symbol not in self.program.variables and symbol not in self.program.members:
            symbol = self.emit(symbol)
        self.symbols[value] = as_symbol(symbol) if isinstance(symbol, Stored) else symbol
        if isinstance(symbol, str) and (variable := self.program.variables.get(symbol)):
            torch_type(dtype := self.dtypes.setdefault(symbol, dtype_of(value)))
            self._anchors.setdefault(dtype, symbol)
            self.values.setdefault(symbol, value)
            variable.path = variable.path or value_path(value.name)

    def swapped(self, variable: str, axes: int) -> str:
        """A variable of rank `axes` with the first two swapped, as between batch first and time first."""
        if variable in self.swaps:
            return self.swaps[variable]
        result, (first, second, *rest) = self.emit(f"{variable}.transpose(0, 1)"), self.shape_of(variable, axes)
        self.swaps[result], self.shapes[result] = variable, [second, first, *rest]
        return result

    def like(self, dtype: DType, near: str = "") -> str | None:
        """A variable of this element type, so that new tensors follow the model to another device or precision."""
        return next((name for name in self._near(near) if self.dtypes[name] is dtype), None)

    def _near(self, expression: str) -> list[str]:
        """Variables of a known type that are in scope, those in the expression first."""
        names = placeholders(parse(expression), "v") if expression else ()
        return [*(name for name in names if name in self.dtypes), *self._anchors.values()]

    def type_text(self, dtype: DType, near: str = "") -> str:
        like = self.like(dtype, near) if dtype.is_float else None
        if like is None and dtype.is_float:
            weights = [each for each in self._origins.values() if each.trained]
            if weights and all(each.tensor.dtype is dtype for each in weights):
                return "next(self.parameters()).dtype"
        return f"{like}.dtype" if like else torch_type(dtype)

    def placement(self, dtype: DType, near: str = "", *, typed: bool = True) -> str:
        """The keyword arguments, each after a comma, for a function that makes a tensor."""
        anchor = next(iter(self._near(near)), None)
        return f", dtype={self.type_text(dtype, near)}" * typed + f", device={anchor}.device" * bool(anchor)

    def filled(self, shape: Sequence[Size], number: Any, dtype: DType) -> str:
        sizes = tuple_text(shape)
        if (like := self.like(dtype, sizes)) is None:
            return f"torch.full({sizes}, {literal(number)}{self.placement(dtype, sizes)})"
        if shape and number in (0, 1):
            if list(shape[:2]) == [f"{like}.shape[0]", f"{like}.shape[1]"]:
                shape = [f"*{like}.shape[:2]", *shape[2:]]
            return f"{like}.new_{'ones' if number else 'zeros'}({', '.join(map(str, shape))})"
        return f"{like}.new_full({sizes}, {literal(number)})" if shape else f"{like}.new_tensor({literal(number)})"

    def layer(
        self, node: Node, constructor: str, kind: str, arguments: list[Argument], tensors: dict[str, Stored]
    ) -> str:
        """A member for the layer. Layers with the same weights and arguments are one."""
        floats = [tensor.dtype for tensor in tensors.values() if tensor.dtype.is_float]
        if floats:
            arguments = [*arguments, Argument("dtype", torch_type(floats[0]), "torch.float32")]
        key = (constructor, *arguments, *tensors.items()) if tensors else node
        if key not in self._members:
            path = layer_path(node, [origin.name for tensor in [*tensors.values()][:2] for origin in tensor.origins])
            self._members[key] = self.program.new_member(Member(constructor, kind, arguments, tensors, path))
        return self._members[key]

    def counter(self, key: str, count: float) -> Stored:
        """A number that training updates, with its key in the source file, if any."""
        if (key, count) not in self._counters:
            self._counters[key, count] = Stored.whole(Initializer(Tensor(np.array(count, np.float32)), key=key))
        return self._counters[key, count]

    def _tensor_member(self, stored: Stored) -> str:
        if stored not in self._members:
            arguments = [Argument("size", str(size)) for size in stored.shape] or [Argument("size", "()")]
            arguments.append(Argument("dtype", torch_type(stored.dtype), "torch.float32"))
            constructor, kind = (PARAMETER, "weight") if stored.trained else (BUFFER, "constant")
            path = weight_path(stored.origins[0].name) if stored.origins else ()
            self._members[stored] = self.program.new_member(Member(constructor, kind, arguments, {"": stored}, path))
        return self._members[stored]

    @contextmanager
    def block(self, body: list[Statement], anchors: dict[str, DType] | None = None) -> Iterator[None]:
        """Add statements to the body of a loop or branch. Its variables are not seen after it."""
        outer = self.statements, self.dtypes, self._anchors, self._emitted
        self.statements, self._emitted = body, self._emitted.new_child()
        self.dtypes, self._anchors = self.dtypes.new_child(dict(anchors or {})), {}
        for name in (*(anchors or ()), *outer[2].values()):
            self._anchors.setdefault(self.dtypes[name], name)
        try:
            yield
        finally:
            self.statements, self.dtypes, self._anchors, self._emitted = outer


def _in_reading_order(graph: Graph) -> Iterator[Node]:
    """The nodes that the outputs need, branch by branch and the longest first, so that equal blocks look equal."""
    sources: dict[Node, list[Node]] = {}
    depth: dict[Node, int] = {}
    for node in sorted_nodes(graph.nodes):
        producers = [value.producer for value in reads(node) if value.producer in depth and value.producer]
        sources[node] = sorted(producers, key=lambda each: -depth[each])
        depth[node] = 1 + max((depth[each] for each in producers), default=0)
    pending = [(value.producer, False) for value in reversed(graph.outputs) if value.producer]
    while pending:
        node, is_ready = pending.pop()
        if is_ready:
            yield node
        elif node in sources:
            pending += [(node, True), *((each, False) for each in reversed(sources.pop(node)))]


def as_symbol(stored: Stored) -> Symbol:
    if stored.dtype is DType.INT64 and len(stored.shape) <= 1 and stored.size <= MOST_SIZES:
        return Sizes(tuple(stored.array().reshape(-1).tolist()), scalar=not stored.shape)
    return stored
