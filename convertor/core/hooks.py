"""The hooks that a plugin may implement. It names its module in the `convertor` entry-point group."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol

import pluggy

from convertor.core.formats import Format
from convertor.core.report import Report

if TYPE_CHECKING:
    from convertor.core.configs import ConfigFormat
    from convertor.core.data_formats import DataFormat
    from convertor.core.runtimes import Runtime
    from convertor.core.trainers import Trainer
    from convertor.ir import Model

PROJECT = "convertor"
hookimpl = pluggy.HookimplMarker(PROJECT)
hookspec = pluggy.HookspecMarker(PROJECT)


class Pass(Protocol):
    """A rewrite: a dataclass whose fields are its options. It leaves a valid graph, and never prints."""

    def run(self, model: Model, report: Report) -> None: ...


@hookspec
def register_formats(register: Callable[[Format], None]) -> None:
    """Call `register(Format(...))` for each format."""


@hookspec
def register_data_formats(register: Callable[[DataFormat], None]) -> None:
    """Call `register(DataFormat(...))` for each format of data files."""


@hookspec
def register_config_formats(register: Callable[[ConfigFormat], None]) -> None:
    """Call `register(ConfigFormat(...))` for each format of config files."""


@hookspec
def register_runtimes(register: Callable[[Runtime], None]) -> None:
    """Call `register(Runtime(...))` for each runtime that `--runtime` should know."""


@hookspec
def register_passes(register: Callable[[str, type[Pass] | str], None]) -> None:
    """Call `register(name, cls)` for each pass that `--pass name` should run. `cls` may be "module:class"."""


@hookspec
def register_trainers(register: Callable[[str, type[Trainer] | str], None]) -> None:
    """Call `register(name, cls)` for a trainer that `--tune` should use. `cls` may be "module:class"."""


@hookspec
def register_operators(register: Callable[..., Any]) -> None:
    """Call `register(cls, lowering=rule)` for each `convertor.cntk.Operator`; `rule` builds its ONNX nodes.

    This hook is called only when a model has an operator that is not built in, so it may import NumPy.
    """
