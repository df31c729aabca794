"""Hides the values of weights during the translation, so that no rewrite folds, copies or drops them."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np

from convertor.dialects.cntk.binding import operator_of
from convertor.dialects.cntk.inference import add_node, operand_types
from convertor.dialects.cntk.interface import settle_output_shapes
from convertor.dialects.cntk.training import is_training_switch, learning_rate
from convertor.ir import Array, Graph, Node, Tensor, Value, upstream

_HIDDEN = "convertor.hidden"
_ACTS_IN_TRAINING = "convertor.acts_in_training"
# 0 stands for a zero, and 1 is its own square root, which the test in cells/layers.py would not notice.
_FIRST_POSITION = 2


@dataclass(frozen=True, eq=False)
class Weight:
    """A parameter and its hidden tensor. The elements of all weights are numbered; this one's begin at `start`."""

    value: Value
    tensor: Tensor
    trained: bool
    start: int

    def positions(self) -> Array:
        """The number of each element. A rearrangement of these shows where each element of the result came from."""
        return np.arange(self.start, self.start + self.tensor.size, dtype=np.float64).reshape(self.tensor.shape)


def hidden_weight(value: Value) -> Weight | None:
    return value.private.get(_HIDDEN)


def acts_in_training(node: Node) -> bool:
    """Whether the node, which changes nothing in inference, must be kept."""
    return _ACTS_IN_TRAINING in node.private


def hide_weights(graph: Graph) -> list[Weight]:
    """Take the tensor from each parameter of a typed graph, except from plain constants such as 0.5."""
    settle_output_shapes(graph)
    weights, start = [], _FIRST_POSITION
    packed = upstream(node.operands[0] for node in graph.nodes if node.op == "OptimizedRNNStack")
    switches = {value for value in graph.parameters if is_training_switch(value)}
    unused = (
        upstream(graph.outputs) - upstream(graph.outputs, partial(_reads_in_training, switches)) if switches else ()
    )
    for value in graph.parameters:
        rate = 0.0 if value in unused or value in switches else learning_rate(value)
        if value in switches and value.dense:
            value.metadata = {"convertor.training_switch": "true"}
            weights.append(Weight(value, Tensor(np.zeros_like(value.dense.numpy())), False, start))
            start += 1
        elif value.dense and (rate or value in packed or value in unused or not _is_plain_constant(value, value.dense)):
            weights.append(Weight(value, value.dense, bool(rate), start))
            start += value.dense.size
    for weight in weights:
        if weight.tensor.size == 1:
            _keep_reader_types(graph, weight.value)
    for weight in weights:
        weight.value.tensor, weight.value.private[_HIDDEN] = None, weight
    for node in graph.nodes:
        if node.op in ("Dropout", "StopGradient"):
            node.private[_ACTS_IN_TRAINING] = True
        elif node.op == "OptimizedRNNStack" and (stack := hidden_weight(node.operands[0])):
            # The rule unpacks the positions, and `TrainingLowering.finish` puts the weights in their place.
            node.set_input(0, graph.add_parameter(stack.value.label, Tensor(stack.positions())))
            node.operands[0].type = stack.value.type
    return weights


def _reads_in_training(switches: set[Value], node: Node) -> list[Value]:
    """Keras' moving statistics are parameters, but only the branch for prediction reads them."""
    return list(node.operands[:2] if node.op == "If" and node.operands[0] in switches else node.operands)


def _is_plain_constant(value: Value, tensor: Tensor) -> bool:
    if any(use.node.op == "BatchNormalization" and use.position < 5 for use in value.uses):
        return False
    elements = tensor.numpy()
    return tensor.size == 0 or bool((elements == elements.flat[0]).all())


def _keep_reader_types(graph: Graph, number: Value) -> None:
    """A stored number takes on the element type of the other operands, but a hidden one needs a Cast for that."""
    for node, position in list(number.uses):
        dtype = operand_types(operator_of(node))[position].dtype
        if dtype is not number.tensor_type.dtype:
            node.set_input(position, add_node(graph, "Cast", number, dtype=str(dtype)))
