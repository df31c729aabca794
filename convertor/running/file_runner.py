"""Runs a written file through a runner that a plugin brings, in a child process."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from convertor.core.errors import ConvertorError
from convertor.ir import Value
from convertor.running.isolation import IsolatedModel, Loader
from convertor.running.noise import Noise
from convertor.running.runner import Feeds, Pending, Result, Runner


class FileRunner(Runner):
    """`loader(path, *arguments)` returns a function from the inputs by name to the outputs in order.

    `title` names it in errors. The file has the inputs and outputs of `interface`, a runner for its model.
    """

    is_opaque = True
    patience: float | None = None
    """As in `IsolatedModel`."""

    def __init__(self, title: str, loader: Loader | str, path: Path, interface: Runner, *arguments: object) -> None:
        self.model, self.inputs, self.outputs = interface.model, interface.inputs, interface.outputs
        self._title, self._loader, self._arguments = title, loader, (path.absolute(), *arguments)
        self._loaded: IsolatedModel | None = None

    def preload(self, wanted: Sequence[Value]) -> None:
        self._loaded = self._loaded or IsolatedModel(self._title, self.model, self._loader, *self._arguments)
        self._loaded.patience = self.patience

    def run(self, feeds: Feeds, wanted: Sequence[Value], noise: Noise | None = None) -> dict[Value, Result]:
        return self.start(feeds, wanted)()

    def start(self, feeds: Feeds, wanted: Sequence[Value]) -> Pending:
        self.preload(wanted)
        assert self._loaded is not None
        call = self._loaded.start({spec.name: feeds[spec.name] for spec in self.inputs if spec.name in feeds})
        return lambda: self._results(call())

    def _results(self, arrays: object) -> dict[Value, Result]:
        if not isinstance(arrays, list | tuple) or len(arrays) != len(self.outputs):
            raise ConvertorError(f"{self._title} must return a list of {len(self.outputs)} output arrays")
        return {spec.value: Result(array) for spec, array in zip(self.outputs, arrays, strict=True)}

    def close(self) -> None:
        loaded, self._loaded = self._loaded, None
        if loaded:
            loaded.close()
