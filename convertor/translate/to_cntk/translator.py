"""What the rules work with: the graph builder, extended to operands with ONNX's shapes and broadcasting."""

from __future__ import annotations

import math
from collections.abc import Mapping, MutableMapping, Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from convertor.core.errors import ConvertorError, require
from convertor.dialects.cntk.builder import Builder, shape_of
from convertor.dialects.cntk.shapes import broadcast_shapes
from convertor.dialects.cntk.training import LEARNING_RATE, training_setting
from convertor.dialects.onnx.facts import Facts
from convertor.ir import DType, Graph, Node, Rule, Rules, Tensor, UniqueNames, Value
from convertor.translate.to_cntk.bounds import FINITE, Bounds, BoundsTable, bounds_of_tensor
from convertor.translate.to_cntk.broadcast import aligned
from convertor.translate.to_cntk.limits import FIX_THE_LENGTH, require_small_when_dense
from convertor.translate.to_cntk.operand import Operand, SampleAxes, Sizes, known, sample_shape, sizes_in
from convertor.translate.to_cntk.sizes import BATCH, Size, factor_of, lengths_of, product, size
from convertor.translate.to_cntk.time_axes import TimeAxes

RULES = Rules()
"""`rule(b, *inputs, **attributes)` gives an operand for each output. A rule's `doc` states its limits."""
FLOATS = (DType.FLOAT16, DType.FLOAT32, DType.FLOAT64)
_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)


