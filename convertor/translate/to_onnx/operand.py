"""A CNTK value during lowering."""

from __future__ import annotations

from dataclasses import dataclass

from convertor.ir import Array, DType, Shape, Tensor, TensorType, Value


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
        return self.value.tensor.numpy().reshape(self.shape) if isinstance(self.value.tensor, Tensor) else None

    @property
    def scalar(self) -> float | None:
        """The number, if this is a constant with one element."""
        tensor = self.value.tensor
        return float(tensor.numpy().item()) if isinstance(tensor, Tensor) and tensor.size == 1 else None
