"""The steps that change a model's weights, its nodes, its dialect or its types."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from convertor.conversion.reading import read_model
from convertor.conversion.steps import Work
from convertor.conversion.validation import check_structure
from convertor.core.errors import about
from convertor.core.hooks import Pass
from convertor.core.options import Options
from convertor.core.report import Report
from convertor.passes.softmax import Softmax
from convertor.passes.upgrade import upgrade


def load_weights(work: Work) -> None:
    from convertor.passes import weights

    assert work.options.weights is not None
    path, own = Path(work.options.weights), Report()  # The conversion's report describes the graph's file.
    stored = read_model(path, None, own, work.map)
    for warning in own.warnings:
        work.report.warn(warning)
    upgrade(work.model, work.report)
    chosen, whole_graph = work.options.outputs, work.request.format.whole_graph
    work.is_factored = weights.load_weights(
        work.model, stored, path, work.report, outputs=chosen, whole_graph=whole_graph
    )
    check_structure(work.model)


def upgrade_nodes(work: Work) -> None:
    upgrade(work.model, work.report)


def keep_reference(work: Work) -> None:
    work.reference = work.model.copy()


def run_passes(work: Work) -> None:
    for each in work.request.passes:
        _run_pass(work, each)


def add_softmax(work: Work) -> None:
    _run_pass(work, Softmax())


def _run_pass(work: Work, rewrite: Pass) -> None:
    rewrite.run(work.model, work.report)
    with about(f"after the pass {type(rewrite).__name__}"):
        check_structure(work.model)
    if isinstance(rewrite, Softmax):  # The user asked for other outputs, so expect those.
        for model in filter(None, (work.reference, work.teacher)):
            rewrite.run(model, Report())


def compress(work: Work) -> None:
    from convertor.passes import svd

    if work.is_factored:  # The user has repeated the flags with which the module was written.
        work.report.warn("SVD is not run again, since --weights has brought its factors")
    else:
        svd.compress(work.model, work.options, work.report)


def translate_to_onnx(work: Work) -> None:
    from convertor.translate.to_onnx import to_onnx

    work.model = to_onnx(work.model, work.request.format, _with_new_names(work.options), work.report)


def translate_to_cntk(work: Work) -> None:
    from convertor.translate.to_cntk import to_cntk

    work.model = to_cntk(work.model, work.report)


def _with_new_names(options: Options) -> Options:
    """`sparse_as_ids` calls an input by its name in the source, as `outputs` does."""
    wanted = options.sparse_as_ids
    if isinstance(wanted, bool) or not options.rename:
        return options
    names = [name.strip() for name in wanted.split(",")] if isinstance(wanted, str) else wanted
    return replace(options, sparse_as_ids=[options.rename.get(name, name) for name in names])


def set_precision(work: Work) -> None:
    """After a translation, this also works around the kernels that ONNX Runtime lacks."""
    from convertor.passes.precision import reconcile_precision

    reconcile_precision(work.model, work.request.format, work.options, work.report)


def check_types(work: Work) -> None:
    if require_types := work.request.target.require_types:
        require_types(work.model, work.request.format)
