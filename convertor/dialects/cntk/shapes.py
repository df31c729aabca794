"""Arithmetic on sample shapes and dynamic axes, shared by the type rules."""

from __future__ import annotations

from collections.abc import Iterable

from convertor.core.errors import ConvertorError
from convertor.ir import Array, Dim, Shape, TensorType
from convertor.ir.types import dense_type

BATCH = "batch"
"""The symbolic size of the batch axis."""
MOST_AXES = 32
MOST_ELEMENTS = 2**40


def text(shape: Shape) -> str:
    return f"[{', '.join('?' if size is None else str(size) for size in shape)}]"


def size_of(shape: Iterable[Dim]) -> Dim:
    """The number of elements. It is a symbol for a shape such as `[1, time]`, and None if it is not known."""
    sizes = [size for size in shape if size != 1]
    if len(sizes) == 1:
        return sizes[0]
    count = 1
    for size in sizes:
        if not isinstance(size, int):
            return None
        count *= size
    return count


def check_extent(shape: Shape, what: str) -> None:
    """Refuse a shape that only a damaged file has: one beyond NumPy's ranks or ONNX's integers."""
    if len(shape) > MOST_AXES:
        raise ConvertorError(f"{what} has {len(shape)} axes; the limit is {MOST_AXES}")
    count = 1
    for size in shape:
        if isinstance(size, int):
            if size < 1:
                raise ConvertorError(f"{what} has the shape {text(shape)}, which holds no elements")
            count *= size
    if count > MOST_ELEMENTS:
        raise ConvertorError(f"{what} has the shape {text(shape)}; the limit is {MOST_ELEMENTS} elements")


def may_equal(a: Dim, b: Dim) -> bool:
    return a == b or not (isinstance(a, int) and isinstance(b, int))


def padded(shape: Shape, rank: int) -> Shape:
    """The shape with leading 1s up to `rank`."""
    return (1,) * (rank - len(shape)) + shape


def trimmed(shape: Shape) -> Shape:
    """The shape without its leading 1s."""
    for index, size in enumerate(shape):
        if size != 1:
            return shape[index:]
    return ()


def axis_index(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ConvertorError(f"axis {axis} is out of range for a sample of rank {rank}")
    return axis % rank


def broadcast_shapes(*shapes: Shape) -> Shape:
    if len(set(shapes)) == 1:
        return shapes[0]
    rank = max(map(len, shapes))
    result: list[Dim] = []
    for sizes in zip(*(padded(shape, rank) for shape in shapes), strict=True):
        others = [size for size in sizes if size != 1]
        fixed = {size for size in others if isinstance(size, int)}
        if len(fixed) > 1:
            raise ConvertorError(f"the shapes {' and '.join(map(text, shapes))} do not broadcast")
        result.append(fixed.pop() if fixed else next((size for size in others if size), None) if others else 1)
    return tuple(result)


def result_type(shape: Shape, first: TensorType, *others: TensorType) -> TensorType:
    """A dense type with the element type of `first`, and every dynamic axis that any operand has.

    If the operands have different sequence axes, the first is used. CNTK too only requires equal lengths at run time.
    """
    batch, sequence = first.batch, first.sequence
    for other in others:
        batch, sequence = batch or other.batch, sequence or other.sequence
    return dense_type(first.dtype, shape, batch, sequence)


def broadcast_type(*operands: TensorType) -> TensorType:
    return result_type(broadcast_shapes(*(operand.dims for operand in operands)), *operands)


def with_rank(rows: Array, rank: int) -> Array:
    """An array `(rows, *sample)`, with axes of size 1 put before the sample until that has `rank`."""
    return rows.reshape(len(rows), *(1,) * (rank + 1 - rows.ndim), *rows.shape[1:])


def aligned(*arrays: Array) -> list[Array]:
    """Arrays `(rows, *sample)` brought to one rank, so that NumPy broadcasts samples against samples."""
    rank = max([array.ndim for array in arrays])
    return [each if each.ndim == rank else each[(slice(None),) + (None,) * (rank - each.ndim)] for each in arrays]


def flat(rows: Array) -> Array:
    return rows.reshape(len(rows), -1)
