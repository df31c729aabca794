"""CNTK 2.7's layout for ONNX: batch and time are axes of the sample, as in `[time, 1, *sample]`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from convertor.compat.axes import FreeDimension
from convertor.compat.errors import UnsupportedError
from convertor.compat.functions import Function, alias, combine
from convertor.compat.ops.sequence import to_sequence, to_sequence_like, unpack
from convertor.compat.ops.shapes import reshape, swapaxes, to_batch, unpack_batch
from convertor.compat.variables import Variable, input_variable
from convertor.ir import Shape


def shape_in_onnx(variable: Variable) -> Shape:
    return ((), (1,), (None, 1))[len(variable.dynamic_axes)] + variable.shape


def without_dynamic_axes(function: Function, inputs: Sequence[Shape], outputs: Sequence[Shape]) -> Function:
    """The same function, with arguments and outputs of these shapes."""
    replacements: dict[Variable, Any] = {}
    sequences: dict[Any, Function] = {}
    for old, shape in zip(function.arguments, inputs, strict=True):
        new: Any = input_variable(_sizes(shape), old.dtype, dynamic_axes=[], name=old.name)
        if len(shape) < len(old.dynamic_axes) + len(old.shape):
            new = reshape(new, 1, 0, 0)  # The translation has added the batch axis.
        elif _is_time_first(old, shape):
            new = swapaxes(new)
        new = to_batch(new) if old.dynamic_axes else new
        for axis in old.dynamic_axes[1:]:
            new = to_sequence_like(new, sequences[axis]) if axis in sequences else to_sequence(new)
            sequences.setdefault(axis, new)
        replacements[old] = new
    results = []
    bound = function.clone("share", replacements).outputs
    for old, output, shape in zip(function.outputs, bound, outputs, strict=True):
        new = unpack(output, 0, no_mask_output=True) if old.dynamic_axes[1:] else output
        new = unpack_batch(new) if old.dynamic_axes else new
        new = swapaxes(new) if _is_time_first(old, shape) else new
        sizes = _sizes(shape)
        if sizes.count(FreeDimension) <= 1 and new.shape != sizes:
            new = reshape(new, sizes)
        if len(new.shape) != len(sizes):
            raise _unclear(old)
        results.append(alias(new, old.name))
    return results[0] if len(results) == 1 else combine(results)


def _sizes(shape: Shape) -> tuple[int, ...]:
    return tuple(size if isinstance(size, int) else FreeDimension for size in shape)


def _is_time_first(variable: Variable, shape: Shape) -> bool:
    lead = len(shape) - len(variable.shape)
    if _sizes(shape)[max(lead, 0) :] != variable.shape:
        raise _unclear(variable)
    if lead < 2:
        return False
    is_batch = [isinstance(size, int) or "batch" in str(size).lower() or size in ("N", "B") for size in shape[:2]]
    if is_batch[0] == is_batch[1]:
        raise _unclear(variable)
    return is_batch[1]


def _unclear(variable: Variable) -> UnsupportedError:
    return UnsupportedError(f"an ONNX model in which it is unclear which axes of {variable.name!r} are batch and time")
