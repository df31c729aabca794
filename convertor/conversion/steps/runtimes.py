"""The steps that fit an ONNX model to the runtime that will load it."""

from __future__ import annotations

from convertor.conversion.steps import Request, Step, Steps, Work
from convertor.core.report import Report


def opset(request: Request) -> Steps:
    def run(work: Work, wanted: int) -> None:
        from convertor.dialects.onnx.runtime_gaps import warn_of_dropped_operators
        from convertor.passes.opset import LOWEST_OPSET, change_opset
        from convertor.running.installed_runtime import warn_if_opset_is_too_new

        change_opset(work.model, wanted, work.report)
        warn_of_dropped_operators(work.model, work.report)
        if request.format.runner is None:
            warn_if_opset_is_too_new(wanted, work.report)
        if work.reference and not request.translates and work.reference.opsets.get("", LOWEST_OPSET) < LOWEST_OPSET:
            change_opset(work.reference, LOWEST_OPSET, Report())
            work.report.note(f"ONNX Runtime cannot run the source, so --verify uses it at opset {LOWEST_OPSET}")

    if (wanted := request.options.opset) is not None and request.target.is_export:
        yield Step(f"convert to opset {wanted}", lambda work: run(work, wanted), ("opset",))
