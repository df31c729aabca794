"""Runs a file in the runtime that --runtime names."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from convertor.core.registry import installed
from convertor.core.report import Report
from convertor.core.runtimes import DEFAULT_RUNTIME, Runtime
from convertor.ir import Value
from convertor.running.file_runner import FileRunner
from convertor.running.runner import Feeds, Pending, Runner


def other_runtime(name: str | None, report: Report) -> Runtime | None:
    """The runtime that runs files for `--runtime name`. None stands for ONNX Runtime."""
    if name is None or (runtime := installed().runtime_named(name)).name == DEFAULT_RUNTIME:
        return None
    if runtime.runner and runtime.version() is not None:
        return runtime
    reason = "is not installed" if runtime.runner or runtime.variants else "cannot be run from here"
    advice = f"; {runtime.install}" if runtime.install else ""
    report.warn(f"{runtime.name} {reason}, so ONNX Runtime ran the file in its place{advice}")
    return None


def title_of(runtime: Runtime | None) -> str:
    """The name and version for a verdict."""
    runtime = runtime or installed().runtime_named(DEFAULT_RUNTIME)
    version = runtime.version() or ""
    return f"{runtime.title.removesuffix(' ' + version.partition('.')[0])} {version}".strip()  # Not "OpenCV 4 4.14".


class RuntimeRunner(FileRunner):
    """Computes the outputs of the ONNX file `path` in `runtime`. Inner values come from `usual`, in ONNX Runtime."""

    is_opaque = False

    def __init__(self, runtime: Runtime, path: Path, usual: Runner) -> None:
        assert runtime.runner
        self.runtime, self.usual = title_of(runtime), usual
        super().__init__(self.runtime, runtime.runner, path, usual)

    def preload(self, wanted: Sequence[Value]) -> None:
        (super().preload if self._are_outputs(wanted) else self.usual.preload)(wanted)

    def start(self, feeds: Feeds, wanted: Sequence[Value]) -> Pending:
        return (super().start if self._are_outputs(wanted) else self.usual.start)(feeds, wanted)

    def close(self) -> None:
        super().close()
        self.usual.close()

    def _are_outputs(self, wanted: Sequence[Value]) -> bool:
        return set(wanted) <= set(self.model.graph.outputs)
