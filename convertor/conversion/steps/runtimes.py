"""The steps that fit an ONNX model to the runtime that will load it."""

from __future__ import annotations

from collections.abc import Callable

from convertor.conversion.steps import Request, Step, Steps, Work
from convertor.core.report import Report
from convertor.ir import DType

_LAST_WITHOUT_FLOAT64 = 12


def free_batch(request: Request) -> Steps:
    def run(work: Work) -> None:
        from convertor.passes.free_batch import free_batch

        free_batch(work.model, work.report)

    if request.options.free_batch and request.source.is_export:
        yield Step("free the batch size", _checking_source(request, run), ("free_batch",))


def raise_opset(request: Request) -> Steps:
    """An ONNX file goes up before the other steps, which then have more operators to work with."""
    if _goes_up(request):
        yield _opset_step(request)


def opset(request: Request) -> Steps:
    if request.options.opset is not None and _writes_onnx(request) and not _goes_up(request):
        yield _opset_step(request)
        if request.options.portable:  # The older opset may have brought in more to avoid.
            yield _portable_step(request)


def _goes_up(request: Request) -> bool:
    stays_onnx = _writes_onnx(request) and not request.translates
    return stays_onnx and (request.options.opset or 0) > request.model.opsets.get("", 0)


def _opset_step(request: Request) -> Step:
    wanted = request.options.opset or 0

    def run(work: Work) -> None:
        from convertor.dialects.onnx.opsets import LOWEST_OPSET, change_opset
        from convertor.dialects.onnx.runtime_gaps import warn_of_dropped_operators
        from convertor.running.installed_runtime import warn_if_opset_is_too_new

        change_opset(work.model, wanted, work.report)
        warn_of_dropped_operators(work.model, work.report)
        if request.format.runner is None:
            warn_if_opset_is_too_new(wanted, work.report)
        if wanted <= _LAST_WITHOUT_FLOAT64 and _stays_float64(request, work):
            work.report.note("runtimes of this opset's time have few float64 kernels; for those add --dtype float32")
        if work.reference and not request.translates and work.reference.opsets.get("", LOWEST_OPSET) < LOWEST_OPSET:
            change_opset(work.reference, LOWEST_OPSET, Report())
            work.report.note(f"ONNX Runtime cannot run the source, so --verify uses it at opset {LOWEST_OPSET}")

    return Step(f"convert to opset {wanted}", _checking_source(request, run), ("opset",))


def fixed_shapes(request: Request) -> Steps:
    def run(work: Work) -> None:
        from convertor.dialects.onnx.simplifying import drop_unused, fold_shapes

        request.target.infer_types(work.model)
        fold_shapes(work.model.graph, with_data=True)
        drop_unused(work.model.graph)

    if request.options.dims and request.translates and _writes_onnx(request):
        yield Step("store the shapes that --dim fixed", run)


def portable(request: Request) -> Steps:
    def run(work: Work) -> None:
        from convertor.passes.portable import apply_free_workarounds

        apply_free_workarounds(work.model, work.report)
        _note_float64(request, work)

    if request.options.portable and _writes_onnx(request):
        yield _portable_step(request)
    elif request.translates and _writes_onnx(request):
        yield Step("avoid what other runtimes get wrong, where that costs nothing", run, routine=True)


def _portable_step(request: Request) -> Step:
    def run(work: Work) -> None:
        from convertor.passes.portable.rewriting import avoid_features

        avoid_features(work.model, work.report, only_free=False)
        _note_float64(request, work)

    return Step("avoid what other runtimes lack or get wrong", _checking_source(request, run), ("portable",))


def _note_float64(request: Request, work: Work) -> None:
    if _stays_float64(request, work):
        work.report.note("OpenCV and OpenVINO compute a float64 model in float32")


def _stays_float64(request: Request, work: Work) -> bool:
    dtypes = {getattr(value.type, "dtype", None) for value in work.model.graph.inputs}
    return DType.FLOAT64 in dtypes and request.options.dtype in (None, DType.FLOAT64)


def _writes_onnx(request: Request) -> bool:
    """A trainable format is written from the ONNX dialect too, but no runtime loads that graph."""
    return request.target.is_export and not request.format.trainable


def _checking_source(request: Request, run: Callable[[Work], None]) -> Callable[[Work], None]:
    """The rewrites expect valid nodes. If one trips over a faulty ONNX file, the user gets the checker's message."""

    def checked(work: Work) -> None:
        source = work.model.copy()
        try:
            run(work)
        except (ArithmeticError, AssertionError, AttributeError, LookupError, TypeError, ValueError):
            request.source.check(source)
            raise

    return checked if request.source.is_export else run
