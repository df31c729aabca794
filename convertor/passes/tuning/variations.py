"""Makes new samples from those of a batch. The source model answers any input, so they need no labels.

They show the tuned model what the source does with inputs that the data lacks, such as rare words.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from convertor.data.spec import ArraySpec, vocabulary
from convertor.ir import Array
from convertor.passes.tuning.minibatches import Part

_REPLACED_WORDS = 0.4
_MOST_MIXED = 0.5


class Variations:
    def __init__(self, inputs: Sequence[ArraySpec], examples: Sequence[Part], random: np.random.Generator) -> None:
        self._random = random
        given = {
            spec: [part.inputs[spec.name] for part in examples] for spec in inputs if spec.name in examples[0].inputs
        }
        floats = {spec.name: arrays for spec, arrays in given.items() if arrays[0].dtype.kind == "f"}
        self._ids = {
            spec.name: words for spec in given if spec.name not in floats and (words := vocabulary(spec.value))
        }
        self._one_hot = [name for name, arrays in floats.items() if all(map(_is_one_hot, arrays))]
        self._dense = [name for name in floats if name not in self._one_hot]

    def of(self, part: Part) -> Part:
        """Some words become any other of the vocabulary, and dense samples move towards another of the batch."""
        inputs, random = dict(part.inputs), self._random
        for name, words in self._ids.items():
            ids = inputs[name]
            others = random.integers(words, size=ids.shape, dtype=ids.dtype)
            inputs[name] = np.where(random.random(ids.shape) < _REPLACED_WORDS, others, ids)
        for name in self._one_hot:
            rows = inputs[name].reshape(-1, inputs[name].shape[-1]).copy()
            chosen = np.flatnonzero((random.random(len(rows)) < _REPLACED_WORDS) & rows.any(axis=1))
            rows[chosen] = 0
            rows[chosen, random.integers(rows.shape[1], size=len(chosen))] = 1
            inputs[name] = rows.reshape(inputs[name].shape)
        count = len(next(iter(inputs.values())))
        partners, shares = random.permutation(count), random.uniform(0, _MOST_MIXED, count)
        for name in self._dense:
            own = inputs[name]
            inputs[name] = own + shares.astype(own.dtype).reshape(-1, *[1] * (own.ndim - 1)) * (own[partners] - own)
        return Part(inputs, part.entries)


def _is_one_hot(array: Array) -> bool:
    """Rows of zeros are padding."""
    has_rows = array.ndim > 1 and array.shape[-1] > 1
    return bool(has_rows and np.isin(array, (0, 1)).all() and array.sum(axis=-1).max() == 1)
