"""What a trainer plugin provides for --tune: gradients and updates. The data, loss and schedule are ours."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from convertor.core.report import Report
    from convertor.ir import Array, Model


class Trainer(Protocol):
    """Trains one model, which it gets as a `trainable` format would. The same calls must give the same results.

    Inputs are given by name, and outputs are in the model's order. Only the parameters that are trained and have the
    metadata `convertor.source` may change, so batch normalization keeps its statistics.
    """

    device: str
    """Where it computes, such as "cpu"."""

    def __init__(self, model: Model, report: Report) -> None: ...

    def run(self, inputs: Mapping[str, Array]) -> Sequence[Array]:
        """The outputs with the present `weights`."""

    def backward(
        self,
        inputs: Mapping[str, Array],
        gradients: Callable[[Sequence[Array]], Mapping[int, Array]],
        *,
        dropout: bool,
    ) -> None:
        """Add to the parameters' gradients. `gradients(outputs)` gives those of the loss, by an output's position."""

    def update(self, rate: float) -> None:
        """Use up the gradients in one step, which moves each parameter by up to about `rate` times its size."""

    def keep(self) -> None:
        """Remember the present weights."""

    def restore(self) -> None:
        """Start afresh from the weights that were last kept."""

    def weights(self) -> Mapping[str, Array]:
        """The parameters that it trains, by their `convertor.source`."""
