"""What the rule of a layer works with: blobs that know their shapes, and an ONNX builder that knows the weights."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np

from convertor import require
from convertor.ir import Array, DType, Graph, Value
from convertor.onnx import Builder
from convertor_caffe.net import Layer
from convertor_caffe.sizes import Free, InputSizes, Size, shape_text
from convertor_caffe.weights import Weights

MANY = 1 << 16


class Blob(NamedTuple):
    value: Value
    shape: tuple[Size, ...]

    @property
    def rank(self) -> int:
        return len(self.shape)

    def axis(self, index: int) -> int:
        require(-self.rank <= index < self.rank, f"its input {shape_text(self.shape)} has no axis {index}")
        return index % self.rank

    def image_size(self) -> tuple[Size, ...]:
        require(self.rank == 4, f"it takes images with four axes, and gets {shape_text(self.shape)}")
        return self.shape[2:]

    def with_size(self, axis: int, size: Size) -> tuple[Size, ...]:
        return (*self.shape[:axis], size, *self.shape[axis + 1 :])


@dataclass(frozen=True)
class LayerRule:
    """`build(b, settings, *bottoms)` returns the tops. One that is a bare value has the shape of the first bottom."""

    build: Callable[..., Any]
    settings: str
    bottoms: range


RULES: dict[str, LayerRule] = {}
_Function = TypeVar("_Function", bound=Callable[..., Any])


def layer_rule(types: str, settings: str = "", bottoms: int | tuple[int, int] = 1) -> Callable[[_Function], _Function]:
    """`settings` names the layer's `*_param`, and `bottoms` is their number, or the fewest and the most."""
    fewest, most = (bottoms, bottoms) if isinstance(bottoms, int) else bottoms

    def register(build: _Function) -> _Function:
        RULES.update(dict.fromkeys(types.split(), LayerRule(build, f"{settings}_param", range(fewest, most + 1))))
        return build

    return register


def stated(settings: Any, field: str) -> list[Any]:
    """The filler in that field, if the file has one."""
    return [getattr(settings, field)] if settings.HasField(field) else []


class NetBuilder(Builder):
    """`layer` is the one being built. `notes` and `warnings` reach the user if this graph is the one that is kept."""

    layer: Layer

    def __init__(self, weights: Weights, input_sizes: InputSizes, *, is_snapshot: bool) -> None:
        super().__init__(Graph())
        self.stored, self.input_sizes, self.is_snapshot = weights, input_sizes, is_snapshot
        self.layer_types: set[str] = set()
        self.earlier: list[Blob] = []
        self.single_use: set[Value] = set()
        """The values that only one layer reads."""
        self.unscaled_norms: set[Value] = set()
        self.grids: dict[Value, tuple[Array, Array]] = {}
        """Where the cells of a value lie on the input, as far as a Crop has asked."""
        self.notes: list[str] = []
        self.warnings: list[str] = []
        self._shared: dict[bytes, Value] = {}

    def node(self, op: str, /, *inputs: Any, outputs: int | Sequence[DType] = 1, **attributes: Any) -> list[Value]:
        values = (each.value if isinstance(each, Blob) else each for each in inputs)
        return super().node(op, *values, outputs=outputs, **attributes)

    def constant(self, data: Any, dtype: DType | None = None) -> Value:
        value = super().constant(data, dtype)
        if value.dtype is DType.FLOAT32 and value.shape:
            value.metadata["convertor.trained"] = "false"
        return value

    def weights(self, shapes: dict[str, tuple[int, ...]], fillers: Sequence[Any] = ()) -> list[Value]:
        """The layer's blobs as parameters, named after the layer and the keys."""
        values = []
        tensors = self.stored.tensors(self.layer, list(shapes.values()), fillers)
        for index, (role, tensor) in enumerate(zip(shapes, tensors, strict=True)):
            key = self.stored.shared_name(self.layer, index)
            if not key or (value := self._shared.get(key)) is None:
                value = self._shared[key] = self.graph.add_parameter(f"{self.layer.name}.{role}", tensor)
                multiplier = self.stored.rate_multiplier(self.layer, index)
                value.metadata["convertor.trained"] = "true" if multiplier else "false"
                if multiplier not in (0, 1):
                    value.metadata["cntk.learning_rate"] = f"{multiplier:.7g}"
            values.append(value if value.shape == tensor.shape else self.Reshape(value, list(tensor.shape)))
        return values

    def fixed(self, size: Size) -> int:
        return self.input_sizes.fixed(size)

    def require_equal(self, first: Sequence[Size], second: Sequence[Size]) -> None:
        agree = len(first) == len(second) and all(map(self.input_sizes.match, first, second))
        require(agree, f"the sizes {shape_text(first)} and {shape_text(second)} of its inputs differ")

    def size_of(self, x: Blob, axis: int) -> Value | list[int]:
        """A vector of one size, as `sizes` takes it."""
        size = x.shape[axis]
        return [size] if isinstance(size, int) else self.Gather(self.Shape(x), [axis])

    def reshape(self, x: Blob, shape: Sequence[Size]) -> Blob:
        """Each free size of `shape` must be one of those of `x`, except for one at most."""
        if tuple(shape) == x.shape:
            return x
        parts: list[Value | list[int]] = []
        moved = [
            size for axis, size in enumerate(shape) if isinstance(size, Free) and x.shape[axis : axis + 1] != (size,)
        ]
        for size in shape:
            if size not in moved:
                parts.append([size if isinstance(size, int) else 0])
            else:
                parts.append(self.size_of(x, x.shape.index(size)) if len(moved) > 1 and size in x.shape else [-1])
        return Blob(self.Reshape(x, self.sizes(*parts)), tuple(shape))

    def along(self, x: Blob, factor: Value, axis: int, rank: int) -> Value:
        """`factor`, of that rank, with the axes of size 1 that make it broadcast over `x` from `axis` on."""
        missing = x.rank - axis - rank
        return self.Unsqueeze(factor, list(range(rank, rank + missing))) if missing and rank else factor

    def affine(self, x: Blob | Value, scale: float, shift: float = 0) -> Value:
        value = x.value if isinstance(x, Blob) else x
        value = value if scale == 1 else self.Mul(value, scale)
        return value if shift == 0 else self.Add(value, shift)

    def floats(self, numbers: Any) -> Value:
        return self.constant(np.asarray(numbers, np.float32))
