"""Gives every value its type, from the types of the inputs and parameters."""

from __future__ import annotations

from collections import deque
from contextlib import suppress
from dataclasses import replace
from typing import Any

from convertor.core.errors import ConvertorError, require
from convertor.core.formats import Format
from convertor.dialects.cntk.binding import declaration_of, operator_of
from convertor.dialects.cntk.loops import all_inputs, check_directions, is_delay, step_order
from convertor.dialects.cntk.operator import Operator
from convertor.dialects.cntk.operators.products import Times
from convertor.dialects.cntk.operators.retired import Retired
from convertor.dialects.cntk.shapes import broadcast_type, check_extent
from convertor.ir import DType, Graph, Model, Node, Problem, Shape, TensorType, Value, components, refusal
from convertor.ir.types import dense_type
from convertor.ir.walk import is_cycle

# If a type in a loop still changes after this many estimates, it would grow without end.
_MOST_CHANGES = 32
_NOT_REAL = (DType.COMPLEX64, DType.COMPLEX128, DType.STRING)


def infer_types(graph: Graph) -> list[Problem]:
    """Infer all types, and list the nodes at which that fails. Values that depend on those get the type None."""
    inputs = set(graph.inputs)
    for value in graph.parameters:
        if value.tensor is not None and value not in inputs:
            value.type = dense_type(value.tensor.dtype, value.tensor.shape)
    problems: list[Problem] = []
    for component in components(graph.nodes, all_inputs):
        problems += _infer_loop(component) if is_cycle(component, all_inputs) else _infer_nodes(component)
    return problems


def infer_node(node: Node) -> None:
    """Type the outputs of a node, unless an input has no type."""
    for value in node.results:
        value.type = None
    operator = operator_of(node)
    for value in node.operands:
        if value.type is None:
            return
        if value.shape is None:
            raise ConvertorError(f"the shape of its input {value.label!r} is unknown")
        if value.producer is None:
            check_extent(value.shape, f"its input {value.label!r}")
    _assign(node, operator.infer(*operand_types(operator)))


def add_node(graph: Graph, op: str, *inputs: Value, name: str = "", **attributes: Any) -> Value:
    """Add a node with one output, and return that output, typed if the inputs are."""
    node = graph.add(Node(op, inputs, attributes=attributes, name=name))
    infer_node(node)
    return node.output


def operand_types(operator: Operator) -> list[TensorType]:
    """The types of a node's inputs, after those that must share an element type are cast to the widest of them.

    A constant of one element is not counted, since CNTK stores a number as float32 whatever the graph's precision.
    """
    values, types = operator.node.operands, operator.input_types
    if len(dtypes := {type.dtype for type in types}) == 1 and dtypes.isdisjoint(_NOT_REAL):
        return types
    for value, type in zip(values, types, strict=True):
        if type.dtype in _NOT_REAL:
            raise ConvertorError(f"its input {value.label!r} is {type.dtype}, which CNTK cannot compute with")
    sharing = [position for position in range(len(values)) if operator.shares_dtype(position)]
    if len({types[position].dtype for position in sharing}) > 1:
        voting = [position for position in sharing if not _is_literal(values[position])] or sharing
        highest = max((types[position].dtype or DType.FLOAT32 for position in voting), key=_precision)
        for position in sharing:
            types[position] = replace(types[position], dtype=highest)
    return types


def _precision(dtype: DType) -> tuple[bool, int]:
    return dtype.is_float, dtype.bits


def _is_literal(value: Value) -> bool:
    return value.dense is not None and value.dense.size == 1


def _assign(node: Node, inferred: TensorType | tuple[TensorType, ...]) -> None:
    types = inferred if isinstance(inferred, tuple) else (inferred,)
    require(0 < len(node.outputs) <= len(types), f"it has {len(node.outputs)} outputs, but gives {len(types)}")
    for type in types:
        check_extent(type.shape or (), "its result")
        if type.dtype and not type.dtype.is_float:
            _check_whole_numbers(node, type.dtype)
    for value, type in zip(node.outputs, types, strict=False):
        if value is not None:
            value.type = type


def _check_whole_numbers(node: Node, dtype: DType) -> None:
    """A float attribute, such as an initial state, may become a constant of the result's type."""
    for name, value in node.attributes.items():
        if isinstance(value, float):
            fits = abs(value) < 2 ** (dtype.bits - 1) and (value >= 0 or not dtype.startswith("uint"))
            require(fits, f"its attribute {name!r} is {value}, which {dtype} cannot hold")


