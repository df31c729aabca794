"""Keras builds a layer that acts differently in training twice, and saves the switch between them set to training."""

from __future__ import annotations

import numpy as np

from convertor.dialects.cntk.inference import infer_types
from convertor.dialects.cntk.training import is_training_switch
from convertor.ir import Graph, Tensor, Value

_MARK = "convertor.training_switch"


def turn_off_training(graph: Graph, *, trainable: bool = False) -> bool:
    """Set the switch to prediction, and tell whether the graph has one. What only training read stays, unread.

    A `trainable` graph keeps both branches, and a mark on the switch.
    """
    switches = list(filter(is_training_switch, graph.parameters))
    for switch in switches:
        assert switch.tensor is not None
        switch.tensor = Tensor(np.zeros_like(switch.tensor.numpy()))
        if trainable:
            switch.metadata[_MARK] = "true"
    if switches and not trainable:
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
