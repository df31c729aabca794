"""Data that comes as named arrays, laid out like the inputs of the ONNX export: an .npz file or a mapping.

A model gets such arrays as they are if it can take them. Otherwise they become streams like those of any other file.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from convertor.core.errors import ConvertorError
from convertor.data.batch import MOST_NUMBERS, MOST_SAMPLES, Feed
from convertor.data.batcher import numbers_per_step
from convertor.data.binding import Binding, Interface
from convertor.data.feeder import has_named_time_axis, takes_integers
from convertor.data.given_inputs import checked_inputs
from convertor.data.images import takes_images
from convertor.data.samples import Samples
from convertor.data.spec import ArraySpec, mixes_samples
from convertor.dialects.cntk.evaluation.packing import Packed
from convertor.dialects.cntk.shapes import size_of
from convertor.dialects.ports import lengths_name
from convertor.ir import Array, Dim, Shape

_BATCH_NAME = re.compile(r"(?i).*batch.*|n|b")


def shape_of(array: Any) -> tuple[int, ...]:
    """The shape of an array that may not have been read yet. A list of unequal rows has none."""
    try:
        return tuple(array.shape if hasattr(array, "shape") else np.shape(array))
    except ValueError:
        return ()


def fits(spec: ArraySpec, shape: Shape) -> bool:
    """Whether an array of this shape has the input's samples, as they are or flattened."""
    if spec.shape is None:
        return True
    lead = 1 + has_named_time_axis(spec)
    want, have = spec.shape[lead:], shape[lead:]
    if len(shape) == len(spec.shape):
        return all(not isinstance(size, int) or size == own for size, own in zip(want, have, strict=True))
    return len(want) > 1 and have == (size_of(want),)


