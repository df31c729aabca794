"""Applies one node's kernel to packed values."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from convertor.core.errors import ConvertorError
from convertor.dialects.cntk.binding import operator_of
from convertor.dialects.cntk.evaluation.packing import Packed, with_rows
from convertor.dialects.cntk.evaluation.sequences import KERNELS
from convertor.dialects.cntk.inference import operand_types
from convertor.dialects.cntk.operator import Operator, require
from convertor.dialects.cntk.operators.recurrent import OptimizedRNNStack
from convertor.ir import Array, Node, Value

Disturbance = Callable[[Operator, Array], Array]
"""Changes the first result of each node, to find out how much rounding matters."""


class Kernel:
    def __init__(self, node: Node, disturb: Disturbance | None) -> None:
        self.node = node
        self.operator = operator_of(node)
        self._disturb = disturb
        self._dtypes = [
            type.dtype.numpy if type.dtype and self.operator.shares_dtype(position) else None
            for position, type in enumerate(operand_types(self.operator))
        ]

    def __call__(self, inputs: Sequence[Packed]) -> dict[Value, Packed]:
        inputs = [
            each if dtype is None or dtype == each.rows.dtype else Packed(each.rows.astype(dtype), each.lengths)
            for each, dtype in zip(inputs, self._dtypes, strict=True)
        ]
        try:
            first, *others = self._apply(inputs)
        except ConvertorError as error:
            raise self._fault(error.message, error.hint) from error
        except (ValueError, IndexError) as error:  # Free sizes are known only now.
            shapes = " and ".join(str(list(each.rows.shape)) for each in inputs)
            raise self._fault(f"it cannot work on arrays of {shapes}: {error}") from error
        if self._disturb:
            first = Packed(self._disturb(self.operator, first.rows), first.lengths)
        return {value: each for value, each in zip(self.node.outputs, [first, *others], strict=False) if value}

    def _fault(self, message: str, hint: str | None = None) -> ConvertorError:
        return ConvertorError(f"{self.node.op} (node {self.node.label!r}): {message}", hint)

    def _apply(self, inputs: list[Packed]) -> Sequence[Packed]:
        operator = self.operator
        if kernel := KERNELS.get(type(operator)):
            results = kernel(operator, *inputs)
            return results if isinstance(results, tuple) else [results]
        lengths = max((each.lengths for each in inputs if each.lengths is not None), key=np.sum, default=None)
        if lengths is None:
            return [Packed(rows) for rows in self._evaluate([each.rows for each in inputs])]
        result, count = operator.output_type, int(lengths.sum())
        arrays = [
            with_rows(each.over(lengths), count) if type.batch else each.rows
            for each, type in zip(inputs, operator.input_types, strict=True)
        ]
        recurs = isinstance(operator, OptimizedRNNStack) and operator.over_time
        computed: Sequence[Array]
        if recurs or (result.batch and not result.sequence):
            require(recurs or lengths.all(), "one of its sequences is empty")
            computed = self._sequence_by_sequence(arrays, lengths[lengths > 0])
        else:
            computed = self._evaluate(arrays)
        return [Packed(rows, lengths if result.sequence else None) for rows in computed]

    def _sequence_by_sequence(self, arrays: list[Array], lengths: Array) -> list[Array]:
        split = [
            Packed(rows, lengths).sequences() if type.batch else [rows] * len(lengths)
            for rows, type in zip(arrays, self.operator.input_types, strict=True)
        ]
        results = map(self._evaluate, zip(*split, strict=True))
        return [np.concatenate(pieces) for pieces in zip(*results, strict=True)]

    def _evaluate(self, arrays: Sequence[Array]) -> Sequence[Array]:
        results = self.operator.evaluate(*arrays)
        return results if isinstance(results, tuple | list) else [results]
