"""What a model holds only for training: its settings, and Keras' switch.

Settings do not change what a model computes, so they are metadata and not attributes. The readers set
`cntk.learning_rate` on parameters, `cntk.dropout_rate` on Dropout nodes, and `cntk.time_constant` and
`cntk.blend_constant` on BatchNormalization nodes.
"""

from __future__ import annotations

import math
from collections.abc import Iterable

import numpy as np

from convertor.core.errors import ConvertorError
from convertor.dialects.cntk.inference import infer_types
from convertor.ir import Graph, Model, Node, Tensor, Value

LEARNING_RATE = "cntk.learning_rate"
PRECOMPUTED = "cntk.precomputed"
"""On a parameter that was a Mean or InvStdDev node: that operator's name."""
_KERAS_SWITCH = "_keras_learning_phase"


def training_setting(owner: Node | Value, key: str, default: float) -> float:
    """The number under `key` in the metadata of a node or value."""
    try:
        return float(owner.metadata.get(key, default))
    except ValueError:
        raise ConvertorError(f"{owner.label!r}: its metadata {key!r} is not a number") from None


def learning_rate(parameter: Value) -> float:
    """The parameter's learning rate multiplier: 0 for a constant, and usually 1 otherwise.

    Statistics are never trained. Without metadata, a single number counts as a constant.
    """
    is_statistic = any(use.node.op == "BatchNormalization" and use.position >= 3 for use in parameter.uses)
    if is_statistic or PRECOMPUTED in parameter.metadata:
        return 0.0
    if parameter.uid.startswith(("Constant", "Parameter")):  # CNTK v2 makes a uid from the kind of variable.
        is_trained = parameter.uid.startswith("Parameter")
    else:
        is_trained = parameter.tensor is None or math.prod(parameter.tensor.shape) > 1
    return training_setting(parameter, LEARNING_RATE, float(is_trained))


def has_descriptions(model: Model, nodes: Iterable[Node]) -> bool:
    """Whether the model, its values or these nodes have docs or metadata, other than the settings that CNTK stores."""
    parts: list[Model | Graph | Node | Value] = [model, model.graph, *model.graph.values(), *nodes]
    return any(part.doc or any(not key.startswith("cntk.") for key in part.metadata) for part in parts)


def is_training_switch(value: Value) -> bool:
    """Whether the value is the number with which a model from Keras chooses between training and prediction.

    Keras builds a layer that acts differently in training twice, and saves the switch set to training.
    """
    return value.name == _KERAS_SWITCH and value.tensor is not None and math.prod(value.tensor.shape) == 1


def turn_off_training(graph: Graph) -> bool:
    """Set the switch to prediction, and tell whether the graph has one. What only training read stays, unread."""
    switches = list(filter(is_training_switch, graph.parameters))
    for switch in switches:
        assert switch.tensor is not None
        switch.tensor = Tensor(np.zeros_like(switch.tensor.numpy()))
    if switches:
        infer_types(graph)
        for switch in switches:
            _take_prediction_branches(switch)
    return bool(switches)


def _take_prediction_branches(switch: Value) -> None:
    for node in switch.readers:
        # The If stays where it broadcasts the prediction branch against the other.
        if node.op == "If" and len(node.inputs) == 3 and node.inputs[0] is switch:
            prediction = node.operands[2]
            if node.output.type in (None, prediction.type):
                node.op, node.inputs = "Pass", [prediction]
