"""What a runtime plugin declares."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from convertor.ir import Array

DEFAULT_RUNTIME = "onnxruntime"


@dataclass(frozen=True)
class Runtime:
    """A program that loads ONNX files, for `--runtime NAME`. `title` is its name in messages.

    It loads the opsets from `lowest_opset` to `opset`, and computes in the floating-point `dtypes` (None: any). It
    fails on what it `lacks`, and gives wrong answers for what it `miscomputes`. Both hold names of ONNX operators, or
    of the features that the reference lists. If `operators` is given, it lacks all others. These are rewritten where
    there is another form, and refused otherwise.

    `runner(path)` loads a file, and returns a function from the inputs by name to the outputs in order. Given as
    "module:name", it is imported only in the child process. `version()` is the installed version, or None if the runner
    cannot be used; then `install` says how to get it. `note` is shown with each file that is fitted to the runtime.

    `variants` names other runtimes, such as its major versions. The first one that is installed stands in for it.
    With `is_common`, every export avoids what it miscomputes, and --portable what it lacks.
    """

    name: str
    _: KW_ONLY
    title: str = ""
    description: str = ""
    lowest_opset: int = 7
    opset: int | None = None
    lacks: Collection[str] = ()
    miscomputes: Collection[str] = ()
    operators: Collection[str] | None = None
    dtypes: Collection[str] | None = None
    runner: Callable[[Path], Callable[[dict[str, Array]], Sequence[Array]]] | str | None = None
    version: Callable[[], str | None] = lambda: ""
    install: str = ""
    note: str = ""
    variants: tuple[str, ...] = ()
    is_common: bool = False

    def loads_opset(self, opset: int) -> bool:
        return self.lowest_opset <= opset <= (self.opset or opset)

    def __post_init__(self) -> None:
        for field in ("lacks", "miscomputes", "operators", "dtypes"):
            if isinstance(getattr(self, field), str):
                raise TypeError(f"{field} of the runtime {self.name!r} must be a list of names, not a string")
        if not self.title:
            object.__setattr__(self, "title", self.name)
