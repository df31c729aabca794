"""What all runners have in common."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self

from convertor.data.spec import ArraySpec
from convertor.dialects.cntk.evaluation.packing import live_steps
from convertor.ir import Array, Model, Value
from convertor.running.noise import Noise

Feeds = Mapping[str, Any]
"""An array for each input, by name."""


LARGE_BYTES = 1 << 25


def is_large(model: Model) -> bool:
    return sum(value.tensor.nbytes for value in model.graph.parameters if value.tensor) > LARGE_BYTES


class Result(NamedTuple):
    """A computed value. It has `lengths` if it is known to hold padded sequences."""

    array: Any
    lengths: Array | None = None

    @property
    def live(self) -> Array:
        """The array without padding: `[steps, *sample]` in place of `[batch, time, *sample]`."""
        return self.array if self.lengths is None else self.array[live_steps(self.lengths, self.array.shape[1])]


Pending = Callable[[], dict[Value, Result]]
"""Waits for the results of a run, or raises its error."""


class Runner:
    """Runs one model. Use it in a `with` block, which frees the runtime and its files at the end."""

    model: Model
    inputs: list[ArraySpec]
    outputs: list[ArraySpec]
    file: Path | None = None
    """A file that holds this very model, and that a runtime can load."""
    runtime = ""
    """The name and version of the runtime that computes the outputs, if it is one that --runtime can name."""
    is_opaque = False
    """Whether only the outputs can be seen, and no inner values or parameters."""

    def preload(self, wanted: Sequence[Value]) -> None:
        """Start to load, in the background, what `run` will need for these values."""

    def run(self, feeds: Feeds, wanted: Sequence[Value], noise: Noise | None = None) -> dict[Value, Result]:
        """Compute any values of the main graph, from inputs that `checked_inputs` has returned."""
        raise NotImplementedError

    def start(self, feeds: Feeds, wanted: Sequence[Value]) -> Pending:
        """Like `run`, but in the background if the model is in a child process."""
        return partial(self.run, feeds, wanted)

    def outputs_for(self, feeds: Feeds) -> dict[str, Any]:
        results = self.run(feeds, [spec.value for spec in self.outputs])
        return {spec.name: results[spec.value].array for spec in self.outputs}

    def close(self) -> None:
        """Free the runtime. A later `run` loads the model again."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