def _infer_nodes(nodes: list[Node]) -> list[Problem]:
    problems = []
    for node in nodes:
        try:
            infer_node(node)
        except ConvertorError as error:
            problems.append(Problem(node, error))
    return problems


def _infer_loop(loop: list[Node]) -> list[Problem]:
    """A scalar initial state does not give a delay's shape, so estimate the types until they stop changing."""
    values = [value for node in loop for value in node.results]
    for value in values:
        value.type = None
    delays = [node for node in loop if is_delay(node)]
    try:
        order = step_order(loop)
        check_directions(loop)
    except ConvertorError as error:
        return [Problem((delays or loop)[0], error)]
    inside = set(loop)
    outer = [value for node in order for value in node.operands if value.producer not in inside]
    complete = all(value.shape is not None for value in outer)
    if complete:
        axis = _loop_axis(order)
        if axis is None:
            return [Problem(delays[0], ConvertorError("its loop reads no sequence, so it has no length"))]
        _settle(order, delays, axis)
    settled = [value.type for value in values]
    problems = _infer_nodes([node for node in order if not is_delay(node)]) or _infer_nodes(delays)
    if not problems and all(value.type for value in outer):
        fits = None not in settled and settled == [value.type for value in values]
        if not fits or not all(node.output.tensor_type.sequence for node in delays):
            problems = [Problem(delays[0], ConvertorError("the shapes in its loop cannot be worked out"))]
    if problems:
        for value in values:
            value.type = None
    return problems


def _loop_axis(loop: list[Node]) -> str | None:
    """The sequence axis that an untyped loop steps through. Initial states and broadcast values count last."""
    stepped: list[Value] = []
    for node in loop:
        stepped += node.operands[:1] if is_delay(node) else node.operands[node.op == "ReconcileDynamicAxis" :]
    values = [*stepped, *(value for node in loop for value in node.operands)]
    return next((type.sequence for value in values if (type := value.known_type) and type.sequence), None)


def _settle(order: list[Node], delays: list[Node], axis: str) -> None:
    def assume(delay: Node, shape: Shape) -> None:
        # The lowest precision, so that the type of any other operand wins.
        delay.output.type = TensorType(DType.FLOAT16, shape, batch=True, sequence=axis)

    for delay in delays:
        with suppress(ConvertorError):
            if (shape := operator_of(delay).node.attributes.get("shape")) is not None:
                assume(delay, shape)
    _propagate(order, axis)
    if untyped := [delay for delay in delays if delay.output.type is None]:
        for delay in untyped:
            assume(delay, delay.operands[-1].shape or ())
        _propagate(order, axis)


def _propagate(order: list[Node], axis: str) -> None:
    """Estimate each node's type, and again whenever the type of an input changes."""
    changes_left = dict.fromkeys(order, _MOST_CHANGES)
    queue, queued = deque(order), set(order)
    while queue:
        node = queue.popleft()
        queued.remove(node)
        before = [value.type for value in node.results]
        _estimate(node, axis)
        if before == [value.type for value in node.results]:
            continue
        changes_left[node] -= 1
        for reader in (each for value in node.results for each in value.readers):
            if changes_left.get(reader) and reader not in queued:
                queue.append(reader)
                queued.add(reader)


def _estimate(node: Node, axis: str) -> None:
    # An estimate may be too small for this node. A real error is raised again once the types are final.
    with suppress(ConvertorError):
        operator = operator_of(node)
        known = [value for value in node.operands if value.known_type]
        if len(known) == len(node.operands):
            _assign(node, operator.infer(*operand_types(operator)))
        elif operator.elementwise:
            if informative := [value.tensor_type for value in known if not _is_literal(value)]:
                _assign(node, replace(broadcast_type(*informative), batch=True, sequence=axis))
        elif type(operator) is Times and known == node.operands[:1]:
            weights = known[0].tensor_type
            shape = weights.dims[max(len(weights.dims) - operator.output_rank, 0) :]
            _assign(node, TensorType(weights.dtype, shape, batch=True, sequence=axis))


def check(model: Model) -> None:
    """Refuse a model whose nodes cannot be typed. An unknown or retired operator is no fault by itself."""
    if problems := [each for each in infer_types(model.graph) if declaration_of(each.node) not in (None, Retired)]:
        raise refusal(problems, "in the model cannot be right")


def require_types(model: Model, format: Format) -> None:
    """A format that keeps the whole graph decides for itself which untyped nodes it can write."""
    if (problems := infer_types(model.graph)) and not format.whole_graph:
        raise refusal(problems, f"cannot be converted to {format.name}")
