"""Hands a model's prediction to the installed trainer, and puts the trained weights back."""

from __future__ import annotations

from collections.abc import Callable

from convertor.core.errors import ConvertorError, about
from convertor.core.registry import imported, installed
from convertor.core.report import Report
from convertor.core.trainers import Trainer
from convertor.dialects.table import dialect_of
from convertor.ir import Graph, Model, Tensor, Value, named_parameters
from convertor.passes.prediction import extract_prediction
from convertor.running.runners import runner_of

Translate = Callable[[Model], Model]
"""Gives a prediction the form that a trainable format gets, and marks its parameters with `convertor.source`."""


def trainer_class() -> type[Trainer]:
    """The last one: ours comes first, and whoever installs another wants it used."""
    if not (trainers := list(installed().trainers.values())):
        raise ConvertorError("--tune needs a trainer, and no plugin has one", "reinstall convertor")
    return imported(trainers[-1])


class Trainable:
    """Data is read for `reader`, which is the model in its own dialect. `ports` describes what the trainer runs."""

    def __init__(self, model: Model, translate: Translate) -> None:
        _constants_as_parameters(model)
        copy = model.copy()
        pairs = list(zip(named_parameters(copy.graph).values(), named_parameters(model.graph).values(), strict=True))
        extract_prediction(copy, Report())
        _leave_out_priors(copy.graph)
        with about("--tune cannot train the model"):
            self.reader = runner_of(copy.copy())
            translated = translate(copy)
            dialect_of(translated).infer_types(translated)
            self.ports, self.trainer = runner_of(translated.copy()), trainer_class()(translated, Report())
        self._parameters = {own.metadata.get("convertor.source"): value for own, value in pairs}

    def tuned(self) -> dict[Value, Tensor]:
        """For the model's parameters that the trainer changes, their new tensors."""
        tensors = {}
        for key, array in self.trainer.weights().items():
            value = self._parameters[key]
            assert value.tensor is not None
            tensors[value] = Tensor(array.reshape(value.tensor.shape).astype(value.tensor.dtype.numpy))
        return tensors


def _constants_as_parameters(model: Model) -> None:
    """Early exporters wrote weights as Constant nodes, which have no key by which to put them back."""
    dialect = dialect_of(model)
    constants = dialect.linear_layers(model).constant_nodes()
    for graph in model.graph.all_graphs():
        for node in [node for node in graph.nodes if not constants.keys().isdisjoint(node.results)]:
            value, tensor = node.output, constants[node.output]
            value.tensor = tensor
            if dialect.is_trained(value):
                value.type = tensor.type
                graph.remove(node)
                graph.parameters.append(value)
            else:
                value.tensor = None


def _leave_out_priors(graph: Graph) -> None:
    """A speech model subtracts the log priors from its scores for the decoder. Training must not learn that away."""
    for position, output in enumerate(graph.outputs):
        if output.producer and output.producer.op in ("Minus", "Sub"):
            scores, priors = output.producer.operands
            is_log = priors.producer and priors.producer.op == "Log" and priors.producer.operands[0].tensor
            if (is_log or "loglikelihood" in output.label.lower()) and scores.producer:
                if scores not in graph.outputs:
                    scores.name, output.name = output.name, ""
                graph.outputs[position] = scores
    graph.outputs[:] = graph.groups["outputs"] = list(dict.fromkeys(graph.outputs))
