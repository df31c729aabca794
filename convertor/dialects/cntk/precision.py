"""The precision rules of the `cntk` dialect. All operands of a CNTK node have the same precision."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from convertor.core.formats import Format
from convertor.core.report import Report
from convertor.dialects.cntk.binding import declaration_of
from convertor.dialects.cntk.inference import infer_types
from convertor.dialects.cntk.operators.elementwise import LOG_THRESHOLD
from convertor.dialects.precision import (
    Effect,
    Read,
    TypeGroup,
    declared_effect,
    effect_table,
    float_of,
    is_cast,
    is_untyped,
    leaf_types,
    with_dtype,
)
from convertor.ir import DType, Model, Node, Tensor, Value, sorted_nodes

# The effects that do not follow from an operator's traits.
_EFFECTS = effect_table(
    {
        Effect.MOVE: "Cast ConstantOp",
        Effect.LIMIT: "Clip RectifiedLinear",
        Effect.ARITHMETIC: "Abs Floor Minus Negate Plus Reciprocal ReduceElements ScatterPacked Sqrt TopK",
        Effect.PRODUCT: "ElementTimes Pow",
        Effect.BOUNDED: """Atan BatchNormalization CosDistance Cosine Exp Hardmax Log OneHot PerDimMeanVarNormalization
            Sigmoid Sin Softmax StableSigmoid StraightThrough Tanh Where""",
    }
)
_PRODUCTS = {"Convolution", "DiagTimes", "ElementTimes", "LookupTable", "Times", "TransposeTimes"}


class CntkPrecision:
    def __init__(self, model: Model, format: Format, report: Report) -> None:
        self._graph = model.graph

    def float_types(self) -> set[DType]:
        stated = [node.attributes["dtype"] for node in self._graph.nodes if "dtype" in node.attributes]
        return leaf_types(self._graph) | {dtype for dtype in DType if dtype.is_float and dtype in stated}

    def may_lack_kernels(self) -> bool:
        return False

    def prepare(self, *, retyping: bool) -> None:
        infer_types(self._graph)
        # A node whose shape is unknown still computes in the type of its operands.
        nodes = [node for node in sorted_nodes(self._graph.nodes) if any(map(is_untyped, node.results))]
        for node in nodes * 2:  # Twice, since a delay may come before what it delays.
            stated = next((each for each in DType if is_cast(node) and node.attributes.get("dtype") == each), None)
            known = [dtype for value in node.operands if (dtype := float_of(value.type))]
            if dtype := stated or max(known, key=lambda each: each.bits, default=None):
                for value in node.results:
                    value.type = with_dtype(value.type, dtype)

    def groups(self, node: Node) -> Iterator[TypeGroup]:
        declaration = declaration_of(node)
        dtype = float_of(node.output.type) if node.results else None
        if declaration is None or dtype is None:
            return
        reads = [Read(node, at) for at, value in enumerate(node.inputs) if value and float_of(value.type)]
        group = TypeGroup(
            dtype,
            _EFFECTS.get(node.op) or declared_effect(declaration),
            node,
            reads,
            node.results,
            takes_any_type=is_cast(node),
        )
        data = {read.value for read in reads if read.position not in declaration.layout_inputs}
        group.layouts = [read.value for read in reads if read.value not in data]
        group.indices = [read.value for read in reads if read.position in declaration.index_inputs]
        group.factors = node.operands[:2] if node.op in _PRODUCTS else []
        reduction = node.attributes.get("reduction")
        if reduction in ("Argmax", "Argmin"):
            group.effect = Effect.BOUNDED
        if group.effect is Effect.COMPARISON:
            group.flags = node.results
        elif reduction == "Sum":
            group.effect = Effect.SUM
        elif reduction in ("Argmax", "Argmin") or node.op in ("Where", "PackedIndex"):
            group.indices += node.results
        elif node.op == "TopK":
            group.indices += [value for value in node.outputs[1:] if value]
        elif node.op == "Log":
            group.threshold = LOG_THRESHOLD
        elif node.op == "BatchNormalization" and len(reads) > 4:
            # CNTK keeps the statistics of a float16 node in float32.
            group.reads, group.variance = reads[:1], reads[4].value
            wide = DType.FLOAT64 if dtype is DType.FLOAT64 else DType.FLOAT32
            yield TypeGroup(wide, Effect.BOUNDED, node, reads[1:], allowed=frozenset({DType.FLOAT32, DType.FLOAT64}))
        yield group

    def constant(self, node: Node) -> Tensor | None:
        value = node.attributes.get("value")
        return Tensor(np.array(float(value))) if node.op == "ConstantOp" and isinstance(value, int | float) else None

    def cast(self, value: Value, result: Value) -> Node:
        if value.producer and value.producer.name == result.name:  # The cast has taken over the name of an output.
            value.producer.name = value.name
        return Node("Cast", [value], [result], {"dtype": str(float_of(result.type))}, name=result.name)

    def retype(self, node: Node) -> None:
        dtype = float_of(node.output.type)
        if node.op in ("Cast", "RandomDistribution"):
            node.attributes["dtype"] = str(dtype)
        for name, attribute in node.attributes.items():
            if dtype and isinstance(attribute, Tensor) and attribute.dtype.is_float:
                node.attributes[name] = attribute.astype(dtype)

    def make_identity(self, node: Node) -> None:
        node.op, node.attributes = "Pass", {}

    def finish(self) -> None:
        infer_types(self._graph)

    def avoid_runtime_faults(self) -> None:
        """CNTK has none that depend on types."""
