"""Reduces a network to the layers that compute its prediction."""

from __future__ import annotations

import re
from dataclasses import replace

from convertor_caffe.net import TEST, TRAIN, Layer, Net

WEIGHTED = {
    *("Convolution", "ConvolutionDepthwise", "DepthwiseConvolution", "Deconvolution", "InnerProduct", "Embed"),
    *("BatchNorm", "BN", "PReLU", "Normalize", "LSTM", "RNN"),
}
"""The types of layer that always have weights."""


def prediction_layers(net: Net) -> list[Layer]:
    """The layers of phase TEST, less labels, losses and accuracy. A data layer keeps the tops that are inputs."""
    layers = _without_splits(_for_testing(net))
    if not any(layer.is_criterion or layer.is_data for layer in layers):
        return layers
    layers = _without_readers(layers, set())
    sources = [layer for layer in layers if layer.is_data or layer.type == "Input"]
    tops = [top for layer in sources for top in layer.tops]
    inputs = _upstream_of_weights(layers).intersection(tops) or set(tops[:1])
    constants = {top for layer in sources if layer.type == "DummyData" for top in layer.tops}
    declared = {top for layer in sources if layer.type == "Input" for top in layer.tops}
    is_trained = any(layer.is_criterion for layer in net.layers)
    return _without_readers(layers, set() if not is_trained and declared else set(tops) - inputs - constants)


def is_for_deployment(net: Net) -> bool:
    return not any(layer.is_criterion or (layer.is_data and layer.type != "DummyData") for layer in net.in_phase(TEST))


def _for_testing(net: Net) -> list[Layer]:
    # A snapshot has only the layers of the phase that it ran in, and each of them is needed.
    if net.is_binary and len(net.in_phase(TRAIN)) == len(net.layers):
        return net.layers
    layers = net.in_phase(TEST)
    if not any(layer.is_data or layer.type == "Input" for layer in layers):
        return [layer for layer in net.in_phase(TRAIN) if layer.is_data] + layers
    return layers


def _without_splits(layers: list[Layer]) -> list[Layer]:
    """Undo the Split layers that Caffe inserts wherever a blob has several readers."""
    rewritten = {top for layer in layers if layer.type != "Split" for top in layer.tops}
    sources: dict[str, str] = {}
    kept = []
    for layer in layers:
        bottoms = [sources.get(bottom, bottom) for bottom in layer.bottoms]
        copies = [top for top in layer.tops if top not in layer.bottoms]
        is_inserted = layer.type == "Split" and len(bottoms) == 1 and rewritten.isdisjoint(copies)
        if is_inserted and all(re.search(r"_split_\d+$", top) for top in copies):
            sources |= dict.fromkeys(copies, bottoms[0])
        else:
            kept.append(replace(layer, bottoms=bottoms))
    return kept


def _upstream_of_weights(layers: list[Layer]) -> set[str]:
    blobs: set[str] = set()
    for layer in reversed(layers):
        if layer.type in WEIGHTED or not blobs.isdisjoint(layer.tops):
            blobs.update(layer.bottoms)
    return blobs


def _without_readers(layers: list[Layer], labels: set[str]) -> list[Layer]:
    """Leave out the criteria, and all that is computed from them or from the labels. A label's top becomes ""."""
    gone, kept = set(labels), []
    for layer in layers:
        if not layer.bottoms:
            kept.append(replace(layer, tops=["" if top in labels else top for top in layer.tops]))
        elif layer.type == "Silence":
            kept.append(replace(layer, bottoms=[bottom for bottom in layer.bottoms if bottom not in gone]))
        elif layer.is_criterion or not gone.isdisjoint(layer.bottoms):
            gone.update(layer.tops)
        else:
            gone.difference_update(layer.tops)
            kept.append(layer)
    return kept
