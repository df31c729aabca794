"""Element types and the types of values, to and from ONNX's."""

from __future__ import annotations

from itertools import zip_longest

from onnx import TensorShapeProto, TypeProto

from convertor.core.errors import ConvertorError
from convertor.dialects.onnx.fields import text
from convertor.ir import Dim, DType, MapType, OpaqueType, OptionalType, SequenceType, TensorType, Type

# The number of each in TensorProto.DataType, and the IR version that brought it.
_ELEMENT_TYPES = {
    DType.FLOAT32: (1, 3),
    DType.UINT8: (2, 3),
    DType.INT8: (3, 3),
    DType.UINT16: (4, 3),
    DType.INT16: (5, 3),
    DType.INT32: (6, 3),
    DType.INT64: (7, 3),
    DType.STRING: (8, 3),
    DType.BOOL: (9, 3),
    DType.FLOAT16: (10, 3),
    DType.FLOAT64: (11, 3),
    DType.UINT32: (12, 3),
    DType.UINT64: (13, 3),
    DType.COMPLEX64: (14, 3),
    DType.COMPLEX128: (15, 3),
    DType.BFLOAT16: (16, 4),
    DType.FLOAT8_E4M3FN: (17, 9),
    DType.FLOAT8_E4M3FNUZ: (18, 9),
    DType.FLOAT8_E5M2: (19, 9),
    DType.FLOAT8_E5M2FNUZ: (20, 9),
    DType.UINT4: (21, 10),
    DType.INT4: (22, 10),
    DType.FLOAT4_E2M1FN: (23, 11),
    DType.FLOAT8_E8M0FNU: (24, 12),
    DType.UINT2: (25, 13),
    DType.INT2: (26, 13),
    DType.FLOAT6_E2M3FN: (27, 14),
    DType.FLOAT6_E3M2FN: (28, 14),
}
_DTYPES = {code: dtype for dtype, (code, _) in _ELEMENT_TYPES.items()}


def code_of(dtype: DType) -> int:
    """The number that ONNX gives an element type, as in the `to` of a Cast."""
    return _ELEMENT_TYPES[dtype][0]


def dtype_of(code: int) -> DType:
    if code not in _DTYPES:
        raise ConvertorError(f"{code} is no known element type")
    return _DTYPES[code]


def ir_version_of(type: Type | None) -> int:
    """The first IR version that has the type."""
    match type:
        case TensorType(dtype=dtype, sparse=sparse):
            return max(_ELEMENT_TYPES[dtype][1] if dtype else 3, 6 if sparse else 3)
        case SequenceType(element=inner) | MapType(value=inner):
            return ir_version_of(inner)
        case OptionalType(element=inner):
            return max(8, ir_version_of(inner))
    return 3


def read_type(message: TypeProto) -> Type | None:
    denotation = text(message.denotation)
    match kind := message.WhichOneof("value"):
        case "tensor_type" | "sparse_tensor_type":
            tensor = getattr(message, kind)
            axes = tuple(text(dim.denotation) for dim in tensor.shape.dim)
            return TensorType(
                dtype_of(tensor.elem_type) if tensor.elem_type else None,
                tuple(map(_read_dim, tensor.shape.dim)) if tensor.HasField("shape") else None,
                sparse=kind == "sparse_tensor_type",
                denotation=denotation,
                axis_denotations=axes if any(axes) else (),
            )
        case "sequence_type":
            return SequenceType(read_type(message.sequence_type.elem_type), denotation=denotation)
        case "optional_type":
            return OptionalType(read_type(message.optional_type.elem_type), denotation=denotation)
        case "map_type":
            key, value = dtype_of(message.map_type.key_type), read_type(message.map_type.value_type)
            return MapType(key, value, denotation=denotation)
        case "opaque_type":
            return OpaqueType(text(message.opaque_type.domain), text(message.opaque_type.name), denotation=denotation)
    return None


def _read_dim(dim: TensorShapeProto.Dimension) -> Dim:
    """Some exporters write -1 for a free size, and ONNX Runtime takes it so."""
    return dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else text(dim.dim_param) or None


def write_type(type: Type | None, message: TypeProto) -> None:
    match type:
        case None:
            return
        case TensorType():
            _write_tensor_type(type, message.sparse_tensor_type if type.sparse else message.tensor_type)
        case SequenceType():
            message.sequence_type.SetInParent()
            write_type(type.element, message.sequence_type.elem_type)
        case OptionalType():
            message.optional_type.SetInParent()
            write_type(type.element, message.optional_type.elem_type)
        case MapType():
            message.map_type.key_type = code_of(type.key)
            write_type(type.value, message.map_type.value_type)
        case OpaqueType():
            message.opaque_type.domain, message.opaque_type.name = type.domain, type.name
    if type.denotation:
        message.denotation = type.denotation


def _write_tensor_type(type: TensorType, message: TypeProto.Tensor | TypeProto.SparseTensor) -> None:
    if type.batch:
        raise ConvertorError(f"the type {type} has dynamic axes; in ONNX they belong in the shape")
    message.SetInParent()
    if type.dtype:
        message.elem_type = code_of(type.dtype)
    if type.shape is None:
        return
    message.shape.SetInParent()
    for size, denotation in zip_longest(type.shape, type.axis_denotations[: len(type.shape)]):
        dim = message.shape.dim.add()
        if isinstance(size, str):
            dim.dim_param = size
        elif size is not None:
            dim.dim_value = size
        if denotation:
            dim.denotation = denotation
