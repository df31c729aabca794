"""Collects the inputs of each layer on sample data, so that SVD can minimise the error of the layer's outputs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from convertor.core.errors import ConvertorError
from convertor.core.report import Report
from convertor.data.dataset import DataSet
from convertor.data.spec import ArraySpec
from convertor.dialects.cntk.shapes import BATCH
from convertor.dialects.table import dialect_of
from convertor.ir import Array, Model, upstream
from convertor.passes.interface import name_interface
from convertor.passes.prediction import keep_prediction
from convertor.passes.svd.weights import Weight, Weights
from convertor.running.batches import batches_for
from convertor.running.runner import Runner
from convertor.running.runners import runner_of

_GRAM_BYTES = 1 << 28
_LEAST_RIDGE = 1e-4
_REMEMBERED_VECTORS = 1 << 15


def runner_for(model: Model) -> Runner:
    """The model is cut down to its prediction: a v1 file keeps its criteria, whose labels the samples need not hold."""
    dialect = dialect_of(model)
    if dialect.holds_training:
        keep_prediction(model.graph, Report())
        name_interface(model)
    return runner_of(model)


class _Gram:
    """The Gram matrix of a layer's inputs, or of its outputs if those are fewer, as after a one-hot input.

    A vector that occurs many times counts once. Otherwise a few frequent words would use up the rank, while a tagger's
    errors are on the rare ones.
    """

    def __init__(self, shape: tuple[int, int]) -> None:
        self._sum, self._power, self._count = np.zeros((min(shape),) * 2), 0.0, 0
        self._seen: set[int] = set()

    def add(self, vectors: Array, matrix: Array) -> None:
        rows = {hash(vector.tobytes()): row for row, vector in enumerate(vectors)}
        vectors = vectors[[row for key, row in rows.items() if key not in self._seen]].astype(np.float64)
        self._seen.update(list(rows)[: max(_REMEMBERED_VECTORS - len(self._seen), 0)])  # The frequent ones come early.
        self._power, self._count = self._power + float(np.vdot(vectors, vectors)), self._count + len(vectors)
        if len(matrix) > len(self._sum):
            vectors = vectors @ matrix.astype(np.float64)
        self._sum += vectors.T @ vectors

    def weighted(self, matrix: Array) -> Array | None:
        """A matrix with the singular values and right singular vectors of the layer's outputs on the samples.

        The ridge stands for inputs that the samples lack. It grows once there are fewer than two vectors per input.
        """
        if not self._power:
            return None
        matrix, gram = matrix.astype(np.float64), self._sum * (len(matrix) / self._power)
        ridge = max(len(matrix) / self._count - 0.5, _LEAST_RIDGE)
        if len(matrix) == len(gram):
            return np.linalg.cholesky(gram + ridge * np.eye(len(gram))).T @ matrix
        squares, basis = np.linalg.eigh(gram + ridge * (matrix.T @ matrix))
        return (basis * np.sqrt(np.maximum(squares, 0))).T


class Calibration:
    def __init__(self, model: Model, weights: Weights, data: DataSet) -> None:
        copy = model.copy()
        copies = dict(zip(model.graph.values(), copy.graph.values(), strict=True))
        self._runner, self._weights, self._data = runner_for(copy), weights, data
        needed = upstream(copy.graph.outputs)
        self._copies = {value: each for value, each in copies.items() if each in needed}
        self._nodes = set(model.graph.nodes)

    def weighted(self, weights: Sequence[Weight]) -> Iterator[Array | None]:
        """For each weight, what to decompose in place of its matrix; None if it keeps plain SVD.

        The samples are run again for each group of layers whose Gram matrices fit a fixed amount of memory.
        """
        groups: list[list[Weight]] = []
        room = 0
        for weight in weights:
            size = 8 * min(weight.matrix_shape) ** 2
            if size > room:
                groups.append([])
                room = _GRAM_BYTES
            groups[-1].append(weight)
            room -= size
        for group in groups:
            grams = self._collect([weight for weight in group if self._has_visible_inputs(weight)])
            for weight in group:
                yield grams.pop(weight).weighted(self._weights.matrix(weight)) if weight in grams else None

    def _has_visible_inputs(self, weight: Weight) -> bool:
        """A runner cannot return the values inside a subgraph."""
        return all(
            not use.reversed and use.layer.node in self._nodes and use.layer.x in self._copies for use in weight.uses
        )

    def _collect(self, weights: list[Weight]) -> dict[Weight, _Gram]:
        grams = {weight: _Gram(weight.matrix_shape) for weight in weights}
        sizes = {self._copies[use.layer.x]: use.layer.inputs for weight in weights for use in weight.uses}
        fetched = [ArraySpec("", value, None, (BATCH, size)) for value, size in sizes.items()]
        with self._runner as runner:
            for batch in batches_for(runner, self._data, "calibrating", fetched) if sizes else ():
                results = runner.run(batch.feeds[0], list(sizes))
                for weight, gram in grams.items():
                    for layer in (use.layer for use in weight.uses):
                        inputs = results[self._copies[layer.x]].live
                        if not np.isfinite(inputs).all():
                            place = f"the input of node {layer.node.label!r}"
                            raise ConvertorError(f"{self._data.name} brings NaN or infinity to {place}")
                        gram.add(layer.vectors(inputs), self._weights.matrix(weight))
        return grams
