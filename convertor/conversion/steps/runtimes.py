"""The steps that fit an ONNX model to the runtime that will load it."""

from __future__ import annotations

from convertor.conversion.steps import Request, Step, Steps, Work
from convertor.core.report import Report


def free_batch(request: Request) -> Steps:
    def run(work: Work) -> None:
        from convertor.passes.free_batch import free_batch

        free_batch(work.model, work.report)

    if request.options.free_batch and request.source.is_export:
        yield Step("free the batch size", run, ("free_batch",))


def raise_opset(request: Request) -> Steps:
    """An ONNX file goes up before the other steps, which then have more operators to work with."""
    if _goes_up(request):
        yield _opset_step(request)


def opset(request: Request) -> Steps:
    if request.options.opset is not None and request.target.is_export and not _goes_up(request):
        yield _opset_step(request)
        yield from portable(request) if request.options.portable else ()  # For what the older opset brought in.


def _goes_up(request: Request) -> bool:
    stays_onnx = request.source.is_export and not request.translates
    return stays_onnx and (request.options.opset or 0) > request.model.opsets.get("", 0)


def _opset_step(request: Request) -> Step:
    wanted = request.options.opset or 0

    def run(work: Work) -> None:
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

    return Step(f"convert to opset {wanted}", run, ("opset",))


def fixed_shapes(request: Request) -> Steps:
    def run(work: Work) -> None:
        from convertor.dialects.onnx.simplifying import drop_unused, fold_shapes

        request.target.infer_types(work.model)
        fold_shapes(work.model.graph, with_data=True)
        drop_unused(work.model.graph)

    if request.options.dims and _exports_for_inference(request):
        yield Step("store the shapes that --dim fixed", run)


def portable(request: Request) -> Steps:
    def run(work: Work) -> None:
        from convertor.passes.portable import apply_free_workarounds, make_portable

        (make_portable if request.options.portable else apply_free_workarounds)(work.model, work.report)

    if request.options.portable and request.target.is_export and not request.format.trainable:
        yield Step("avoid what other runtimes lack or get wrong", run, ("portable",))
    elif _exports_for_inference(request):
        yield Step("avoid what other runtimes get wrong, where that costs nothing", run, routine=True)


def _exports_for_inference(request: Request) -> bool:
    return request.translates and request.target.is_export and not request.format.trainable
