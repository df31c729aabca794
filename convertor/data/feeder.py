"""Turns the rows of a stream into the array that one input takes."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NoReturn

import numpy as np

from convertor.core.errors import ConvertorError
from convertor.data.binding import Fit
from convertor.data.images import ImagePreprocessing, takes_images
from convertor.data.samples import Stream
from convertor.data.spec import ArraySpec, has_dynamic_axes, is_recurrent, vocabulary
from convertor.dialects.cntk.shapes import size_of, text
from convertor.ir import DEFAULT_SEQUENCE_AXIS, Array, DType, Shape


def has_named_time_axis(spec: ArraySpec) -> bool:
    shape = spec.dims
    is_named = len(shape) > 1 and str(shape[1]).endswith(DEFAULT_SEQUENCE_AXIS)
    return spec.timed or (is_named and not has_dynamic_axes(spec.value))


def takes_integers(spec: ArraySpec) -> bool:
    return spec.dtype in (DType.INT32, DType.INT64)


def _has_time_axis(spec: ArraySpec, stream: Stream) -> bool:
    """An ONNX file does not say which axis is time, so the size of the stream's rows may have to decide."""
    shape = spec.dims
    if has_named_time_axis(spec):
        return True
    if len(shape) < 2 or has_dynamic_axes(spec.value) or stream.kind == "images":
        return False
    if stream.samples.lengths is None and stream.counts is None and stream.values.ndim == len(shape):
        return False
    if shape[1] == 1 or (isinstance(shape[1], int) and stream.kind == "frames"):
        return is_recurrent(spec.value) and (len(shape) > 2 or takes_integers(spec))
    if len(shape) == 2:
        one_number = stream.width == 1 and not stream.is_sparse
        if isinstance(shape[1], int) and not takes_integers(spec):
            return one_number and is_recurrent(spec.value)
        return one_number or (takes_integers(spec) and stream.is_sparse)
    return stream.is_sparse or stream.kind == "frames" or stream.width == size_of(shape[2:])


