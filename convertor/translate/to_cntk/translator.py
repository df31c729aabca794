"""What a rule builds with: `cntk` nodes on samples, from operands with ONNX's shapes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from convertor.core.errors import ConvertorError
from convertor.core.report import Report
from convertor.dialects.cntk.inference import add_node
from convertor.dialects.cntk.operator import require
from convertor.dialects.cntk.shapes import broadcast_shapes
from convertor.ir import DType, Graph, Node, Tensor, UniqueNames, Value
from convertor.translate.to_cntk.operand import Frame, Operand, Sizes, known, require_apart

FLOATS = (DType.FLOAT16, DType.FLOAT32, DType.FLOAT64)
_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)


class Translator:
    def __init__(self, report: Report, names: UniqueNames, opset: int, batch_size: int | None, real: DType) -> None:
        self.graph = Graph()
        self.report = report
        self.names = names
        self.opset = opset
        self.batch_size = batch_size
        """The size for which the ONNX model was made, if it is fixed."""
        self.real = real
        """The element type that holds integers and truth values, unless they come from another."""
        self.node = Node("")
        """The ONNX node at hand."""
        self.transposed: dict[tuple[Tensor, Sizes, Sizes], Tensor] = {}
        self._shaped: dict[tuple[Value | Tensor, Sizes, DType | None], Value] = {}
        self._named: set[str] = set()

    def add(self, op: str, *inputs: Value, **attributes: Any) -> Value:
        return add_node(self.graph, op, *inputs, name=self.new_name(op), **attributes)

    def new_name(self, role: str) -> str:
        return self.names.claim(f"{self.node.label}/{role}")

    def kept_name(self, name: str) -> str:
        """An ONNX value's name for the first value that stands for it, and a variant for later ones."""
        if name in self._named:
            return self.names.claim(name)
        self._named.add(name)
        return name

    def holder(self, dtype: DType) -> DType:
        """The element type in which CNTK holds one of ONNX's."""
        if dtype in FLOATS:
            return dtype
        if dtype is DType.BFLOAT16:
            self.report.note("bfloat16 became float32, so results are rounded less")
            return DType.FLOAT32
        require(dtype is DType.BOOL or "int" in dtype, f"CNTK has no element type for {dtype}")
        return self.real

    def held_in(self, *operands: Operand) -> DType:
        """The element type in which a node computes on the operands."""
        dtypes = [x.source.tensor_type.dtype or self.real for x in operands if isinstance(x.source, Value)]
        dtypes = dtypes or [self.holder(x.dtype) for x in operands]
        if any("int" in x.dtype for x in operands):
            dtypes.append(DType.FLOAT32)
        return max(dtypes, key=FLOATS.index)

    def value(self, x: Operand, shape: Sequence[int], dtype: DType | None = None) -> Value:
        """The `cntk` value of `x`, with a sample of `shape`."""
        source, shape = x.source, tuple(shape)
        x.require_no_batch_size()
        require(x.size, "it has a value without elements, which CNTK cannot hold")
        dtype = dtype or (self.holder(x.dtype) if isinstance(source, Tensor) else source.tensor_type.dtype)
        key = (source, shape, dtype)
        if key not in self._shaped:
            if isinstance(source, Tensor):
                name = self.kept_name(x.name) if x.name else self.new_name("constant")
                value = self.graph.add_parameter(name, _as_float(source, dtype or self.real).reshape(shape))
            else:
                value = source if source.tensor_type.dims == shape else self.add("Reshape", source, shape=shape)
                if value is not source and x.name and x.name not in self._named:
                    rename(value, self.kept_name(x.name))
                if value.tensor_type.dtype is not dtype:
                    value = self.add("Cast", value, dtype=str(dtype))
            self._shaped[key] = value
        return self._shaped[key]

    def aligned(self, operands: Sequence[Operand]) -> tuple[list[Operand], int | None]:
        """The operands at one rank, and the batch axis on which they agree."""
        rank = max(x.rank for x in operands)
        operands = [x.with_rank(rank) for x in operands]
        batches = {(x.batch_axis, x.shape[x.batch_axis]) for x in operands if x.batch_axis is not None}
        if not batches:
            return operands, None
        require_apart(len(batches) == 1)
        ((axis, rows),) = batches
        return [self._same_for_all(x, axis, rows) if x.batch_axis is None else x for x in operands], axis

    def _same_for_all(self, x: Operand, axis: int, rows: int) -> Operand:
        """One sample's part of a constant that was written out for a fixed batch."""
        if x.shape[axis] == 1:
            return x
        require_apart(x.is_known and self.batch_size and x.shape[axis] == rows * self.batch_size)
        samples = x.regrouped(axis, axis + 1, [x.shape[axis] // rows, rows]).array
        first = samples.take(0, axis)
        require_apart(np.all(samples == np.expand_dims(first, axis)))
        return replace(known(first), name=x.name)

    def apply(self, op: str, *given: Operand | float, dtype: DType | None = None) -> Operand:
        """An elementwise node with ONNX's broadcasting. The result is of `dtype`, or else of the first operand's."""
        tensors = [x for x in given if isinstance(x, Operand)]
        held = self.held_in(*tensors)
        operands, batch_axis = self.aligned([x if isinstance(x, Operand) else known(np.array(x)) for x in given])
        shape = broadcast(*(x.shape for x in operands))
        frame = Frame.of(*operands)
        samples = [frame.sample(x.shape) for x in operands]
        values = [
            self.value(x, _without_leading_ones(sample) if x.is_known else sample, held)
            for x, sample in zip(operands, samples, strict=True)
        ]
        return Operand(self.add(op, *values), shape, dtype or tensors[0].dtype, batch_axis)

    def on_batch(self, x: Operand, axis: int) -> Operand:
        """A value that is the same for all samples, repeated for each along `axis`."""
        layout = next(value for value in self.graph.inputs if value.tensor_type.batch)
        sample = Frame(axis if x.shape[axis] == 1 else None).sample(x.shape)
        return Operand(self.add("ReconcileDynamicAxis", self.value(x, sample), layout), x.shape, x.dtype, axis)

    def whole_shape(self, x: Operand) -> Sizes:
        """The shape at the fixed batch size, if there is one."""
        return tuple(n * (self.batch_size or 1) if axis == x.batch_axis else n for axis, n in enumerate(x.shape))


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
