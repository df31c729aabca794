"""Attributes, types and small tensors in Python's notation. It is parsed, never run."""

from __future__ import annotations

import ast
import base64
import keyword
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import fields
from typing import Any

import numpy as np

from convertor import ConvertorError
from convertor.ir import DType, MapType, OpaqueType, OptionalType, SequenceType, SparseTensor, Tensor, TensorType, Type

_MOST_LISTED = 256
_LISTED_DTYPES = {dtype for dtype in DType if hasattr(np, dtype) and "complex" not in dtype}
_NUMBERS = {"inf": math.inf, "nan": math.nan, "true": True, "false": False}
_TENSOR_TYPE = re.compile(r"\s*(sparse\s+)?(\w+)\s*\[(.*)\]\s*", re.DOTALL)


def literal(value: Any) -> str:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, str):
        return repr(str(value))
    if value is None or isinstance(value, int | float | bytes):
        return repr(value)
    if isinstance(value, tuple | list):
        return f"({', '.join(map(literal, value))}{',' * (len(value) == 1)})"
    if isinstance(value, dict):
        return f"{{{', '.join(f'{literal(key)}: {literal(item)}' for key, item in value.items())}}}"
    if isinstance(value, Tensor):
        return f"Tensor({literal(value.dtype)}, {literal(value.shape)}, {elements_text(value)})"
    if isinstance(value, Type | SparseTensor):
        items = ((field, getattr(value, field.name)) for field in fields(value))
        given = {field.name: item for field, item in items if item != field.default}
        return f"{type(value).__name__}({keywords_text(given)})"
    raise ConvertorError(f"DOT cannot hold an attribute of the type {type(value).__name__}")


def keywords_text(values: Mapping[str, Any]) -> str:
    """`a=1, b=(2, 3)`; or a dictionary, if some key is no plain word."""
    if all(
        isinstance(key, str) and key.isascii() and key.isidentifier() and not keyword.iskeyword(key) for key in values
    ):
        return ", ".join(f"{key}={literal(value)}" for key, value in values.items())
    return literal(dict(values))


def elements_text(tensor: Tensor) -> str:
    """The elements as a flat list, where that is short and exact; otherwise their bytes in Base64."""
    if tensor.dtype is DType.STRING:
        return f"[{', '.join(map(literal, tensor.numpy().flat))}]"
    if tensor.size <= _MOST_LISTED and tensor.dtype in _LISTED_DTYPES:
        array = tensor.numpy().reshape(-1)
        listed = [float(str(each)) for each in array] if tensor.dtype.is_float else array.tolist()
        if np.array(listed, array.dtype).tobytes() == array.tobytes():
            return repr(listed)
    return repr(base64.b64encode(tensor.buffer()).decode())


def type_text(type: Type) -> str:
    """`float32[3, 'height']`, without the dynamic axes. Rarer types are written as their constructors."""
    if not isinstance(type, TensorType) or type.denotation or type.axis_denotations:
        return literal(type)
    sizes = "..." if type.shape is None else ", ".join(map(literal, type.shape))
    return f"{'sparse ' * type.sparse}{type.dtype or 'unknown'}[{sizes}]"


def parse_literal(text: str) -> Any:
    return _value(_expression(text))


def parse_keywords(text: str) -> dict[str, Any]:
    if text.lstrip().startswith("{"):
        found = parse_literal(text)
        if isinstance(found, dict) and all(isinstance(key, str) for key in found):
            return found
    else:
        match _expression(f"_({text}\n)"):
            case ast.Call(func=ast.Name(), args=[], keywords=keywords):
                return _keywords(keywords)
    raise ValueError("it must be like name=value, name=value")


def parse_type(text: str) -> Type:
    if match := _TENSOR_TYPE.fullmatch(text):
        sparse, dtype, sizes = match.groups()
        shape = None if sizes.strip() == "..." else parse_literal(f"[{sizes}]")
        return _tensor_type(None if dtype == "unknown" else dtype, shape, sparse=bool(sparse))
    if not isinstance(type := parse_literal(text), Type):
        raise ValueError("it must be like float32[3, 32, 32]")
    return type


