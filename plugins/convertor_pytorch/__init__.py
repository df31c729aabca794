"""PyTorch source: a module that reads as if written by hand, and its weights in a safetensors file."""

from collections.abc import Callable

import convertor


@convertor.hookimpl
def register_formats(register: Callable[[convertor.Format], None]) -> None:
    register(
        convertor.Format(
            "pytorch",
            description="A trainable PyTorch module, with its weights in a .safetensors file",
            suffixes=(".py",),
            writer="convertor_pytorch.writer:write",
            runner="convertor_pytorch.runner:load_runner",
            dialect="onnx",
            trainable=True,
            keeps_opset=False,
            for_onnx_runtime=False,
        )
    )


@convertor.hookimpl
def register_trainers(register: Callable[[str, str], None]) -> None:
    register("pytorch", "convertor_pytorch.trainer:TorchTrainer")
