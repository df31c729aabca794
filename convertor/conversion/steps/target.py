"""The steps that bring a model into the dialect and the types that the target format takes."""

from __future__ import annotations

from dataclasses import replace

from convertor.conversion.steps import Request, Step, Steps, Work
from convertor.core.options import Options


def translate(request: Request) -> Steps:
    target = request.target

    def run(work: Work) -> None:
        work.model = target.translate(work.model, request.format, _with_new_names(request.options), work.report)

    if request.translates:
        yield Step(f"translate to {target.name}", run, target.translation_options)


def _with_new_names(options: Options) -> Options:
    """`sparse_as_ids` may call an input by its name from before `rename`, as `outputs` does."""
    wanted = options.sparse_as_ids
    if isinstance(wanted, bool) or not options.rename:
        return options
    names = [name.strip() for name in wanted.split(",")] if isinstance(wanted, str) else wanted
    new = options.rename.values()
    return replace(options, sparse_as_ids=[name if name in new else options.rename.get(name, name) for name in names])


def precision(request: Request) -> Steps:
    format, options = request.format, request.options

    def run(work: Work) -> None:
        from convertor.passes.precision import reconcile_precision

        reconcile_precision(work.model, format, options, work.report)

    # After a translation the step works around the kernels that ONNX Runtime lacks, which do not limit training.
    if options.dtype or (request.translates and not format.trainable) or format.dtypes:
        description = f"convert to {options.dtype}" if options.dtype else "adapt the element types to the target"
        routine = not options.dtype and _weight_types_fit(request)
        yield Step(description, run, ("dtype", "keep_io_types"), routine=routine)


def _weight_types_fit(request: Request) -> bool:
    model, format = request.model, request.format
    stored = {value.tensor.dtype for value in model.graph.parameters if value.tensor and value.tensor.dtype.is_float}
    return model.format == format.name or stored <= set(format.dtypes or stored)


def type_check(request: Request) -> Steps:
    if require_types := request.target.require_types:
        yield Step("check the types", lambda work: require_types(work.model, request.format), routine=True)
