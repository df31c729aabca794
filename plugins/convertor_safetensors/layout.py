"""A file is the header's length, a JSON header, and the arrays end to end."""

import struct

from convertor.ir import DType

LENGTH = struct.Struct("<Q")
METADATA = "__metadata__"
LONGEST_HEADER = 100_000_000

DTYPES = {
    "BOOL": DType.BOOL,
    "U8": DType.UINT8,
    "U16": DType.UINT16,
    "U32": DType.UINT32,
    "U64": DType.UINT64,
    "I8": DType.INT8,
    "I16": DType.INT16,
    "I32": DType.INT32,
    "I64": DType.INT64,
    "F4": DType.FLOAT4_E2M1FN,
    "F6_E2M3": DType.FLOAT6_E2M3FN,
    "F6_E3M2": DType.FLOAT6_E3M2FN,
    "F8_E4M3": DType.FLOAT8_E4M3FN,
    "F8_E4M3FNUZ": DType.FLOAT8_E4M3FNUZ,
    "F8_E5M2": DType.FLOAT8_E5M2,
    "F8_E5M2FNUZ": DType.FLOAT8_E5M2FNUZ,
    "F8_E8M0": DType.FLOAT8_E8M0FNU,
    "F16": DType.FLOAT16,
    "BF16": DType.BFLOAT16,
    "F32": DType.FLOAT32,
    "F64": DType.FLOAT64,
    "C64": DType.COMPLEX64,
}
