"""What a plan is made of. The modules of this package hold the steps' functions, and `plan.py` has their table."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from convertor.core.errors import ConvertorError
from convertor.core.formats import Format
from convertor.core.hooks import Pass
from convertor.core.options import Options
from convertor.core.registry import installed
from convertor.core.report import Report
from convertor.core.runtimes import Runtime
from convertor.core.settings import pass_from_text
from convertor.dialects.table import DIALECTS, ONNX, Dialect
from convertor.ir import Model


@dataclass(frozen=True)
class Request:
    """What is asked for. The first three fields describe the model as it was read."""

    source: Dialect
    source_format: str
    source_opset: int
    format: Format
    options: Options

    @property
    def target(self) -> Dialect:
        return DIALECTS[self.format.dialect] if self.format.dialect else self.source

    @property
    def translates(self) -> bool:
        return self.source is not self.target

    @property
    def may_change_types(self) -> bool:
        """Whether types must be adapted without --dtype. A literal format takes back those of its own files."""
        is_own = self.format.literal and self.source_format == self.format.name
        return bool((self.format.dtypes and not is_own) or (self.translates and self.format.keeps_opset))

    @property
    def holds_graph(self) -> bool:
        return not self.format.weights_only

    @property
    def exports(self) -> bool:
        """Whether a CNTK model becomes an ONNX graph."""
        return self.translates and self.target is ONNX

    @property
    def writes_onnx(self) -> bool:
        """Whether the file holds ONNX's operators, for a runtime to load."""
        return self.target is ONNX and bool(self.format.keeps_opset)

    @property
    def was_translated(self) -> bool:
        """Whether the reader built the ONNX graph from the layers of another framework."""
        source = installed().formats.get(self.source_format)
        return source is not None and source.translated

    @property
    def makes_onnx(self) -> bool:
        """Whether the ONNX graph is our own work: an export, or what a format that can only be read became."""
        source = installed().formats.get(self.source_format)
        return self.writes_onnx and (self.translates or (source is not None and source.writer is None))

    @cached_property
    def runtime(self) -> Runtime | None:
        return None if self.options.runtime is None else installed().runtime_named(self.options.runtime)

    @property
    def fits_runtimes(self) -> bool:
        return self.writes_onnx and bool(self.runtime or self.options.portable)

    @cached_property
    def opset(self) -> int | None:
        """The opset that --opset or the runtime asks for. None keeps the model's."""
        runtime, given = self.runtime, self.options.opset
        if runtime is None or not self.writes_onnx:
            return given
        from convertor.dialects.onnx.builder import OPSET

        wanted = given or (OPSET if self.translates else self.source_opset)
        nearest = min(max(wanted, runtime.lowest_opset), runtime.opset or math.inf)
        if given is not None and nearest != given:
            raise ConvertorError(f"{runtime.title} cannot load opset {given}", f"leave out --opset, or use {nearest}")
        return given if nearest == wanted else int(nearest)

    @property
    def raises_opset(self) -> bool:
        return self.writes_onnx and not self.translates and (self.opset or 0) > self.source_opset

    @property
    def sets_opset_late(self) -> bool:
        return self.writes_onnx and self.opset is not None and not self.raises_opset

    @cached_property
    def passes(self) -> list[Pass]:
        listed = [self.options.passes] if isinstance(self.options.passes, str) else self.options.passes
        return [pass_from_text(each) if isinstance(each, str) else each for each in listed]


@dataclass
class Work:
    """What the steps work on."""

    model: Model
    request: Request
    report: Report
    map: Callable[[Path], memoryview]
    """Opens a further input file, which the output will then not overwrite by accident."""
    reference: Model | None = None
    """What --verify compares the written file with."""
    teacher: Model | None = None
    """What --tune distils from."""
    is_factored: bool = False
    """Whether --weights has put SVD factors in the place of matrices."""
    stored_keys: set[str] = field(default_factory=set)
    """The keys of the source's parameters, for a trainable format."""
    late_renames: dict[str, str] = field(default_factory=dict)
    late_sizes: dict[str, int] = field(default_factory=dict)
    """These two hold the entries of --rename and --dim for ports and axes that only the translation creates."""
    image_sizes: dict[str, int] = field(default_factory=dict)
    """The entries of --dim for the input that --image-input adds."""

    @property
    def options(self) -> Options:
        return self.request.options


@dataclass(frozen=True)
class Step:
    """A row of the plan's table. `name` is printed by -v, and may hold fields of the request: "{r.options.opset}"."""

    name: str
    run: Callable[[Work], None]
    when: Callable[[Request], object] = lambda request: True
    options: tuple[str, ...] = ()
    """The fields of `Options` that ask for the step. If there are any, it applies only where one is given."""
    also_consumes: tuple[str, ...] = ()
    """Further fields that the step acts on."""
    limit: str = ""
    """Tells the user why an option is left over when `when` is false. It may hold fields, as `name` does."""
    before_running: bool = False
    """Whether the step also prepares a model for `run`, `compare`, `evaluate` and `inspect`."""

    def applies(self, request: Request) -> bool:
        asked = not self.options or not set(self.options).isdisjoint(request.options.given)
        return asked and bool(self.when(request))

    @property
    def consumes(self) -> tuple[str, ...]:
        return self.options + self.also_consumes
