"""`Value`: a batch of data, and the rules by which CNTK made one from a program's arrays and lists."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from convertor.compat.axes import shape_tuple
from convertor.compat.devices import DeviceDescriptor, cpu
from convertor.compat.errors import Explained, UnsupportedError
from convertor.ir import Array, Shape, TensorType

if TYPE_CHECKING:
    from convertor.compat.variables import Variable

Batch = Array | list[Array]
"""One array, or an array `[time, *sample]` for each sequence."""


class NDArrayView(Explained):
    def __init__(self, shape: Any, data_type: Any, device: Any = None) -> None:
        self._array = np.zeros(shape_tuple(shape), data_type)
        self.is_sparse = False

    @staticmethod
    def from_data(data: Any, device: Any = None, read_only: bool = False, borrow: bool = False) -> NDArrayView:
        view = NDArrayView((), np.float32)
        view.is_sparse = is_sparse(data)
        view._array = data.toarray() if view.is_sparse else np.array(data)
        return view

    from_dense = from_csr = from_data

    @property
    def shape(self) -> tuple[int, ...]:
        return self._array.shape

    @property
    def dtype(self) -> Any:
        return self._array.dtype.type

    def asarray(self) -> Any:
        return as_sparse(self._array) if self.is_sparse else self._array.copy()

    to_ndarray = asarray

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self._array, dtype)


class Value(Explained):
    ONE_HOT_SKIP = 2**32 - 1

    _batch: Batch
    _classes: tuple[int, ...] | None = None
    """If the batch holds the indices of one-hot samples: the shape of those."""
    _dtype: Any = np.float32
    _starts: Sequence[bool] | None = None
    _from_reader = False
    """A reader's flat samples fit any shape of their size."""
    is_sparse = False
    is_read_only = False
    is_valid = True

    def __init__(self, batch: Any, seq_starts: Any = None, device: Any = None) -> None:
        if seq_starts is not None:
            raise UnsupportedError("Value with seq_starts, other than through Value.create,")
        self.is_sparse = is_sparse(batch) or (isinstance(batch, NDArrayView) and batch.is_sparse)
        self._batch = batch.toarray() if is_sparse(batch) else np.array(batch)
        self._dtype = self._batch.dtype.type

    @staticmethod
    def create(var: Any, data: Any, seq_starts: Any = None, device: Any = None, read_only: bool = False) -> Value:
        batch = copied(batch_of(data, var, var._type or TensorType(None, var.shape), by_sequence=bool(seq_starts)))
        sparse = is_sparse(data[0] if isinstance(data, list) else data)
        classes = var.shape if batch[0].dtype == np.int64 else None
        return new_value(batch, var.dtype, _classes=classes, _starts=seq_starts or None, is_sparse=sparse)

    @staticmethod
    def one_hot(batch: Any, num_classes: Any, dtype: Any = None, device: Any = None) -> Value:
        """From a list of indices for each sequence, or from one index for each sample."""
        if not len(batch):
            raise ValueError("the batch is empty")
        ids = [np.asarray(each) for each in batch] if np.ndim(batch[0]) else [np.asarray(batch)]
        classes = shape_tuple(num_classes)
        if len(classes) != 1:
            raise UnsupportedError("Value.one_hot for samples with several axes")
        for each in ids:
            if each.dtype.kind not in "iu" or each.ndim != 1:
                raise ValueError("one_hot takes lists of integers, none of them empty")
            if ((each < 0) | ((each >= classes[0]) & (each != Value.ONE_HOT_SKIP))).any():
                raise ValueError(f"one_hot got an index outside 0 to {classes[0] - 1}")
        ids = [each.astype(np.int64) for each in ids]
        value = new_value(ids if np.ndim(batch[0]) else ids[0], dtype or np.float32, _classes=classes, is_sparse=True)
        if any(each.max() == Value.ONE_HOT_SKIP for each in ids):
            value._batch, value._classes = value._dense(), None
        return value

    @property
    def shape(self) -> tuple[int, ...]:
        batch = self._batch
        own = batch.shape if isinstance(batch, np.ndarray) else (len(batch), max(map(len, batch)), *batch[0].shape[1:])
        return own + (self._classes or ())

    @property
    def dtype(self) -> Any:
        return self._dtype

    @property
    def device(self) -> DeviceDescriptor:
        return cpu()

    @property
    def data(self) -> NDArrayView:
        view = NDArrayView.from_data(self._padded())
        view.is_sparse = self.is_sparse
        return view

    @property
    def mask(self) -> Array:
        """2 at the first step of a sequence, 1 at its others, and 0 at padding."""
        lengths = np.array([len(each) for each in self._batch])
        mask = (np.arange(lengths.max()) < lengths[:, None]).astype(np.int8)
        mask[:, 0] += np.array(self._starts or True, np.int8)
        return mask

    def __len__(self) -> int:
        return len(self._batch)

    def asarray(self) -> Any:
        """Sequences are padded with zeros."""
        return as_sparse(self._padded()) if self.is_sparse else self._padded()

    def as_sequences(self, variable: Variable | None = None) -> list[Any]:
        if self.is_sparse and variable is None:
            raise ValueError("a sparse value needs its variable to be split into sequences")
        sequences = [np.array(each) for each in self._dense()]
        if variable is not None and len({*map(len, sequences)}) > 1:
            sequences = [each.reshape(-1, *variable.shape) for each in sequences] if self._from_reader else sequences
        return [*map(as_sparse, sequences)] if self.is_sparse else sequences

    def _dense(self) -> Batch:
        if self._classes is None:
            return self._batch
        positions = np.arange(self._classes[0])
        dense = [(ids[..., None] == positions).astype(self._dtype) for ids in self._batch]
        return np.stack(dense) if isinstance(self._batch, np.ndarray) else dense

    def _padded(self) -> Array:
        padded = np.zeros(self.shape, self._dtype)
        if isinstance(dense := self._dense(), np.ndarray):
            return dense.copy()
        for row, sequence in zip(padded, dense, strict=True):
            row[: len(sequence)] = sequence
        return padded

    def _for(self, variable: Variable, type: TensorType) -> Batch:
        """The batch with the axes of the variable."""
        sample = type.dims
        if self._classes == sample:
            return _with_axes(self._batch, variable, type, ())
        batch = self._dense()
        if isinstance(batch, np.ndarray):
            return _with_axes(batch.astype(variable.dtype, copy=False), variable, type, sample)
        if self._from_reader and batch[0].ndim == 2 and not _fits(batch[0].shape[1:], sample):
            sizes = [size if isinstance(size, int) else -1 for size in sample]
            batch = [each.reshape(len(each), *sizes) for each in batch]
        return _with_axes([_steps(each, variable, type) for each in batch], variable, type, sample)


