"""A CNTK value during lowering, and how its sample changes shape."""

from __future__ import annotations

from dataclasses import dataclass

from convertor.core.errors import ConvertorError
from convertor.dialects.cntk.shapes import text
from convertor.dialects.onnx.builder import Builder
from convertor.ir import Array, DType, Shape, TensorType, Value


@dataclass(frozen=True, slots=True)
class Operand:
    """A value of CNTK `type`, held by the ONNX `value` of shape `[*dynamic axes, *stored]`.

    `lead` counts those dynamic axes: none, the batch, or batch and time. `stored` is the sample shape that the ONNX
    value really has. It may be a reshape of `shape`, so that a Reshape node is added only when an operator needs it.
    """

    value: Value
    type: TensorType
    lead: int
    stored: Shape

    @property
    def shape(self) -> Shape:
        """The sample shape."""
        return self.type.dims

    @property
    def dtype(self) -> DType:
        return self.type.dtype or DType.FLOAT32

    @property
    def constant(self) -> Array | None:
        """The elements, if this is a constant."""
        return self.value.dense.numpy().reshape(self.shape) if self.value.dense else None

    @property
    def scalar(self) -> float | None:
        """The number, if this is a constant with one element."""
        tensor = self.value.dense
        return float(tensor.numpy().item()) if tensor and tensor.size == 1 else None


def free_count(shape: Shape) -> int:
    return sum(not isinstance(size, int) for size in shape)


def differ_in_ones(a: Shape, b: Shape) -> bool:
    return [size for size in a if size != 1] == [size for size in b if size != 1]


def reshape_sample(b: Builder, value: Value, lead: int, old: Shape, new: Shape) -> Value:
    """Turn `[*lead axes, *old]` into `[*lead axes, *new]` with the simplest operator that can.

    Of the free sizes in `new`, only the last may change.
    """
    if value.dense:
        sizes = tuple(size for size in new if isinstance(size, int))
        return b.graph.add_parameter(value.name, value.dense.reshape(sizes))
    if lead == 1 and len(new) == 1 and old:
        return b.Flatten(value)
    if differ_in_ones(old, new):
        dropped, added = _unmatched_ones(old, new)
        # OpenCV 4 gets Squeeze and Unsqueeze wrong, so they serve only where a constant cannot state the result.
        if free_count(new) > bool(dropped and added):
            value = b.Squeeze(value, [lead + axis for axis in dropped]) if dropped else value
            return b.Unsqueeze(value, [lead + axis for axis in added]) if added else value
    free = [axis for axis, size in enumerate(new) if not isinstance(size, int)]
    if len(free) > 1 and old[: free[-2] + 1] != new[: free[-2] + 1]:
        raise ConvertorError(f"it needs {text(old)} as {text(new)}, with several free sizes", "fix them with --dim")
    target = [size if isinstance(size, int) else -1 if axis == free[-1] else 0 for axis, size in enumerate(new)]
    return b.Reshape(value, [0] * lead + target)


def _unmatched_ones(old: Shape, new: Shape) -> tuple[list[int], list[int]]:
    dropped, added = [], []
    i = j = 0
    while i < len(old) or j < len(new):
        if i < len(old) and j < len(new) and old[i] == new[j]:
            i, j = i + 1, j + 1
        elif i < len(old) and old[i] == 1:
            dropped.append(i)
            i += 1
        else:
            added.append(j)
            j += 1
    return dropped, added
