"""The steps that decide which inputs and outputs the result has, and what they are called."""

from __future__ import annotations

from convertor.conversion.steps import Request, Step, Steps, Work
from convertor.conversion.steps.images import image_sizes
from convertor.core.errors import ConvertorError
from convertor.dialects.ports import lengths_name
from convertor.passes.interface import fix_sizes, port_named, rename_interface, symbolic_sizes
from convertor.passes.prediction import extract_prediction
from convertor.passes.upgrade import upgrade


def select(request: Request) -> Steps:
    outputs, takes_whole_graph = request.options.outputs, request.format.whole_graph or request.source.is_export
    if outputs or request.translates or not takes_whole_graph:
        yield Step(
            "keep the chosen outputs" if outputs else "keep the prediction",
            lambda work: extract_prediction(work.model, work.report, outputs),
            ("outputs",),
            routine=not outputs,
        )
    elif not request.source.is_export:
        yield Step("upgrade old nodes", lambda work: upgrade(work.model, work.report), routine=True)


def rename(request: Request) -> Steps:
    renames = request.options.rename
    adds_ports = request.options.ragged or request.options.stateful

    def run(work: Work) -> None:
        early = {old: new for old, new in renames.items() if not adds_ports or port_named(work.model.graph, old)}
        # The lengths of a renamed input may be given by either of its names.
        moved = {lengths_name(old): lengths_name(new) for old, new in early.items()}
        work.late_renames = {moved.get(old, old): new for old, new in renames.items() if old not in early}
        rename_interface(work.model, early)

    if renames and not request.format.weights_only:
        yield Step("rename inputs and outputs", run, ("rename",))


def sizes(request: Request) -> Steps:
    dims = {name: size for name, size in request.options.dims.items() if name not in image_sizes(request)}

    def run(work: Work) -> None:
        known = symbolic_sizes(work.model.graph) if request.translates else dims
        work.late_sizes = {name: size for name, size in dims.items() if name not in known}
        fix_sizes(work.model.graph, {name: size for name, size in dims.items() if name in known})

    if dims and not request.format.weights_only:
        if "batch" in dims and request.target.has_dynamic_axes and not request.translates:
            message = f"the format {request.format.name} cannot fix the batch size"
            raise ConvertorError(message, "--dim batch=N applies to ONNX")
        yield Step("fix sizes", run, ("dims",))


def translated_interface(request: Request) -> Steps:
    def run(work: Work) -> None:
        rename_interface(work.model, work.late_renames)
        fix_sizes(work.model.graph, work.late_sizes)

    if request.translates and (request.options.rename or request.options.dims):
        yield Step("rename and fix what the translation added", run)
