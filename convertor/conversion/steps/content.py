"""The steps that change a model's weights or nodes, in the dialect of its source."""

from __future__ import annotations

from pathlib import Path

from convertor.conversion.reading import read_model
from convertor.conversion.steps import Request, Step, Steps, Work
from convertor.conversion.validation import check_structure
from convertor.core.errors import about
from convertor.core.hooks import Pass
from convertor.core.report import Report
from convertor.core.settings import pass_from_text
from convertor.ir.pieces import PIECES_KEY
from convertor.passes.pieces import load_pieces
from convertor.passes.softmax import Softmax
from convertor.passes.upgrade import upgrade
from convertor.passes.weights import load_weights, require_graph


def weights(request: Request) -> Steps:
    def run(work: Work, path: Path) -> None:
        own = Report()  # The conversion's report describes the file that the graph came from.
        stored = read_model(path, None, own, work.map)
        for warning in own.warnings:
            work.report.warn(warning)
        upgrade(work.model, work.report)
        load = load_pieces if PIECES_KEY in stored.metadata else load_weights
        load(work.model, stored, path, work.report)
        check_structure(work.model)

    if request.format.dialect:
        require_graph(request.model)
    if (path := request.options.weights) is None:
        check_structure(request.model)
    else:
        yield Step(f"load the weights in {path}", lambda work: run(work, Path(path)), ("weights",))


def keep_reference(request: Request) -> Steps:
    def run(work: Work) -> None:
        work.reference = work.model.copy()

    if request.options.verify:
        yield Step("keep a copy for --verify", run, routine=True)


def passes(request: Request) -> Steps:
    listed = request.options.passes
    for each in [listed] if isinstance(listed, str) else listed:
        yield _pass_step(pass_from_text(each) if isinstance(each, str) else each, "passes")


def svd(request: Request) -> Steps:
    def run(work: Work) -> None:
        from convertor.passes.svd import compress

        compress(work.model, request.options, work.report)

    if request.options.compresses:
        yield Step("compress with SVD", run, ("svd", "svd_config", "svd_size", "svd_align", "calibrate"))


def softmax(request: Request) -> Steps:
    if request.options.softmax and not request.format.weights_only:
        yield _pass_step(Softmax(), "softmax")


def _pass_step(rewrite: Pass, option: str) -> Step:
    name = type(rewrite).__name__

    def run(work: Work) -> None:
        rewrite.run(work.model, work.report)
        with about(f"after the pass {name}"):
            check_structure(work.model)
        if work.reference and isinstance(rewrite, Softmax):  # The user asked for other outputs, so expect those.
            rewrite.run(work.reference, Report())

    return Step(f"run the pass {name}", run, (option,))
