"""Checks the arrays that a user gives against a model's inputs."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from convertor.core.errors import ConvertorError, listing, suggestion
from convertor.data.spec import ArraySpec
from convertor.dialects.cntk.shapes import text
from convertor.ir import Array, DType


def checked_inputs(specs: Sequence[ArraySpec], positional: Sequence[Any], named: Mapping[str, Any]) -> dict[str, Any]:
    """The arrays by input name, each of the element type and shape that its input takes."""
    known = {spec.name: spec for spec in specs}
    takes = f"the model takes {listing(map(str, specs), 12) or 'no input'}"
    if len(positional) > len(specs):
        raise ConvertorError(f"{len(positional)} inputs are given, but {takes}")
    given = dict(zip(known, positional, strict=False))
    for name, value in named.items():
        if name not in known:
            raise ConvertorError(f"there is no input {name!r}; {takes}", suggestion(str(name), known))
        if name in given:
            raise ConvertorError(f"input {name!r} is given twice, by position and by name")
        given[name] = value
    if missing := [repr(spec.name) for spec in specs if spec.name not in given and not spec.optional]:
        raise ConvertorError(f"nothing is given for {listing(missing)}; {takes}")
    feeds = {name: _as_array(known[name], value) for name, value in given.items()}
    sizes: dict[str, tuple[int, str]] = {}
    for spec in (spec for spec in specs if spec.name in feeds):
        _check_shape(spec, feeds[spec.name], sizes)
    for spec in specs:
        if spec.lengths_of and spec.name in feeds:
            lengths, (count, width) = feeds[spec.name], feeds[spec.lengths_of].shape[:2]
            if len(lengths) != count or ((lengths < 1) | (lengths > width)).any():
                raise ConvertorError(
                    f"input {spec.name!r} must hold {count} lengths from 1 to {width}, the padded length of "
                    f"{spec.lengths_of!r}, but holds [{listing(map(str, lengths))}]"
                )
    return feeds


def _as_array(spec: ArraySpec, value: Any) -> Any:
    if spec.dtype is None:
        return value
    try:
        array = np.asarray(value)
    except ValueError as error:
        hint = "pad sequences with zeros to one length, and give their lengths as NAME_lengths"
        raise ConvertorError(f"input {spec} is given rows of different sizes", hint) from error
    if spec.dtype is DType.STRING and array.dtype.kind in "OSU":
        return (array.astype(str) if array.dtype.kind == "S" else array).astype(object)
    if spec.dtype is DType.STRING or array.dtype.kind in "OSUMm" or array.dtype.names:
        raise ConvertorError(f"input {spec} is given {type(value).__name__} of {array.dtype}")
    return _cast(spec, array, spec.dtype.numpy)


def _cast(spec: ArraySpec, array: Array, dtype: np.dtype[Any]) -> Array:
    if array.dtype == dtype:
        return array
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        cast = array.astype(dtype)
        # Both comparisons are needed: the first misses rounding to a common type, and the second misses wrap-around.
        lost = ((cast != array) | (cast.astype(array.dtype) != array)) & ~((array != array) & (cast != cast))
    if lost.any():
        raise ConvertorError(
            f"input {spec.name!r} takes {dtype}, but is given {array.dtype} values that {dtype} cannot hold, "
            f"such as {array[lost].flat[0]}",
            f"if they may be rounded, convert them first: numpy.asarray(x).astype('{dtype}')",
        )
    return cast


def _check_shape(spec: ArraySpec, array: Array, sizes: dict[str, tuple[int, str]]) -> None:
    if spec.shape is None:
        return
    pairs = list(zip(spec.shape, array.shape, strict=False))
    if array.ndim != len(spec.shape) or any(isinstance(want, int) and 0 <= want != have for want, have in pairs):
        lacks_batch = array.ndim == len(spec.shape) - 1 and not isinstance(spec.shape[0], int)
        raise ConvertorError(
            f"input {spec.name!r} takes {text(spec.shape)}, but is given {text(array.shape)}",
            "for a single sample, add the batch axis: x[None]" if lacks_batch else None,
        )
    for symbol, size in pairs:
        if isinstance(symbol, str) and symbol.isidentifier():  # Exporters write "?" or "-1" for any size.
            earlier, owner = sizes.setdefault(symbol, (size, spec.name))
            if earlier != size:
                raise ConvertorError(f"the size {symbol!r} is {earlier} in {owner!r}, but {size} in {spec.name!r}")
