"""What a pass needs to know of each dialect. Running is in `running/runners.py`, and translating in the plan."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from convertor.core.errors import ConvertorError

if TYPE_CHECKING:
    from convertor.core.formats import Format
    from convertor.core.report import Report
    from convertor.dialects.layers import BatchNorms, LinearLayers
    from convertor.dialects.precision import PrecisionRules
    from convertor.ir import Model, Node, Problem, Value


@dataclass(frozen=True, kw_only=True)
class Dialect:
    name: str
    identity: str
    """The operator that passes its input on."""
    holds_training: bool
    """Whether a model may have criteria, old nodes and ports without unique names, which its prediction has not."""
    has_dynamic_axes: bool
    """Whether a type keeps the batch and time axes apart from its shape, so that their sizes cannot be fixed."""

    infer_types: Callable[[Model], object]
    """Types every value whose type can be worked out."""
    check: Callable[[Model], None]
    """Raises a `ConvertorError` if a node has wrong inputs or attributes. The model must be upgraded."""
    require_types: Callable[[Model, Format], None] | None
    """Types the model for a writer, and refuses the nodes that a format of predictions cannot do without."""
    deviations: Callable[[Model], list[Problem]]
    """The nodes of a typed model whose results would differ from the original framework's."""
    is_trained: Callable[[Value], bool]
    """Whether training changes a parameter that has data."""
    keeps_order: Callable[[Node], bool]
    """The trait of that name: the node changes at most the shape."""
    multiply_adds: Callable[[Model], int | None]
    """Those of a typed prediction for one sample or step, or None if they cannot be counted."""
    add_softmax: Callable[[Model, Value, int], Value]
    """Adds a softmax along an axis of the value's shape."""
    batch_norms: Callable[[Model, Report], BatchNorms]
    linear_layers: Callable[[Model], LinearLayers]
    precision_rules: Callable[[Model, Format, Report], PrecisionRules]


def _lazy(reference: str) -> Callable[..., Any]:
    """A function that is imported on its first call, so that a conversion loads only the code it needs."""
    return lambda *arguments, **keywords: resolve_name(f"convertor.{reference}")(*arguments, **keywords)


CNTK = Dialect(
    name="cntk",
    identity="Pass",
    holds_training=True,
    has_dynamic_axes=True,
    infer_types=lambda model: _lazy("dialects.cntk.inference:infer_types")(model.graph),
    check=_lazy("dialects.cntk.inference:check"),
    require_types=_lazy("dialects.cntk.inference:require_types"),
    deviations=lambda model: _lazy("dialects.cntk.deviations:deviations")(model.graph),
    is_trained=lambda value: _lazy("dialects.cntk.training:learning_rate")(value) != 0,
    keeps_order=lambda node: _lazy("dialects.cntk.binding:traits_of")(node).keeps_order,
    multiply_adds=_lazy("dialects.cntk.multiply_adds:multiply_adds"),
    add_softmax=_lazy("dialects.cntk.layers:add_softmax"),
    batch_norms=_lazy("dialects.cntk.layers:CntkBatchNorms"),
    linear_layers=_lazy("dialects.cntk.layers:CntkLayers"),
    precision_rules=_lazy("dialects.cntk.precision:CntkPrecision"),
)

ONNX = Dialect(
    name="onnx",
    identity="Identity",
    holds_training=False,
    has_dynamic_axes=False,
    infer_types=_lazy("dialects.onnx.inference:infer_types"),
    check=_lazy("dialects.onnx.inference:check"),
    require_types=None,
    deviations=lambda model: [],
    is_trained=lambda value: _lazy("dialects.onnx.trained:looks_trained")(value, value.tensor),
    keeps_order=lambda node: _lazy("dialects.onnx.operators:traits_of")(node).keeps_order,
    multiply_adds=_lazy("dialects.onnx.multiply_adds:multiply_adds"),
    add_softmax=_lazy("dialects.onnx.layers:add_softmax"),
    batch_norms=_lazy("dialects.onnx.layers:OnnxBatchNorms"),
    linear_layers=_lazy("dialects.onnx.layers:OnnxLayers"),
    precision_rules=_lazy("dialects.onnx.precision:OnnxPrecision"),
)

DIALECTS = {dialect.name: dialect for dialect in (CNTK, ONNX)}


def dialect_of(model: Model) -> Dialect:
    if model.dialect not in DIALECTS:
        raise ConvertorError(f"the model's dialect is {model.dialect!r}, not 'cntk' or 'onnx'")
    return DIALECTS[model.dialect]
