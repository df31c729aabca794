"""A graph that is a chain of affine layers → a DBN file."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from convertor import Report, Target
from convertor.ir import Array, Model
from convertor_dbn.chain import Affine, Chain, find_chain
from convertor_dbn.dataflow import Dataflow, is_identity, node_error, require_float32, shape_of
from convertor_dbn.network import (
    FIRST_SIGMOID,
    OUTPUT,
    PRIVATE,
    TYPES,
    Activation,
    Network,
    Statistics,
    StoredLayer,
    encode,
    prior_fault,
)
from convertor_dbn.output_stage import OutputStage, find_output_stage

# Once a comment holds a "=", DBN.exe reads it as training state.
_COMMENT = b"Converted by convertor"


def write(model: Model, target: Target) -> None:
    with np.errstate(all="ignore"):
        network = _network(model, target.report)
    target.report.target_version = "0"
    encode(network, target.file)


def _network(model: Model, report: Report) -> Network:
    graph, flow = model.graph, Dataflow(model.graph)
    stage = find_output_stage(graph, flow, report)
    chain = find_chain(stage.scores, flow, report)
    for node in stage.nodes:
        require_float32(node.output)
    if sum(size > 1 for size in shape_of(chain.input)) > 1:
        report.note(f"the input {chain.input.label!r}, {chain.input.type}, becomes a vector, its last axis fastest")

    if {value.name for value in (chain.input, *graph.outputs)} - {"features", "output", "ScaledLogLikelihood"}:
        report.note("a DBN file holds no names: it reads back with the input 'features' and the output 'output'")

    stored: Network | None = model.private.get(PRIVATE)
    frame, ivector = _statistics(chain, stored, report)
    layers = [_layer(each, first=each is chain.layers[0]) for each in chain.layers[:-1]]
    layers.append(_last_layer(chain, stage, stored))
    priors = _priors(stage, layers[-1], stored, report) if layers[-1].type == OUTPUT else None
    return Network(stored.comment if stored else _COMMENT, frame, ivector, layers, priors)


def _statistics(chain: Chain, stored: Network | None, report: Report) -> tuple[Statistics, Statistics | None]:
    size, scaling = len(chain.layers[0].weights), chain.normalization
    scale, offset = (scaling.scale, scaling.offset) if scaling else (np.ones(size), np.zeros(size))
    # Adding 0 turns -0 into 0.
    mean, deviation = (-offset / scale + 0).astype(np.float32), (1 / scale).astype(np.float32)
    if stored and all(map(np.array_equal, stored.normalization(), (mean, scale.astype(np.float32)))):
        return stored.frame, stored.ivector  # Inverting twice could change the last bit.
    if scaling and not (np.isfinite(mean) & np.isfinite(deviation) & (deviation > 0)).all():
        chain.layers[0].absorb_input(scaling, report)
        mean, deviation = np.zeros(size, np.float32), np.ones(size, np.float32)
    length = _frame_length(np.stack([mean, deviation]))
    return Statistics(mean[:length], deviation[:length]), None


def _frame_length(statistics: Array) -> int:
    """The shortest period that the statistics repeat an odd number of times. DBN.exe derives its window from it."""
    size = statistics.shape[1]
    if (statistics == statistics[:, :1]).all():  # Constant statistics say nothing about the window.
        return size
    small = [length for length in range(1, math.isqrt(size) + 1) if size % length == 0]
    lengths = [*small, *(size // length for length in reversed(small))]
    return next(n for n in lengths if size // n % 2 and (statistics[:, n:] == statistics[:, : size - n]).all())


def _layer(affine: Affine, *, first: bool, activation: Activation | None = None) -> StoredLayer:
    activation = affine.activation if activation is None else activation
    stored, zeros = affine.stored, np.zeros(len(affine.weights), np.float32)
    if stored and stored.activation is activation and stored.weights.shape == affine.weights.shape:
        return replace(stored, weights=affine.weights, bias=affine.bias)
    type = FIRST_SIGMOID if first and activation is Activation.SIGMOID else TYPES[activation]
    return StoredLayer(type, activation, affine.weights, affine.bias, zeros)


def _last_layer(chain: Chain, stage: OutputStage, network: Network | None) -> StoredLayer:
    """Only a file that was read as a stack without an output layer is written as one."""
    last, first = chain.layers[-1], len(chain.layers) == 1
    stored, scored = last.stored, stage.priors is not None or not all(map(is_identity, stage.nodes))
    was_last = stored and network and stored is network.layers[-1] and stored.activation is last.activation
    if last.activation is Activation.NONE:
        if stored and was_last and (stored.type == OUTPUT or not scored):
            return _layer(last, first=first)
        if stored and stored.type != OUTPUT:  # Only a perceptron has priors.
            last.stored = None
        return _layer(last, first=first, activation=Activation.SOFTMAX)
    if final := next((node for node in stage.nodes if not is_identity(node)), None):
        raise node_error(final, "it follows an activation, and DBN has a softmax and priors only after an affine layer")
    if not was_last and stage.scores.producer:
        why = "it is an activation, and CNTK's reader adds a random output layer to a file that ends with one"
        raise node_error(stage.scores.producer, why, "end the model before it, with --outputs")
    return _layer(last, first=first)


def _priors(stage: OutputStage, last: StoredLayer, stored: Network | None, report: Report) -> Array:
    if stage.priors is not None:
        return stage.priors
    if stored and stored.priors is not None and stored.priors.size == last.bias.size and prior_fault(stored.priors):
        return stored.priors  # The reader had no place for them in the graph.
    report.note(
        "the file gets uniform priors, which shift all of a decoder's scores alike; "
        "to keep a model's own, choose the node that subtracts their logarithm with --outputs"
    )
    return np.full(last.bias.size, 1 / last.bias.size, np.float32)
