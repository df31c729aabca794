"""The step for --image-input. It follows the changes of opset and precision, which would alter its arithmetic."""

from __future__ import annotations

from convertor.conversion.steps import Request, Step, Steps, Work
from convertor.passes.interface import fix_sizes, symbolic_sizes


def image_sizes(request: Request) -> dict[str, int]:
    """The entries of --dim that are meant for the new input, and not for the model's own."""
    names = {"height", "width"}.difference(symbolic_sizes(request.model.graph)) if request.options.image_input else ()
    return {name: size for name, size in request.options.dims.items() if name in names}


def image_input(request: Request) -> Steps:
    options, sizes = request.options, image_sizes(request)

    def add(work: Work) -> None:
        from convertor.data.images import ImagePreprocessing
        from convertor.passes.image_input import add_image_input

        own = set(work.model.graph.parameters)
        add_image_input(work.model, ImagePreprocessing.of(options.mean, options.crop), work.report)
        for value in set(work.model.graph.parameters) - own if request.format.trainable else ():
            value.metadata["convertor.trained"] = "false"
        fix_sizes(work.model.graph, sizes)
        request.target.infer_types(work.model)
        if options.portable:
            work.report.warn(
                "OpenCV cannot load the nodes that --image-input adds; preprocess in OpenCV itself instead"
            )

    def note(work: Work) -> None:
        from convertor.passes.image_input import note_image_inputs

        note_image_inputs(work.model.graph, work.report)

    if request.target.is_export and not request.format.weights_only:
        if options.image_input:
            yield Step("add the image preprocessing", add, ("image_input", "dims"))
        elif request.translates:
            yield Step("look for image inputs", note, routine=True)