def make_tensor(dtype: str, shape: Any, elements: Any) -> Tensor:
    kind = DType(dtype)
    if not isinstance(shape, tuple) or not all(type(size) is int and size >= 0 for size in shape):
        raise ValueError(f"a tensor's shape cannot be {shape!r}")
    if isinstance(elements, str):
        return Tensor.from_buffer(kind, shape, base64.b64decode(elements, validate=True))
    listed = elements if isinstance(elements, tuple) else (elements,)
    allowed = (bytes,) if kind is DType.STRING else (int, float) if kind.is_float else (int,)
    if len(listed) != math.prod(shape) or not all(isinstance(each, allowed) for each in listed):
        raise ValueError(f"it must list the {math.prod(shape)} elements of {TensorType(kind, shape)}")
    with np.errstate(over="raise"):
        return Tensor(np.array(listed, kind.numpy).reshape(shape))


def _expression(text: str) -> ast.expr:
    try:
        return ast.parse(f"({text}\n)", mode="eval").body
    except SyntaxError as error:
        raise ValueError(error.msg) from error


def _value(expression: ast.expr | None) -> Any:
    match expression:
        case ast.Constant(value=None | int() | float() | str() | bytes() as value):
            return value
        case ast.Name(id=name) if name.lower() in _NUMBERS:
            return _NUMBERS[name.lower()]
        case ast.Name(id=name):
            raise ValueError(f"text needs single quotes: {name!r}")
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return -_value(operand)
        case ast.Tuple(elts=items) | ast.List(elts=items):
            return tuple(map(_value, items))
        case ast.Dict(keys=keys, values=items):
            return dict(zip(map(_value, keys), map(_value, items), strict=True))
        case ast.Call(func=ast.Name(id=name), args=arguments, keywords=keywords) if name in _CONSTRUCTORS:
            return _CONSTRUCTORS[name](*map(_value, arguments), **_keywords(keywords))
    raise ValueError("it may only hold numbers, text, tuples, dictionaries, tensors and types")


def _keywords(keywords: list[ast.keyword]) -> dict[str, Any]:
    found = {each.arg: _value(each.value) for each in keywords if each.arg}
    if len(found) < len(keywords):
        raise ValueError("each name must be given once")
    return found


def _checked(value: Any, kind: Any) -> Any:
    if not isinstance(value, kind):
        raise ValueError(f"{value!r} is out of place")
    return value


def _tensor_type(dtype: str | None, shape: Any, **others: Any) -> TensorType:
    for size in _checked(shape, tuple | None) or ():
        if isinstance(_checked(size, int | str | None), int) and abs(size) >= 2**63:
            raise ValueError(f"a size cannot be {size}")
    for text in (others.get("denotation", ""), others.get("sequence") or "", *others.get("axis_denotations", ())):
        _checked(text, str)
    return TensorType(None if dtype is None else DType(dtype), shape, **others)


def _container_type(cls: type[SequenceType | OptionalType]) -> Callable[..., Type]:
    return lambda element, denotation="": cls(_checked(element, Type | None), denotation=_checked(denotation, str))


_CONSTRUCTORS: dict[str, Callable[..., Any]] = {
    "Tensor": make_tensor,
    "SparseTensor": lambda values, indices, shape: SparseTensor(
        _checked(values, Tensor), _checked(indices, Tensor), tuple(_checked(size, int) for size in shape)
    ),
    "TensorType": _tensor_type,
    "SequenceType": _container_type(SequenceType),
    "OptionalType": _container_type(OptionalType),
    "MapType": lambda key, value, denotation="": MapType(
        DType(key), _checked(value, Type | None), denotation=_checked(denotation, str)
    ),
    "OpaqueType": lambda domain, name, denotation="": OpaqueType(
        _checked(domain, str), _checked(name, str), denotation=_checked(denotation, str)
    ),
}
