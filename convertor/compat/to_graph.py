"""Turns functions into a graph of the `cntk` dialect, to type, run or save them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from convertor import ConvertorError
from convertor.cntk import LEARNING_RATE, Builder, infer_types
from convertor.compat.errors import MismatchError, UnsupportedError
from convertor.compat.initializers import require_drawn
from convertor.ir import DType, Graph, Model, Node, TensorType, Value, components

if TYPE_CHECKING:
    from convertor.compat.functions import Function
    from convertor.compat.variables import Variable


@dataclass(frozen=True)
class Operation:
    """What a function computes: a node, or a `formula(builder, *inputs)` that adds nodes once the types are known."""

    op: str
    attributes: Mapping[str, Any] = field(default_factory=dict)
    domain: str = ""
    metadata: Mapping[str, str] = field(default_factory=dict)
    formula: Callable[..., Any] | None = None


def source_of(variable: Variable) -> Variable:
    """The leaf or computed output behind blocks and aliases."""
    while variable._stands_for is not None:
        variable = variable._stands_for
    return variable


def type_of(variable: Variable) -> TensorType | None:
    """None behind an unbound placeholder or a function that cannot be typed."""
    source = source_of(variable)
    if source._type is None and source._owner is not None:
        Lowered([source], only_untyped=True)
    return source._type


class Lowered:
    """The typed `graph` that the outputs need, and its value for each variable. The types go into the variables too."""

    def __init__(self, outputs: Sequence[Variable], *, only_untyped: bool = False) -> None:
        self.graph = Graph()
        self.values: dict[Variable, Value] = {}
        self.problems: list[str] = []
        self._formulas: dict[Node, Callable[..., Any]] = {}
        for function in self._functions(outputs, only_untyped):
            self._add(function)
        if self._formulas:
            for component in components(self.graph.nodes):
                self._type(component)
        else:
            self._infer(self.graph)
        for variable, value in self.values.items():
            variable._type = value.known_type
            if not only_untyped:
                require_drawn(variable._tensor, variable.name)
        self.graph.outputs = [self.values[source_of(variable)] for variable in outputs]

    def _functions(self, outputs: Sequence[Variable], only_untyped: bool) -> Iterable[Function]:
        functions: dict[Function, None] = {}
        pending = list(reversed(outputs))
        while pending:
            if (variable := source_of(pending.pop())) in self.values:
                continue
            if (owner := variable._owner) is None or (only_untyped and variable._type):
                self._add_leaf(variable)
                continue
            functions[owner] = None
            self.values |= {each: Value() for each in owner._outputs}
            pending += reversed(owner._operands)
        return reversed(functions)

    def _add_leaf(self, variable: Variable) -> None:
        value = self.values[variable] = Value(type=variable._type, tensor=variable._tensor)
        if value.tensor is None:
            self.graph.inputs.append(value)
        else:
            value.metadata[LEARNING_RATE] = "1.0" if variable.is_parameter else "0"
            self.graph.parameters.append(value)

    def _add(self, function: Function) -> None:
        operation = function._operation
        assert operation is not None
        inputs = [self.values[source_of(each)] for each in function._operands]
        outputs = [self.values[each] for each in function._outputs]
        name = function.name or function.uid
        node = Node(operation.op, inputs, outputs, operation.attributes, name=name, domain=operation.domain)
        self.graph.add(node).metadata |= operation.metadata
        if operation.formula:
            self._formulas[node] = operation.formula

    def _infer(self, graph: Graph) -> None:
        self.problems += [f"{node.op} {node.name!r}: {error.message}" for node, error in infer_types(graph)]

    def _type(self, component: list[Node]) -> None:
        if self._formulas.keys().isdisjoint(component):
            part = Graph()
            for node in component:
                part.add(node)
            self._infer(part)
        elif len(component) > 1:
            raise UnsupportedError(f"a new loop through {next(n.op for n in component if n in self._formulas)}")
        elif all(value.shape is not None for value in component[0].operands):
            try:
                self._expand(component[0])
            except UnsupportedError:
                raise
            except ConvertorError as error:
                self.problems.append(f"{component[0].op} {component[0].name!r}: {error.message}")

    def _expand(self, node: Node) -> None:
        b = Builder(self.graph, next((each.dtype for each in node.operands if each.dtype), DType.FLOAT32))
        built, outputs = self._formulas[node](b, *node.operands), node.results
        self.graph.remove(node)
        for output, result in zip(outputs, built if isinstance(built, tuple) else [built], strict=True):
            result = b.value_of(result)
            if result not in b.added or result.producer is None or result.uses:
                result = b.add("Pass", result)
            assert result.producer is not None
            result.producer.outputs = [output if each is result else each for each in result.producer.outputs]
            output.type = result.type

    def require_types(self) -> None:
        if self.problems:
            raise MismatchError(self.problems[0])

    def name_outputs(self, identities: Iterable[tuple[str, str]]) -> None:
        """Give each output a value of its own, with that name and uid."""
        for position, (name, uid) in enumerate(identities):
            value = self.graph.outputs[position]
            if value.producer is None or value in self.graph.outputs[:position]:
                value = self.graph.add(Node("Pass", [value], [Value(type=value.type)])).output
            value.name, value.uid = name, uid
            self.graph.outputs[position] = value


def model_to_save(function: Function) -> Model:
    """A model whose values have the uids of the file that they came from, so that the writer keeps its blocks."""
    lowered = Lowered(function.outputs)
    origin = next((each._origin[0] for each in lowered.values if each._origin and each.is_output), None)
    taken: set[str] = set()

    def stored_uid(variable: Variable) -> str:
        if variable._origin is None or variable._origin[0] is not origin or variable._origin[1] in taken:
            return ""
        taken.add(variable._origin[1])
        return variable._origin[1]

    for variable, value in lowered.values.items():
        value.name, value.uid = variable.name, stored_uid(variable)
    for variable in (each for inner in function._walk() for each in inner._outputs if each._stands_for and each.name):
        if not (value := lowered.values.get(source_of(variable)) or Value()).uid and value.producer:
            value.name = variable.name  # Its block or alias cannot be kept.
    lowered.name_outputs(
        [
            (each.name, lowered.values[each].uid if each in lowered.values else stored_uid(each))
            for each in function.outputs
        ]
    )
    graph = lowered.graph
    for node in graph.nodes:
        node.name = node.output.name
    if origin:
        graph = replace(
            origin.graph, inputs=graph.inputs, parameters=graph.parameters, outputs=graph.outputs, groups={}
        )
        for node in lowered.graph.nodes:
            graph.add(node)
    graph.name, graph.metadata = function.name, {"cntk.root": function.root_function.op_name}
    return Model(graph, "cntk")
