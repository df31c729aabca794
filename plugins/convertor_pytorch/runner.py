"""Runs a module that was just written, for --verify and --tune."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

from convertor import ConvertorError
from convertor.ir import Array

try:
    torch: Any = import_module("torch")
    import_module("safetensors")
except ImportError as error:
    raise ConvertorError(
        f"--verify and --tune need {error.name} to run a PyTorch module", 'pip install "model-convertor[pytorch]"'
    ) from error


def load_module(path: Path) -> Any:
    # An import would leave a __pycache__ folder beside the file.
    namespace: dict[str, Any] = {"__name__": "converted", "__file__": str(path)}
    exec(compile(path.read_bytes(), path, "exec"), namespace)
    return namespace["load"]()


def load_runner(path: Path) -> Callable[[dict[str, Array]], Sequence[Array]]:
    model = load_module(path)

    def run(inputs: dict[str, Array]) -> Sequence[Array]:
        with torch.no_grad():
            results = model(*(torch.from_numpy(array.copy()) for array in inputs.values()))
        return [each.detach().numpy() for each in (results if isinstance(results, tuple) else [results])]

    return run
