"""Builds ONNX nodes as one writes a formula: `b.Mul(b.Sub(x, mean), 0.5)`."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np

from convertor.dialects.onnx.types import code_of
from convertor.ir import DType, Graph, GraphBuilder, Node, Rule, Tensor, Value
from convertor.ir.types import dense_type

OPSET = 18
"""The opset that all rules write their nodes in."""
SLICE_END = 2**31 - 1
"""The end of a Slice that takes the rest of an axis. Runtimes with 32-bit indices read it too."""

_BOOL_RESULT = {
    "And",
    "Equal",
    "Greater",
    "GreaterOrEqual",
    "IsInf",
    "IsNaN",
    "Less",
    "LessOrEqual",
    "Not",
    "Or",
    "Xor",
}
_INT64_RESULT = {"ArgMax", "ArgMin", "NonZero", "Shape", "Size"}
_INT64_SECOND_RESULT = {"MaxPool", "TopK"}
# Inputs that are int64 whatever the data's element type is.
_INDEX_INPUTS = {"CumSum": 1, "Gather": 1, "GatherElements": 1, "Trilu": 1}


class Builder(GraphBuilder):
    """Adds nodes to `graph`. Any ONNX operator is a method that takes inputs, then attributes, and gives the output.

    An input may be None (left out), a number (a constant of the other inputs' element type), a list of integers (an
    int64 constant) or a NumPy array. Each value knows its element type; shapes are the caller's to know.
    """

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self.scope = ""
        """What new nodes are named after."""
        self._reserved: set[str] = set()
        self._constants: dict[tuple[Graph, DType, tuple[int, ...], bytes], Value] = {}

    def __getattr__(self, op: str) -> Callable[..., Value]:
        if not op[0].isupper():
            raise AttributeError(op)
        return partial(self._first_output, op)

    def _first_output(self, op: str, /, *inputs: Any, **attributes: Any) -> Value:
        return self.node(op, *inputs, **attributes)[0]

    def node(self, op: str, /, *inputs: Any, outputs: int | Sequence[DType] = 1, **attributes: Any) -> list[Value]:
        """Add a node with a number of `outputs`, or with outputs of the given element types."""
        values = self._inputs(op, [self._unwrap(item) for item in inputs])
        attributes = {
            key: tuple(item) if isinstance(item, list) else item for key, item in attributes.items() if item is not None
        }
        dtypes = _result_dtypes(op, values, attributes, outputs) if isinstance(outputs, int) else outputs
        for key in ("to", "dtype"):
            if isinstance(attributes.get(key), DType):
                attributes[key] = code_of(attributes[key])
        name = self.name_for(op)
        results = [Value(name, dense_type(dtype, None)) for dtype in dtypes]
        self.graph.add(Node(op, values, results, attributes, name=name))
        return results

    def reserve_names(self, names: Iterable[str]) -> None:
        """Keep these names off new nodes. --verify takes two values with the same name for the same value."""
        # The writer numbers equal names, so "a/Add" could become "a/Add_2".
        self._reserved = {re.sub(r"_\d+$", "", name) for name in names if "/" in name}

    def name_for(self, op: str) -> str:
        name = f"{self.scope}/{op}" if self.scope else op
        while name in self._reserved:
            name += f"/{op}"
        return name

    def constant(self, data: Any, dtype: DType | None = None) -> Value:
        """A constant from a number, list or array. Equal small ones are shared."""
        array = np.asarray(data, dtype and dtype.numpy)
        tensor = Tensor(array)
        if array.size > 8:
            return self.graph.add_parameter(f"{self.scope}/constant", tensor)
        key = (self.graph, tensor.dtype, array.shape, array.tobytes())
        if key not in self._constants:
            elements = ",".join(map(str, array.flat))
            name = f"{tensor.dtype}({elements})" if array.ndim == 0 else f"{tensor.dtype}[{elements}]"
            self._constants[key] = self.graph.add_parameter(name, tensor)
        return self._constants[key]

    def cast(self, x: Any, dtype: DType) -> Value:
        """`x` in the element type, with a node only where one is needed."""
        value: Value = self._unwrap(x)
        if dtype_of(value) is dtype:
            return value
        if value.dense:
            return self.graph.add_parameter(value.name, value.dense.astype(dtype))
        source = value.producer.operands[0] if value.producer and value.producer.op == "Cast" else value
        return (
            self.cast(source, dtype)
            if source is not value and dtype_of(source) is DType.BOOL
            else self.Cast(value, to=dtype)
        )

    def transpose(self, x: Any, order: Sequence[int]) -> Value:
        """`x` with its axes permuted; two in a row become one."""
        value: Value = self._unwrap(x)
        if value.producer and value.producer.op == "Transpose" and "perm" in value.producer.attributes:
            order = [value.producer.attributes["perm"][axis] for axis in order]
            value = value.producer.operands[0]
        return value if list(order) == sorted(order) else self.Transpose(value, perm=list(order))

    def sizes(self, *parts: Value | Sequence[int]) -> Value:
        """An int64 vector, such as a shape, joined from fixed and computed parts."""
        runs: list[Any] = []
        for part in parts:
            if not isinstance(part, Value) and runs and isinstance(runs[-1], list):
                runs[-1] += part
            elif isinstance(part, Value) or part:
                runs.append(part if isinstance(part, Value) else list(part))
        values = [run if isinstance(run, Value) else self.constant(run, DType.INT64) for run in runs or [[]]]
        return values[0] if len(values) == 1 else self.Concat(*values, axis=0)

    def apply_rule(self, rule: Rule, node: Node) -> Any:
        self.scope = node.label
        return super().apply_rule(rule, node)

    def _unwrap(self, item: Any) -> Any:
        return item

    def _inputs(self, op: str, items: list[Any]) -> list[Value | None]:
        peers = [item for item in items[op == "Where" :] if isinstance(item, Value)]
        values: list[Value | None] = []
        for position, item in enumerate(items):
            if item is None or isinstance(item, Value):
                values.append(item)
            elif isinstance(item, list | tuple) or position == _INDEX_INPUTS.get(op):
                values.append(self.constant(item, DType.INT64))
            elif isinstance(item, np.ndarray):
                values.append(self.constant(item))
            else:
                values.append(self.constant(item, dtype_of(peers[0]) if peers else None))
        return values


def dtype_of(value: Value) -> DType:
    dtype = value.tensor_type.dtype
    if dtype is None:
        raise ValueError(f"{value.label!r} has no element type")
    return dtype


def _result_dtypes(op: str, inputs: list[Value | None], attributes: dict[str, Any], count: int) -> list[DType]:
    stated = attributes.get("to", attributes.get("dtype"))
    if isinstance(stated, DType):
        return [stated]
    if op == "ConstantOfShape":
        return [attributes["value"].dtype]
    if op in _BOOL_RESULT or op in _INT64_RESULT:
        return [DType.BOOL if op in _BOOL_RESULT else DType.INT64]
    data = dtype_of([value for value in inputs if value][{"Where": 1, "OneHot": 2}.get(op, 0)])
    return [data, DType.INT64][:count] if op in _INT64_SECOND_RESULT else [data] * count
