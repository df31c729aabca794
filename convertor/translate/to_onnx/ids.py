"""Turns one-hot inputs into int64 ids, and their products into look-ups.

Nodes that only move or scale steps, such as delays, may lie between an input and its product. They commute with the
product, so the look-up goes directly after the input and those nodes after it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from convertor.core.errors import ConvertorError, listing, require, suggestion
from convertor.core.report import Report
from convertor.dialects.cntk.binding import declaration_of, operator_of
from convertor.dialects.cntk.inference import add_node
from convertor.dialects.cntk.loops import is_delay
from convertor.dialects.cntk.operator import Operator, built_in
from convertor.dialects.cntk.operators.elementwise import Identity
from convertor.dialects.cntk.operators.products import MATRIX_PRODUCTS, SUM_OVER_TIME, Times
from convertor.dialects.cntk.shapes import result_type, size_of, text, trimmed
from convertor.dialects.onnx.simplifying import drop_unused
from convertor.ir import DType, Graph, Node, Shape, Tensor, TensorType, Value, replace_node, upstream
from convertor.ir.graph import Use
from convertor.translate.to_onnx.lowering import Lowering, lowers
from convertor.translate.to_onnx.operand import Operand
from convertor.translate.to_onnx.training.weights import acts_in_training, hidden_weight

# For the nodes that move steps to other axes: the input that is moved, and the one that gives the axes.
_MOVES = {"GatherPacked": (1, 0), "ScatterPacked": (2, 0), "ReconcileDynamicAxis": (0, 1)}


@built_in
class Embedding(Operator):
    """Looks up each id in a table of `words` rows (columns, if `transposed`), and gives samples of `shape`."""

    op = "convertor::Embedding"
    index_inputs = (1,)

    words: int
    transposed: bool
    shape: tuple[int | str | None, ...]

    def infer(self, table: TensorType, ids: TensorType) -> TensorType:
        return result_type(self.shape, table, ids)


@lowers(Embedding)
def look_up(b: Lowering, op: Embedding, table: Operand, ids: Operand) -> Operand:
    width = int(size_of(table.shape) or 0) // op.words
    if op.transposed:
        columns = b.Gather(b.shaped(table, (width, op.words)), ids, axis=1)
        rows = b.transpose(columns, [*range(1, 1 + ids.lead + len(ids.shape)), 0])
    else:
        rows = b.Gather(b.shaped(table, (op.words, width)), ids)
    return b.operand(rows, (*ids.shape, width), ids)


@dataclass
class _Plan:
    """How one input becomes ids.

    `carriers` has each value that still holds the one-hot rows, with the index of the producer's input that they
    came from. `layout_uses` read such a value only for its dynamic axes.
    """

    input: Value
    carriers: dict[Value, int]
    products: list[Node]
    layout_uses: list[Use]
    words: int = 0


def take_ids(graph: Graph, wanted: bool | Sequence[str], report: Report) -> None:
    """Make the `wanted` inputs of a typed graph take ids. True means all sparse inputs."""
    if not wanted and wanted != "":
        return
    plans, refusals = [], []
    for value in _chosen(graph, wanted):
        try:
            plans.append(_plan(graph, value))
        except ConvertorError as error:
            refusals.append(f"input {value.label!r} cannot be given as ids: {error.message}")
    if refusals and not (wanted is True and plans):
        raise ConvertorError("\n  ".join(refusals), "an input that --sparse-as-ids leaves out takes one-hot rows")
    for message in refusals:
        report.warn(f"{message}; it takes one-hot rows")
    carriers = {value: position for plan in plans for value, position in plan.carriers.items()}
    for plan in plans:
        for node, position in plan.layout_uses:
            node.set_input(position, _axes_of(node.operands[position], carriers))
        _retype(plan)
        report.note(f"input {plan.input.label!r} takes ids from 0 to {plan.words - 1}")
    for plan in plans:
        _rewrite(graph, plan)
    drop_unused(graph)


def _chosen(graph: Graph, wanted: bool | Sequence[str]) -> list[Value]:
    labels = [value.label for value in graph.inputs]
    if isinstance(wanted, bool):
        sparse = [value for value in graph.inputs if value.tensor_type.sparse]
        hint = f"give the names of the one-hot inputs: --sparse-as-ids=NAME, of {listing(map(repr, labels))}"
        require(sparse, "--sparse-as-ids found no input that is declared sparse", hint)
        return sparse
    names = [wanted] if isinstance(wanted, str) else list(wanted)
    known = {value.uid: value for value in graph.inputs if value.uid} | {value.label: value for value in graph.inputs}
    chosen: dict[Value, None] = {}
    for name in (part for each in names for part in ([each] if each in known else map(str.strip, each.split(",")))):
        if name not in known:
            hint = suggestion(name, labels) or f"the inputs are {listing(map(repr, labels))}"
            raise ConvertorError(f"--sparse-as-ids: no input is called {name!r}", hint)
        chosen[known[name]] = None
    return list(chosen)


def _plan(graph: Graph, input: Value) -> _Plan:
    plan, pending, outputs = _Plan(input, {input: 0}, [], []), [input], set(graph.outputs)
    while pending:
        value = pending.pop()
        require(value not in outputs, f"its rows are the output {value.label!r}")
        for use in value.uses:
            node, position = use
            declaration = declaration_of(node)
            reader = f"node {node.label!r} ({node.op})"
            if declaration is None or node.output.type is None:
                raise ConvertorError(f"{reader} reads its rows")
            if position in declaration.axes_inputs:
                plan.layout_uses.append(use)
            elif node.op in MATRIX_PRODUCTS and position == 1:
                words = _vocabulary(node, reader)
                require(plan.words in (0, words), f"{reader} takes {words} words, and another product {plan.words}")
                plan.words = words
                plan.products.append(node)
            else:
                require(_carries(use, declaration), f"{reader} reads its rows, and is not a product with a matrix")
                is_stored = not is_delay(node) or all(each.dense for each in node.operands[1:])
                require(is_stored, f"{reader} delays its rows, with an initial state that is computed")
                plan.carriers[node.output] = position
                pending.append(node.output)
    require(plan.products, "it feeds no product")
    for product in plan.products:
        weights, x = product.operands
        is_stored = weights.tensor is not None or hidden_weight(weights) is not None
        require(x is input or is_stored, f"the weights of node {product.label!r} are computed")
    return plan


def _carries(use: Use, declaration: type[Operator]) -> bool:
    node, position = use
    if node.op == "ElementTimes":  # A stabilizer.
        factor = node.operands[1 - position]
        is_stored = factor.tensor is not None or any(map(hidden_weight, upstream([factor])))
        return is_stored and not factor.tensor_type.batch and size_of(factor.tensor_type.dims) == 1
    if issubclass(declaration, Identity) or is_delay(node):
        return position == 0 and not acts_in_training(node)
    return node.op in _MOVES and position == _MOVES[node.op][0]


def _vocabulary(product: Node, reader: str) -> int:
    operator, (weights, x) = operator_of(product), (value.tensor_type for value in product.operands)
    require(not weights.batch, f"{reader} multiplies it by another sample, not by a stored matrix")
    require(isinstance(size_of(weights.dims), int), f"{reader} has weights of a free size")
    words = weights.dims[0] if weights.dims else 1
    if isinstance(operator, Times):
        require(operator.input_rank_to_map != SUM_OVER_TIME, f"{reader} sums over time")
        words = size_of(operator.contraction(weights.dims, x.dims).reduced)
        require(
            _without_trailing_ones(x.dims)[-1:] == (words,),
            f"{reader} does not multiply along one axis of {text(x.dims)}",
        )
    return int(words or 0)


def _without_trailing_ones(shape: Shape) -> Shape:
    return trimmed(shape[::-1])[::-1]


def _retype(plan: _Plan) -> None:
    value = plan.input
    shape = _without_trailing_ones(value.tensor_type.dims)
    # A LookupTable's sample may be several one-hot words in a row. v1 shapes also have extra leading 1s.
    shape = shape[:-1] if shape[-1:] == (plan.words,) else trimmed((int(size_of(shape) or 0) // plan.words,))
    value.type = replace(
        value.tensor_type, dtype=DType.INT64, shape=shape if value.uid else trimmed(shape), sparse=False
    )


def _rewrite(graph: Graph, plan: _Plan) -> None:
    for product in plan.products:
        moves, value, mark = [], product.operands[1], graph.mark()
        while value is not plan.input and value.producer:
            moves.append(value.producer)
            value = value.producer.operands[plan.carriers[value]]
        result, table = product.output, product.operands[0]
        if table.tensor_type.dtype is not result.tensor_type.dtype:
            table = add_node(graph, "Cast", table, dtype=str(result.tensor_type.dtype))
        settings = {"words": plan.words, "transposed": product.op == "TransposeTimes", "shape": result.tensor_type.dims}
        # Only the last value equals the product's, so no other may have a name from the source.
        name = f"{product.name}.rows" if moves else product.name
        value = add_node(graph, Embedding.op, table, plan.input, name=name, **settings)
        for move in reversed(moves):
            if is_delay(move):
                start = _multiplied_start(graph, move, product)
                value = add_node(graph, move.op, value, start, name=name, steps=move.attributes.get("steps", 1))
            elif move.op == "ElementTimes":
                factor = move.operands[1 - plan.carriers[move.output]]
                if factor.tensor is None:
                    scalar = add_node(graph, "Reshape", factor, shape=())
                else:
                    scalar = graph.add_parameter(factor.name, Tensor(factor.tensor.numpy().reshape(())))
                value = add_node(graph, move.op, value, scalar, name=name)
            elif move.op in _MOVES:
                inputs = move.operands
                inputs[plan.carriers[move.output]] = value
                value = add_node(graph, move.op, *inputs, name=name)
        replace_node(graph, product, [value], graph.nodes_since(mark))


def _axes_of(value: Value, carriers: dict[Value, int]) -> Value:
    """A value on the same dynamic axes that holds no one-hot rows."""
    while value in carriers and (node := value.producer):
        value = node.operands[_MOVES[node.op][1] if node.op in _MOVES else carriers[value]]
    return value


def _multiplied_start(graph: Graph, delay: Node, product: Node) -> Value:
    stored = delay.operands[1].tensor if len(delay.operands) > 1 else None
    start = stored.numpy() if stored else np.array(delay.attributes.get("initial_value", 0))
    weights, type = product.operands[0].tensor, product.output.tensor_type
    assert type.dtype is not None
    if start.any():
        shape = tuple(size if isinstance(size, int) else 1 for size in delay.output.tensor_type.dims)
        rows = np.broadcast_to(start.reshape(trimmed(start.shape)), shape)[None].astype(np.float64)  # type: ignore[arg-type]
        if weights is None:  # They are hidden, so the product stays a node.
            row = graph.add_parameter(f"{delay.label}.start", Tensor(rows[0].astype(type.dtype.numpy)))
            return add_node(graph, product.op, product.operands[0], row, **product.attributes)
        start = operator_of(product).evaluate(weights.numpy()[None], rows)[0]
    else:
        start = np.zeros(())
    return graph.add_parameter(f"{delay.label}.start", Tensor(start.astype(type.dtype.numpy)))
