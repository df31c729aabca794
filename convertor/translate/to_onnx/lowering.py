"""The builder that lowering rules use. It adds sample shapes and dynamic axes to the ONNX builder."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from convertor.core.errors import ConvertorError
from convertor.core.report import Report
from convertor.dialects.cntk.binding import operator_of
from convertor.dialects.cntk.inference import operand_types
from convertor.dialects.cntk.operator import Operator
from convertor.dialects.cntk.shapes import broadcast_shapes, padded, result_type, trimmed
from convertor.dialects.onnx.builder import Builder, dtype_of
from convertor.ir import DType, Graph, Node, Rule, Rules, Shape, Tensor, TensorType, Translation, Value
from convertor.ir.types import dense_type
from convertor.translate.to_onnx.operand import Operand, reshape_sample
from convertor.translate.to_onnx.stream import Stream
from convertor.translate.to_onnx.time_axes import TimeAxes

SLICE_END = 2**63 - 1
EARLIER_NODES_HINT = "--outputs exports nodes that come earlier"
"""As the end of a Slice, the end of the axis."""
RULES = Rules()
"""`rule(b, op, *operands)` gives each output as an `Operand`, or as an ONNX value in the output's own shape."""
_Function = TypeVar("_Function", bound=Callable[..., Any])


def lowers(
    *operators: type[Operator], when: Callable[[Node], object] | None = None, table: Rules = RULES
) -> Callable[[_Function], _Function]:
    return table.on(*(operator.op for operator in operators), when=when)


