"""Applies one node's NumPy kernel to packed values."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from convertor.core.errors import ConvertorError, require
from convertor.dialects.cntk.binding import operator_of
from convertor.dialects.cntk.evaluation.packing import Packed, with_rows
from convertor.dialects.cntk.evaluation.sequences import KERNELS
from convertor.dialects.cntk.inference import operand_types
from convertor.dialects.cntk.operator import Operator
from convertor.ir import Array, Node

Disturbance = Callable[[Operator, Array], Array]
"""Called with each node's operator and first result, and returns the result to use. It simulates rounding errors."""

KERNEL_ERRORS = (ConvertorError, ValueError, IndexError)
"""What a kernel raises for unsuitable arrays. Free sizes are known only at run time, so typing cannot rule that out."""


class Kernel:
    """A node that is ready to be computed many times."""

    def __init__(self, node: Node) -> None:
        self.node, self.operator = node, operator_of(node)
        self.reads, self.writes = node.operands, node.outputs
        self._along_time = KERNELS.get(type(self.operator))
        self._casts = [
            (position, wanted.dtype.numpy)
            for position, (value, wanted) in enumerate(zip(self.reads, operand_types(self.operator), strict=True))
            if wanted.dtype and wanted.dtype is not value.tensor_type.dtype
        ]

    def __call__(self, inputs: list[Packed], disturb: Disturbance | None = None) -> list[Packed]:
        """The value of each output."""
        for position, dtype in self._casts:
            inputs[position] = Packed(inputs[position].rows.astype(dtype), inputs[position].lengths)
        try:
            results = self._apply(inputs)
        except KERNEL_ERRORS as error:
            raise self.error_for(error, [each.rows for each in inputs]) from error
        if disturb:
            results[0] = Packed(disturb(self.operator, results[0].rows), results[0].lengths)
        return results

    def for_one_step(self, disturb: Disturbance | None) -> Callable[..., Any]:
        """The kernel as a function of plain arrays. It returns an array, or a list if the node has several outputs."""
        operator = self.operator
        several = isinstance(operator.infer(*operand_types(operator)), tuple)
        if not (self._casts or self._along_time or disturb or several):
            return operator.evaluate

        def general(*arrays: Array) -> Array | list[Array]:
            results = [each.rows for each in self(list(map(Packed, arrays)), disturb)]
            return results if len(self.writes) > 1 else results[0]

        return general

    def error_for(self, error: Exception, arrays: Sequence[Array]) -> ConvertorError:
        """The error, with the name of the node."""
        where = f"{self.node.op} (node {self.node.label!r}): "
        if isinstance(error, ConvertorError):
            return ConvertorError(where + error.message.removeprefix(where), error.hint)
        shapes = " and ".join(str(list(each.shape)) for each in arrays)
        return ConvertorError(f"{where}it cannot work on arrays of {shapes}: {error}")

    def _apply(self, inputs: list[Packed]) -> list[Packed]:
        operator = self.operator
        if self._along_time:
            results = self._along_time(operator, *inputs)
            return [results] if isinstance(results, Packed) else list(results)
        found = [each.lengths for each in inputs if each.lengths is not None]
        if not found:
            return [Packed(rows) for rows in self._evaluate([each.rows for each in inputs])]
        lengths = found[0] if all(each is found[0] for each in found) else max(found, key=np.sum)
        arrays = [
            with_rows(each.over(lengths), int(lengths.sum()))
            if each.lengths is not lengths and value.tensor_type.batch
            else each.rows
            for each, value in zip(inputs, self.reads, strict=True)
        ]
        result = operator.output_type
        if result.batch and not result.sequence:
            require(lengths.all(), "one of its sequences is empty")
            computed = self._sequence_by_sequence(arrays, lengths)
        else:
            computed = self._evaluate(arrays)
        return [Packed(rows, lengths if result.sequence else None) for rows in computed]

    def _sequence_by_sequence(self, arrays: list[Array], lengths: Array) -> Sequence[Array]:
        split = [
            Packed(rows, lengths).sequences() if type.batch else [rows] * len(lengths)
            for rows, type in zip(arrays, self.operator.input_types, strict=True)
        ]
        results = map(self._evaluate, zip(*split, strict=True))
        return [np.concatenate(pieces) for pieces in zip(*results, strict=True)]

    def _evaluate(self, arrays: Sequence[Array]) -> Sequence[Array]:
        results = self.operator.evaluate(*arrays)
        return results if isinstance(results, tuple | list) else [results]