def new_value(batch: Batch, dtype: Any, **fields: Any) -> Value:
    value = Value.__new__(Value)
    value.__dict__.update(fields, _batch=batch, _dtype=np.dtype(dtype).type)
    return value


def copied(batch: Batch) -> Batch:
    return batch.copy() if isinstance(batch, np.ndarray) else [each.copy() for each in batch]


def as_sparse(array: Array) -> Any:
    """SciPy's CSR, which has no more than two axes."""
    from scipy.sparse import csr_matrix

    return csr_matrix(array) if array.ndim <= 2 else array


def is_sparse(data: Any) -> bool:
    return hasattr(type(data), "tocsr")


def feed_of(data: Any, variable: Variable, type: TensorType, by_sequence: bool) -> Batch:
    """What a `Session` takes for anything that `eval` does."""
    if isinstance(data, Value):
        return data._for(variable, type)
    batch = batch_of(data, variable, type, by_sequence)
    return _with_axes(batch, variable, type, () if _holds_ids(batch) else type.dims)


def _holds_ids(batch: Batch) -> bool:
    return (batch if isinstance(batch, np.ndarray) else batch[0]).dtype.kind == "i"


def batch_of(data: Any, variable: Variable, type: TensorType, by_sequence: bool) -> Batch:
    """A list is a batch of sequences. So is an array if `by_sequence`. One-hot rows of a matrix become indices."""
    dtype = type.dtype.numpy if type.dtype else variable.dtype
    if isinstance(data, list) or by_sequence:
        if not len(data):
            raise ValueError(f"the batch for {variable} is empty")
        if is_sparse(data[0]):
            ids = [_ids(each, type) for each in data]
            if all(each is not None for each in ids):
                return [each for each in ids if each is not None]
            data = [each.toarray() for each in data]
        if type.batch and not (isinstance(data[0], int | float) and math.prod(variable.shape) != 1):
            return [_steps(each, variable, type) for each in data]
    elif is_sparse(data):
        return data.toarray().astype(dtype) if (indices := _ids(data, type)) is None else indices
    return np.asarray(data, dtype)


