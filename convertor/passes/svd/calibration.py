"""Watches the layers' inputs on sample data, so that the error of their outputs can be minimised."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from convertor.core.errors import ConvertorError, about
from convertor.core.report import Report
from convertor.data.feeds import bind
from convertor.dialects.linear import LinearLayers
from convertor.dialects.table import dialect_of
from convertor.ir import Array, upstream
from convertor.passes.interface import name_interface
from convertor.passes.select import keep_prediction
from convertor.passes.svd.weights import Weight, Weights
from convertor.running.npz import Data, read_inputs

_BATCH_BYTES = 1 << 25
_GRAM_BYTES = 1 << 28
# Each input is taken to vary by this share of the mean power too, so that one that is silent in the samples counts.
_RIDGE = 1e-4


class _Gram:
    """The Gram matrix of a layer's inputs, or of its outputs if those are fewer, as after a one-hot input."""

    def __init__(self, sides: tuple[int, int]) -> None:
        self.sum, self.power = np.zeros((min(sides),) * 2), 0.0

    def add(self, vectors: Array, matrix: Array) -> None:
        vectors = vectors.astype(np.float64)
        self.power += float(np.vdot(vectors, vectors))
        if len(matrix) > len(self.sum):
            vectors = vectors @ matrix.astype(np.float64)
        self.sum += vectors.T @ vectors

    def weighted(self, matrix: Array) -> Array | None:
        """A matrix with the singular values and right singular vectors of the layer's outputs on the samples."""
        if not self.power:
            return None
        matrix, gram = matrix.astype(np.float64), self.sum * (len(matrix) / self.power)
        if len(matrix) == len(gram):
            return np.linalg.cholesky(gram + _RIDGE * np.eye(len(gram))).T @ matrix
        squares, basis = np.linalg.eigh(gram + _RIDGE * (matrix.T @ matrix))
        return (basis * np.sqrt(np.maximum(squares, 0))).T


class Calibration:
    def __init__(self, dialect: LinearLayers, weights: Weights, data: Data, report: Report) -> None:
        model = dialect.model.copy()
        twins = dict(zip(dialect.model.graph.values(), model.graph.values(), strict=True))
        if model.dialect == "cntk":  # A v1 file keeps its criteria, whose labels the samples need not hold.
            keep_prediction(model.graph, Report())
            name_interface(model)
        needed = upstream(model.graph.outputs)
        self._twins = {value: twin for value, twin in twins.items() if twin in needed}
        self._weights, self._looped, self._report = weights, dialect.looped(), report
        self._runner = dialect_of(model).runner(model)
        self._source = "the calibration data" if isinstance(data, Mapping) else str(data)
        self._read(data)

    def _read(self, data: Data) -> None:
        slots = {slot.name: slot for slot in self._runner.inputs}
        positional, named = read_inputs(data, slots)
        if len(positional) > len(slots) or named.keys() & list(slots)[: len(positional)]:
            with about(self._source):
                bind(self._runner.inputs, positional, named)
        self._samples = dict(zip(slots, positional, strict=False)) | named
        counts, fixed = set(), set()
        for name, array in self._samples.items():
            slot = slots.get(name)
            is_batch = slot is not None and isinstance(array, np.ndarray) and array.ndim == len(slot.shape or ()) > 0
            counts.add(len(array) if is_batch else None)
            if slot and slot.shape and is_batch:
                fixed |= {size for size in slot.shape[:1] if isinstance(size, int) and size > 0}
                if slot.dtype and slot.dtype.is_float and array.dtype.kind == "f":
                    self._samples[name] = array.astype(slot.dtype.numpy, copy=False)
        if counts == {0}:
            raise ConvertorError(f"{self._source} holds no samples")
        count = counts.pop() if len(counts) == 1 else None
        self._fixed_batch = min(fixed, default=0)
        self._count = count if count and len(fixed) < 2 and count % (self._fixed_batch or 1) == 0 else None
        self._feeds(0, self._fixed_batch or self._count or 0)

    def _feeds(self, start: int, stop: int) -> dict[str, Any]:
        """Inputs that share no batch axis cannot be cut, and are given whole."""
        batch = {name: array[start:stop] if self._count else array for name, array in self._samples.items()}
        with about(self._source):
            return bind(self._runner.inputs, (), batch)

    def weighted(self, weights: Sequence[Weight]) -> Iterator[Array | None]:
        """For each, what to decompose in place of its matrix; None if it keeps plain SVD.

        The samples are run again for each group of layers whose Gram matrices fit a fixed amount of memory.
        """
        groups: list[list[Weight]] = []
        room = 0
        for weight in weights:
            size = 8 * min(weight.sides) ** 2
            if size > room:
                groups.append([])
                room = _GRAM_BYTES
            groups[-1].append(weight)
            room -= size
        for group in groups:
            grams = self._watch([weight for weight in group if self._can_watch(weight)])
            for weight in group:
                yield grams.pop(weight).weighted(self._weights.matrix(weight)) if weight in grams else None

    def _can_watch(self, weight: Weight) -> bool:
        return all(
            not use.reversed and use.layer.node not in self._looped and use.layer.x in self._twins
            for use in weight.uses
        )

    def _watch(self, weights: list[Weight]) -> dict[Weight, _Gram]:
        grams = {weight: _Gram(weight.sides) for weight in weights}
        wanted = list(dict.fromkeys(self._twins[use.layer.x] for weight in weights for use in weight.uses))
        start, step, count = 0, self._fixed_batch or 1, self._count or 1
        while wanted and start < count:
            self._report.progress("Calibrating", start, count)
            results = self._runner.run(self._feeds(start, start + step), wanted)
            for weight, gram in grams.items():
                for use in weight.uses:
                    inputs = results[self._twins[use.layer.x]].live
                    if not np.isfinite(inputs).all():
                        node = use.layer.node.label
                        raise ConvertorError(f"{self._source} brings NaN or infinity to the input of node {node!r}")
                    gram.add(use.layer.vectors(inputs), self._weights.matrix(weight))
            sample_bytes = sum(result.array.nbytes for result in results.values()) // min(step, count - start)
            start, step = start + step, self._fixed_batch or max(_BATCH_BYTES // (sample_bytes + 1), 1)
        return grams
