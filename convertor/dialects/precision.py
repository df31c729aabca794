"""What the precision pass needs from a dialect: which operands of a node share a type, and how to cast."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass, field, replace
from enum import Enum, auto
from typing import Any, NamedTuple, Protocol

from convertor.ir import DType, Graph, Node, OptionalType, SequenceType, SparseTensor, Tensor, TensorType, Type, Value


class Effect(Enum):
    """What an operator does to the numbers that pass through it."""

    PORT = auto()
    """An input or output of the model."""
    MOVE = auto()
    """Only copies or selects elements, so it works alike in any type."""
    LIMIT = auto()
    """Clamps elements, as Clip and Relu do."""
    ARITHMETIC = auto()
    SUM = auto()
    PRODUCT = auto()
    COMPARISON = auto()
    BOUNDED = auto()
    """Gives moderate results whatever it reads, as a softmax or a normalization does."""
    LAYER = auto()
    """Anything else, such as a convolution."""


class Read(NamedTuple):
    """An input of a node, or an output of a graph."""

    owner: Node | Graph
    position: int

    @property
    def value(self) -> Value:
        value = (self.owner.inputs if isinstance(self.owner, Node) else self.owner.outputs)[self.position]
        assert value is not None
        return value


@dataclass(eq=False, slots=True)
class TypeGroup:
    """The operands and results of a node that must all have the same floating-point type, which is now `dtype`."""

    dtype: DType
    effect: Effect
    node: Node | None = None
    reads: list[Read] = field(default_factory=list)
    results: list[Value] = field(default_factory=list)
    _: KW_ONLY
    allowed: frozenset[DType] | None = None
    """The types that the operator is defined for; None for any."""
    without_kernel: frozenset[DType] = frozenset()
    """The types in which ONNX Runtime cannot run the operator."""
    takes_any_type: bool = False
    """Whether it can read any type and produce any other, as a cast or a constant can."""
    layouts: list[Value] = field(default_factory=list)
    """Operands of which only the shape or the sequence lengths are read."""
    indices: list[Value] = field(default_factory=list)
    """Operands and results that are really indices, coordinates or lengths."""
    flags: list[Value] = field(default_factory=list)
    """Results that are really truth values."""
    factors: list[Value] = field(default_factory=list)
    """Operands that the results are proportional to."""
    variance: Value | None = None
    threshold: float = 0.0
    """A number that the operator compares its operands with, though no attribute states it."""

    @property
    def operands(self) -> list[Value]:
        return [read.value for read in self.reads if read.value not in self.layouts]

    @property
    def label(self) -> str:
        return self.node.label if self.node else (self.results or self.operands)[0].label


class PrecisionRules(Protocol):
    """A dialect's side of the precision pass, for one model."""

    def float_types(self) -> set[DType]:
        """The floating-point types that occur in the model, found without inference and without reading a weight."""

    def may_lack_kernels(self) -> bool:
        """Whether the runtime might be unable to run a node in the type that it has now."""

    def prepare(self, *, retyping: bool) -> None:
        """Infer the types. With `retyping`, also replace the nodes that take their type from elsewhere: CastLike."""

    def groups(self, node: Node) -> Iterable[TypeGroup]:
        """The node's groups. Floating-point operands and results that are in none of them keep their types."""

    def constant(self, node: Node) -> Tensor | SparseTensor | None:
        """The numbers that the node's result consists of, if the node holds them itself."""

    def cast(self, value: Value, result: Value) -> Node:
        """A node that computes `result`, which has its type already."""

    def retype(self, node: Node) -> None:
        """Make the node's attributes agree with the new type of its results."""

    def make_identity(self, node: Node) -> None:
        """Turn a cast into a node that passes its input on."""

    def finish(self) -> None:
        """Bring the inferred types up to date."""

    def avoid_runtime_faults(self) -> None:
        """Rewrite the nodes that the runtime cannot load in their final types."""


def leaf_types(graph: Graph) -> set[DType]:
    """The floating-point types of the inputs and parameters, in subgraphs too."""
    values = [value for each in graph.all_graphs() for value in (*each.inputs, *each.parameters)]
    return {dtype for value in values if (dtype := float_of(value.tensor.type if value.tensor else value.type))}


def float_of(type: Type | None) -> DType | None:
    """The element type of a tensor, or of the tensors in a sequence or optional, if it is a floating-point one."""
    while isinstance(type, SequenceType | OptionalType):
        type = type.element
    return type.dtype if isinstance(type, TensorType) and type.dtype and type.dtype.is_float else None


def with_dtype(type: Type | None, dtype: DType) -> Type:
    if isinstance(type, SequenceType | OptionalType):
        return replace(type, element=with_dtype(type.element, dtype))
    return replace(type, dtype=dtype) if isinstance(type, TensorType) else TensorType(dtype, None)


def is_untyped(value: Value) -> bool:
    type = value.type
    while isinstance(type, SequenceType | OptionalType):
        type = type.element
    return type is None or (isinstance(type, TensorType) and type.dtype is None)


def is_cast(node: Node) -> bool:
    return node.op == "Cast" and not node.domain


def declared_effect(traits: Any) -> Effect:
    """What follows from an operator's traits, in either dialect."""
    return Effect.MOVE if traits.moves_elements else Effect.COMPARISON if traits.compares else Effect.LAYER


def effect_table(names: dict[Effect, str]) -> dict[str, Effect]:
    return {op: effect for effect, ops in names.items() for op in ops.split()}
