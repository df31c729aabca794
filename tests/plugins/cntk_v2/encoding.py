"""Writes v2 files that CNTK 2.7 would not: old spellings, small framed files and damaged ones.

A tuple is a shape as stored, column-major; a list is a vector.
"""

import struct
from pathlib import Path
from typing import NamedTuple

import numpy as np

import convertor
from convertor_cntk_v2 import reader

NEGATE, RESHAPE, SUM_ALL, PLUS, PAST_VALUE, COMBINE, BLOCK, NO_OP = 0, 16, 18, 19, 37, 44, 57, 62
DYNAMIC = 2**31 - 1


class Axis(NamedTuple):
    index: int
    name: str = ""
    ordered: bool = True


class Stored(NamedTuple):
    element_type: int
    shape: tuple
    elements: bytes | None
    storage: int = 0


BATCH, TIME = Axis(DYNAMIC, "defaultBatchAxis", False), Axis(DYNAMIC, "defaultDynamicAxis")


def varint(number):
    number, encoded = number % 2**64, bytearray()
    while number > 0x7F:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*encoded, number])


def field(number, content):
    if isinstance(content, bytes):
        return varint(number << 3 | 2) + varint(len(content)) + content
    return varint(number << 3) + varint(content)


def unless_default(number, content):
    return field(number, content) if content else b""


def shape_message(shape):
    return unless_default(1, b"".join(map(varint, shape)))


def dictionary(entries):
    return field(1, 2) + b"".join(field(2, field(1, key.encode()) + field(2, value(v))) for key, v in entries.items())


def value(item):
    if isinstance(item, float):
        return field(1, 2) + field(2, 5) + b"\x39" + struct.pack("<d", item)
    match item:
        case bool():
            kind, content = 1, item
        case int():
            kind, content = 3, item
        case str():
            kind, content = 6, item.encode()
        case Axis(index, name, ordered):
            kind, content = 8, unless_default(1, index) + unless_default(2, name.encode()) + unless_default(3, ordered)
        case Stored(element_type, shape, elements, storage):
            kind, content = 11, field(1, element_type) + unless_default(2, storage) + field(3, shape_message(shape))
            if elements is not None:
                content += field({2: 5, 5: 6, 6: 7}.get(element_type, 4), unless_default(1, elements))
        case tuple():
            kind, content = 7, shape_message(item)
        case list():
            kind, content = 9, b"".join(field(1, value(each)) for each in item)
        case dict():
            kind, content = 10, dictionary(item)
    return field(1, 2) + field(2, kind) + field(kind + 2, content)


def variable(uid, shape=(3,), kind=0, **entries):
    return {"uid": uid, "kind": kind, "data_type": 1, "shape": shape, "dynamic_axis": [TIME, BATCH], **entries}


def parameter(uid, stored):
    return variable(uid, stored.shape, 2, data_type=stored.element_type, dynamic_axis=[], value=stored)


def floats(*shape):
    return Stored(1, shape, np.arange(np.prod(shape), dtype="<f4").tobytes())


def function(uid, op, *inputs, name="", **attributes):
    return {"uid": uid, "op": op, "inputs": list(inputs), "name": name, "attributes": attributes}


def block(uid, root, arguments, name="", label="Layer"):
    return function(uid, BLOCK, *arguments.values(), name=name) | {
        "block_function_op_name": label,
        "block_function_composite": {"root": root},
        "block_function_composite_arguments_map_keys": list(arguments),
        "block_function_composite_arguments_map_values": list(arguments.values()),
    }


def out(uid, index=0):
    return f"{uid}_Output_{index}"


def model(variables, functions, **entries):
    """The last function is the root."""
    top = {"version": 3, "type": "CompositeFunction", "root": functions[-1]["uid"]}
    return dictionary(top | {"inputs": variables, "primitive_functions": functions} | entries)


def framed(message, trailer):
    return b"ktnc" + struct.pack("<I", len(message)) + message + trailer


def read(data):
    return reader.read(convertor.Source(path=Path("m"), data=memoryview(data), report=convertor.Report(), map=None))


def graph_of(variables, functions):
    return read(model(variables, functions)).graph