class Translator(Builder):
    """`dtype` is the float type that holds integers and booleans."""

    def __init__(self, facts: Facts, idioms: Mapping[Node, Rule], batch_size: int | None) -> None:
        source = facts.model.graph
        super().__init__(Graph(name=source.name), _float_type(source))
        self.facts = facts
        self.idioms = idioms
        """The rule of each ONNX node that stands for a group of nodes."""
        self.names = UniqueNames(value.label for graph in source.all_graphs() for value in graph.values())
        self.batch_size = batch_size
        """The batch size that the ONNX model was made for; None if it is free."""
        self.node = Node("")
        """The ONNX node that is being translated."""
        self.operands: MutableMapping[Value, Operand] = {}
        """The translation of each ONNX value so far."""
        self.time = TimeAxes(self)
        self.bounds = BoundsTable()
        self.transposed: dict[tuple[Tensor, Sizes, Sizes], Tensor] = {}
        """Each transposed tensor, by its original, that one's shape, and the permutation."""
        self.weights: dict[tuple[Tensor, DType], Value] = {}
        """The one parameter of each trainable tensor."""
        self._shaped: dict[tuple[Value | Tensor, Sizes, DType], Value] = {}
        self._named: set[str] = set()

    def new_name(self, role: str) -> str:
        return self.names.claim(f"{self.node.label}/{role}")

    def infer(self, node: Node) -> None:
        super().infer(node)
        self.bounds.infer(node)

    def kept_name(self, name: str) -> str:
        """An ONNX value's name for the first CNTK value that stands for it, and a numbered name for later ones."""
        if name in self._named:
            return self.names.claim(name)
        self._named.add(name)
        return name

    def stored(self, value: Value) -> Operand:
        """An initializer, or the result of a Constant node."""
        require_small_when_dense(value.producer.attributes.get("sparse_value") if value.producer else value.tensor)
        if (tensor := self.facts.stored(value)) is None:
            raise ConvertorError("it has no value")
        is_trained, rate = self.facts.is_trained(value), training_setting(value, LEARNING_RATE, 1) or 1
        return Operand(tensor, tensor.shape, tensor.dtype, name=value.label, trainable=is_trained, learning_rate=rate)

    def tie_transposed_weights(self) -> None:
        """Weights that are used both as they are and transposed, such as tied embeddings, stay one parameter."""
        for (tensor, shape, order), transposed in self.transposed.items():
            for dtype in (tensor.dtype, self.dtype):
                original, twin = self.weights.get((tensor, dtype)), self.weights.get((transposed, dtype))
                if original and twin and original.uses and twin.uses:
                    value = self.add("TransposeDimensions", self.reshape(original, shape), permutation=order)
                    self.graph.replace({twin: self.reshape(value, shape_of(twin))})

    def cntk_dtype(self, dtype: DType) -> DType:
        """The element type in which CNTK holds one of ONNX's."""
        if dtype in FLOATS:
            return dtype
        if dtype is DType.BFLOAT16:
            self.report.note("bfloat16 became float32, so results are rounded less")
            return DType.FLOAT32
        require(dtype is DType.BOOL or "int" in dtype, f"CNTK has no element type for {dtype}")
        return self.dtype

    def common_dtype(self, *operands: Operand) -> DType:
        """The element type in which a node computes on the operands."""
        dtypes = [x.source.dtype or self.dtype for x in operands if isinstance(x.source, Value)]
        dtypes = dtypes or [self.cntk_dtype(x.dtype) for x in operands]
        if any("int" in x.dtype for x in operands):
            dtypes.append(DType.FLOAT32)
        return max(dtypes, key=FLOATS.index)

    def value(
        self, x: Operand, shape: Sequence[int] | None = None, dtype: DType | None = None, *, unpacked: bool = False
    ) -> Value:
        """The CNTK value of `x`, with a sample of `shape`.

        `unpacked` says that the caller's node also works if the sample has an unpacked sequence axis before `shape`.
        """
        shape = sample_shape(x) if shape is None else tuple(shape)
        require(unpacked or not x.unpacked, "it works on two sequence axes at once", FIX_THE_LENGTH)
        require(x.size, "it has a value without elements, which CNTK cannot hold")
        source = self.computed(x).source
        own = self.cntk_dtype(x.dtype) if isinstance(source, Tensor) else source.dtype
        key = (source, shape, dtype or own or self.dtype)
        if key not in self._shaped:
            value = self._parameter(x, *key) if isinstance(source, Tensor) else source
            if x.unpacked and value.tensor_type.dims[1:] != (shape or (1,)):
                value = self.add("Reshape", value, shape=shape or (1,), start=1)
            elif not x.unpacked and value.shape != shape:
                value = self.add("Reshape", value, shape=shape)
                if x.name and x.name not in self._named:
                    rename(value, self.kept_name(x.name))
            if value.dtype is not key[2]:
                value = self.add("Cast", value, dtype=str(key[2]))
            self._shaped[key] = value
        return self._shaped[key]

    def _parameter(self, x: Operand, tensor: Value | Tensor, shape: Sizes, dtype: DType) -> Value:
        assert isinstance(tensor, Tensor)
        if (tensor, dtype) in self.weights:
            return self.weights[tensor, dtype]
        name = self.kept_name(x.name) if x.name else self.new_name("constant")
        value = self.graph.add_parameter(name, _as_float(tensor, dtype).reshape(shape))
        value.metadata[LEARNING_RATE] = f"{x.learning_rate:.7g}" if x.trainable else "0"
        if x.trainable:
            self.weights[tensor, dtype] = value
            self.bounds[value] = FINITE  # Training may change weights to any number.
        return value

    def bounds_of(self, x: Operand) -> Bounds:
        source = self.computed(x).source
        return self.bounds[source] if isinstance(source, Value) else FINITE if x.trainable else bounds_of_tensor(source)

    def narrow(self, x: Operand, low: float = -math.inf, high: float = math.inf) -> None:
        """Record bounds that a rule knows its new result to have."""
        if isinstance(x.source, Value):
            found = self.bounds[x.source]
            found = found._replace(low=max(low, found.low), high=min(high, found.high))
            self.bounds[x.source] = found._replace(masked=found.masked and not found.is_finite)

    def computed(self, x: Operand) -> Operand:
        """`x` itself, unless it holds run-time sizes: then nodes that compute those numbers."""
        if x.sizes is None:
            return x
        numbers = []
        for each in sizes_in(x):
            counts = [self.time.count(length) for length in lengths_of(each)]
            factor = [self.filled((1,), factor_of(each))] if factor_of(each) != 1 or not counts else []
            numbers.append(reduce(self.times, counts + factor))
        return Operand(self.stack(numbers, 0), x.shape, x.dtype)

    def apply(self, op: str, *given: Operand | float, dtype: DType | None = None) -> Operand:  # type: ignore[override]
        """An elementwise node with ONNX's broadcasting. The result is of `dtype`, or else of the first operand's."""
        tensors = [x for x in given if isinstance(x, Operand)]
        common = self.common_dtype(*tensors)
        operands, dynamic = aligned(self, [x if isinstance(x, Operand) else known(np.array(x)) for x in given])
        shape = broadcast(*(x.shape for x in operands))
        axes = SampleAxes.of(*operands)
        samples = [axes.select(x.shape) for x in operands]
        values = [
            self.value(x, _without_leading_ones(sample) if x.is_known else sample, common, unpacked=True)
            for x, sample in zip(operands, samples, strict=True)
        ]
        return Operand(self.add(op, *self.time.together(*values)), shape, dtype or tensors[0].dtype, dynamic)

    def where(self, condition: Operand, x: Operand | float, y: Operand | float) -> Operand:
        """`x` where `condition` is not 0, and `y` elsewhere. At least one of them is an operand."""
        choices = [each for each in (x, y) if isinstance(each, Operand)]
        if condition.dtype is DType.BOOL:  # It fits any element type, so the choices decide.
            condition = self.stored_as(condition, self.common_dtype(*choices))
        return self.apply("If", condition, x, y, dtype=choices[0].dtype)

    def stored_as(self, x: Operand, dtype: DType) -> Operand:
        """`x` with a CNTK value of that element type."""
        if isinstance(x.source, Tensor) or x.source.dtype is dtype:
            return x
        return replace(x, source=self.value(x, None, dtype, unpacked=True))

    def full_shape(self, x: Operand) -> list[Size]:
        """The shape as ONNX sees it."""
        sizes: list[Size] = list(x.shape)
        for axis, length, *_ in x.dynamic:
            sizes[axis] = product(sizes[axis], (length == BATCH and self.batch_size) or size(1, length))
        return sizes


