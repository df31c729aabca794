"""How closely each value can be expected to agree."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

from convertor.core.errors import ConvertorError
from convertor.dialects.cntk.binding import declaration_of
from convertor.ir import DType, Model, Node, TensorType, Value, components
from convertor.ir.walk import reads

_RANDOM_IN_ONNX = {"RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Bernoulli", "Multinomial"}


class Precision(NamedTuple):
    """The default tolerances, and the relative size of the rounding `noise` in one node. Coarser ones are greater.

    `largest` is the largest finite number.
    """

    rtol: float
    atol: float
    noise: float
    largest: float = math.inf


EXACT = Precision(0, 0, 0)
RANDOM = Precision(math.inf, math.inf, 0)
_PRECISIONS = {
    DType.FLOAT64: Precision(1e-10, 1e-12, 4e-15),
    DType.FLOAT32: Precision(2e-5, 1e-6, 2e-6, 3.4e38),
    DType.FLOAT16: Precision(1e-2, 1e-3, 1e-3, 65504),
}
_COARSEST = Precision(5e-2, 1e-2, 8e-3, 3.3e38)


@dataclass(frozen=True)
class Tolerance:
    """What the user gave. An error may be `atol` plus `rtol` times the value's largest magnitude."""

    rtol: float | None = None
    atol: float | None = None

    def __post_init__(self) -> None:
        for name, given in (("rtol", self.rtol), ("atol", self.atol)):
            if given is not None and not 0 <= given < math.inf:
                raise ConvertorError(f"--{name} cannot be {given}", "give a number from 0 up, such as 1e-4")

    @property
    def is_given(self) -> bool:
        return self.rtol is not None or self.atol is not None

    def for_output(self, default: Precision) -> Precision:
        """A tolerance below the default is meant strictly: rounding is no excuse then."""
        rtol = default.rtol if self.rtol is None else self.rtol
        atol = default.atol if self.atol is None else self.atol
        return default._replace(rtol=rtol, atol=atol, noise=default.noise * (rtol >= default.rtol))

    def for_inner(self, default: Precision) -> Precision:
        return default._replace(rtol=max(default.rtol, self.rtol or 0), atol=max(default.atol, self.atol or 0))


def precision_of(dtype: DType | None) -> Precision:
    return _PRECISIONS.get(dtype, _COARSEST) if dtype and dtype.is_float else EXACT


def value_precisions(model: Model) -> dict[Value, Precision]:
    """For each value of the main graph, the coarsest precision that went into it."""
    found = {value: _own(value) for value in model.graph.values()}
    for component in components(model.graph.nodes):
        coarsest = max(
            [_added_by(node, model.dialect) for node in component]
            + [found.get(value, EXACT) for node in component for value in (*reads(node), *node.results)]
        )
        found.update((value, coarsest) for node in component for value in node.results)
    return found


def _own(value: Value) -> Precision:
    if value.tensor is not None:  # A literal is exact, whatever type it is stored in.
        return precision_of(value.tensor.dtype) if math.prod(value.tensor.shape) > 1 else EXACT
    return precision_of(value.type.dtype) if isinstance(value.type, TensorType) else EXACT


def _added_by(node: Node, dialect: str) -> Precision:
    if dialect == "cntk":
        declaration = declaration_of(node)
        return RANDOM if declaration and not declaration.deterministic else EXACT
    nodes = [node, *(inner for body in node.subgraphs() for inner in body.all_nodes())]
    if any(each.op in _RANDOM_IN_ONNX for each in nodes):
        return RANDOM
    casts = [precision_of(_cast_type(each)) for each in nodes if each.op == "Cast"]
    return max(casts + [_own(value) for each in nodes for value in each.results], default=EXACT)


def _cast_type(node: Node) -> DType | None:
    from convertor.dialects.onnx.types import code_of

    return next((dtype for dtype in DType if node.attributes.get("to") in (dtype, code_of(dtype))), None)
