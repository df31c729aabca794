"""Runs a file in the runtime that --runtime names."""

from __future__ import annotations

from pathlib import Path

from convertor.core.registry import installed
from convertor.core.report import Report
from convertor.core.runtimes import DEFAULT_RUNTIME, Runtime
from convertor.running.file_runner import FileRunner
from convertor.running.runner import Runner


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
    return f"{runtime.title} {runtime.version() or ''}".strip()


def runner_in(runtime: Runtime, path: Path, interface: Runner) -> Runner:
    """`interface` is a runner for the model in the file. It is asked only for its inputs and outputs."""
    assert runtime.runner
    return FileRunner(title_of(runtime), runtime.runner, path, interface)
