"""The declaration of an operator: attributes, type rule and NumPy kernel in one class."""

from __future__ import annotations

from dataclasses import dataclass
from inspect import get_annotations
from typing import Any, ClassVar, TypeVar, dataclass_transform

from convertor.ir import Node, TensorType


class Operator:
    """What a node of the `cntk` dialect means. A subclass is a dataclass whose fields are the node's attributes.

    `infer` and `evaluate` take one argument per input, which also gives the operator its arity. Axes in attributes
    are NumPy axes of the sample, so -1 is the last. `infer` raises a `ConvertorError` for unsuitable inputs, and
    `__post_init__` for an attribute that is out of range.
    """

    op: ClassVar[str]
    """The operator's name in a node; by default that of the class."""
    layout_inputs: ClassVar[tuple[int, ...]] = ()
    """The positions of inputs of which only the shape or the dynamic axes are read, not the elements."""
    axes_inputs: ClassVar[tuple[int, ...]] = ()
    """Those `layout_inputs` of which not even the shape is read, but only the dynamic axes."""
    index_inputs: ClassVar[tuple[int, ...]] = ()
    """The positions of inputs whose floats are really indices, coordinates or lengths."""
    own_dtype_inputs: ClassVar[tuple[int, ...]] = ()
    """The positions of other inputs that keep their element type. The remaining inputs are cast to a common type."""
    elementwise: ClassVar[bool] = False
    """Whether each element of the result depends only on the elements at its own position, after broadcasting."""
    moves_elements: ClassVar[bool] = False
    """Whether each element of the result is a copy of an input's element, or a fill value."""
    keeps_order: ClassVar[bool] = False
    """Whether each sample of the result is the first input's, element for element, in the same shape or another."""
    exact: ClassVar[bool] = False
    """Whether the result has no rounding error of its own. `keeps_order` and `moves_elements` imply it."""
    compares: ClassVar[bool] = False
    """Whether the result jumps where two inputs are equal, or one is 0."""
    saturates: ClassVar[bool] = False
    """Whether it applies a sigmoid or tanh, which runtimes approximate with an absolute error."""
    cancels: ClassVar[bool] = False
    """Whether a result near 0 is a difference of larger numbers, and so has an absolute error."""
    sums: ClassVar[bool] = False
    """Whether each element of the result adds up terms, in an order that runtimes choose."""
    temporal: ClassVar[bool] = False
    """Whether the result at one time step depends on other steps, or on the length of the sequence."""
    makes_axis: ClassVar[bool] = False
    """Whether its result lies on a new sequence axis, which the attribute `axis` names."""
    deterministic: ClassVar[bool] = True
    refusal: ClassVar[str | None] = None
    """Why the operator cannot be converted or evaluated, if it cannot."""

    node: Node

    def __init_subclass__(cls) -> None:
        if "op" not in vars(cls):
            cls.op = cls.__name__
        cls.moves_elements |= cls.keeps_order
        cls.exact |= cls.moves_elements

    def infer(self, *inputs: Any, **_: Any) -> TensorType | tuple[TensorType, ...]:
        """The type of each output, from the `TensorType` of each input."""
        raise NotImplementedError

    def evaluate(self, *inputs: Any, **_: Any) -> Any:
        """The array of each output, from that of each input.

        Every array is `(rows, *sample)`: a row for each sample or time step, or one row if it has no dynamic axes.
        """
        raise NotImplementedError

    @property
    def input_types(self) -> list[TensorType]:
        return [value.tensor_type for value in self.node.operands]

    @property
    def output_type(self) -> TensorType:
        return self.node.output.tensor_type

    @property
    def is_exact(self) -> bool:
        """As `exact`, for an operator whose attributes decide it."""
        return self.exact

    @property
    def can_precompute(self) -> bool:
        """Whether `evaluate` gives the result for constant inputs, once and for all."""
        has_kernel = type(self).evaluate is not Operator.evaluate
        return has_kernel and self.deterministic and not (self.temporal or self.refusal)

    def shares_dtype(self, position: int) -> bool:
        return not (
            position in self.layout_inputs or position in self.index_inputs or position in self.own_dtype_inputs
        )


BUILT_IN: dict[str, type[Operator]] = {}
_Declared = TypeVar("_Declared", bound=type[Operator])


@dataclass_transform(kw_only_default=True)
def built_in(cls: _Declared) -> _Declared:
    """Register a built-in operator."""
    if get_annotations(cls):  # Making a dataclass is slow, and most operators have no attributes.
        dataclass(kw_only=True, eq=False, repr=False)(cls)
    BUILT_IN[cls.op] = cls
    return cls