def _float_type(graph: Graph) -> DType:
    first = next((x.dtype for x in (*graph.inputs, *graph.parameters) if x.dtype and x.dtype.is_float), None)
    return DType.FLOAT64 if first is DType.FLOAT64 else DType.FLOAT32


def rename(value: Value, name: str) -> None:
    value.name = name
    if value.producer is not None and value is value.producer.output:
        value.producer.name = name


def broadcast(*shapes: Sizes) -> Sizes:
    return tuple(size for size in broadcast_shapes(*shapes) if isinstance(size, int))


def _without_leading_ones(shape: Sizes) -> Sizes:
    while len(shape) > 1 and shape[0] == 1:
        shape = shape[1:]
    return shape


def _as_float(tensor: Tensor, dtype: DType) -> Tensor:
    if "int" in tensor.dtype and tensor.size:
        elements = tensor.numpy()
        largest = max(abs(int(elements.min())), int(elements.max()))
        if largest > math.ldexp(2, np.finfo(dtype.numpy).nmant):
            raise ConvertorError(f"CNTK computes in {dtype}, which cannot count to {largest}")
    elif tensor.size == 1 and dtype is DType.FLOAT32 and _LARGEST_FLOAT32 < abs(tensor.numpy().item()) < math.inf:
        raise ConvertorError(f"it needs the number {tensor.numpy().item():g}, which {dtype} cannot hold")
    return tensor.astype(dtype)
