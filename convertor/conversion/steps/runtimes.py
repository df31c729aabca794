"""The steps that fit an ONNX model to the runtime that will load it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from convertor.conversion.steps import Work
from convertor.core.report import Report
from convertor.ir import DType

_LAST_WITHOUT_FLOAT64 = 12


def free_batch(work: Work) -> None:
    from convertor.comparison.sample_independence import check_samples
    from convertor.passes.free_batch import free_batch

    with _checking_source(work):
        work.model = free_batch(work.model, work.report, check_samples)


def set_opset(work: Work) -> None:
    from convertor.dialects.onnx.opsets import LOWEST_OPSET, change_opset
    from convertor.dialects.onnx.runtime_gaps import warn_of_dropped_operators
    from convertor.running.installed_runtime import warn_if_opset_is_too_new

    wanted, request = work.options.opset or 0, work.request
    with _checking_source(work):
        change_opset(work.model, wanted, work.report)
        warn_of_dropped_operators(work.model, work.report)
    if request.format.for_onnx_runtime:
        warn_if_opset_is_too_new(wanted, work.report)
    if wanted <= _LAST_WITHOUT_FLOAT64 and _stays_float64(work):
        work.report.note("runtimes of this opset's time have few float64 kernels; for those add --dtype float32")
    if work.reference and not request.translates and work.reference.opsets.get("", LOWEST_OPSET) < LOWEST_OPSET:
        change_opset(work.reference, LOWEST_OPSET, Report())
        work.report.note(f"ONNX Runtime cannot run the source, so --verify uses it at opset {LOWEST_OPSET}")


def store_shapes(work: Work) -> None:
    from convertor.dialects.onnx.simplifying import drop_unused, fold_shapes

    work.request.target.infer_types(work.model)
    fold_shapes(work.model.graph, with_data=True)
    drop_unused(work.model.graph)


def apply_free_workarounds(work: Work) -> None:
    from convertor.passes.portable import apply_free_workarounds

    apply_free_workarounds(work.model, work.report)
    _note_float64(work)


def make_portable(work: Work) -> None:
    from convertor.passes.portable.rewriting import avoid_features

    with _checking_source(work):
        avoid_features(work.model, work.report, only_free=False)
    _note_float64(work)


def _note_float64(work: Work) -> None:
    if _stays_float64(work):
        work.report.note("OpenCV and OpenVINO compute a float64 model in float32")


def _stays_float64(work: Work) -> bool:
    dtypes = {value.dtype for value in work.model.graph.inputs}
    return DType.FLOAT64 in dtypes and work.options.dtype in (None, DType.FLOAT64)


@contextmanager
def _checking_source(work: Work) -> Iterator[None]:
    """The rewrites expect valid nodes. If one trips over a faulty ONNX file, the user gets the checker's message."""
    before = None if work.request.exports else work.model.copy()
    try:
        yield
    except (ArithmeticError, AssertionError, AttributeError, LookupError, TypeError, ValueError):
        if before:
            work.request.source.check(before)
        raise
