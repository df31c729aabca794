"""Runs a written file through the runner that its format brings, in a child process."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from convertor.core.errors import ConvertorError
from convertor.core.formats import Format
from convertor.ir import Value
from convertor.running.isolation import IsolatedModel
from convertor.running.noise import Noise
from convertor.running.runner import Feeds, Result, Runner


class FormatRunner(Runner):
    """The file has the inputs and outputs of `interface`, a runner for the model that the writer got."""

    is_opaque = True

    def __init__(self, format: Format, path: Path, interface: Runner) -> None:
        self.model, self.inputs, self.outputs = interface.model, interface.inputs, interface.outputs
        self._format, self._path = format, path.absolute()
        self._title = f"the runner of the format {format.name}"
        self._loaded: IsolatedModel | None = None

    def preload(self, wanted: Sequence[Value]) -> None:
        assert self._format.runner is not None
        self._loaded = self._loaded or IsolatedModel(self._title, self.model, self._format.runner, self._path)

    def run(self, feeds: Feeds, wanted: Sequence[Value], noise: Noise | None = None) -> dict[Value, Result]:
        self.preload(wanted)
        assert self._loaded is not None
        arrays = self._loaded({spec.name: feeds[spec.name] for spec in self.inputs if spec.name in feeds})
        if not isinstance(arrays, list | tuple) or len(arrays) != len(self.outputs):
            raise ConvertorError(f"{self._title} must return a list of {len(self.outputs)} output arrays")
        return {spec.value: Result(array) for spec, array in zip(self.outputs, arrays, strict=True)}

    def close(self) -> None:
        loaded, self._loaded = self._loaded, None
        if loaded:
            loaded.close()
