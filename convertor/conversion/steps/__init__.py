"""What a plan is made of. Each function in this package looks at a `Request`, and yields the steps it calls for."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from convertor.core.formats import Format
from convertor.core.options import Options
from convertor.core.report import Report
from convertor.dialects.table import DIALECTS, Dialect, dialect_of
from convertor.ir import Model


@dataclass(frozen=True)
class Request:
    """A conversion to plan. `model` is still as it was read."""

    model: Model
    format: Format
    options: Options

    @property
    def source(self) -> Dialect:
        return dialect_of(self.model)

    @property
    def target(self) -> Dialect:
        return DIALECTS[self.format.dialect] if self.format.dialect else self.source

    @property
    def translates(self) -> bool:
        return self.source is not self.target


@dataclass
class Work:
    """What the steps work on."""

    model: Model
    report: Report
    map: Callable[[Path], memoryview]
    """Opens a further input file, which the output will then not overwrite by accident."""
    reference: Model | None = None
    """What --verify compares the written file with."""
    late_renames: dict[str, str] = field(default_factory=dict)
    late_sizes: dict[str, int] = field(default_factory=dict)
    """These two hold the entries of --rename and --dim for ports and axes that only the translation creates."""


@dataclass(frozen=True)
class Step:
    description: str
    run: Callable[[Work], None]
    consumes: tuple[str, ...] = ()
    """The fields of `Options` that the step acts on."""
    routine: bool = False
    """True if no option asked for the step. For a `literal` format, a plan of only such steps is skipped."""


Steps = Iterator[Step]
