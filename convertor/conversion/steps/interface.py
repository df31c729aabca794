"""The steps that decide which inputs and outputs the result has, what they are called, and what they take."""

from __future__ import annotations

from convertor.conversion.steps import Work
from convertor.core.errors import ConvertorError
from convertor.passes.interface import fix_sizes, port_named, rename_interface, symbolic_sizes
from convertor.passes.prediction import extract_prediction


def keep_outputs(work: Work) -> None:
    extract_prediction(work.model, work.report, work.options.outputs)


def rename(work: Work) -> None:
    renames, adds_ports = work.options.rename, work.options.ragged or work.options.stateful
    early = {old: new for old, new in renames.items() if not adds_ports or port_named(work.model.graph, old)}
    work.late_renames = {old: new for old, new in renames.items() if old not in early}
    rename_interface(work.model, early)


def fix_early_sizes(work: Work) -> None:
    """Fix the sizes that the source has, and leave the others to the steps that add them."""
    request, dims = work.request, work.options.dims
    if request.source.has_dynamic_axes:
        from convertor.dialects.cntk.placeholders import shape_placeholders

        dims = shape_placeholders(work.model.graph, dims)
    known = symbolic_sizes(work.model.graph)
    if "batch" in dims and request.target.has_dynamic_axes and not request.translates:
        message = f"the format {request.format.name} cannot fix the batch size"
        raise ConvertorError(message, "--dim batch=N applies to ONNX")
    early: dict[str, int] = {}
    for name, size in dims.items():
        if name not in known and work.options.image_input and name in ("height", "width"):
            work.image_sizes[name] = size
        elif name not in known and request.translates:
            work.late_sizes[name] = size
        else:
            early[name] = size
    fix_sizes(work.model.graph, early)


def finish_translated(work: Work) -> None:
    rename_interface(work.model, work.late_renames)
    fix_sizes(work.model.graph, work.late_sizes)


def add_image_input(work: Work) -> None:
    from convertor.data.options import DataOptions
    from convertor.passes import image_input

    own = set(work.model.graph.parameters)
    options, data = DataOptions.of(work.options), work.options.data or work.options.calibrate
    image_input.add_image_input(work.model, options.preprocessing(data, has_readers=options.are_shared), work.report)
    for value in set(work.model.graph.parameters) - own if work.request.format.trainable else ():
        value.metadata["convertor.trained"] = "false"
    fix_sizes(work.model.graph, work.image_sizes)
    work.request.target.infer_types(work.model)


def note_image_inputs(work: Work) -> None:
    from convertor.passes import image_input

    image_input.note_image_inputs(work.model.graph, work.report)