class Feeder:
    """Feeds one input from one chunk's stream. `sample` is the input's shape without batch and time."""

    def __init__(self, spec: ArraySpec, stream: Stream, preprocessing: ImagePreprocessing) -> None:
        self.spec, self.stream = spec, stream
        self._preprocessing = preprocessing
        if stream.kind == "images":
            self._preprocessing = preprocessing.with_options(stream.samples.options).for_input(spec.value)
        self.timed = _has_time_axis(spec, stream)
        self.sample = self._with_free_sizes_filled((None, None) if spec.shape is None else spec.shape[self.timed :])
        size = size_of(self.sample)
        self.size = size if isinstance(size, int) else 0
        is_one_hot = stream.is_sparse or (stream.kind == "numbers" and stream.width > self.size == 1)
        self.takes_ids = takes_integers(spec) and is_one_hot
        self.words = vocabulary(spec.value) if takes_integers(spec) else None

    def _with_free_sizes_filled(self, shape: Shape) -> Shape:
        stream, sample = self.stream, shape[1:]
        free = [axis for axis, size in enumerate(sample) if not isinstance(size, int)]
        if not free or stream.is_sparse or stream.kind == "images":
            return sample
        if stream.counts is None and (self.spec.shape is None or stream.values.ndim == len(shape)):
            own = stream.values.shape[1:]
            return tuple(size if axis in free or axis >= len(sample) else sample[axis] for axis, size in enumerate(own))
        rest = math.prod(size for size in sample if isinstance(size, int)) or 1
        return (*sample[: free[0]], stream.width // rest, *sample[free[0] + 1 :])

    @property
    def fit(self) -> Fit:
        stream = self.stream
        if stream.kind == "images":
            return Fit.EXACT if takes_images(self.spec) or self._preprocessing.layout_in(self.sample) else Fit.NO
        size = self.size * (self.words or math.inf) if self.takes_ids else self.size
        if stream.is_sparse and stream.samples.size and size < math.inf:
            return Fit.EXACT if stream.width == size else Fit.NO
        if stream.is_sparse:
            return Fit.POSSIBLE if stream.is_mostly_below(size) else Fit.NO
        if stream.width * (1 + sum(self._context)) == size:
            return Fit.EXACT
        return Fit.POSSIBLE if self.takes_ids and stream.width < size else Fit.NO

    @property
    def _context(self) -> tuple[int, int]:
        """The numbers of frames that the input takes before and after a frame."""
        frames, rest = divmod(self.size, self.stream.width or 1)
        side = frames // 2 if self.stream.kind == "frames" and frames % 2 and not rest else 0
        return self.stream.samples.context or (side, side)

    def check(self) -> None:
        """Refuse rows that the input cannot take, before any of them is used."""
        spec, stream, consumer = self.spec, self.stream, f"input {self.spec.name!r}"
        if stream.kind == "images":
            if not takes_images(spec):
                self._preprocessing.mean_for(self._preprocessing.layout_of(spec.name, self.sample))
            return
        if takes_images(spec) and stream.values.ndim != 4:
            raise ConvertorError(f"input {spec} takes images, but stream {stream.name!r} holds rows of numbers")
        if spec.dtype in (None, DType.STRING) or spec.shape == () or not self.size:
            raise ConvertorError(f"input {spec} cannot take the rows of stream {stream}", "give it an array in an .npz")
        if self.takes_ids:
            check_size(stream, self.words * self.size if self.words else stream.width, consumer)
            self._ids = self._find_ids()
            return
        if stream.samples.context and not self.fit:
            frames = 1 + sum(self._context)
            self._refuse(0, f"has a context of {frames} frames of size {stream.width}, but {self.size} is the size")
        if stream.kind == "frames" and not self.fit:
            self._refuse(0, f"has frames of size {stream.width}, and no odd number of them makes {self.size}, the size")
        check_size(stream, stream.width if any(self._context) else self.size, consumer)
        self._check_range()

    def _refuse(self, row: int, problem: str) -> NoReturn:
        raise ConvertorError(f"{self.stream.at_row(row)} {problem} of input {self.spec.name!r}")

    def _check_range(self) -> None:
        assert self.spec.dtype is not None
        values, dtype = self.stream.values.ravel(), self.spec.dtype
        if values.dtype == dtype.numpy and not self.words:
            return
        with np.errstate(all="ignore"):
            cast = values.astype(dtype.numpy)
        lost = np.isfinite(values) & ~np.isfinite(cast) if dtype.is_float else cast != values
        if self.words:
            lost |= (values >= self.words) | (values < -self.words)
        if lost.any():
            takes = f"ids below {self.words}" if self.words else dtype
            place, value = self.stream.at_value(lost.argmax()), values[lost.argmax()]
            raise ConvertorError(f"{place} holds {value:g}, but input {self.spec.name!r} takes {takes}")

    def _find_ids(self) -> Array:
        """An input that takes several ids has as many one-hot parts in a row, end to end."""
        stream, count = self.stream, int(self.stream.lengths.sum())
        if stream.is_sparse:
            rows, indices, values = stream.entries(np.arange(count))
            rows, indices, values = rows[values != 0], indices[values != 0], values[values != 0]
        else:
            matrix = stream.values.reshape(count, -1)
            rows, indices = matrix.nonzero()
            values = matrix[rows, indices]
        parts, ids = np.divmod(indices, self.words or stream.width)
        places = rows * self.size + parts
        bad = np.bincount(places, minlength=count * self.size) != 1
        bad[places[values != 1]] = True
        if bad.any():
            self._refuse(int(bad.argmax()) // self.size, "is not one-hot, so it cannot become the ids")
        return ids[places.argsort()].reshape(count, self.size)

    def rows(self, rows: Array) -> Array:
        """These rows of the stream, as `[len(rows), *sample]`. `check` must have passed."""
        spec, stream = self.spec, self.stream
        assert spec.dtype is not None
        if stream.kind == "images":
            return self._images([stream.values[row] for row in rows]).astype(spec.dtype.numpy, copy=False)
        if self.takes_ids:
            result = self._ids[rows]
        elif any(self._context):
            before, after = self._context
            owners = np.searchsorted(stream.starts, rows, side="right")[:, None] - 1
            first, last = stream.starts[owners], stream.starts[owners] + stream.lengths[owners] - 1
            result = dense_rows(stream, np.clip(rows[:, None] + np.arange(-before, after + 1), first, last))
        else:
            result = dense_rows(stream, rows, self.size, spec.dtype)
        return result.astype(spec.dtype.numpy, copy=False).reshape(len(rows), *(int(n or 0) for n in self.sample))

    def _images(self, images: list[Array]) -> Array:
        if not takes_images(self.spec):
            return self._preprocessing.apply(images, replace(self.spec, shape=(None, *self.sample), timed=False))
        sizes = zip(self.sample, images[0].shape, strict=True)
        if any(isinstance(want, int) and want != have for want, have in sizes):
            raise ConvertorError(f"input {self.spec} cannot take an image of {text(images[0].shape)}")
        return np.stack(images)


def check_size(stream: Stream, size: int, consumer: str) -> None:
    if size not in stream.checked_sizes:  # Each batch asks, and a shuffled window has many.
        _check_size(stream, size, consumer)
        stream.checked_sizes.add(size)


def _check_size(stream: Stream, size: int, consumer: str) -> None:
    if stream.is_sparse:
        if stream.samples.size not in (None, size):
            raise ConvertorError(f"stream {stream} does not fit {consumer}, which has the size {size}")
        if (outside := (stream.indices >= size) | (stream.indices < 0)).any():
            place, index = stream.at_value(outside.argmax()), stream.indices[outside.argmax()]
            raise ConvertorError(
                f"{place} has the index {index}, but {consumer} has the size {size}; indices start at 0"
            )
        return
    counts = np.array([stream.width]) if stream.counts is None else stream.counts
    if (counts != size).any():
        row = int((counts != size).argmax())
        raise ConvertorError(f"{stream.at_row(row)} has {counts[row]} values, but {consumer} has the size {size}")


def dense_rows(stream: Stream, rows: Array, size: int = 0, dtype: DType = DType.FLOAT64) -> Array:
    """`[len(rows), size]`. `size` and `dtype` are for sparse rows, in which values with the same index add up."""
    if not stream.is_sparse:
        return stream.values.reshape(-1, stream.width)[rows]
    result = np.zeros((len(rows), size), dtype.numpy)
    places, indices, values = stream.entries(rows)
    np.add.at(result, (places, indices), values.astype(dtype.numpy))
    return result
