"""The steps that fit an ONNX model to the runtime that will load it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from convertor.conversion.steps import Work
from convertor.core.errors import ConvertorError
from convertor.core.registry import installed
from convertor.core.report import Report
from convertor.core.runtimes import Runtime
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

    wanted, request = work.request.opset or 0, work.request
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


def avoid_wrong_answers(work: Work) -> None:
    """Each common runtime then computes the model rightly, or fails to load it."""
    from convertor.passes.portable.limits import Limits, occurrences

    common = [each for each in installed().runtimes.values() if each.is_common]
    limits = Limits(replace(each, operators=None) for each in common)
    avoided = [each for each in limits.features if each.rule and (each.is_free or each in limits.miscomputing)]
    found = [feature for _, feature in occurrences(work.model, limits.features)]
    if not set(avoided).isdisjoint(found):
        from convertor.passes.portable.rewriting import avoid_cheaply

        avoid_cheaply(work.model, avoided)
    for feature in (each for each in found if each in limits.miscomputing and not each.rule):
        work.report.note(f"{limits.describe(feature)}, and convertor has no other form for it")
    left = {each.name for feature in found if feature not in avoided for each in limits.lacking.get(feature, ())}
    if titles := [each.title for each in _common_at(work.model.opsets[""]) if each.name in left]:
        work.report.note(f"the file may not load in {' or '.join(titles)} unless you add --runtime")
    _note_float64(work)


def fit(work: Work) -> None:
    from convertor.dialects.onnx.plain_forms import restore_plain_forms
    from convertor.passes.portable.limits import Limits
    from convertor.passes.portable.rewriting import avoid

    request = work.request
    runtimes = _common_at(request.opset or work.model.opsets.get("", 0)) if work.options.portable else []
    with _checking_source(work):
        restore_plain_forms(work.model.graph)
        if features := Limits([*runtimes, *filter(None, [request.runtime])]).features:
            avoid(work.model, features, work.report)


def check_fit(work: Work) -> None:
    """What stays is refused for the chosen runtime. With --portable it gets a note, as the others may still run it."""
    from convertor.passes.portable.limits import Limits

    if runtime := work.request.runtime:
        dtypes = {str(value.dtype) for value in work.model.graph.inputs if value.dtype and value.dtype.is_float}
        if runtime.dtypes is not None and (lacking := sorted(dtypes - set(runtime.dtypes))):
            hint = f"add --dtype {next(iter(runtime.dtypes))}{', without --keep-io-types' * work.options.keep_io_types}"
            raise ConvertorError(f"{runtime.title} does not compute in {lacking[0]}", hint)
        Limits([runtime]).require_none(work.model, runtime.title)
        if runtime.note:
            work.report.note(runtime.note)
    if work.options.portable:
        for note in Limits(_common_at(work.model.opsets.get("", 0))).notes(work.model):
            work.report.note(note)
        _note_float64(work)


def _common_at(opset: int) -> list[Runtime]:
    """A list of operators counts only at the runtime's own opset. At others it would rule out nearly all."""
    common = [each for each in installed().runtimes.values() if each.is_common]
    return [each for each in common if each.operators is None or each.loads_opset(opset)]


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
