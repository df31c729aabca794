"""The one precision policy: widen freely, and narrow only what survives it or what the user asks for."""

from __future__ import annotations

from convertor.core.errors import ConvertorError
from convertor.core.formats import Format
from convertor.core.options import Options
from convertor.core.report import Report
from convertor.dialects.cntk.precision import CntkAnswers
from convertor.dialects.precision import Answers, float_of
from convertor.ir import DType, Model, Node
from convertor.passes.precision.account import report_exceptions, report_rounding, require_exact, require_held
from convertor.passes.precision.casting import apply_plan
from convertor.passes.precision.network import Network
from convertor.passes.precision.plan import make_plan

_CHOICES = (DType.FLOAT64, DType.FLOAT32, DType.FLOAT16)


def reconcile_precision(model: Model, format: Format, options: Options, report: Report) -> None:
    """Bring the model's floating-point types to those that the user asks for, or else that the format holds."""
    _retype(model, format, options, report)
    if model.dialect == "onnx":
        from convertor.dialects.onnx.matmul_ranks import equalize_matmul_ranks

        equalize_matmul_ranks(model)


def _retype(model: Model, format: Format, options: Options, report: Report) -> None:
    asked = _asked_dtype(options, format)
    held = tuple(map(DType, format.dtypes)) if format.dtypes else None
    answers: Answers
    if model.dialect == "cntk":
        answers, has_gaps = CntkAnswers(model), False
    else:
        from convertor.dialects.onnx.precision import OnnxAnswers
        from convertor.dialects.onnx.runtime_gaps import may_lack_kernels

        answers, has_gaps = OnnxAnswers(model, report), may_lack_kernels(model)
    unheld = held is not None and not _stated_floats(model) <= set(held)
    if not (asked or unheld or has_gaps):
        return
    answers.prepare(retyping=bool(asked or unheld))
    network = Network(model.graph, answers, keep_interface=options.keep_io_types)
    plan = make_plan(network, asked, held)
    require_held(plan, format)
    if asked:
        report_rounding(network, plan, asked, report)
    else:
        require_exact(network, plan, format)
    report_exceptions(network, plan, asked, report)
    apply_plan(network, plan, answers)


def _asked_dtype(options: Options, format: Format) -> DType | None:
    if options.dtype is None:
        return None
    choices = [each for each in _CHOICES if not format.dtypes or each in format.dtypes]
    if options.dtype not in choices:
        problem = f"{format.name} cannot hold" if options.dtype in _CHOICES else "--dtype cannot be"
        raise ConvertorError(f"{problem} {options.dtype}", f"choose from {', '.join(choices)}")
    return DType(options.dtype)


def _stated_floats(model: Model) -> set[DType]:
    """The types that all others derive from, found without inference and without reading a weight."""
    found: set[DType | None] = set()
    for graph in model.graph.all_graphs():
        found.update(float_of(value.type) for value in graph.inputs)
        found.update(value.tensor.dtype for value in graph.parameters if value.tensor is not None)
        for node in graph.nodes:
            found |= _floats_in_attributes(node, model.dialect)
    return {dtype for dtype in found if dtype and dtype.is_float}


def _floats_in_attributes(node: Node, dialect: str) -> set[DType]:
    if dialect == "cntk":
        return {dtype for dtype in _CHOICES if node.attributes.get("dtype") == dtype}
    from convertor.dialects.onnx.precision import stated_floats

    return stated_floats(node)
