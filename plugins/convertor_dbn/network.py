"""What a DBN file holds."""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from convertor.ir import Array

PRIVATE = "dbn"
"""The key in `private` under which a model keeps its original `Network`, and each Times node its `Layer`."""


class Activation(IntEnum):
    """Numbered as in a layer's BTYP block."""

    NONE = 0
    SIGMOID = 1
    RELU = 2
    SOFTMAX = 3
    LEAKY_ROOT = 4
    SOFTPLUS = 5


FIRST_SIGMOID = "rbmgaussbernoulli"
OUTPUT = "perceptron"
TYPES = {
    Activation.SIGMOID: "rbmbernoullibernoulli",
    Activation.NONE: "rbmisalinearbernoulli",
    Activation.SOFTMAX: OUTPUT,
    Activation.RELU: "relunetwork",
    Activation.SOFTPLUS: "softplusnetwork",
}
ACTIVATIONS = {
    FIRST_SIGMOID: Activation.SIGMOID,
    **{type: activation for activation, type in TYPES.items()},
    "linearnetwork": Activation.NONE,
}


@dataclass(frozen=True, eq=False)
class Layer:
    """activation(x @ weights + bias). The other fields do not affect the result.

    `visible_bias` is used only in pretraining. `blocks` and `trailer` are the bytes before and after the matrices.
    """

    type: str
    activation: Activation
    weights: Array
    bias: Array
    visible_bias: Array
    blocks: bytes = b""
    trailer: bytes = b""


class Statistics(NamedTuple):
    mean: Array
    deviation: Array


@dataclass(frozen=True, eq=False)
class Network:
    """The input is a window of frames, followed by an utterance's i-vector if there are statistics for one."""

    comment: bytes
    frame: Statistics
    ivector: Statistics | None
    layers: list[Layer]
    priors: Array | None

    @property
    def inputs(self) -> int:
        return len(self.layers[0].weights)

    @property
    def window(self) -> int:
        """The number of inputs that come from frames."""
        return self.inputs - (self.ivector.mean.size if self.ivector else 0)

    def normalization(self) -> tuple[Array, Array]:
        """The mean and the inverse deviation of each input. DBN.exe does not divide by a deviation of 0."""
        mean, deviation = (np.resize(each, self.window) for each in self.frame)
        if self.ivector:
            mean, deviation = np.append(mean, self.ivector.mean), np.append(deviation, self.ivector.deviation)
        with np.errstate(all="ignore"):
            return mean, 1 / np.where(deviation == 0, 1, deviation)


def prior_fault(priors: Array, tolerance: float = 1e-2) -> str | None:
    """Why the numbers are not probabilities, or None. Priors summed over millions of frames miss 1 slightly."""
    with np.errstate(all="ignore"):
        if not (priors >= 0).all():
            return "some are not numbers" if np.isnan(priors).any() else "some are negative, as logarithms would be"
        total = float(priors.sum(dtype=np.float64))
    return None if abs(total - 1) <= tolerance else f"they sum to {total:.6g}"