def _ids(matrix: Any, type: TensorType) -> Array | None:
    matrix = matrix.tocsr()
    is_one_hot = (np.diff(matrix.indptr) == 1).all() and (matrix.data == 1).all()
    return matrix.indices.astype(np.int64) if is_one_hot and type.batch and type.dims == matrix.shape[1:] else None


def _fits(shape: tuple[int, ...], sample: Shape) -> bool:
    return shape == sample or (
        len(shape) == len(sample) and all(a == b or not isinstance(b, int) for a, b in zip(shape, sample, strict=True))
    )


def _steps(data: Any, variable: Variable, type: TensorType) -> Array:
    """One sequence as `[time, *sample]`. It may be a lone sample, and samples of one number may lack their axis."""
    sample, array = type.dims, np.asarray(data, type.dtype and type.dtype.numpy)
    if _fits(array.shape, sample):
        return array[None]
    if array.ndim and _fits(array.shape[1:], sample):
        return array
    if sample == (1,) and array.ndim <= 1:
        return array.reshape(-1, 1)
    raise ValueError(f"a sequence of the shape {array.shape} does not fit {variable}")


def _with_axes(batch: Batch, variable: Variable, type: TensorType, sample: Shape) -> Batch:
    """An array may lack dynamic axes, the batch first. Without a sequence axis, it may have one of length 1."""
    if not isinstance(batch, np.ndarray):
        if type.sequence:
            return batch
        if len(batch) == 1 and len(batch[0]) == 1:
            return batch[0] if type.batch else batch[0][0]
        if not type.batch or any(len(each) != 1 for each in batch):
            raise ValueError(f"{variable} has no sequence axis, but got sequences")
        return np.concatenate(batch)
    wanted, extra = type.batch + bool(type.sequence), batch.ndim - len(sample)
    if not 0 <= extra <= 2 or not _fits(batch.shape[extra:], sample):
        raise ValueError(f"data of the shape {batch.shape} does not fit {variable}")
    if extra <= wanted:
        return batch if extra == wanted else batch.reshape((1,) * (wanted - extra) + batch.shape)
    if math.prod(batch.shape[wanted:extra]) != 1:
        raise ValueError(f"data of the shape {batch.shape} has more dynamic axes than {variable}")
    return batch.reshape(batch.shape[:wanted] + batch.shape[extra:])


class MinibatchData(Explained):
    """One stream of a minibatch."""

    def __init__(self, value: Value, num_sequences: int, num_samples: int, sweep_end: bool) -> None:
        self.data = value
        self.end_of_sweep = self.sweep_end = sweep_end
        self.num_sequences, self.num_samples = num_sequences, num_samples

    def __getattr__(self, name: str) -> Any:
        is_of_value = name in ("shape", "mask", "is_sparse", "asarray", "as_sequences")
        return getattr(self.data, name) if is_of_value else super().__getattr__(name)

    def __len__(self) -> int:
        return self.num_sequences


def asarray(value: Any, dtype: Any = None) -> Any:
    if hasattr(value, "asarray"):
        return value.asarray()
    return np.asarray(value, dtype)


def asvalue(variable: Variable, data_array: Any) -> Value:
    return Value.create(variable, data_array)
