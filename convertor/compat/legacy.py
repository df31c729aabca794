"""How CNTK's API showed a v1 model, where that differs from the upgraded graph."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import convertor
from convertor.cntk import add_node, infer_types
from convertor.ir import Graph, Model, Node, Tensor, Value


def upgrade_as_shown(model: Model) -> None:
    graph = model.graph
    declared = {value: value.tensor_type for value in graph.inputs if value.shape}
    convertor.upgrade(model)
    infer_types(graph)
    for value, type in declared.items():
        if value.shape and type.shape == (*value.shape, 1, 1):
            _restore_unit_axes(graph, value)
    for node in graph.nodes:
        if node.op == "ReduceElements" and node.attributes.get("over", "sample") == "sample":
            node.attributes["keep_dims"] = True
        elif node.op == "Times":
            _unflatten_weight(*node.operands)
    infer_types(graph)


def _restore_unit_axes(graph: Graph, value: Value) -> None:
    """The oldest files declare a vector as `(n, 1, 1)`. Only a product with a weight can read that as it is."""
    flat, uses = value.tensor_type, [(node, place) for node, place in value.uses if not _is_product_with_weight(node)]
    value.type = replace(flat, shape=(*flat.dims, 1, 1))
    if uses:
        flattened = add_node(graph, "Reshape", value, shape=flat.dims, name="")
        for node, place in uses:
            node.set_input(place, flattened)


def _is_product_with_weight(node: Node) -> bool:
    return node.op == "Times" and node.operands[0].tensor is not None


def _unflatten_weight(weight: Value, x: Value) -> None:
    """A matrix that takes a whole sample of several axes has those axes."""
    sample, sizes = x.fixed_shape, weight.fixed_shape
    if not (weight.tensor and sample and sizes and len(sizes) == 2 and sizes[0] == math.prod(sample) != sample[-1]):
        return
    if all(node.op == "Times" and node.operands[1].shape == sample for node, _ in weight.uses):
        weight.tensor = Tensor(weight.tensor.to_dense().numpy().reshape(*sample, sizes[1]))
        weight.type = weight.tensor.type


def attributes_of(node: Node) -> dict[str, Any] | None:
    """None if it is not known what CNTK showed."""
    own = node.attributes
    if node.op == "Times":
        return {"outputRank": own.get("output_rank", 1), "inferInputRankToMap": own.get("input_rank_to_map", -1)}
    if not own.keys() >= {"window", "strides", "auto_pad", "lower_pad", "upper_pad"}:
        return None
    geometry = {"strides": own["strides"], "autoPadding": list(own["auto_pad"])}
    geometry |= {"lowerPad": own["lower_pad"], "upperPad": own["upper_pad"]}
    if node.op == "Pooling":
        edges = {"ceilOutDim": own.get("ceil", False), "includePad": own.get("include_pad", False)}
        return geometry | edges | {"poolingWindowShape": own["window"], "poolingType": int(own["kind"] != "max")}
    if node.op == "Convolution" and not own.get("transpose"):
        kernel = {"kernelShape": own["window"], "sharing": list(own["sharing"]), "dilation": (1,) * len(own["window"])}
        return geometry | kernel | {"transpose": False, "outputShape": (0,), "maxTempMemSizeInSamples": 0}
    return None
