"""What a format plugin declares, and what its reader and writer are handed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from convertor.core.report import Report

if TYPE_CHECKING:
    from convertor.ir import Array, Model


@dataclass(frozen=True, kw_only=True)
class Source:
    """A file to read. `data` is its whole content, mapped into memory; tensors may stay views of it.

    `map(path)` maps a companion file, such as external weights, in the same way. `weights` is the file that
    --weights names, for a format that has a `weights_format`.
    """

    path: Path
    data: memoryview
    report: Report
    map: Callable[[Path], memoryview]
    weights: Path | None = None


@dataclass(frozen=True, kw_only=True)
class Target:
    """A file to write. `file` is a temporary one, which becomes `path` once the writer has returned.

    `companion(name)` opens a further file in the same folder; all of them are complete before any is renamed.
    `options` is an instance of the format's `options` class.
    """

    path: Path
    file: BinaryIO
    report: Report
    companion: Callable[[str], BinaryIO]
    options: Any = None


@dataclass(frozen=True)
class Format:
    """A file format.

    `sniff(data)` says whether a file's content is of this format; `suffixes` choose it for an output. Where
    formats share an ending, the source's own is kept. `reader`, `writer`, `runner` and `options` may be given as
    "module:name", so that they are imported only when needed.

    The writer gets a valid model that it may change. It is in `dialect` (None: whichever the source has), and its
    floating-point types are among `dtypes` (None: any). Without `mixes_dtypes` the file has one throughout, so
    --keep-io-types is refused. With `whole_graph` it keeps the nodes that the outputs do not need.
    With `literal`, a model that no option changes comes as it was read, old operators included.
    `weights_only` says that the file holds no graph, so options that change a graph are refused, and `graph_only` that
    it holds no weights. Such a file is no whole model, so an output replaces it only if convertor wrote it.

    `options` is a dataclass whose fields users set with `-t NAME:KEY=VALUE`. `runner(path)` loads a file that was just
    written, for --verify, and returns a function from the inputs by name to the outputs in order. `drops_softmax` says
    that the file stores a classifier's scores and leaves a final softmax to the program that reads it.

    A `translated` format's reader builds ONNX nodes from another framework's layers. What no output needs is then
    dropped, so a layer that it cannot convert may be a node with the reason in its metadata "convertor.refusal".
    `source_runner(source, output_names)` runs such a file in the program that `source_runtime` names, so that --verify
    checks the reader too. It returns what `runner` does, or raises a `ConvertorError` that says why it cannot.
    `weights_format` names the format of the weights without which the reader cannot build its graph. It gets such a
    --weights file itself, and the conversion of a folder leaves the model to that file.

    `describer(source)` lets `inspect` show a file that is no model, such as a trainer's state. It returns None for a
    file that it does not know. Otherwise the key "content" says what the file is, and each other key holds a table:
    a list of dicts of numbers and text.

    A `trainable` format gets a model in which no weight is folded or copied, with dropout, and with metadata that says
    what is trained.

    `keeps_opset` says that the file stores ONNX's operators as they are, so that --opset and --portable apply; by
    default it does, unless it is trainable. `for_onnx_runtime` says that ONNX Runtime will load it, so that kernels
    which that lacks are avoided; by default it will, unless the format brings a `runner`.
    """

    name: str
    _: KW_ONLY
    description: str = ""
    suffixes: tuple[str, ...] = ()
    sniff: Callable[[memoryview], bool] | None = None
    reader: Callable[[Source], Model] | str | None = None
    writer: Callable[[Model, Target], None] | str | None = None
    dialect: str | None = None
    dtypes: tuple[str, ...] | None = None
    mixes_dtypes: bool = True
    whole_graph: bool = False
    literal: bool = False
    weights_only: bool = False
    graph_only: bool = False
    options: type | str | None = None
    runner: Callable[[Path], Callable[[dict[str, Array]], Sequence[Array]]] | str | None = None
    drops_softmax: bool = False
    trainable: bool = False
    keeps_opset: bool | None = None
    for_onnx_runtime: bool | None = None
    translated: bool = False
    source_runner: Callable[[Source, Sequence[str]], Callable[[dict[str, Array]], Sequence[Array]]] | str | None = None
    source_runtime: str = "the format's runner"
    weights_format: str | None = None
    describer: Callable[[Source], dict[str, Any] | None] | str | None = None

    def __post_init__(self) -> None:
        if self.dialect not in ("cntk", "onnx", None):
            raise ValueError(f"the format {self.name!r} has the dialect {self.dialect!r}, not 'cntk', 'onnx' or None")
        for fact, default in (("keeps_opset", not self.trainable), ("for_onnx_runtime", self.runner is None)):
            if getattr(self, fact) is None:
                object.__setattr__(self, fact, default)

    def has_ending_of(self, path: Path) -> bool:
        return path.name.lower().endswith(tuple(suffix.lower() for suffix in self.suffixes))