class Lowering(Builder, Translation[Operand]):
    """An operand passed to an ONNX operator arrives as `[*dynamic axes, *sample]`."""

    rules = RULES
    trainable = False
    """Whether the target format keeps what training needs. Then weights are not constants."""

    def __init__(self, graph: Graph, report: Report, *, timed: bool, stateful: bool = False) -> None:
        super().__init__(graph)
        self.report = report
        self.symbols = {}
        self.timed = timed
        """Whether sequences have a time axis here. In a loop's body they have none."""
        self.time = TimeAxes(self)
        self.stream = Stream(self) if stateful else None
        self._reshaped: dict[tuple[Graph, Value, Shape], Value] = {}

    def _unwrap(self, item: Any) -> Any:
        return self.shaped(item, item.shape) if isinstance(item, Operand) else item

    def rules_for(self, node: Node, rules: Rules) -> Iterable[Rule]:
        if refusal := type(operator_of(node)).refusal:
            raise ConvertorError(refusal)
        return rules.for_node(node)

    def lacking(self, node: Node) -> ConvertorError:
        return ConvertorError("it has no ONNX form")

    def is_ready(self, node: Node) -> bool:
        return node.output.type is not None and super().is_ready(node)

    def apply_rule(self, rule: Rule, node: Node) -> Any:
        operator, self.scope = operator_of(node), node.label
        operands = (self.symbols[value] for value in node.operands)
        return rule(self, operator, *map(self.converted, operands, operand_types(operator)))

    def define(self, node: Node, result: Any) -> None:
        for value, each in zip(node.outputs, result if isinstance(result, tuple | list) else [result], strict=False):
            if value is not None:
                self.symbols[value] = self.bind(value, each)

    def stand_in(self, value: Value) -> Operand | None:
        return None if value.type is None else self.bind(value, Value(value.label, value.type))

    def bind(self, value: Value, result: Operand | Value) -> Operand:
        """The operand for a CNTK value from a rule's result. A newly built ONNX value gets the CNTK value's name."""
        type = value.tensor_type
        if isinstance(result, Operand):
            operand = replace(result, type=type)
        else:
            operand = Operand(result, type, self.lead_of(type), type.dims)
        built, producer = operand.value, operand.value.producer
        if operand.lead == 2 and type.sequence:
            self.time.define(type.sequence, built, None)
        if producer is not None and built.shape is None:  # For the simplifications at the end.
            built.type = TensorType(built.dtype, (None,) * operand.lead + operand.stored)
        if producer is not None and value.label and built.name == self.name_for(producer.op):
            built.name = value.label
            if built is producer.output:
                producer.name = value.label
        return operand

    def lead_of(self, type: TensorType) -> int:
        return type.batch + (self.timed and type.sequence is not None)

    def operand(self, value: Value, stored: Shape, *like: Operand) -> Operand:
        """Describe a value of shape `[*dynamic axes, *stored]`, with every dynamic axis of the operands `like`."""
        type = result_type(stored, dense_type(dtype_of(value), ()), *(each.type for each in like))
        return Operand(value, type, max((each.lead for each in like), default=0), stored)

    def viewed(self, x: Operand, shape: Shape) -> Operand:
        """`x` with another sample shape. No Reshape is added until an operator needs one."""
        return Operand(x.value, result_type(shape, x.type), x.lead, x.stored)

    def shaped(self, x: Operand, shape: Shape, lead: int = 0) -> Value:
        """The value of `x` with its sample in `shape`, and a 1 for each of `lead` dynamic axes that it lacks."""
        shape = (1,) * (lead - x.lead) + shape
        if shape == x.stored:
            return x.value
        key = (self.graph, x.value, shape)
        if key not in self._reshaped:
            self._reshaped[key] = reshape_sample(self, x.value, x.lead, x.stored, shape)
        return self._reshaped[key]

    def broadcast(self, *operands: Operand) -> list[Value]:
        """The values, reshaped so that ONNX broadcasts them as CNTK does: sample against sample."""
        return self._aligned(operands, len(broadcast_shapes(*(each.shape for each in operands))))

    def elementwise(self, formula: Callable[..., Value], *operands: Operand) -> Operand:
        """Apply a formula to the broadcast values, in whatever shapes need the fewest nodes."""
        shape = broadcast_shapes(*(each.shape for each in operands))
        core, lead = trimmed(shape), max(each.lead for each in operands)
        main = max(operands, key=lambda each: (each.lead, each.value.tensor is None, trimmed(each.shape) == core))
        if trimmed(main.shape) == core and all(trimmed(each.shape) in (core, ()) for each in operands):
            stored = main.stored
            shapes = [stored if trimmed(each.shape) == core else (1,) * len(stored) for each in operands]
            values = [self._for_broadcast(each, own, lead) for each, own in zip(operands, shapes, strict=True)]
        else:
            in_place = trimmed(main.stored) == trimmed(main.shape) and len(main.stored) >= len(core)
            stored = padded(core, len(main.stored) if in_place else len(shape))
            values = self._aligned(operands, len(stored))
        return self.viewed(self.operand(formula(*values), stored, *operands), shape)

    def _aligned(self, operands: tuple[Operand, ...], rank: int) -> list[Value]:
        lead = max(each.lead for each in operands)
        return [self._for_broadcast(each, padded(trimmed(each.shape), rank), lead) for each in operands]

    def _for_broadcast(self, x: Operand, shape: Shape, lead: int) -> Value:
        if x.lead:
            return self.shaped(x, shape, lead)
        return self.shaped(x, trimmed(shape) if lead else shape)

    def rows(self, x: Operand, shape: Shape) -> Value:
        """`x` as `[rows, *shape]`: one leading axis however many dynamic ones it has, as Conv and pooling require."""
        if x.lead < 2:
            return self.shaped(x, shape, 1)
        fixed = [size for size in shape if isinstance(size, int)]
        if len(fixed) == len(shape):
            return self.Reshape(x.value, [-1, *fixed])
        value = self.shaped(x, shape)
        return self.Reshape(value, self.sizes([-1], self.Shape(value, start=2)))

    def from_rows(self, value: Value, stored: Shape, like: Operand) -> Operand:
        """Undo `rows` for a result of shape `[rows, *stored]`."""
        if like.lead == 2:
            fixed = [size for size in stored if isinstance(size, int)]
            sample = fixed if len(fixed) == len(stored) else self.Shape(value, start=1)
            value = self.Reshape(value, self.sizes(self.dynamic_sizes(like), sample))
        return self.viewed(self.operand(value, stored if like.lead else (1, *stored), like), stored)

    def dynamic_sizes(self, x: Operand) -> Value | list[int]:
        """The sizes of the dynamic axes, as a part for `sizes`."""
        return self.Shape(x.value, end=x.lead) if x.lead else []

    def sample_size(self, x: Operand, axis: int) -> Value | list[int]:
        """The size of an axis of the sample, as a part for `sizes`."""
        size, index = x.shape[axis], x.lead + axis % len(x.shape)
        return [size] if isinstance(size, int) else self.Shape(x, start=index, end=index + 1)

    def full_shape(self, x: Operand) -> Value:
        return self.sizes(self.dynamic_sizes(x), *(self.sample_size(x, axis) for axis in range(len(x.shape))))

    def filled(self, shape: Value | Sequence[int], number: float, dtype: DType) -> Value:
        return self.ConstantOfShape(shape, value=Tensor(np.full(1, number, dtype.numpy)))

    def converted(self, x: Operand, like: TensorType) -> Operand:
        """`x` in the element type of `like`."""
        if like.dtype is None or like.dtype is x.dtype:
            return x
        return replace(x, value=self.cast(x.value, like.dtype), type=replace(x.type, dtype=like.dtype))
