"""A DBN file → a graph of the `cntk` dialect."""

from __future__ import annotations

import numpy as np

from convertor import ConvertorError, Report, Source
from convertor.ir import Alias, DType, Graph, Model, Node, Tensor, TensorType, Value
from convertor_dbn.network import OUTPUT, PRIVATE, Activation, Network, StoredLayer, decode, prior_fault

_OPERATORS = {Activation.SIGMOID: "Sigmoid", Activation.RELU: "RectifiedLinear"}


def read(source: Source) -> Model:
    network, graph = decode(source.data), Graph()
    features = Value("features", TensorType(DType.FLOAT32, (network.inputs,), batch=True))
    x = _normalized(graph, features, network)
    for number, layer in enumerate(network.layers, 1):
        last = number == len(network.layers)
        if layer.activation is Activation.SOFTMAX and not last:
            raise ConvertorError(f"layer {number} is an output layer, with a softmax, but further layers follow it")
        x = _layer(graph, x, layer, f"L{number}", "output" if last else "")
    x.aliases = (Alias("HLast", ""),)
    _add_priors(graph, x, network, source.report)
    graph.inputs, graph.outputs = [features], [x]
    graph.groups = {"features": [features], "labels": [], "criteria": [], "evaluation": [], "outputs": [x]}
    doc = network.comment.decode(errors="replace")
    return Model(graph, "cntk", format_version="0", doc=doc, private={PRIVATE: network})


def _add(graph: Graph, op: str, name: str, *inputs: Value) -> Value:
    return graph.add(Node(op, inputs, name=name)).output


def _normalized(graph: Graph, features: Value, network: Network) -> Value:
    mean, inverse = network.normalization()
    if not (np.isfinite(mean).all() and np.isfinite(inverse).all()):
        raise ConvertorError("the normalization has a mean or an inverse deviation that is not a finite number")
    if not mean.any() and (inverse == 1).all():
        return features
    return _add(
        graph,
        "PerDimMeanVarNormalization",
        "MVNormalizedFeatures",
        features,
        graph.add_parameter("MeanOfFeatures", Tensor(mean)),
        graph.add_parameter("InvStdOfFeatures", Tensor(inverse)),
    )


def _layer(graph: Graph, x: Value, layer: StoredLayer, prefix: str, name: str) -> Value:
    """Add the layer's nodes, without any softmax. `name` names the result, unless it is empty."""
    weights = graph.add_parameter(f"{prefix}.W", Tensor(layer.weights))
    product = graph.add(Node("Times", [weights, x], name=f"{prefix}.t"))
    product.private[PRIVATE] = layer
    bias = graph.add_parameter(f"{prefix}.b", Tensor(layer.bias))
    if layer.activation in (Activation.NONE, Activation.SOFTMAX):
        return _add(graph, "Plus", name or f"{prefix}.z", product.output, bias)
    z, name = _add(graph, "Plus", f"{prefix}.z", product.output, bias), name or f"{prefix}.y"
    if layer.activation is Activation.SOFTPLUS:
        return _add(graph, "LogPlus", name, z, graph.add_parameter(f"{prefix}.zero", Tensor(np.zeros(1, np.float32))))
    return _add(graph, _OPERATORS[layer.activation], name, z)


def _add_priors(graph: Graph, z: Value, network: Network, report: Report) -> None:
    last = network.layers[-1]
    if network.priors is None:
        if last.type == OUTPUT:
            report.note("the file has no priors, so the model has no ScaledLogLikelihood")
        else:
            report.note("the file is a pretrained stack with no output layer; 'output' is its last activation")
    elif last.activation not in (Activation.NONE, Activation.SOFTMAX):
        report.warn("the priors are left out, since the last layer gives no scores to subtract them from")
    elif fault := prior_fault(network.priors):
        report.warn(f"the priors are not probabilities ({fault}), so they and ScaledLogLikelihood are left out")
    else:
        log = _add(graph, "Log", "LogOfPrior", graph.add_parameter("Prior", Tensor(network.priors)))
        _add(graph, "Minus", "ScaledLogLikelihood", z, log)
