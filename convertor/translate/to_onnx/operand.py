"""A CNTK value as the lowering holds it."""

from __future__ import annotations

from dataclasses import dataclass

from convertor.ir import Array, DType, Shape, Tensor, TensorType, Value


@dataclass(frozen=True, slots=True)
class Operand:
    """A value of CNTK `type`, held by the ONNX `value` of shape `[*dynamic axes, *stored]`.

    `lead` counts those dynamic axes: none, the batch, or batch and time. `stored` has the sample's elements in their
    order, but maybe in another shape. That way a reshape costs a node only once some operator needs it.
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
        """The elements, if they are known now."""
        return self.value.tensor.numpy().reshape(self.shape) if isinstance(self.value.tensor, Tensor) else None

    @property
    def scalar(self) -> float | None:
        """The number, if this is a constant with one element."""
        tensor = self.value.tensor
        return float(tensor.numpy().item()) if isinstance(tensor, Tensor) and tensor.size == 1 else None