class Arrays:
    """Slices named arrays along the batch axis, and turns each slice into the inputs of the models."""

    def __init__(self, models: Sequence[Interface], bindings: Sequence[Binding], *, images: bool) -> None:
        """With `images`, uint8 RGB arrays are preprocessed for the inputs that do not take them as they are."""
        self._models, self._bindings = models, bindings
        self._bound = [(spec, stream) for binding in bindings for spec, stream in binding.items()]
        self._images = images or any(takes_images(spec) for spec, _ in self._bound)

    def parts(self, arrays: Mapping[str, Any], labels: str | None) -> Iterator[tuple[dict[str, Any], int, int]]:
        """Slices of the arrays in use, each with the number of samples so far and the total number."""
        names = [stream for _, stream in self._bound] + [labels]
        used = {key: arrays[key] for name in names if name for key in (name, lengths_name(name)) if key in arrays}
        shapes = [shape_of(array) for array in used.values()]
        count = max((shape[0] for shape in shapes if shape), default=1)
        step = self._slice_size(shapes, count) if all(shape[:1] == (count,) for shape in shapes) else count
        if step >= count:
            yield {name: _loaded(array) for name, array in used.items()}, count, count
            return
        for start in range(0, count, step):
            yield {name: array[start : start + step] for name, array in used.items()}, min(start + step, count), count

    def _slice_size(self, shapes: list[tuple[int, ...]], count: int) -> int:
        """A foreign model's first axis may be time, so only an axis that is known to be the batch is cut."""
        specs = [*(spec for spec, _ in self._bound), *(spec for model in self._models for spec in model.outputs)]
        firsts = {(spec.shape or (None,))[0] for spec in specs}
        fixed = [size for size in firsts if isinstance(size, int)]
        if len(fixed) > 1 or not all(size in fixed or _BATCH_NAME.fullmatch(str(size)) for size in firsts):
            return count
        steps = max((shape[1] for shape in shapes if len(shape) > 1), default=1)
        timed = any(has_named_time_axis(spec) for spec, _ in self._bound)
        cost = sum(math.prod(shape[1:]) for shape in shapes)
        cost += max(map(numbers_per_step, self._models)) * (steps if timed else 1)
        step = fixed[0] if fixed and fixed[0] > 0 else min(max(MOST_NUMBERS // max(cost, 1), 1), MOST_SAMPLES)
        return count if step < count and any(mixes_samples(spec.value) for spec, _ in self._bound) else step

    def feeds(self, part: Mapping[str, Any], *, is_whole: bool) -> list[Feed]:
        """The arrays as they are, with floats rounded to the inputs' types. Raises if a model cannot take them."""
        shares = []
        for model, binding in zip(self._models, self._bindings, strict=True):
            named = {spec.name: _rounded(spec, part[stream]) for spec, stream in binding.items()}
            time_axes: dict[Dim, Array] = {}
            is_ragged = any(spec.lengths_of for spec in model.inputs)
            for spec, stream in binding.items():
                shape, lengths = shape_of(part[stream]), self._lengths(part, stream)
                if self._images and are_images(part[stream]) and not takes_images(spec):
                    raise ConvertorError(f"input {spec} cannot take the images in {stream!r}")
                if len(shape) == len(spec.dims) > 1 and (lengths is not None or has_named_time_axis(spec)):
                    lengths = np.full(shape[0], shape[1]) if lengths is None else lengths
                    time_axes.setdefault(spec.dims[1], lengths)
                    named |= {each.name: lengths for each in model.inputs if each.lengths_of == spec.name}
                    # Without lengths no sequence may be padded, and a slice must not be padded beyond its longest.
                    is_full = lengths == shape[1]
                    if not ((is_whole or is_full.any()) if is_ragged else is_full.all()):
                        raise ConvertorError(f"the lengths of {stream!r} must be from 1 to {shape[1]}, its width")
            shares.append(Feed(checked_inputs(model.inputs, (), named), time_axes, model.outputs, {}))
        return shares

    def _lengths(self, part: Mapping[str, Any], stream: str) -> Array | None:
        """The lengths of a stream, which may be given with another stream on the same time axis."""
        axes = {spec.dims[1] for spec, name in self._bound if name == stream and has_named_time_axis(spec)}
        peers = [name for spec, name in self._bound if has_named_time_axis(spec) and spec.dims[1] in axes]
        for peer in (stream, *peers):
            owners = {spec.name for spec, name in self._bound if name == peer}
            if given := [name for spec, name in self._bound if spec.lengths_of in owners]:
                return np.asarray(part[given[0]])
            if lengths_name(peer) in part and all(name != lengths_name(peer) for _, name in self._bound):
                return np.asarray(part[lengths_name(peer)])
        return None

    def samples(self, part: Mapping[str, Any]) -> dict[str, Samples] | None:
        """The arrays as streams, or None if one of them is not in any form that its input could take."""
        found = {}
        for stream in dict.fromkeys(stream for spec, stream in self._bound if not spec.lengths_of):
            specs = [spec for spec, name in self._bound if name == stream]
            if not shape_of(part[stream]) or (samples := self._samples(part, stream, specs)) is None:
                return None
            found[stream] = samples
        return found

    def _samples(self, part: Mapping[str, Any], stream: str, specs: list[ArraySpec]) -> Samples | None:
        array, lengths = np.asarray(part[stream]), self._lengths(part, stream)
        if self._images and are_images(array):
            return Samples(list(array), kind="images")
        if array.dtype.kind not in "biuf" or not array.size:
            return None
        fitting = [spec for spec in specs if fits(spec, array.shape)]
        ranks = {len(spec.dims) for spec in specs}
        sparse = any(spec.is_sparse for spec in specs)
        are_ids = array.dtype.kind in "iu" and array.ndim + 1 in ranks and (sparse or any(map(takes_integers, fitting)))
        are_one_hot = array.dtype.kind in "bf" and array.ndim - 1 in ranks and any(map(takes_integers, specs))
        if not (fitting or are_ids or are_one_hot):
            return None
        if array.ndim > 1 and (lengths is not None or any(map(has_named_time_axis, specs))):
            lengths = np.full(len(array), array.shape[1]) if lengths is None else lengths
            if lengths.shape != array.shape[:1] or not np.isin(lengths, range(1, array.shape[1] + 1)).all():
                return None
            array = Packed.from_padded(array, lengths).rows
        if are_ids and array.ndim == 1:
            ones = np.ones(len(array), np.int64)
            return Samples(ones, lengths=lengths, counts=ones, indices=array)
        return Samples(array, lengths=lengths)


def _loaded(array: Any) -> Any:
    return np.asarray(array) if hasattr(array, "__array__") else array


def are_images(array: Any) -> bool:
    return getattr(array, "dtype", None) == np.uint8 and shape_of(array)[3:] == (3,)


def _rounded(spec: ArraySpec, array: Any) -> Any:
    """Floats in the input's type. Values that would overflow are left for `checked_inputs` to refuse."""
    if not (spec.dtype and spec.dtype.is_float and shape_of(array)) or np.asarray(array).dtype.kind != "f":
        return array
    with np.errstate(over="ignore"):
        rounded = np.asarray(array).astype(spec.dtype.numpy, copy=False)
    return rounded if rounded is array or (np.isfinite(rounded) == np.isfinite(array)).all() else array
