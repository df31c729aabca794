"""Dense and sparse matrices. Column-major elements are read as a row-major array of the reversed shape."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from convertor.ir import Array, DType, SparseTensor, Tensor
from convertor_cntk_v1.primitives import I32, TEXT, U64, Cursor, Malformed, pack_text, row

DTYPES_BY_SIZE = {2: DType.FLOAT16, 4: DType.FLOAT32, 8: DType.FLOAT64}
_CSC, _CSR = 6, 7
_HEAD = row(U64, TEXT, I32)
_HALF_CHUNK = 1 << 20
_MOST_SPARSE_ELEMENTS = 1 << 24
_MOST_ZEROS_PER_VALUE = 1 << 10


class MatrixForm(NamedTuple):
    """How a tensor of `shape` was stored."""

    sparse: bool
    name: str
    format: int
    rows: int
    columns: int
    shape: tuple[int, ...]


def read_matrix(
    cursor: Cursor, dtype: DType, shape: tuple[int, ...] | None
) -> tuple[Tensor | SparseTensor, MatrixForm]:
    """Without a `shape`, the tensor has that of the matrix."""
    start = cursor.offset
    kind = bytes(cursor.take(1, "a matrix"))
    if kind not in (b"d", b"s"):
        raise Malformed(start, "a matrix is missing; the file is damaged")
    sparse = kind == b"s"
    cursor.expect("BMAT")
    element_size, name, format = _HEAD.read(cursor)
    if DTYPES_BY_SIZE.get(element_size) is not dtype:
        raise Malformed(start, f"a matrix of {dtype} has elements of {element_size} bytes")
    if sparse:
        nonzeros, columns, rows = (U64.read(cursor) for _ in range(3))
    else:
        rows, columns = U64.read(cursor), U64.read(cursor)
        elements = _take_elements(cursor, dtype, rows * columns)
    shape = (columns, rows) if shape is None else shape
    if math.prod(shape) != rows * columns or math.prod(filter(None, shape)) >= 2**56:
        raise Malformed(start, f"a {rows} × {columns} matrix does not hold the shape {list(shape)}")
    form = MatrixForm(sparse, name, format, rows, columns, shape)
    tensor = _read_sparse(cursor, dtype, form, nonzeros) if sparse else _tensor(elements, dtype, shape)
    cursor.expect("EMAT")
    return tensor, form


def _take_elements(cursor: Cursor, dtype: DType, count: int) -> memoryview:
    return cursor.take(count * (8 if dtype is DType.FLOAT64 else 4), "a matrix")


def _tensor(elements: memoryview, dtype: DType, shape: tuple[int, ...]) -> Tensor:
    if dtype is DType.FLOAT16:  # CNTK widens the 16 bits to an int.
        return Tensor.lazy(dtype, shape, lambda: np.frombuffer(elements, "<f2")[::2])
    return Tensor.from_buffer(dtype, shape, elements)


def _read_sparse(cursor: Cursor, dtype: DType, form: MatrixForm, nonzeros: int) -> SparseTensor:
    start = cursor.offset
    if form.format not in (_CSC, _CSR):
        raise Malformed(start, f"{form.format} is no format of a sparse matrix")
    if form.rows * form.columns > _MOST_SPARSE_ELEMENTS + _MOST_ZEROS_PER_VALUE * nonzeros:
        raise Malformed(start, f"a sparse {form.rows} × {form.columns} matrix is too large to make dense")
    values = _tensor(_take_elements(cursor, dtype, nonzeros), dtype, (nonzeros,))
    if not nonzeros:
        return SparseTensor(values, Tensor(np.zeros(0, np.int64)), form.shape)
    lines, length = (form.columns, form.rows) if form.format == _CSC else (form.rows, form.columns)
    within = np.frombuffer(cursor.take(8 * nonzeros, "a matrix"), "<i8")
    offsets = np.frombuffer(cursor.take(8 * (lines + 1), "a matrix"), "<i8")
    ordered = offsets[0] == 0 and offsets[-1] == nonzeros and np.all(offsets[1:] >= offsets[:-1])
    if not ordered or within.min() < 0 or within.max() >= length:
        raise Malformed(start, "the indices of a sparse matrix lie outside it")
    line = np.repeat(np.arange(lines, dtype=np.int64), np.diff(offsets))
    flat = line * form.rows + within if form.format == _CSC else within * form.rows + line
    return SparseTensor(values, Tensor(flat), form.shape)


def matrix_pieces(tensor: Tensor | SparseTensor, form: MatrixForm | None) -> Iterator[bytes | memoryview]:
    """The matrix's bytes, in the `form` in which it was read if that still fits."""
    sparse = isinstance(tensor, SparseTensor)
    if form is None or (form.sparse, form.shape) != (sparse, tensor.shape):
        name, format = ("nnmatrix", _CSC) if sparse else ("unnamed", 0)
        form = MatrixForm(sparse, name, format, math.prod(tensor.shape[-1:]), math.prod(tensor.shape[:-1]), ())
    yield (b"s" if sparse else b"d") + pack_text("BMAT") + _HEAD.pack((tensor.dtype.bits // 8, form.name, form.format))
    if isinstance(tensor, SparseTensor):
        yield from _sparse_pieces(tensor, form)
    else:
        yield U64.pack(form.rows) + U64.pack(form.columns)
        yield from _element_pieces(tensor)
    yield pack_text("EMAT")


def _element_pieces(tensor: Tensor) -> Iterator[bytes | memoryview]:
    if tensor.dtype is not DType.FLOAT16:
        yield tensor.buffer()
        return
    bits = tensor.numpy().reshape(-1).view("<i2")
    for start in range(0, len(bits), _HALF_CHUNK):
        yield bits[start : start + _HALF_CHUNK].astype("<i4").data


def _sparse_pieces(tensor: SparseTensor, form: MatrixForm) -> Iterator[bytes | memoryview]:
    indices: Array = tensor.indices.numpy()
    yield b"".join(map(U64.pack, (len(indices), form.columns, form.rows)))
    if not len(indices):
        return
    columns, rows = np.divmod(
        indices if indices.ndim == 1 else np.ravel_multi_index(indices.T, tensor.shape), form.rows
    )
    line, within, lines = (columns, rows, form.columns) if form.format == _CSC else (rows, columns, form.rows)
    order = np.argsort(line, kind="stable")
    yield from _element_pieces(Tensor(tensor.values.numpy()[order]))
    yield within[order].astype("<i8").data
    yield np.searchsorted(line[order], np.arange(lines + 1)).astype("<i8").data
