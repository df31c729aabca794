"""Trains the module that the writer makes, for --tune."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from convertor import ConvertorError, Report, Target
from convertor.ir import Array, DType, Model, named_parameters
from convertor_pytorch.runner import load_module, torch
from convertor_pytorch.stored import Stored
from convertor_pytorch.writer import write_module

_AVERAGED_STEPS = 30
_LEAST_SIZE = 0.01  # A bias of zeros must be able to move.


class TorchTrainer:
    """Adam, with a rate in proportion to each tensor's size, so that it does not matter how a model is scaled.

    The result is a moving average of the weights, which lacks the noise of the latest steps.
    """

    def __init__(self, model: Model, report: Report) -> None:
        parameters = named_parameters(model.graph).values()
        self.device, self._seeds = _device(any(each.dtype is DType.FLOAT64 for each in parameters)), count()
        with self._repeatable():
            module, state = _module_of(model, report)
        self._inputs = [value.label for value in model.graph.inputs]
        self._averaged = module.to(self.device).requires_grad_(False)
        self._trained = {key: each for key, each in state.items() if _can_go_back(each)}
        self._averages = {key: each for key, each in module.named_parameters() if key in self._trained}
        self._moving: Any = None

    def run(self, inputs: Mapping[str, Array]) -> list[Array]:
        with self._repeatable(), torch.no_grad():
            return [each.cpu().numpy() for each in self._forward(self._averaged, inputs)]

    def backward(
        self,
        inputs: Mapping[str, Array],
        gradients: Callable[[Sequence[Array]], Mapping[int, Array]],
        *,
        dropout: bool,
    ) -> None:
        for layer in self._dropouts:
            layer.train(dropout)
        with self._repeatable(), torch.enable_grad():
            outputs = self._forward(self._moving, inputs)
            given = gradients([each.detach().cpu().numpy() for each in outputs])
            if reached := [position for position in given if outputs[position].requires_grad]:
                torch.autograd.backward([outputs[n] for n in reached], [self._tensor(given[n]) for n in reached])

    def update(self, rate: float) -> None:
        self._steps += 1
        for group in self._optimizer.param_groups:
            group["lr"] = rate * group["scale"]
        self._optimizer.step()
        self._optimizer.zero_grad()
        with torch.no_grad():
            for average, parameter in zip(self._averages.values(), self._parameters, strict=True):
                average.lerp_(parameter, 1 / min(1 + self._steps / 4, _AVERAGED_STEPS))

    def keep(self) -> None:
        self._kept = {key: each.clone() for key, each in self._averages.items()}

    def restore(self) -> None:
        self._averaged.load_state_dict(self._kept, strict=False)
        self._moving, self._steps = deepcopy(self._averaged), 0
        self._parameters = [self._moving.get_parameter(key).requires_grad_() for key in self._averages]
        self._dropouts = [each for each in self._moving.modules() if isinstance(each, torch.nn.Dropout)]
        for layer in self._moving.modules():
            if isinstance(layer, torch.nn.RNNBase):  # cuDNN has no gradient in evaluation mode.
                layer.train().flatten_parameters()
        groups = [
            {"params": [each], "scale": self._trained[key].multiplier * _size(each)}
            for key, each in zip(self._averages, self._parameters, strict=True)
        ]
        self._optimizer = torch.optim.Adam(groups, betas=(0.9, 0.99))

    def weights(self) -> dict[str, Array]:
        arrays: dict[str, Array] = {}
        for key, parameter in self._averages.items():
            tensor = parameter.cpu().numpy()
            for origin, piece in self._trained[key].pieces:
                if origin.key not in arrays:
                    arrays[origin.key] = np.array(origin.tensor.numpy(), order="C")
                piece.in_parameter(arrays[origin.key])[...] = piece.in_tensor(tensor) * (-1 if piece.negated else 1)
        return arrays

    def _forward(self, module: Any, inputs: Mapping[str, Array]) -> Sequence[Any]:
        results = module(*(self._tensor(inputs[name]) for name in self._inputs))
        return results if isinstance(results, tuple) else [results]

    def _tensor(self, array: Array) -> Any:
        return torch.from_numpy(np.require(array, requirements=["C", "W"])).to(self.device)

    @contextmanager
    def _repeatable(self) -> Iterator[None]:
        """Seeds the random numbers without disturbing the caller's, and on a GPU asks for repeatable kernels."""
        try:
            if self.device == "cpu":
                with torch.random.fork_rng([]):
                    torch.default_generator.manual_seed(next(self._seeds))
                    yield
                return
            before = torch.are_deterministic_algorithms_enabled()
            warns = torch.is_deterministic_algorithms_warn_only_enabled()
            with ExitStack() as stack:
                stack.enter_context(torch.random.fork_rng([0], device_type=self.device))
                stack.callback(torch.use_deterministic_algorithms, before, warn_only=warns)
                torch.use_deterministic_algorithms(True, warn_only=True)
                torch.manual_seed(next(self._seeds))
                yield
        except torch.cuda.OutOfMemoryError as error:
            hint = "an empty CUDA_VISIBLE_DEVICES in the environment makes --tune use the CPU"
            raise ConvertorError("the GPU has too little memory to tune this model", hint) from error


def _device(needs_float64: bool) -> str:
    if torch.cuda.is_available():
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # Without it, cuBLAS is not repeatable.
        return "cuda"
    return "mps" if torch.backends.mps.is_available() and not needs_float64 else "cpu"


def _module_of(model: Model, report: Report) -> tuple[Any, dict[str, Stored]]:
    with TemporaryDirectory(prefix="convertor-") as folder:
        path = Path(folder, "net.py")
        with ExitStack() as files:

            def opened(name: str) -> Any:
                return files.enter_context(path.with_name(name).open("wb"))

            state = write_module(model, Target(path=path, file=opened(path.name), report=report, companion=opened))
        return load_module(path), state


def _can_go_back(tensor: Stored) -> bool:
    return tensor.trained and all(origin.trained and origin.key for origin in tensor.origins)


def _size(parameter: Any) -> float:
    return max(float(parameter.detach().square().mean().sqrt()), _LEAST_SIZE)
